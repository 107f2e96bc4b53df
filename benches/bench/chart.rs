//! One SVG of messages a second, from the latest JSON of the parts that compare languages.

use std::fmt::Write;

use anyhow::Result;
use serde_json::Value;

use crate::report;
use crate::samples::Samples;

pub const PARTS: [(&str, &str, &str); 3] =
    [("throughput", "Rust", "async-nats"), ("python", "Python", "nats-py"), ("node", "Node", "NATS client")];
const LONGEST_BAR: f64 = 380.0;
/// The chart brings its own background, because an image cannot know the page's.
const STYLE: &str = "text{font:14px system-ui,sans-serif;fill:#1f2328}.title{font-weight:600}\
    .page{fill:#fff}.redrive{fill:#0969da}.native{fill:#8c959f}\
    @media(prefers-color-scheme:dark){text{fill:#e6edf3}.page{fill:#0d1117}.redrive{fill:#4493f8}}";

pub fn draw() -> Result<()> {
    let mut groups = Vec::new();
    for (part, language, client) in PARTS {
        let Ok(json) = std::fs::read(report::folder().join(format!("{part}.json"))) else { continue };
        let json: Value = serde_json::from_slice(&json)?;
        let median = |side| serde_json::from_value(json["rows"][0][side].clone()).map(|runs: Samples| runs.median());
        groups.push((language, [("redrive", "redrive", median("redrive")?), ("native", client, median("against")?)]));
    }
    let fastest = groups.iter().flat_map(|(_, bars)| bars).map(|bar| bar.2).fold(1.0, f64::max);
    let height = 48 + groups.len() * 68;
    let title = "Messages a second: redrive with batches of 256, and the native client";
    let mut svg = String::new();
    writeln!(svg, r#"<svg xmlns="http://www.w3.org/2000/svg" width="660" viewBox="0 0 660 {height}" role="img">"#)?;
    writeln!(svg, "<title>{title}</title>\n<style>{STYLE}</style>")?;
    writeln!(svg, r#"<rect class="page" width="660" height="{height}" rx="6"/>"#)?;
    writeln!(svg, r#"<text class="title" x="16" y="28">{title}</text>"#)?;
    for (group, (language, bars)) in groups.iter().enumerate() {
        let top = 48 + group * 68;
        writeln!(svg, r#"<text class="title" x="16" y="{}">{language}</text>"#, top + 29)?;
        for ((class, name, rate), y) in bars.iter().zip([top, top + 26]) {
            let (width, baseline) = (rate / fastest * LONGEST_BAR, y + 16);
            writeln!(svg, r#"<text x="176" y="{baseline}" text-anchor="end">{name}</text>"#)?;
            writeln!(svg, r#"<rect class="{class}" x="184" y="{y}" width="{width:.0}" height="22" rx="2"/>"#)?;
            writeln!(svg, r#"<text x="{:.0}" y="{baseline}">{:.0}k</text>"#, 192.0 + width, rate / 1e3)?;
        }
    }
    let path = report::folder().join("throughput.svg");
    std::fs::write(&path, svg + "</svg>\n")?;
    eprintln!("The chart is {}", path.display());
    Ok(())
}
