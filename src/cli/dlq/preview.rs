//! Shows what `--transform` does to a few bodies.

use crate::cli::output;
use crate::message::json;
use crate::replay::Preview;

/// A longer body is shown from a little before its first change.
const SHOWN: usize = 160;
const LEAD: usize = 40;

pub fn show(previews: &[Preview]) {
    for Preview { entry, before, after } in previews {
        let before = one_line(before);
        match after.as_ref().map(|after| one_line(after)) {
            Err(why) => output::note(format!("Entry {entry} stays in the DLQ: {why}.")),
            Ok(after) if after == before => output::note(format!("Entry {entry} is sent unchanged.")),
            Ok(after) => {
                let same = before.chars().zip(after.chars()).take_while(|(one, other)| one == other).count();
                let start = if same + LEAD < SHOWN { 0 } else { same - LEAD };
                output::note(format!("Entry {entry}:"));
                output::note(format!("  before  {}", excerpt(&before, start)));
                output::note(format!("  after   {}", excerpt(&after, start)));
            }
        }
    }
}

/// Both sides alike, so that they differ first where the expression has changed something.
fn one_line(body: &[u8]) -> String {
    let lines = json::readable_lines(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body));
    let spaced = lines.iter().map(|line| format!("{}{}", line.trim(), if line.ends_with(',') { " " } else { "" }));
    spaced.collect()
}

fn excerpt(text: &str, start: usize) -> String {
    let mut rest = text.chars().skip(start);
    let shown: String = rest.by_ref().take(SHOWN).collect();
    format!("{}{shown}{}", if start > 0 { "…" } else { "" }, if rest.next().is_some() { "…" } else { "" })
}
