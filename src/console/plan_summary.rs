//! What the page shows before it asks to confirm a job.

use serde::Serialize;

use crate::dlq::Plan;

#[derive(Clone, Serialize)]
pub struct PlanSummary {
    selected: u64,
    scope: String,
    consumers: Vec<ConsumerCount>,
    /// The command that does the same.
    command: String,
}

#[derive(Clone, Serialize)]
struct ConsumerCount {
    stream: Option<String>,
    consumer: Option<String>,
    count: u64,
}

impl PlanSummary {
    pub fn new(plan: &Plan, command: String) -> Self {
        let consumers = plan.consumers().map(|(scope, count)| (scope.clone(), count));
        let consumers = consumers
            .map(|(scope, count)| ConsumerCount { stream: scope.stream, consumer: scope.consumer, count })
            .collect();
        Self { selected: plan.len(), scope: plan.selection.to_string(), consumers, command }
    }

    pub fn selected(&self) -> u64 {
        self.selected
    }

    pub fn command(&self) -> &str {
        &self.command
    }
}
