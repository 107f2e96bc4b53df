//! Looks at the sidecars for which a replay waits.

use std::fmt;
use std::time::Duration;

use crate::config::Scope;
use crate::policy::State;
use crate::store::replay_queue::{ReplayQueue, Sidecars};
use crate::telemetry::{Blocked, Status};

const COUNT_EVERY: Duration = Duration::from_millis(100);
const CHECK_EVERY: Duration = Duration::from_secs(1);

/// Why a replay queue is not moving.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Delay {
    App(Scope, State),
    NoSidecar(Scope),
    /// A sidecar cannot store its dead letters, for this cause.
    DlqFull(String),
}

impl fmt::Display for Delay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::App(scope, state) => write!(f, "the app of {scope} is {}", state.name()),
            Self::NoSidecar(scope) => write!(f, "no sidecar answers for {scope}"),
            Self::DlqFull(cause) => f.write_str(cause),
        }
    }
}

/// After a pause, how many messages the sidecars hold.
pub async fn count_taken(queues: &[ReplayQueue]) -> usize {
    tokio::time::sleep(COUNT_EVERY).await;
    let mut taken = 0;
    for queue in queues {
        taken += queue.consumer().await.ok().flatten().map_or(0, |consumer| consumer.num_ack_pending as usize);
    }
    taken
}

/// After a pause, the worst delay.
pub async fn check(queues: &[ReplayQueue]) -> Option<Delay> {
    tokio::time::sleep(CHECK_EVERY).await;
    let mut worst = None;
    for queue in queues {
        match queue.sidecar_status().await {
            Ok(Some(Status { blocked: Some(Blocked::DlqFull), blocked_cause: Some(cause), .. })) => {
                return Some(Delay::DlqFull(cause));
            }
            Ok(Some(Status { state: State::Healthy, .. })) => {}
            Ok(Some(Status { state, .. })) => worst = Some(Delay::App(queue.scope.clone(), state)),
            _ if matches!(queue.pullers().await, Ok(Sidecars::Running(_))) => {}
            _ => return Some(Delay::NoSidecar(queue.scope.clone())),
        }
    }
    worst
}
