//! The long lease that a server grants before it stops, so that tasks need not pause while it is down.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Agents, Presence};
use crate::data_dir::private::Versioned;

/// The lease is this many node timeouts.
const TIMEOUTS: u32 = 15;

/// How long the server's stop waits for agents to take it.
const HAND_OUT_WAIT: Duration = Duration::from_secs(2);
const HAND_OUT_POLL: Duration = Duration::from_millis(5);

/// The timeout of each restart lease that may still run, by node.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct RestartLeases {
    pub nodes: BTreeMap<Arc<str>, Duration>,
}

impl Versioned for RestartLeases {
    const VERSION: u32 = 1;
}

impl Agents {
    pub(super) fn restart_timeout(&self) -> Duration {
        self.settings.node_timeout.saturating_mul(TIMEOUTS)
    }

    /// Grants a restart lease to each node that has tasks. It is on disk first, so that the next
    /// server honours it.
    pub async fn grant_restart_leases(&self) {
        self.stopping.send_replace(true);
        let (timeout, mut leases, mut renewing) =
            (self.restart_timeout(), RestartLeases::default(), Vec::new());
        for (name, agent_node) in self.all() {
            let agent_state = agent_node.agent_state.lock();
            let takes = agent_state.presence == Presence::Connected
                && !agent_state.is_local()
                && self.assignments.any_task(&name, |_| true);
            leases.nodes.extend(
                agent_state.restart_lease.max(takes.then_some(timeout)).map(|it| (name, it)),
            );
            renewing.extend(takes.then(|| agent_node.clone()));
        }
        if renewing.is_empty() {
            return;
        }
        if let Err(error) = self.registry.save_restart_leases(&leases) {
            return tracing::warn!("tasks will pause unless the server is back soon: {error}");
        }
        for agent_node in &renewing {
            agent_node.agent_state.lock().granted = Some(timeout);
        }
        // Answers the heartbeats that are being held.
        self.stopping.send_replace(true);
        let started = Instant::now();
        while started.elapsed() < HAND_OUT_WAIT
            && renewing
                .iter()
                .any(|agent_node| agent_node.agent_state.lock().confirmed != Some(timeout))
        {
            tokio::time::sleep(HAND_OUT_POLL).await;
        }
    }

    /// Once every node is back on the usual lease, a restart after a crash need not wait longer.
    pub(super) fn drop_spent_restart_leases(&self) {
        let is_held =
            || self.all().iter().any(|(_, one)| one.agent_state.lock().restart_lease.is_some());
        if self.registry.has_restart_leases() && !is_held() && !*self.stopping.borrow() {
            self.registry.remove_restart_leases();
        }
    }
}
