//! Tables that fit the terminal, and can be printed as their rows arrive.

use console::{Alignment, Term, measure_text_width, pad_str, style};

use super::output::Output;
use crate::util::text;

/// Columns are sized from this many rows.
const SAMPLE: usize = 200;
const GAP: usize = 2;
const NARROWEST: usize = 10;
/// Off a terminal nothing need fit, but one long cell should not widen every row.
const WIDEST_PADDING: usize = 60;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Column {
    /// Right-aligned, and never cut.
    Number(&'static str),
    /// Never cut.
    Fixed(&'static str),
    /// Cut to fit.
    Text(&'static str),
    /// As `Text`, but left out if the first rows have nothing in it.
    Optional(&'static str),
}

pub struct Table {
    columns: Vec<Column>,
    waiting: Vec<Vec<String>>,
    /// Set when the heading has been printed.
    widths: Option<Vec<usize>>,
    terminal: Option<usize>,
}

impl Table {
    pub fn new(columns: &[Column]) -> Self {
        let terminal = Term::stdout().size_checked().map(|(_, width)| usize::from(width));
        Self { columns: columns.to_vec(), waiting: Vec::new(), widths: None, terminal }
    }

    pub fn row(&mut self, out: &mut Output, cells: &[&str]) -> anyhow::Result<()> {
        self.waiting.push(cells.iter().map(|cell| text::harmless(cell)).collect());
        if self.widths.is_some() || self.waiting.len() >= SAMPLE { self.print(out) } else { Ok(()) }
    }

    pub fn flush(&mut self, out: &mut Output) -> anyhow::Result<()> {
        self.print(out)?;
        out.flush()
    }

    fn print(&mut self, out: &mut Output) -> anyhow::Result<()> {
        if self.widths.is_none() && !self.waiting.is_empty() {
            let titles = self.columns.iter().map(
                |(Column::Number(title) | Column::Fixed(title) | Column::Text(title) | Column::Optional(title))| {
                    (*title).to_owned()
                },
            );
            let titles: Vec<String> = titles.collect();
            self.widths = Some(self.fit(&titles));
            out.line(style(self.render(&titles)).bold())?;
        }
        std::mem::take(&mut self.waiting).iter().try_for_each(|row| out.line(self.render(row)))
    }

    fn fit(&self, titles: &[String]) -> Vec<usize> {
        let rows = || self.waiting.iter().map(Vec::as_slice).chain([titles]);
        let widest =
            |column: usize| rows().filter_map(|row| row.get(column)).map(|cell| measure_text_width(cell)).max();
        let is_unused = |column: usize| {
            matches!(self.columns[column], Column::Optional(_)) && self.waiting.iter().all(|row| row[column].is_empty())
        };
        let width = |column| widest(column).filter(|_| !is_unused(column)).unwrap_or(0).min(1000);
        let mut widths: Vec<usize> = (0..titles.len()).map(width).collect();
        let gaps = GAP * widths.iter().filter(|width| **width > 0).count().saturating_sub(1);
        let Some(terminal) = self.terminal else {
            return widths.into_iter().map(|width| width.min(WIDEST_PADDING)).collect();
        };
        while widths.iter().sum::<usize>() + gaps > terminal {
            let last = widths.len() - 1;
            let cuttable = widths.iter_mut().enumerate().filter(|(index, width)| {
                matches!(self.columns[*index], Column::Text(_) | Column::Optional(_)) && **width > 4
            });
            // The last column is the one that explains, so it gives way last.
            match cuttable
                .max_by_key(|(index, width)| (**width > NARROWEST, if *index == last { **width / 2 } else { **width }))
            {
                Some((_, width)) => *width -= 1,
                None => break,
            }
        }
        widths
    }

    fn render(&self, row: &[String]) -> String {
        let widths = self.widths.iter().flatten();
        let shown = row.iter().zip(&self.columns).zip(widths).filter(|(_, width)| **width > 0);
        let cells = shown.map(|((cell, column), &width)| match column {
            Column::Number(_) => pad_str(cell, width, Alignment::Right, None),
            Column::Text(_) | Column::Optional(_) if self.terminal.is_some() && measure_text_width(cell) > width => {
                pad_str(cell, width, Alignment::Left, Some("…"))
            }
            _ => pad_str(cell, width, Alignment::Left, None),
        });
        let line = cells.collect::<Vec<_>>().join(&" ".repeat(GAP));
        match self.terminal {
            Some(width) if measure_text_width(line.trim_end()) > width => {
                console::truncate_str(&line, width, "…").into_owned()
            }
            _ => line.trim_end().to_owned(),
        }
    }
}
