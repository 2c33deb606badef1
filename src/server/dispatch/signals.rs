//! Tells agents which signals to send, and what a task's warning and its grace go by.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use allotter_actors::model::{App, AppId, Cause, TaskId, Time};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::Agents;
use super::assignments::Placed;
use super::pending_signals::Delivery;
use crate::agent::protocol::{Heartbeat, SignalOrder, SignalOrders, WarningTerms};
use crate::spec::{Recipients, SignalName};
use crate::wire::Signalled;

/// How long a caller waits for the agents to confirm a signal.
const CONFIRMATION_WAIT: Duration = Duration::from_secs(5);

impl Agents {
    /// Signals the app's running commands, or only that task's. A run gets one signal for each `key`.
    pub async fn signal(
        &self,
        app: AppId,
        task: Option<TaskId>,
        signal: SignalName,
        to: Recipients,
        key: &str,
    ) -> Signalled {
        let runs = self.view.read().apps.get(app).map(|entry| entry.running_commands(task));
        let ((confirmed, mut confirmations), mut tasks) = (mpsc::unbounded_channel(), 0);
        for (node, placement) in runs.unwrap_or_default() {
            let mut hasher = DefaultHasher::new();
            (key, signal.0, to, placement.0).hash(&mut hasher);
            let order = SignalOrder { id: hasher.finish(), placement: placement.0, signal, to };
            self.assignments.add_signal(&node.name, order, confirmed.clone());
            tasks += 1;
        }
        drop(confirmed);
        let (until, mut sent) = (Instant::now() + CONFIRMATION_WAIT, 0);
        while let Ok(Some(())) = timeout_at(until, confirmations.recv()).await {
            sent += 1;
        }
        Signalled { tasks, sent, pending: confirmations.sender_strong_count() }
    }

    /// `stop` has the placements that the same answer stops.
    pub(super) fn signal_orders(
        &self,
        node: &str,
        beat: &Heartbeat,
        tasks: &BTreeMap<u64, Placed>,
        stop: &[u64],
    ) -> SignalOrders {
        let Some(state) = &beat.signals else { return SignalOrders::default() };
        let sent: BTreeSet<_> = state.sent.iter().collect();
        let mut send = self.assignments.unconfirmed_signals(node, |order| {
            if sent.contains(&order.id) {
                Delivery::Sent
            } else if order.to.is_default()
                || state.knows_recipients && !state.older_runs.contains(&order.placement)
            {
                Delivery::Pending
            } else {
                Delivery::Impossible
            }
        });
        // A task that the agent has yet to start gets its signal afterwards.
        send.retain(|one| {
            beat.running.contains(&one.placement) || beat.stopping.contains(&one.placement)
        });

        let with_warning =
            |key| tasks.get(key).filter(|task| task.allocation.app.request.warn.is_some());
        let changed_limit = |key| {
            let limit_ms = self.time_limit_ms(with_warning(key)?.allocation.app.id);
            (state.time_limits_ms.get(key) != Some(&limit_ms)).then_some((*key, limit_ms))
        };
        let is_evicted =
            |key| with_warning(key).is_some_and(|task| task.stop_cause == Some(Cause::Evicted));
        SignalOrders {
            send,
            time_limits_ms: beat.running.iter().filter_map(changed_limit).collect(),
            evicted: stop.iter().filter(|&key| is_evicted(key)).copied().collect(),
        }
    }

    pub(super) fn warning_terms(&self, task: &Placed) -> Option<WarningTerms> {
        let app = &task.allocation.app;
        let warning = app.request.warn.as_ref()?;
        Some(WarningTerms {
            signal: warning.signal.parse().ok()?,
            to: warning.to.into(),
            before_ms: warning.before.as_millis() as u64,
            time_limit_ms: self.time_limit_ms(app.id),
            elapsed_ms: Time::wall_clock().since(task.since).as_millis() as u64,
        })
    }

    /// The app's own or else the server's, within the maximum that its queue has now.
    pub(super) fn stop_grace(&self, app: &App) -> Duration {
        let grace = app.request.stop_grace.unwrap_or(self.settings.stop_grace);
        let max = self.view.read().queues.max_stop_grace(&app.request.partition, &app.queue);
        max.map_or(grace, |max| grace.min(max))
    }

    /// From the view, since the limit may have been updated after the task was placed.
    fn time_limit_ms(&self, app: AppId) -> Option<u64> {
        let limit = self.view.read().apps.get(app)?.summary().app.request.time_limit?;
        Some(limit.as_millis() as u64)
    }
}
