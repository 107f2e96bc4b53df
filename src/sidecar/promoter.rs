//! Promotes the consumer's retries to its replay queue when they are due, as fast as the app takes them.
//!
//! Only the oldest entry of each delay class is watched, so neither its memory nor its calls grow with what waits.
//! Every sidecar of the consumer does the same, and each promotion happens once.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{error, warn};

use super::events::{Event, Events};
use crate::message::Time;
use crate::nats::{Error, QueueScan, Stored};
use crate::store::{Entry, ParkedKeys, Promotion, ReplayQueue, RetryStream, WaitingClass};
use crate::telemetry::Telemetry;
use crate::util::LogThrottle;

/// Sidecars announce their moves, so this only makes up for an announcement that was lost.
const LIST_EVERY: Duration = Duration::from_secs(5);
const LIST_AT_MOST_EVERY: Duration = Duration::from_millis(200);
/// Listing many parked keys is slow, so it takes no more than this part of the time.
const LIST_PARKED_PART: u32 = 50;
const LOOK_FOR_STREAM_EVERY: Duration = Duration::from_secs(30);
/// The classes are read from their start again this often, in case the stream was re-created.
const FORGET_EVERY: Duration = Duration::from_secs(300);
/// Each sidecar is late by some part of this, so that the first has usually finished when the next looks.
const STAGGER: Duration = Duration::from_millis(120);
const WHILE_APP_IS_FULL: Duration = Duration::from_millis(50);
const AFTER_AN_ERROR: Duration = Duration::from_millis(500);
const CLASSES_AT_ONCE: usize = 4;
/// The most that is promoted from one class at once.
const BATCH: usize = 128;
const BATCH_BYTES: usize = 1 << 20;

/// What the loop tells the promoter.
#[derive(Clone, Copy, Default)]
pub struct Orders {
    /// How many messages may be ready in the replay queue.
    pub wanted: usize,
    /// The earliest due time among the moves since the last listing.
    pub moved: Option<Time>,
}

#[derive(Clone, Copy)]
struct Class {
    /// Nothing before this sequence is left.
    from: u64,
    /// When its oldest entry is due; `None` if it is empty. One that has not been read counts as due.
    due: Option<Time>,
}

/// What the consumer has parked, as last listed.
struct Parked {
    classes: Vec<WaitingClass>,
    list_at: Instant,
}

pub struct Promoter {
    pub retries: RetryStream,
    pub queue: ReplayQueue,
    pub telemetry: Telemetry,
    pub events: Events,
    pub orders: watch::Sender<Orders>,
    /// Then the parked messages are not its to take.
    pub keeps_order: bool,
    pub troubles: LogThrottle,
}

impl Promoter {
    /// Tells the caller and the loop why the stream cannot be used, if it cannot.
    pub async fn check(&self) -> anyhow::Result<Result<(), String>> {
        let result = self.retries.check_usable().await?;
        self.events.send(Event::RetryQueueChecked(result.clone()));
        Ok(result)
    }

    /// Runs until it is dropped. `usable` is the result of a check that has just been made.
    pub async fn run(self, mut usable: Option<bool>) {
        let (mut orders, began) = (self.orders.subscribe(), Instant::now());
        loop {
            match usable {
                Some(true) => self.serve().await,
                Some(false) => {
                    self.telemetry.lock().status.retries_waiting = None;
                    self.take_moved();
                    sleep(LIST_AT_MOST_EVERY).await;
                    let moved = orders.wait_for(|orders| orders.moved.is_some());
                    // Sooner at first: a sidecar that started beside this one may be creating it.
                    drop(tokio::time::timeout(LOOK_FOR_STREAM_EVERY.min(began.elapsed()), moved).await);
                }
                None => sleep(AFTER_AN_ERROR).await,
            }
            usable = self.check().await.ok().map(|result| result.is_ok());
        }
    }

    /// Returns when the stream has gone, or is denied, and also now and then, to start afresh.
    async fn serve(&self) {
        let (mut classes, mut orders, began) = (HashMap::new(), self.orders.subscribe(), Instant::now());
        let (mut listed, mut count_is_stale, mut parked) =
            (None, false, Parked { classes: Vec::new(), list_at: began });
        while began.elapsed() < FORGET_EVERY {
            let Orders { wanted, moved } = *orders.borrow_and_update();
            let list_at = listed.map_or(began, |listed: Instant| {
                let by_moves = moved.map_or(listed + LIST_EVERY, instant_of).max(listed + LIST_AT_MOST_EVERY);
                let for_count = if count_is_stale || moved.is_some() { LIST_EVERY / 5 } else { LIST_EVERY };
                by_moves.min(listed + for_count)
            });
            let due = classes.values().filter_map(|class: &Class| class.due).min().filter(|_| wanted > 0);
            let step = if list_at <= Instant::now() {
                (listed, count_is_stale) = (Some(Instant::now()), false);
                self.list(&mut classes, &mut parked).await
            } else if due.is_some_and(Time::has_come) {
                count_is_stale = true;
                self.promote_due(&mut classes, wanted).await.map(|()| true)
            } else {
                let staggered = due.map(|due| instant_of(due) + STAGGER.mul_f64(fastrand::f64()));
                tokio::select! {
                    () = sleep_until(staggered.map_or(list_at, |due| due.min(list_at))) => {}
                    _ = orders.changed() => {}
                }
                continue;
            };
            match step {
                Ok(true) => {}
                Ok(false) => return,
                Err(error) => {
                    let cause = error.downcast_ref::<Error>();
                    if !cause.is_some_and(Error::is_transient) && self.troubles.is_due() {
                        warn!("cannot take due retries from {}: {error:#}; they stay there", self.retries.stream);
                    }
                    if matches!(cause, Some(Error::Denied { .. })) {
                        return sleep(LIST_EVERY).await;
                    }
                    // The listing that failed may have been the one for a move.
                    listed = None;
                    sleep(AFTER_AN_ERROR).await;
                }
            }
        }
    }

    fn take_moved(&self) {
        self.orders.send_if_modified(|orders| {
            orders.moved = None;
            false
        });
    }

    /// Tells whether the stream is still there.
    async fn list(&self, classes: &mut HashMap<String, Class>, parked: &mut Parked) -> anyhow::Result<bool> {
        self.take_moved();
        let Some(waiting) = self.retries.classes(&self.queue.scope).await? else {
            error!("{} has been deleted, and with it any message that waited there", self.retries.stream);
            return Ok(false);
        };
        let began = Instant::now();
        if began >= parked.list_at {
            parked.classes = ParkedKeys::beside(&self.retries, &self.queue.scope).classes().await?;
            parked.list_at = began + LIST_PARKED_PART * began.elapsed();
        }
        let all = waiting.iter().chain(&parked.classes);
        self.telemetry.lock().status.retries_waiting = Some(all.map(|class| class.messages).sum());
        if !self.keeps_order && !parked.classes.is_empty() && self.troubles.is_due() {
            warn!(
                "messages were parked under REDRIVE_ORDER, which this sidecar does not have; it sends them in no order"
            );
        }
        for class in waiting.iter().chain(parked.classes.iter().filter(|_| !self.keeps_order)) {
            let class = classes.entry(class.subject.clone()).or_insert(Class { from: 1, due: None });
            class.due.get_or_insert_default();
        }
        Ok(true)
    }

    async fn promote_due(&self, classes: &mut HashMap<String, Class>, wanted: usize) -> anyhow::Result<()> {
        let ready = self.queue.consumer().await?.map_or(0, |consumer| consumer.num_pending);
        let room = wanted.saturating_sub(ready as usize);
        if room == 0 {
            sleep(WHILE_APP_IS_FULL).await;
            return Ok(());
        }
        let mut due: Vec<_> = classes.iter_mut().filter(|(_, class)| class.due.is_some_and(Time::has_come)).collect();
        due.sort_by_key(|(_, class)| class.due);
        due.truncate(room);
        let share = (room / due.len().max(1)).min(BATCH);
        let turns: Vec<_> = due.into_iter().map(|(subject, class)| self.promote_class(subject, class, share)).collect();
        let results: Vec<_> = stream::iter(turns).buffer_unordered(CLASSES_AT_ONCE).collect().await;
        if results.into_iter().collect::<Result<Vec<_>, _>>()?.contains(&Promotion::DoneByAnother) {
            sleep(2 * STAGGER).await;
        }
        Ok(())
    }

    /// Promotes up to `most` due entries from the front of a class, and notes when its next is due.
    async fn promote_class(&self, subject: &str, class: &mut Class, most: usize) -> anyhow::Result<Promotion> {
        let retries = &self.retries;
        let mut scan =
            QueueScan::new(&retries.js, &retries.stream, subject.to_owned(), u64::MAX).starting_at(class.from);
        let (mut after, mut batch, mut bytes) = (Class { due: None, ..*class }, Vec::new(), 0);
        while let Some(stored) = scan.next().await? {
            after.from = stored.sequence + 1;
            let Some((entry, due)) = self.read(&stored) else { continue };
            if !due.has_come() || batch.len() == most || bytes >= BATCH_BYTES {
                after = Class { from: stored.sequence, due: Some(due) };
                break;
            }
            bytes += entry.head.size;
            batch.push((entry, stored.message.body));
        }
        // It was listed, and nothing follows the cursor: the stream may have been re-created.
        if after.from == class.from && after.due.is_none() && class.from > 1 {
            after = Class { from: 1, due: Some(Time::default()) };
        }
        let promotions = batch.into_iter().map(|(mut entry, body)| async move {
            let message = retries.assemble(&mut entry.head, body).await?;
            // Parts go after their head, so missing ones may only mean that another sidecar was quicker.
            if entry.head.record.missing.is_some() && retries.get(entry.number, None).await?.is_none() {
                return Ok(Promotion::DoneByAnother);
            }
            retries.promote(&entry, &message, &self.queue.store).await
        });
        let promotions = try_join_all(promotions).await?;
        *class = after;
        Ok(promotions.into_iter().find(|one| *one == Promotion::DoneByAnother).unwrap_or(Promotion::Done))
    }

    fn read(&self, stored: &Stored) -> Option<(Entry, Time)> {
        match self.retries.read(stored)? {
            Ok(entry) => {
                let due = entry.head.record.wait.map_or(stored.time, |wait| wait.due);
                Some((entry, due))
            }
            Err(why) => {
                if self.troubles.is_due() {
                    warn!("message {} of {} is left alone: {why}", stored.sequence, self.retries.stream);
                }
                None
            }
        }
    }
}

fn instant_of(time: Time) -> Instant {
    Instant::now() + time.since(Time::now()).min(LIST_EVERY)
}
