//! Turns the ends that an agent reports into the scheduler's, and sets aside a node that cannot
//! start its tasks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use allotter_actors::model::{
    Allocation, Command, Fault, Incident, LaunchScope, Observed, Outcome, Program, Refusal,
    Resources, Seq, TaskEnd, Time,
};

use super::Agents;
use super::assignments::Placed;
use super::faults::{Candidate, NodeFault, Verdict};
use super::quick_failures::QUICK;
use crate::agent::protocol::{End, REASON_CHARS_MAX};

impl Agents {
    /// What the node has lately failed to start, and for whom.
    pub fn faults_of(&self, node: &str) -> Vec<(LaunchScope, NodeFault)> {
        let mut faults = self.faults.lock().of(node);
        faults.retain(|(_, fault)| fault.stands());
        faults
    }

    /// Each node that is set aside now, once for each scope.
    pub fn nodes_set_aside(&self) -> Vec<(Arc<str>, LaunchScope)> {
        self.faults.lock().current(Instant::now())
    }

    /// Lets a node that was set aside take every task again.
    pub async fn clear_faults(&self, node: &str) {
        if !self.faults_of(node).is_empty() {
            self.faults.lock().clear(node, Instant::now());
            self.reopen_due_nodes().await;
        }
    }

    pub(super) fn end(&self, end: &End, task: &Placed) -> TaskEnd {
        let [everyone, user, program] = program_of(&task.allocation).scopes();
        let incident = end.incident.map(Incident::from);
        let failed_scope = match incident {
            Some(Incident::NodeFault) => Some(&everyone),
            Some(Incident::NoAccount) => Some(&user),
            Some(Incident::NoProgram) => Some(&program),
            Some(Incident::Shutdown | Incident::OutOfMemory) | None => None,
        };
        let verdict = failed_scope.map(|scope| self.judge(&task.allocation, scope, end));
        if let (None, Some(code)) = (verdict, end.exit_code) {
            self.note_run(task, code, [everyone, user, program]);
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
        let (cpu_time, signal) = (end.cpu_micros.map(Duration::from_micros), end.signal);
        let observed = end.peak.map(|peak| Observed { peak: peak.into(), cpu_time, signal });
        TaskEnd {
            outcome,
            exit_code: exit_code.map(i32::from),
            observed,
            ..lost(end.placement, task)
        }
    }

    /// The task did start, and ended with this code. `scopes` are its own, the narrowest last.
    fn note_run(&self, task: &Placed, code: u8, scopes: [LaunchScope; 3]) {
        let (node, now) = (&task.allocation.node.name, Instant::now());
        let [.., program] = &scopes;
        let length = age_of(task);
        let Some(started_at) = now.checked_sub(length) else { return };
        if code == 0 || length > QUICK {
            self.quick_failures.lock().note_working(node, program, started_at);
        } else if !task.is_stopping && self.quick_failures.lock().note_failure(node, program, now) {
            if self.works_only_elsewhere(&task.allocation, program) {
                let reason = format!(
                    "{:?} keeps failing here at once, with code {code}, and works on other nodes",
                    program_of(&task.allocation).path
                );
                let mut faults = self.faults.lock();
                faults.set_aside(node, program, &reason, now);
                self.set_aside(node, program, &reason);
            }
            return;
        }
        let mut faults = self.faults.lock();
        for scope in &scopes {
            faults.note_start(node, scope, started_at, now);
        }
    }

    fn works_only_elsewhere(&self, task: &Allocation, scope: &LaunchScope) -> bool {
        let works_on = |node: &str| {
            let record = self.quick_failures.lock().on(node, scope);
            let failing_for = record.failing_since().map_or(Duration::MAX, |since| since.elapsed());
            let has_got_far = |other: &Placed| {
                (QUICK..failing_for).contains(&age_of(other)) && is_of(scope, other)
            };
            record.has_lately_worked() || self.assignments.any_task(node, has_got_far)
        };
        !works_on(&task.node.name)
            && self.candidates(task, scope).iter().any(|one| one.is_usable && works_on(&one.node))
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
        let mut faults = self.faults.lock();
        let verdict = faults.note_failure(node, scope, &reason, &candidates, Instant::now());
        if verdict == Verdict::TryElsewhere {
            self.set_aside(node, scope, &reason);
        }
        verdict
    }

    /// Call it with the faults locked, so that the command cannot cross a reopening.
    fn set_aside(&self, node: &Arc<str>, scope: &LaunchScope, reason: &str) {
        let whom = scope.user().map_or("everyone".into(), |user| format!("{user:?}"));
        tracing::warn!("the node {node:?} is set aside for {whom}: {reason:?}");
        let (node, scope) = (node.clone(), scope.clone());
        // If it is refused, so is the report, which the agent then repeats.
        drop(self.scheduler.execute(Command::SetNodeAside { node, scope, set_aside: true }));
    }

    fn candidates(&self, task: &Allocation, scope: &LaunchScope) -> Vec<Candidate> {
        let wider: Vec<_> =
            program_of(task).scopes().into_iter().take_while(|own| own != scope).collect();
        let mut candidates = Vec::new();
        for entry in self.assignments.nodes().iter().filter_map(|name| self.node(name)) {
            let is_lost = entry.capacity == Resources::ZERO;
            let mut amounts = task.shape.demand.amounts();
            if entry.node.partition == task.node.partition
                && task.shape.require.as_ref().is_none_or(|require| require.selects(&entry.node))
                && (is_lost || amounts.all(|(resource, amount)| amount <= entry.capacity[resource]))
            {
                let node = entry.node.name.clone();
                let is_broken = self.faults.lock().is_unusable_for(&node, &wider);
                // On a broken node, a task that has just been placed is about to fail.
                let has_identical_task = self.assignments.any_task(&node, |other| {
                    is_of(scope, other) && (!is_broken || age_of(other) > QUICK)
                });
                let is_usable =
                    entry.availability.is_open(Time::wall_clock()) && !is_lost && !is_broken;
                candidates.push(Candidate { node, is_usable, has_identical_task });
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

fn program_of(task: &Allocation) -> &Arc<Program> {
    task.shape.program.as_ref().expect("a task on an agent has a command")
}

fn age_of(task: &Placed) -> Duration {
    Time::wall_clock().since(task.since)
}

fn is_of(scope: &LaunchScope, task: &Placed) -> bool {
    program_of(&task.allocation).scopes().contains(scope)
}

/// The end of a run of which nothing is known.
pub(super) fn lost(placement: u64, task: &Placed) -> TaskEnd {
    let Allocation { app, task, .. } = &*task.allocation;
    let (app, placement) = (app.name().clone(), Some(Seq(placement)));
    TaskEnd { app, task: *task, placement, outcome: Outcome::Lost, exit_code: None, observed: None }
}
