//! `redrive config`.

use serde_json::{Map, json};

use super::exit::Exit;
use super::output::{Format, Output};
use super::table::{Column, Table};
use crate::config::catalog::variable;
use crate::config::{HIDDEN, Setting, Source, Sources, redacted};

pub fn show(sources: &Sources, format: Format) -> anyhow::Result<Exit> {
    let mut out = Output::new();
    let mut table = Table::new(&[Column::Fixed("SETTING"), Column::Text("VALUE"), Column::Text("FROM")]);
    let mut object = Map::new();
    for &setting in Setting::ALL {
        let found = sources.get(setting);
        let is_a_token = setting == Setting::NatsUser && sources.get(Setting::NatsPassword).is_none();
        let value = found.map(|found| if is_a_token { HIDDEN.into() } else { redacted(setting, &found.text) });
        let source = found.map_or(&Source::Default, |found| &found.source).to_string();
        if format.json {
            object.insert(setting.key().into(), json!({ "value": value, "source": source }));
        } else {
            table.row(&mut out, &[&variable(setting.key()), value.as_deref().unwrap_or("-"), &source])?;
        }
    }
    if format.json {
        out.json(&object)?;
    }
    table.flush(&mut out)?;
    Ok(Exit::Fine)
}
