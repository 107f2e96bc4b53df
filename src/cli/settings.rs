//! `redrive config`.

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::exit::Exit;
use super::output::{Format, Output};
use super::table::{Column, Table};
use crate::config::catalog::variable;
use crate::config::{HIDDEN, Setting, Source, Sources, each_consumer, redacted};

#[derive(PartialEq, Serialize)]
struct Row {
    #[serde(skip)]
    setting: Setting,
    value: Option<String>,
    source: String,
}

pub fn show(sources: &Sources, format: Format) -> anyhow::Result<Exit> {
    let (mut top, mut consumers) = (rows(sources), each_consumer(sources, rows));
    if let Some(only) = (consumers.len() == 1).then(|| consumers.remove(0)) {
        top =
            top.into_iter().zip(only).map(|(top, own)| if own.setting.is_per_consumer() { own } else { top }).collect();
    }
    consumers.iter_mut().for_each(|rows| rows.retain(|row| row.setting.is_per_consumer()));
    let mut out = Output::new();
    if format.json {
        let mut all = object(&top);
        all.extend((!consumers.is_empty()).then(|| ("served".into(), consumers.iter().map(|it| object(it)).collect())));
        out.json(&all)?;
    } else {
        print(&mut out, top.iter())?;
        for rows in &consumers {
            out.line("")?;
            let names_it = |row: &Row| matches!(row.setting, Setting::Stream | Setting::Consumer);
            print(&mut out, rows.iter().filter(|row| names_it(row) || !top.contains(row)))?;
        }
    }
    out.flush().map(|()| Exit::Fine)
}

fn rows(sources: &Sources) -> Vec<Row> {
    let row = |&setting| {
        let found = sources.get(setting);
        let is_a_token = setting == Setting::NatsUser && sources.get(Setting::NatsPassword).is_none();
        let value = found.map(|found| if is_a_token { HIDDEN.into() } else { redacted(setting, &found.text) });
        Row { setting, value, source: found.map_or(&Source::Default, |found| &found.source).to_string() }
    };
    Setting::ALL.iter().map(row).collect()
}

fn object(rows: &[Row]) -> Map<String, Value> {
    rows.iter().map(|row| (row.setting.key().into(), json!(row))).collect()
}

fn print<'a>(out: &mut Output, rows: impl Iterator<Item = &'a Row>) -> anyhow::Result<()> {
    let mut table = Table::new(&[Column::Fixed("SETTING"), Column::Text("VALUE"), Column::Text("FROM")]);
    for Row { setting, value, source } in rows {
        table.row(out, &[&variable(setting.key()), value.as_deref().unwrap_or("-"), source])?;
    }
    table.flush(out)
}
