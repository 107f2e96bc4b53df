//! Values that work, but are so small that the unit is likely a slip.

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
        _ => return None,
    };
    Some(format!("{spelling} is {:?}: {why}", redacted(setting, text)))
}
