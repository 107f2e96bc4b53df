//! An export of exactly what was counted, which remembers what it wrote.

use anyhow::{Context, anyhow, bail};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::dlq::view::FullEntry;
use crate::dlq::{Ending, Plan};
use crate::store::Dlq;

/// An error fails the download, so that a part cannot pass for the whole.
type Line = anyhow::Result<String>;

pub struct Exporting {
    pub plan: Plan,
    dlq: Dlq,
    writer: Mutex<Option<mpsc::Sender<Line>>>,
    file: Mutex<Option<mpsc::Receiver<Line>>>,
    /// Set once the file is whole.
    written: Mutex<Option<Plan>>,
}

impl Exporting {
    pub fn new(dlq: &Dlq, plan: Plan) -> Self {
        let (writer, file) = mpsc::channel(1);
        Self { plan, dlq: dlq.clone(), writer: Some(writer).into(), file: Some(file).into(), written: None.into() }
    }

    pub fn take_file(&self) -> anyhow::Result<mpsc::Receiver<Line>> {
        self.file.lock().take().context("that export has been downloaded already; export again")
    }

    pub fn written(&self) -> anyhow::Result<Plan> {
        self.written.lock().clone().context("that export is not complete; export again")
    }

    /// `progress` is told how many it has written, which is also returned.
    pub async fn run(&self, stop: impl Future, progress: impl Fn(u64)) -> (u64, Ending) {
        let (Some(writer), mut written) = (self.writer.lock().take(), Plan::empty(&self.plan.selection)) else {
            return (0, Ending::failed(anyhow!("it has run before")));
        };
        let ending = tokio::select! {
            _ = stop => Ending { stopped: true, error: None },
            result = self.write(&writer, &mut written, progress) => Ending { stopped: false, error: result.err() },
        };
        let count = written.len();
        match ending.cause() {
            Some(cause) => drop(tokio::spawn(async move { writer.send(Err(anyhow!(cause))).await })),
            None => *self.written.lock() = Some(written),
        }
        (count, ending)
    }

    /// No load is under way while the browser is waited for.
    async fn write(
        &self,
        writer: &mpsc::Sender<Line>,
        written: &mut Plan,
        progress: impl Fn(u64),
    ) -> anyhow::Result<()> {
        let mut numbers = self.plan.numbers(|_| true).into_iter().peekable();
        while numbers.peek().is_some() {
            let batch = Vec::from_iter(numbers.by_ref().take(self.plan.at_once()));
            let loaded = try_join_all(batch.into_iter().map(|number| self.plan.entry(number).load(&self.dlq))).await?;
            for (entry, message) in loaded.into_iter().flatten() {
                if writer.send(Ok(FullEntry::new(&entry, &message).line()?)).await.is_err() {
                    bail!("the download was cut short");
                }
                written.add_entry(&entry);
            }
            progress(written.len());
        }
        Ok(())
    }
}
