//! The variables that hold redrive's own secrets, and that a command therefore does not get.

use super::catalog::{Kind, Setting, variable};
use super::keys::holds_a_key;
use super::leftovers;
use super::reader::Reader;

pub(super) fn hidden_variables(read: &Reader) -> Vec<String> {
    use Setting::*;
    let is_secret = |setting: &&Setting| {
        setting.row().kind == Kind::Secret
            || matches!(setting, NatsUser | NatsCreds | NatsNkey | NatsCert | NatsKey | NatsContext)
    };
    let secrets: Vec<Setting> = Setting::ALL.iter().filter(is_secret).copied().collect();
    let own: Vec<String> =
        secrets.iter().flat_map(|it| it.keys()).chain(NatsUrl.file_key()).map(|key| variable(&key)).collect();
    let texts: Vec<&str> = secrets.iter().filter_map(|setting| Some(read.found(*setting)?.text.as_str())).collect();
    let is_hidden = |(name, value): &(&String, &String)| {
        let name = leftovers::trim(name);
        let is_named = |text: &&str| match text.split_once("://") {
            Some((scheme, named)) if scheme.eq_ignore_ascii_case("env") => named == name,
            _ => text.contains(name) && holds_a_key(value),
        };
        own.iter().any(|own| own == name)
            || texts.iter().any(is_named)
            || (name == variable(NatsUrl.key()) && value.contains(['@', '?']))
    };
    read.environment().iter().filter(is_hidden).map(|(name, _)| name.clone()).collect()
}
