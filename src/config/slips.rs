//! Values that work, but whose unit or comma is likely a slip.

use std::time::Duration;

use super::catalog::Setting;
use super::redact::redacted;
use super::values;

pub fn warning(setting: Setting, spelling: &str, text: &str) -> Option<String> {
    let why = match setting {
        Setting::DlqMaxAge if values::max_age(text).ok()?? < Duration::from_secs(3600) => {
            "dead letters would be dropped within the hour; m is minutes, and a month is 30d"
        }
        Setting::Memory | Setting::DlqMaxBytes if text.parse::<u64>().is_ok() && values::size(text).ok()? < 1 << 20 => {
            "a number alone counts bytes, so this holds few messages; add a unit, such as MiB"
        }
        Setting::Backoff if values::may_have_a_decimal_comma(text) && values::waits(text).is_ok() => {
            "that is two waits, the first of none; to say so, start with 0s, and for a fraction use a point, as in 0.5s"
        }
        _ => return None,
    };
    Some(format!("{spelling} is {:?}: {why}", redacted(setting, text)))
}
