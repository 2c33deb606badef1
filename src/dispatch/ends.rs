//! Turns the ends that an agent reports into the scheduler's, and sets aside a node that cannot
//! start its tasks.

use std::sync::Arc;
use std::time::Instant;

use allotter_actors::model::{
    Allocation, Command, Fault, Incident, LaunchScope, Outcome, Refusal, Resources, Seq, Shape,
    TaskEnd, Time,
};

use super::Agents;
use super::board::Placed;
use super::faults::{Candidate, NodeFault, Verdict};
use crate::agent::protocol::End;

/// An agent's words for a fault are cut to this.
const REASON_CHARS_MAX: usize = 500;

impl Agents {
    /// What the node has lately failed to start, and for whom.
    pub fn faults_of(&self, node: &str) -> Vec<(LaunchScope, NodeFault)> {
        let mut faults = self.faults.lock().of(node);
        faults.retain(|(_, fault)| fault.stands());
        faults
    }

    /// Lets a node that was set aside take every task again.
    pub async fn clear_faults(&self, node: &str) {
        if !self.faults_of(node).is_empty() {
            self.faults.lock().clear(node, Instant::now());
            self.reopen_due_nodes().await;
        }
    }

    pub(super) fn end(&self, end: &End, task: &Placed) -> TaskEnd {
        let Allocation { node, shape, .. } = &*task.allocation;
        let [everyone, user, program] = shape.program.as_ref().expect("it has a command").scopes();
        let incident = end.incident.map(Incident::from);
        let failed_scope = match incident {
            Some(Incident::NodeFault) => Some(&everyone),
            Some(Incident::NoAccount) => Some(&user),
            Some(Incident::NoProgram) => Some(&program),
            Some(Incident::Shutdown | Incident::OutOfMemory) | None => None,
        };
        let verdict = failed_scope.map(|scope| self.judge(&task.allocation, scope, end));
        if verdict.is_none() && end.exit_code.is_some() {
            let (mut faults, now) = (self.faults.lock(), Instant::now());
            let started_at = now.checked_sub(Time::wall_clock().since(task.since));
            for scope in [everyone, user, program] {
                if let Some(started_at) = started_at {
                    faults.note_start(&node.name, &scope, started_at, now);
                }
            }
        }
        let (outcome, exit_code) = match (incident, end.exit_code) {
            _ if end.evicted => (Outcome::Evicted, None),
            (_, code) if verdict == Some(Verdict::GiveUp) => (Outcome::Failed, code),
            (Some(incident), code) => {
                (Outcome::Incident(incident), code.filter(|_| verdict.is_none()))
            }
            (None, None) => (Outcome::Lost, None),
            (None, Some(0)) => (Outcome::Finished, Some(0)),
            (None, code) => (Outcome::Failed, code),
        };
        let (exit_code, peak) = (exit_code.map(i32::from), end.peak.map(Into::into));
        TaskEnd { outcome, exit_code, peak, ..lost(end.placement, task) }
    }

    /// A node is set aside before the task's end is reported, so the task does not go back there.
    fn judge(&self, failed: &Allocation, scope: &LaunchScope, end: &End) -> Verdict {
        let (node, reason) =
            (&failed.node.name, end.reason.as_deref().unwrap_or("it cannot start tasks"));
        let reason = format!("{reason:.REASON_CHARS_MAX$}");
        let candidates = match scope {
            LaunchScope::Everyone => Vec::new(),
            _ => self.candidates(failed, scope),
        };
        // Held while the command is queued, so that it cannot cross a reopening.
        let mut faults = self.faults.lock();
        let verdict = faults.note_failure(node, scope, &reason, &candidates, Instant::now());
        if verdict == Verdict::TryElsewhere {
            let whom = scope.user().map_or("everyone".into(), |user| format!("{user:?}"));
            tracing::warn!("the node {node:?} is set aside for {whom}: {reason:?}");
            let (node, scope) = (node.clone(), scope.clone());
            // If it is refused, so is the report, which the agent then repeats.
            drop(self.scheduler.execute(Command::SetNodeAside { node, scope, set_aside: true }));
        }
        verdict
    }

    fn candidates(&self, task: &Allocation, scope: &LaunchScope) -> Vec<Candidate> {
        let is_like = |shape: &Shape| shape.program.iter().any(|one| one.scopes().contains(scope));
        let mut candidates = Vec::new();
        for entry in self.board.nodes().iter().filter_map(|name| self.node(name)) {
            let is_lost = entry.capacity == Resources::ZERO;
            let mut amounts = task.shape.demand.amounts();
            if entry.node.partition == task.node.partition
                && task
                    .shape
                    .require
                    .as_ref()
                    .is_none_or(|require| require.matches(&entry.node.labels))
                && (is_lost || amounts.all(|(resource, amount)| amount <= entry.capacity[resource]))
            {
                let node = entry.node.name.clone();
                let has_the_like = self.board.any_task(&node, is_like);
                candidates.push(Candidate {
                    node,
                    is_usable: !entry.drained && !is_lost,
                    has_the_like,
                });
            }
        }
        candidates
    }

    /// What the scheduler refuses for lack of disk is due again the next time.
    pub(super) async fn reopen_due_nodes(&self) {
        let reopen = |(node, scope): (Arc<str>, LaunchScope)| {
            let command = Command::SetNodeAside {
                node: node.clone(),
                scope: scope.clone(),
                set_aside: false,
            };
            (node, scope, self.scheduler.execute(command))
        };
        let answers: Vec<_> = {
            let mut faults = self.faults.lock();
            faults.due(Instant::now()).into_iter().map(reopen).collect()
        };
        for (node, scope, answer) in answers {
            if matches!(answer.await, Ok(_) | Err(Refusal { fault: Fault::UnknownNode(_), .. })) {
                self.faults.lock().note_reopened(&node, &scope, Instant::now());
            }
        }
    }
}

/// The end of a run of which nothing is known.
pub(super) fn lost(placement: u64, task: &Placed) -> TaskEnd {
    let Allocation { app, task, .. } = &*task.allocation;
    let (app, placement) = (app.name().clone(), Some(Seq(placement)));
    TaskEnd { app, task: *task, placement, outcome: Outcome::Lost, exit_code: None, peak: None }
}
