//! Telling the server what runs here, and keeping the node's lease and identity.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use miette::Result;

use super::home::Identity;
use super::lease::{self, Lease};
use super::protocol::{Heartbeat, Setback};
use super::retries::Retries;
use super::{Agent, in_one_line};

/// A heartbeat is given up after this long, or after a third of the server's timeout.
const PATIENCE_MAX: Duration = Duration::from_secs(20);

/// Renewing wakes every supervisor, so it is done at most this often in one timeout.
const RENEWALS_MAX: u32 = 100;

/// What the heartbeats carry from one to the next.
#[derive(Debug, Default)]
pub(super) struct Pulse {
    is_connected: bool,
    /// The server's, which the tasks' leases were last drawn from.
    timeout: Option<Duration>,
    lease: Option<Lease>,
    renewed_at: Option<Instant>,
    sampled_at: Option<Instant>,
    retries: Retries,
}

impl Pulse {
    /// Tasks may have been paused although no heartbeat has failed, if this process stood still.
    fn may_have_paused(&self) -> bool {
        self.lease.is_some_and(Lease::has_lapsed)
    }
}

impl Agent {
    pub(super) fn beat(&self, pulse: &mut Pulse) -> Result<(), Setback> {
        let Identity { agent, joined, .. } = self.identity.lock().clone();
        let (sample, sample_due) = self.sample_if_due(&mut pulse.sampled_at);
        let mut beat = Heartbeat {
            agent,
            instance: self.runs.home.instance.clone(),
            joined,
            node: self.offer(),
            running: Vec::new(),
            stopping: Vec::new(),
            rosters: self.gangs().iter().map(|(&app, peers)| (app, peers.version())).collect(),
            wait: pulse.is_connected,
            sample_due_ms: Some(sample_due.as_millis() as u64 + 1),
            sample,
            opportunistic: Vec::new(),
            has_ends_to_report: false,
            paused_ms: BTreeMap::new(),
            confinement: Some(self.confinement()),
            timeout_ms: pulse.timeout.map(|timeout| timeout.as_millis() as u64),
        };
        for (&placement, run) in &self.runs.table.lock().runs {
            let goes_on = !run.is_stopping && run.ending.is_none();
            if goes_on { &mut beat.running } else { &mut beat.stopping }.push(placement);
            beat.opportunistic.extend((goes_on && run.is_opportunistic).then_some(placement));
            beat.has_ends_to_report |= run.ending.is_some();
        }
        if !pulse.is_connected || pulse.may_have_paused() {
            let paused = |&placement: &u64| {
                Some((placement, self.runs.home.run(placement).paused_for()?.as_millis() as u64))
            };
            beat.paused_ms = beat.running.iter().filter_map(paused).collect();
        }
        let patience = pulse.timeout.map_or(PATIENCE_MAX, |timeout| PATIENCE_MAX.min(timeout / 3));
        let sent_at =
            lease::uptime().ok_or_else(|| Setback::Passing("cannot read the uptime".into()))?;
        let orders = self.link.heartbeat(&beat, patience)?;

        if !joined {
            let identity = Identity { joined: true, ..self.identity.lock().clone() };
            self.take_on(identity).map_err(Setback::Refused)?;
        }
        pulse.retries.succeed();
        if !std::mem::replace(&mut pulse.is_connected, true) {
            tracing::info!("this machine is the node {:?}", self.name());
        }
        let timeout_before =
            std::mem::replace(&mut pulse.timeout, orders.timeout_ms.map(Duration::from_millis));
        // Before the renewal, which would let them run again.
        for &placement in &orders.revoke {
            self.runs.revoke(placement);
        }
        let lease = pulse.timeout.map(|timeout| Lease::new(sent_at, timeout));
        if let Some((lease, timeout)) = lease.zip(pulse.timeout)
            && (pulse.timeout != timeout_before
                || pulse.renewed_at.is_none_or(|then| then.elapsed() >= timeout / RENEWALS_MAX))
        {
            self.runs.renew(lease);
            (pulse.lease, pulse.renewed_at) = (Some(lease), Some(Instant::now()));
        }
        self.obey(orders, lease);
        Ok(())
    }

    pub(super) fn cope(&self, setback: &Setback, pulse: &mut Pulse) {
        pulse.is_connected = false;
        pulse.retries.pause_after("the node is not connected", setback);
        if matches!(setback, Setback::Disowned) {
            let _reporting = self.reporting.lock();
            self.runs.abandon();
            if let Err(error) = self.take_on(Identity::new(self.name().into())) {
                tracing::error!("{}", in_one_line(&error));
            }
        }
    }

    fn take_on(&self, identity: Identity) -> Result<()> {
        self.runs.home.save(&identity)?;
        *self.identity.lock() = identity;
        Ok(())
    }
}
