//! Gives each setting a flag.

use clap::{Arg, ArgMatches, Command};

use crate::config::Pairs;
use crate::config::catalog::{self, Kind, SETTINGS, Section};

/// The commands that take more than the general settings.
const EXTRA: &[(&str, &[Section])] = &[
    ("run", &[Section::Sidecar, Section::Admin, Section::Streams]),
    ("console", &[Section::Console]),
    ("probe", &[Section::Admin]),
    ("setup", &[Section::Streams]),
    ("watch", &[Section::Watch, Section::Admin, Section::Streams]),
    ("dlq import", &[Section::Streams]),
    ("config", &[Section::Sidecar, Section::Watch, Section::Admin, Section::Console, Section::Streams]),
];

pub fn add_settings(root: Command) -> Command {
    let file =
        Arg::new("config").long("config").value_name("FILE").help("A TOML file of settings [env: REDRIVE_CONFIG]");
    let general = [file.help_heading(heading(Section::General))].into_iter().chain(flags(Section::General));
    let root = root.args(general.map(|flag| flag.global(true)));
    let changes_rights = |flag: &Arg| ["create_consumer", "clear_source"].contains(&flag.get_id().as_str());
    let rights = flags(Section::Sidecar).chain(flags(Section::Watch)).filter(changes_rights);
    let root = root.mut_subcommand("setup", |setup| setup.args(rights));
    EXTRA.iter().fold(root, |root, (path, sections)| add_at(root, path, sections))
}

/// `path` is the names that lead to a subcommand, with spaces between.
fn add_at(command: Command, path: &str, sections: &[Section]) -> Command {
    match path.split_once(' ') {
        Some((name, rest)) => command.mut_subcommand(name, |command| add_at(command, rest, sections)),
        None => {
            command.mut_subcommand(path, |command| command.args(sections.iter().flat_map(|section| flags(*section))))
        }
    }
}

fn heading(section: Section) -> &'static str {
    match section {
        Section::General => "Scope and connection",
        Section::Streams => "redrive's streams",
        Section::Sidecar => "Sidecar",
        Section::Watch => "Watcher",
        Section::Console => "Console",
        Section::Admin => "Admin port",
    }
}

fn flags(section: Section) -> impl Iterator<Item = Arg> {
    SETTINGS.iter().filter(move |setting| setting.section == section).flat_map(move |setting| {
        let default =
            if setting.default.is_empty() { String::new() } else { format!(" [default: {}]", setting.default) };
        let file = if setting.kind == Kind::Secret {
            format!("; or --{}-file", catalog::flag(setting.key))
        } else {
            String::new()
        };
        let help = format!("{}{file} [env: {}]{default}", setting.help, catalog::variable(setting.key));
        setting.keys().map(move |key| {
            let flag = Arg::new(key.clone()).long(catalog::flag(&key)).value_name("VALUE").help(help.clone());
            let flag = flag.help_heading(heading(section)).hide(key != setting.key).allow_negative_numbers(true);
            match setting.kind {
                Kind::Switch => flag.num_args(0..=1).default_missing_value("true").value_name("BOOL"),
                Kind::Secret => flag.allow_hyphen_values(true),
                _ => flag,
            }
        })
    })
}

/// The settings that were given as flags, at any level.
pub fn settings(matches: &ArgMatches) -> Pairs {
    let levels = std::iter::successors(Some(matches), |matches| Some(matches.subcommand()?.1));
    let given = levels.flat_map(|matches| {
        let keys = SETTINGS.iter().flat_map(|setting| setting.keys()).chain(["config".to_owned()]);
        keys.filter_map(|key| Some((matches.try_get_one::<String>(&key).ok()??.clone(), key)))
    });
    given.map(|(value, key)| (key, value)).collect()
}
