//! What a consumer's sidecars say of their app, and of themselves.

use super::input::RuleInput;
use crate::doctor::finding::{Finding, FindingId, Severity};
use crate::policy::State;
use crate::telemetry::{Blocked, Status};
use crate::util::text::{count, harmless};

impl RuleInput<'_> {
    pub fn app_is_unwell(&self) -> Option<Finding> {
        let sidecars = self.working_sidecars();
        let unwell: Vec<_> = sidecars.iter().filter(|sidecar| sidecar.state != State::Healthy).collect();
        let Status { state, cause, host, .. } = unwell.iter().max_by_key(|sidecar| sidecar.state != State::Busy)?;
        let (state_name, are_all) = (state.name(), unwell.len() == sidecars.len());
        let stands_still = are_all && (*state != State::Busy || self.measures.acked == 0.0);
        let headline = match are_all {
            true => format!("has to wait: the app is {state_name}"),
            false => {
                format!("has lost capacity: the app is {state_name} at {} of {} sidecars", unwell.len(), sidecars.len())
            }
        };
        let evidence = format!(
            "The app is {state_name}, says the sidecar on {}: {}. {}.",
            harmless(host),
            harmless(cause.as_deref().unwrap_or("no cause given")),
            count(self.measures.backlog.total(), "message waits", "messages wait"),
        );
        let advice =
            "No setting helps: look at the app, and at what it depends on. Work resumes by itself when it is back.";
        let severity = if stands_still { Severity::Critical } else { Severity::Warning };
        Some(Finding::new(FindingId::NoWorkers, severity, headline, evidence, advice))
    }

    pub fn blocked(&self) -> Option<Finding> {
        let sidecars = self.working_sidecars();
        let trouble = |sidecar: &&Status| match (sidecar.blocked, &sidecar.unready) {
            (Some(Blocked::Paused), _) => None,
            (Some(blocked), _) => Some((blocked.name(), sidecar.blocked_cause.clone().unwrap_or_default())),
            (None, Some(why)) if !["starting", "stopping"].contains(&why.as_str()) => Some(("not ready", why.clone())),
            (None, _) => None,
        };
        let (host, (reason, cause)) = sidecars.iter().find_map(|sidecar| Some((&sidecar.host, trouble(sidecar)?)))?;
        let is_grave =
            sidecars.iter().all(|sidecar| trouble(sidecar).is_some() && sidecar.blocked != Some(Blocked::Standby));
        Some(Finding::new(
            FindingId::Blocked,
            if is_grave { Severity::Critical } else { Severity::Warning },
            format!("is blocked: {reason}"),
            format!("The sidecar on {} is blocked ({reason}): {}.", harmless(host), harmless(&cause)),
            "Do what the sidecar says. It goes on by itself, and keeps its messages meanwhile.",
        ))
    }
}
