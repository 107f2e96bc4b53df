//! The one way to the app, whichever protocol it speaks.

use std::sync::Arc;
use std::time::Instant;

use futures_util::FutureExt;
use tracing::Instrument;

use super::answer::Answer;
use super::descriptors::Descriptors;
use super::envelope::Envelope;
use super::http::{HttpApp, Loads};
use super::workers::{Lines, Once};
use crate::config::{self, Protocol, Setting, redacted};

#[derive(Clone)]
pub struct App {
    /// For the log.
    pub name: Arc<str>,
    kind: Kind,
}

#[derive(Clone)]
enum Kind {
    Http(Arc<HttpApp>),
    Lines(Arc<Lines>),
    Once(Arc<Once>),
}

impl App {
    /// Workers start with the first check. `has_room` is called when [`Self::room`] has grown without an answer.
    pub fn new(
        settings: &config::App,
        sidecar: &config::Sidecar,
        descriptors: &Descriptors,
        loads: &Loads,
        has_room: impl Fn() + Send + Sync + 'static,
    ) -> anyhow::Result<Self> {
        let kind = match settings.protocol {
            Protocol::Http => {
                Kind::Http(Arc::new(HttpApp::new(settings, sidecar, descriptors, loads, Box::new(has_room))?))
            }
            Protocol::Lines => Kind::Lines(Arc::new(Lines::new(settings, sidecar, Box::new(has_room))?)),
            Protocol::Once => Kind::Once(Arc::new(Once::new(settings, descriptors)?)),
        };
        let command = settings.exec.as_ref().map(|command| redacted(Setting::Exec, command));
        Ok(Self {
            name: command.or(settings.address.as_ref().map(ToString::to_string)).unwrap_or_default().into(),
            kind,
        })
    }

    pub fn has_health_check(&self) -> bool {
        match &self.kind {
            Kind::Http(app) => app.has_health_check(),
            Kind::Lines(_) => true,
            Kind::Once(_) => false,
        }
    }

    pub fn takes_batches(&self) -> bool {
        matches!(&self.kind, Kind::Http(app) if app.batches)
    }

    /// Sends a message, or a batch. An `isolated` one is alone in flight.
    pub fn send(&self, mut envelopes: Vec<Envelope>, isolated: bool, done: impl FnOnce(Answer) + Send + 'static) {
        if envelopes.is_empty() {
            return done(Answer::not_tried());
        }
        match &self.kind {
            Kind::Http(app) => {
                let app = app.clone();
                tokio::spawn(async move { app.deliver(&envelopes, isolated).await }.map(done));
            }
            Kind::Lines(app) => app.send(envelopes.swap_remove(0), Box::new(done)),
            Kind::Once(app) => {
                let app = app.clone();
                tokio::spawn(async move { app.deliver(&envelopes[0]).await }.map(done).in_current_span());
            }
        }
    }

    /// How many requests it can use now, if it knows.
    pub fn room(&self) -> Option<usize> {
        match &self.kind {
            Kind::Http(app) => app.is_checked_alone().then_some(0),
            Kind::Lines(app) => Some(app.room()),
            Kind::Once(_) => None,
        }
    }

    /// Whether [`Self::room`] always tells how much it takes.
    pub fn sets_the_pace(&self) -> bool {
        matches!(self.kind, Kind::Lines(_))
    }

    /// How many requests may be in flight, while descriptors are short.
    pub fn max_by_descriptors(&self, now: Instant) -> Option<usize> {
        match &self.kind {
            Kind::Http(app) => app.max_by_descriptors(now),
            Kind::Lines(_) => None,
            Kind::Once(app) => app.max_by_descriptors(now),
        }
    }

    /// For each message, and for each check.
    pub fn starts_a_process(&self) -> bool {
        matches!(self.kind, Kind::Once(_))
    }

    /// The error is the cause.
    pub async fn check(&self) -> Result<(), String> {
        match &self.kind {
            Kind::Http(app) => app.check().await,
            Kind::Lines(app) => app.check().await,
            Kind::Once(app) => app.check().await,
        }
    }

    /// Lets its workers exit by the `deadline`.
    pub async fn stop(&self, deadline: Instant) {
        if let Kind::Lines(app) = &self.kind {
            app.stop(deadline).await;
        }
    }
}
