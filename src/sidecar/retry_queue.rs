//! The loop's side of the retry queue: the [`Mover`] puts messages in, and the [`Promoter`]'s task takes them out.

use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::binding::Binding;
use super::delivery::Delivery;
use super::events::Events;
use super::mover::Mover;
use super::promoter::{Orders, Promoter};
use crate::config::RetryQueueMode;
use crate::message::Time;
use crate::policy::Dispatcher;
use crate::store::{ReplayQueue, RetryStream};
use crate::telemetry::Telemetry;

/// Work does not wait for an election in that stream.
const FIRST_CHECK: Duration = Duration::from_secs(2);

pub struct RetryQueue {
    pub mover: Mover,
    orders: watch::Sender<Orders>,
    _tasks: JoinSet<()>,
}

impl RetryQueue {
    pub async fn start(
        retries: RetryStream,
        mode: RetryQueueMode,
        keeps_order: bool,
        queue: &ReplayQueue,
        telemetry: &Telemetry,
        events: &Events,
    ) -> anyhow::Result<Self> {
        let (mover, orders) = (Mover::new(Instant::now(), &retries, mode, events), watch::Sender::default());
        let promoter = Promoter {
            retries: retries.clone(),
            queue: queue.clone(),
            telemetry: telemetry.clone(),
            events: events.clone(),
            orders: orders.clone(),
            keeps_order,
            troubles: Default::default(),
        };
        let checked = tokio::time::timeout(FIRST_CHECK, promoter.check()).await.ok().and_then(Result::ok);
        if let (RetryQueueMode::On, Some(Err(why))) = (mode, &checked) {
            anyhow::bail!("REDRIVE_RETRY_QUEUE is on, or REDRIVE_KEY_FROM is set, but redrive {why}");
        }
        let usable = checked.map(|result| result.is_ok());
        let mut tasks = JoinSet::new();
        tasks.spawn(promoter.run(usable).in_current_span());
        if usable != Some(false) {
            tasks.spawn(async move { retries.keep_deleting_orphan_parts().await });
        }
        Ok(Self { mover, orders, _tasks: tasks })
    }

    /// Some sidecar, perhaps this one, has moved a message that is due then.
    pub fn expect(&self, due: Time) {
        self.orders.send_if_modified(|orders| {
            let is_earlier = orders.moved.is_none_or(|earliest| due < earliest);
            if is_earlier {
                orders.moved = Some(due);
            }
            is_earlier
        });
    }

    /// Lets the dispatcher and the promoter know what the other can do. One that `is_idle` stops, or stands by.
    pub fn tick(&mut self, now: Instant, dispatcher: &mut Dispatcher<Delivery>, binding: &Binding, is_idle: bool) {
        if dispatcher.take_missed_retry_queue() {
            self.mover.was_missed(now);
        }
        dispatcher.set_retry_queue(self.mover.state(now));
        let takes_none = is_idle || !binding.is_bound() || binding.info().paused;
        let wanted = if takes_none { 0 } else { dispatcher.wanted_retries() };
        if self.orders.borrow().wanted != wanted {
            self.orders.send_modify(|orders| orders.wanted = wanted);
        }
    }
}
