//! Puts a sidecar together.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::Context;

use super::acknowledger::Acknowledger;
use super::awaiting_io::AwaitingIo;
use super::binding::Binding;
use super::copier::Copier;
use super::events::{Event, Events};
use super::forwarder::Forwarder;
use super::intake::Intake;
use super::key_report::KeyReport;
use super::naks::Naks;
use super::order::Order;
use super::pause::PauseCheck;
use super::recalls::Recalls;
use super::redeliveries::Redeliveries;
use super::reporter::Reporter;
use super::retry_queue::RetryQueue;
use super::shared::Shared;
use super::shutdown::Shutdown;
use super::standstill::Standstill;
use crate::advisories::{Capture, FinalDeliveries};
use crate::app::App;
use crate::config::{Config, RetryQueueMode};
use crate::nats::{Retrier, UNTIL_ANSWERED, retry};
use crate::policy::{Dispatcher, KeyRules, Rules};
use crate::store::{DlqWriter, Notices, ReplayQueue};
use crate::telemetry::Telemetry;

use super::{Sidecar, background, consumer_checks, order};

impl Sidecar {
    /// Binds to the consumer, and prepares redrive's own streams. `stepped_down` is when this process last did.
    pub(super) async fn start(
        shared: &Shared,
        config: &Config,
        telemetry: &Telemetry,
        stepped_down: Option<Instant>,
    ) -> anyhow::Result<Self> {
        let (js, scope, settings) = (&shared.js, &config.scope, &config.sidecar);
        let (stream, name) =
            scope.stream.as_deref().zip(scope.consumer.as_deref()).context("no stream or consumer is set")?;
        anyhow::ensure!(
            !config.streams.namespace.owns(stream),
            "{stream} is one of redrive's own streams; set REDRIVE_STREAM to yours"
        );
        let ((events, inbox), link) = (Events::channel(), js.raw_link().await?);
        let sink = events.clone();
        let app =
            App::new(&config.app, settings, &shared.descriptors, &shared.loads, move || sink.send(Event::AppHasRoom))?;
        let (stream_info, consumer) =
            retry(UNTIL_ANSWERED, || consumer_checks::find_or_create(js, stream, name, settings)).await?;
        let writer = DlqWriter::new(shared.dlq.clone(), telemetry);
        let mode = config.streams.retry_queue;
        let retries = shared.retries.with_mode(mode);
        let has_no_dlq = retry(UNTIL_ANSWERED, || js.stream(&writer.dlq.stream)).await?.is_none();
        shared.is_new_installation.fetch_or(has_no_dlq, Relaxed);
        retry(UNTIL_ANSWERED, || writer.dlq.ensure()).await?;
        let queue = ReplayQueue { store: shared.replays.clone(), scope: scope.clone() };
        let queue_consumer = retry(UNTIL_ANSWERED, || queue.ensure()).await?;

        let (retrier, final_deliveries) = (Retrier::default(), FinalDeliveries::default());
        let capture = Capture::new(js, writer.clone(), retrier.clone(), final_deliveries.clone(), false);
        let background = background::start(link, config, telemetry, capture, shared).await;
        if mode == RetryQueueMode::Auto && shared.is_new_installation.swap(false, Relaxed) {
            retries.create().await?;
        }

        consumer_checks::warn_of_risks(&stream_info, &consumer, settings);
        if settings.key_from.is_some() && mode == RetryQueueMode::Off {
            tracing::warn!(
                "REDRIVE_RETRY_QUEUE is off, so a stuck key's messages stay in the consumer, and can hold up other keys"
            );
        }
        let retry_queue =
            RetryQueue::start(retries, mode, settings.order.is_kept(), &queue, telemetry, &events).await?;
        let memory = shared.memory.fair_share;
        let parts = order::Parts { writer: &writer, replays: &queue.store, retrier: &retrier, events: &events, memory };
        let order = match settings.order.is_kept() {
            true => Some(Box::new(Order::start(config, parts, stepped_down).await?)),
            false => None,
        };
        let markers = order.as_ref().and_then(|order| order.markers());
        let (notices, sink) = (Notices::new(link, &config.streams.namespace, scope), events.clone());
        let listening = notices.listen(move |notice, reply| sink.send(Event::Heard(notice, reply)));
        let now = Instant::now();
        let intake =
            Intake::new(now, (link, &shared.memory), config, &events, &retrier, &queue, [&consumer, &queue_consumer]);
        let binding = Binding::new(now, js, link, &events, consumer, stream_info.config, settings);
        // What the server refuses of all this is known before the sidecar can be ready.
        link.flush().await;
        let reporter = Reporter::new(telemetry, config);
        reporter.announce(config, &app, &binding);
        Ok(Self {
            link: link.clone(),
            inbox,
            binding,
            pause: PauseCheck::new(now),
            standstill: Standstill::new(settings.rate.max(settings.total_rate)),
            intake,
            recalls: Recalls::default(),
            redeliveries: Redeliveries::default(),
            order,
            dispatcher: Dispatcher::new(now, &rules(config, &app, memory), fastrand::Rng::new()),
            forwarder: Forwarder::new(now, app, &events, shared.tracer.clone()),
            copier: Copier::new(writer, queue.store.clone(), retrier.clone(), markers),
            retry_queue,
            naks: Naks::new(link, &queue.store, &notices, &events, &retrier),
            acknowledger: Acknowledger::new(link, queue, retrier, final_deliveries),
            awaiting_io: AwaitingIo::new(&events),
            shutdown: Shutdown::new(settings.shutdown_grace, settings.order.is_kept()),
            reporter,
            keys: settings.key_from.clone().map(|from| KeyReport::new(now, from, telemetry)),
            notices,
            _listening: listening,
            _background: background,
        })
    }
}

fn rules(config: &Config, app: &App, memory: usize) -> Rules {
    Rules {
        concurrency: config.sidecar.concurrency as usize,
        batch: config.app.batch,
        rate: config.sidecar.rate,
        total_rate: config.sidecar.total_rate,
        timeout: config.app.timeout,
        backoff: config.sidecar.backoff.clone(),
        outage_grace: config.sidecar.outage_grace,
        reject_limit: config.sidecar.reject_limit,
        memory,
        has_health_check: app.has_health_check(),
        is_paced_by_app: app.sets_the_pace(),
        keys: KeyRules {
            ordered: config.sidecar.order.is_kept(),
            concurrency: if config.sidecar.order.is_kept() {
                Some(1)
            } else {
                config.sidecar.key_concurrency.map(|max| max as usize)
            },
            rate: config.sidecar.key_rate,
        },
    }
}
