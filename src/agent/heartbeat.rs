//! Telling the server what runs here, and keeping the node's lease and identity.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use miette::Result;

use super::lease::{self, Lease};
use super::protocol::{Addresses, Heartbeat, LinkError};
use super::retries::Retries;
use super::state_dir::Identity;
use super::{Agent, in_one_line};

/// A heartbeat is given up after this long, or after a third of the server's timeout.
const CALL_TIMEOUT_MAX: Duration = Duration::from_secs(20);

/// Renewing wakes every supervisor, so it is done at most this often in one timeout.
const RENEWALS_MAX: u32 = 100;

/// What the heartbeats carry from one to the next.
#[derive(Debug, Default)]
pub(super) struct HeartbeatState {
    is_connected: bool,
    /// The server's, which the tasks' leases were last drawn from.
    timeout: Option<Duration>,
    lease: Option<Lease>,
    renewed_at: Option<Instant>,
    sampled_at: Option<Instant>,
    retries: Retries,
    /// Found anew after each break in contact.
    addresses: Addresses,
}

impl HeartbeatState {
    /// Tasks may have been paused although no heartbeat has failed, if this process stood still.
    fn may_have_paused(&self) -> bool {
        self.lease.is_some_and(Lease::has_lapsed)
    }
}

impl Agent {
    pub(super) fn beat(&self, heartbeat_state: &mut HeartbeatState) -> Result<(), LinkError> {
        let Identity { agent, joined, .. } = self.identity.lock().clone();
        let (sample, sample_due) = self.sample_if_due(&mut heartbeat_state.sampled_at);
        if !heartbeat_state.is_connected {
            heartbeat_state.addresses = Addresses::find(self.address, self.link.server_addresses());
        }
        let mut beat = Heartbeat {
            agent,
            instance: self.runs.home.instance.clone(),
            joined,
            node: self.offer(),
            running: Vec::new(),
            stopping: Vec::new(),
            rosters: self.gangs().iter().map(|(&app, peers)| (app, peers.version())).collect(),
            wait: heartbeat_state.is_connected,
            sample_due_ms: Some(sample_due.as_millis() as u64 + 1),
            sample,
            opportunistic: Vec::new(),
            has_ends_to_report: false,
            signals: Some(self.runs.signal_state()),
            paused_ms: BTreeMap::new(),
            addresses: heartbeat_state.addresses,
            rendezvous: BTreeMap::new(),
            confinement: Some(self.confinement()),
            health: self.health.lock().clone(),
            timeout_ms: heartbeat_state.timeout.map(|timeout| timeout.as_millis() as u64),
        };
        for (&placement, run) in &self.runs.table.lock().runs {
            let goes_on = !run.is_stopping && run.ending.is_none();
            if goes_on { &mut beat.running } else { &mut beat.stopping }.push(placement);
            beat.opportunistic.extend((goes_on && run.is_opportunistic).then_some(placement));
            beat.rendezvous.extend(run.rendezvous.clone().map(|told| (placement, told)));
            beat.has_ends_to_report |= run.ending.is_some();
        }
        if !heartbeat_state.is_connected || heartbeat_state.may_have_paused() {
            let paused = |&placement: &u64| {
                Some((placement, self.runs.home.run(placement).paused_for()?.as_millis() as u64))
            };
            beat.paused_ms = beat.running.iter().filter_map(paused).collect();
        }
        let wait_max = heartbeat_state
            .timeout
            .map_or(CALL_TIMEOUT_MAX, |timeout| CALL_TIMEOUT_MAX.min(timeout / 3));
        let sent_at =
            lease::uptime().ok_or_else(|| LinkError::Transient("cannot read the uptime".into()))?;
        let orders = self.link.heartbeat(&beat, wait_max)?;

        if !joined {
            let identity = Identity { joined: true, ..self.identity.lock().clone() };
            self.adopt_identity(identity).map_err(LinkError::Refused)?;
        }
        heartbeat_state.retries.succeed();
        if !std::mem::replace(&mut heartbeat_state.is_connected, true) {
            tracing::info!("this machine is the node {:?}", self.name());
        }
        let timeout_before = std::mem::replace(
            &mut heartbeat_state.timeout,
            orders.timeout_ms.map(Duration::from_millis),
        );
        // Before the renewal, which would let them run again.
        for &placement in &orders.revoke {
            self.runs.revoke(placement);
        }
        let lease = heartbeat_state.timeout.map(|timeout| Lease::new(sent_at, timeout));
        if let Some((lease, timeout)) = lease.zip(heartbeat_state.timeout)
            && (heartbeat_state.timeout != timeout_before
                || heartbeat_state
                    .renewed_at
                    .is_none_or(|then| then.elapsed() >= timeout / RENEWALS_MAX))
        {
            self.runs.renew(lease);
            (heartbeat_state.lease, heartbeat_state.renewed_at) =
                (Some(lease), Some(Instant::now()));
        }
        self.apply_orders(orders, lease);
        Ok(())
    }

    pub(super) fn handle_link_error(
        &self,
        link_error: &LinkError,
        heartbeat_state: &mut HeartbeatState,
    ) {
        heartbeat_state.is_connected = false;
        heartbeat_state.retries.pause_after("the node is not connected", link_error);
        if matches!(link_error, LinkError::UnknownAgent) {
            let _reporting = self.reporting.lock();
            self.runs.abandon();
            if let Err(error) = self.adopt_identity(Identity::new(self.name().into())) {
                tracing::error!("{}", in_one_line(&error));
            }
        }
    }

    fn adopt_identity(&self, identity: Identity) -> Result<()> {
        self.runs.home.save(&identity)?;
        *self.identity.lock() = identity;
        Ok(())
    }
}
