//! Gives each setting a flag.

use clap::{Arg, ArgMatches, Command};

use crate::config::Pairs;
use crate::config::catalog::{self, CONFIG_KEY, Kind, Row, Section, Setting};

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
    let help = format!("A TOML file of settings [env: {}]", catalog::variable(CONFIG_KEY));
    let file = Arg::new(CONFIG_KEY).long(catalog::flag(CONFIG_KEY)).value_name("FILE").help(help);
    let general = [file.help_heading(heading(Section::General))].into_iter().chain(section_flags(Section::General));
    let root = root.args(general.map(|flag| flag.global(true)));
    // These change the permissions that `setup` prints.
    let permissions =
        [Setting::Consumers, Setting::CreateConsumer, Setting::ClearSource, Setting::KeyFrom, Setting::Order]
            .into_iter()
            .flat_map(flags);
    let root = root.mut_subcommand("setup", |setup| setup.args(permissions));
    EXTRA.iter().fold(root, |root, (path, sections)| add_at(root, path, sections))
}

/// `path` is the names that lead to a subcommand, with spaces between.
fn add_at(command: Command, path: &str, sections: &[Section]) -> Command {
    match path.split_once(' ') {
        Some((name, rest)) => command.mut_subcommand(name, |command| add_at(command, rest, sections)),
        None => command
            .mut_subcommand(path, |command| command.args(sections.iter().flat_map(|section| section_flags(*section)))),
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

fn section_flags(section: Section) -> impl Iterator<Item = Arg> {
    Setting::ALL.iter().copied().filter(move |setting| setting.row().section == section).flat_map(flags)
}

/// A setting's flag, and the hidden one of its `_FILE` form.
fn flags(setting: Setting) -> impl Iterator<Item = Arg> {
    let Row { key, section, kind, default, help, .. } = *setting.row();
    let default = if default.is_empty() { String::new() } else { format!(" [default: {default}]") };
    let file = if kind == Kind::Secret { format!("; or --{}-file", catalog::flag(key)) } else { String::new() };
    let help = format!("{help}{file} [env: {}]{default}", catalog::variable(key));
    setting.keys().map(move |form| {
        let flag = Arg::new(form.clone()).long(catalog::flag(&form)).value_name("VALUE").help(help.clone());
        let flag = flag.help_heading(heading(section)).hide(form != key).allow_negative_numbers(true);
        match kind {
            Kind::Switch => flag.num_args(0..=1).default_missing_value("true").value_name("BOOL"),
            Kind::Secret => flag.allow_hyphen_values(true),
            _ => flag,
        }
    })
}

/// The settings that were given as flags, at any level.
pub fn settings(matches: &ArgMatches) -> Pairs {
    let levels = std::iter::successors(Some(matches), |matches| Some(matches.subcommand()?.1));
    let given = levels.flat_map(|matches| {
        let keys = Setting::ALL.iter().flat_map(|setting| setting.keys()).chain([CONFIG_KEY.to_owned()]);
        keys.filter_map(|key| Some((matches.try_get_one::<String>(&key).ok()??.clone(), key)))
    });
    given.map(|(value, key)| (key, value)).collect()
}
