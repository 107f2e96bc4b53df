//! Shows what `--transform` does to a few bodies.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::value::RawValue;

use super::correction::Correction;
use crate::dlq::Plan;
use crate::message::json;
use crate::store::Dlq;
use crate::util::text;

const MAX_SHOWN: usize = 3;
/// How many entries are tried, to find so many that change.
const MAX_TRIED: u64 = 1000;
/// Of a longer body, only the values that change are shown, each up to this length.
const SHOWN: usize = 160;
const MAX_CHANGES: usize = 12;
const MAX_DEPTH: usize = 16;

impl Correction {
    /// Lines that tell of the first few bodies that it changes, and of the first that it does not.
    pub async fn preview(&self, dlq: &Dlq, plan: &Plan) -> anyhow::Result<Vec<String>> {
        let (mut changed, mut other) = (Vec::new(), None);
        for entry in plan.numbers(|_| true).into_iter().take(MAX_TRIED as usize) {
            let loaded = plan.entry(entry).load(dlq).await?.filter(|(entry, _)| entry.head.record.missing.is_none());
            let Some((_, message)) = loaded else { continue };
            match self.apply(&message.body).await? {
                Err(why) => other = other.or(Some(format!("Entry {entry} stays in the DLQ: {why}."))),
                Ok(after) if after == message.body => {
                    other = other.or(Some(format!("Entry {entry} is sent unchanged.")));
                }
                Ok(after) => {
                    let changes = lines(&json::text(&message.body), &json::text(&after));
                    let changes = changes.into_iter().map(|line| format!("  {line}"));
                    changed.push(Vec::from_iter([format!("Entry {entry}:")].into_iter().chain(changes)));
                }
            }
            if changed.len() == MAX_SHOWN {
                break;
            }
        }
        let tried = text::count(plan.len().min(MAX_TRIED), "body", "bodies");
        let in_vain =
            (changed.is_empty() && plan.len() > 0).then(|| format!("It changes none of the {tried} that were tried."));
        Ok(changed.into_iter().flatten().chain(other).chain(in_vain).collect())
    }
}

fn lines(before: &str, after: &str) -> Vec<String> {
    let before = before.trim_start_matches('\u{feff}').trim();
    let mut changes = Vec::new();
    if before.len().max(after.len()) > SHOWN || before.contains('\n') {
        compare(String::new(), Some(before), Some(after), MAX_DEPTH, &mut changes);
    }
    if changes.is_empty() {
        return vec![format!("before  {}", excerpt(Some(before))), format!("after   {}", excerpt(Some(after)))];
    }
    let more = changes.len().saturating_sub(MAX_CHANGES);
    changes.truncate(MAX_CHANGES);
    changes.extend((more > 0).then(|| format!("and {more} more changes")));
    changes
}

/// Numbers are compared as written, so the JSON is taken apart a level at a time.
fn compare(path: String, before: Option<&str>, after: Option<&str>, depth: usize, changes: &mut Vec<String>) {
    let as_text = |json: Option<&str>| serde_json::from_str::<String>(json?).ok();
    if before == after || as_text(before).is_some_and(|text| as_text(after) == Some(text)) {
        return;
    }
    match before.and_then(children).zip(after.and_then(children)).filter(|_| depth > 0) {
        Some((ours, theirs)) => {
            for step in BTreeSet::from_iter(ours.keys().chain(theirs.keys())) {
                compare(
                    format!("{path}{step}"),
                    ours.get(step).copied(),
                    theirs.get(step).copied(),
                    depth - 1,
                    changes,
                );
            }
        }
        None => {
            let path = if path.is_empty() { "." } else { text::clip(&path, SHOWN) };
            changes.push(format!("{path}: before {}, after {}", excerpt(before), excerpt(after)));
        }
    }
}

/// By the step that leads to each.
fn children(json: &str) -> Option<BTreeMap<String, &str>> {
    if let Ok(fields) = serde_json::from_str::<BTreeMap<String, &RawValue>>(json) {
        return Some(fields.into_iter().map(|(name, value)| (format!(".{name}"), value.get())).collect());
    }
    let items = serde_json::from_str::<Vec<&RawValue>>(json).ok()?;
    Some(items.into_iter().enumerate().map(|(index, item)| (format!("[{index}]"), item.get())).collect())
}

fn excerpt(json: Option<&str>) -> String {
    let json = json.unwrap_or("absent");
    format!("{}{}", text::clip(json, SHOWN), if json.len() > SHOWN { "…" } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_a_long_body_every_change_is_shown_and_nothing_else() {
        let long = "x".repeat(300);
        let before = format!(r#"{{"name": "M\u00fcller", "a": "{long}", "l": [{{"sum": 1.10}}], "old": 1}}"#);
        let after = format!(r#"{{"name":"Müller","a":"{long}","l":[{{"sum":0}}]}}"#);
        assert_eq!(lines(&before, &after), [".l[0].sum: before 1.10, after 0", ".old: before 1, after absent"]);
    }
}
