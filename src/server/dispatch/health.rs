//! Drains a node while its agent's health check fails.

use std::sync::Arc;

use allotter_actors::model::{AvailabilityChange, Command};

use super::Agents;
use crate::agent::protocol::Health;
use crate::spec::NODE_REASON_CHARS_MAX;

impl Agents {
    /// What the scheduler refuses for lack of disk is found undone at the next heartbeat.
    pub(super) async fn note_health(&self, node: &Arc<str>, health: &Health) {
        let known =
            self.view.read().nodes.named(node).and_then(|it| it.availability.failed_check.clone());
        if let Some(command) = health_change(node, known, health) {
            let _ = self.execute(command).await;
        }
    }
}

/// The command that brings the scheduler from the failure that it has, if any, to this result.
pub(super) fn health_change(
    node: &Arc<str>,
    known: Option<Arc<str>>,
    health: &Health,
) -> Option<Command> {
    let failure: Option<Arc<str>> = match health {
        Health::Unknown => return None,
        Health::Good => None,
        Health::Failed(output) => Some(format!("{output:.NODE_REASON_CHARS_MAX$}").into()),
    };
    match &failure {
        _ if failure == known => return None,
        Some(output) => tracing::warn!("the node {node:?} fails its health check: {output:?}"),
        None => tracing::info!("the node {node:?} no longer fails a health check"),
    }
    Some(Command::ChangeAvailability {
        nodes: vec![node.clone()],
        change: AvailabilityChange::Health(failure),
    })
}
