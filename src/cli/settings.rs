//! `redrive config`.

use serde_json::{Map, json};

use super::Verdict;
use super::output::{Format, Output};
use super::table::{Column, Table};
use crate::config::catalog::{SETTINGS, variable};
use crate::config::{Sources, shown};

pub fn show(sources: &Sources, format: Format) -> anyhow::Result<Verdict> {
    let mut out = Output::new();
    let mut table = Table::new(&[Column::Fixed("SETTING"), Column::Text("VALUE"), Column::Text("FROM")]);
    let mut object = Map::new();
    for setting in SETTINGS {
        let found = sources.get(setting.key);
        let value = found.map(|found| shown(setting.kind, &found.text));
        let source = found.map_or("default", |found| &found.source);
        if format.json {
            object.insert(setting.key.into(), json!({ "value": value, "source": source }));
        } else {
            table.row(&mut out, &[&variable(setting.key), value.as_deref().unwrap_or("-"), source])?;
        }
    }
    if format.json {
        out.json(&object)?;
    }
    table.flush(&mut out)?;
    Ok(Verdict::Fine)
}
