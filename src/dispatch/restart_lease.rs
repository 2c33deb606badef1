//! The long lease that a server grants before it stops, so that tasks need not pause while it is down.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Agents, Presence};
use crate::private::Versioned;

/// The lease is this many node timeouts.
const TIMEOUTS: u32 = 15;

/// How long the server's stop waits for agents to take it.
const HAND_OUT_WAIT: Duration = Duration::from_secs(2);
const HAND_OUT_POLL: Duration = Duration::from_millis(5);

/// By node, the timeout of each such lease that may still run.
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

    /// For the nodes that have tasks. It is on disk first, so that the next server honours it.
    pub async fn grant_restart_leases(&self) {
        self.stopping.send_replace(true);
        let (timeout, mut leases, mut takers) =
            (self.restart_timeout(), RestartLeases::default(), Vec::new());
        for (name, member) in self.all() {
            let standing = member.standing.lock();
            let takes = standing.presence == Presence::Connected
                && !standing.is_local()
                && self.board.any_task(&name, |_| true);
            leases
                .nodes
                .extend(standing.restart_lease.max(takes.then_some(timeout)).map(|it| (name, it)));
            takers.extend(takes.then(|| member.clone()));
        }
        if takers.is_empty() {
            return;
        }
        if let Err(error) = self.register.save_restart_leases(&leases) {
            return tracing::warn!("tasks will pause unless the server is back soon: {error}");
        }
        for member in &takers {
            member.standing.lock().granted = Some(timeout);
        }
        // Answers the heartbeats that are being held.
        self.stopping.send_replace(true);
        let started = Instant::now();
        while started.elapsed() < HAND_OUT_WAIT
            && takers.iter().any(|member| member.standing.lock().confirmed != Some(timeout))
        {
            tokio::time::sleep(HAND_OUT_POLL).await;
        }
    }

    /// Once every node is back on the usual lease, a restart after a crash need not wait longer.
    pub(super) fn drop_spent_restart_leases(&self) {
        let is_held =
            || self.all().iter().any(|(_, one)| one.standing.lock().restart_lease.is_some());
        if self.register.has_restart_leases() && !is_held() && !*self.stopping.borrow() {
            self.register.remove_restart_leases();
        }
    }
}
