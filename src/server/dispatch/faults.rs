//! Whose fault it is when a node cannot start a task, and for how long the node is then set aside.
//!
//! A missing account, directory or program may be the node's fault or a slip of the user's. Only
//! other nodes can tell, so the task tries them, and fails once they cannot start it either.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use allotter_actors::model::LaunchScope;

/// A node that can start nothing is tried again soon, since a full disk may pass in seconds.
const FIRST_PERIOD_FOR_EVERYONE: Duration = Duration::from_secs(2);
const FIRST_PERIOD: Duration = Duration::from_secs(60);
/// The longest that a node is set aside. Each period is twice the last, up to this.
const PERIOD_MAX: Duration = Duration::from_secs(600);

/// How long after its period a fault still counts, if no task tries the node again.
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);

/// A command that has started nowhere is given up once this many nodes, and most of those that fit
/// it, have failed to start it. Waiting for a turn on every node could take days.
const NODES_TRIED_MIN: usize = 8;

/// A node that has been unable to start anything through periods up to this one is not waited for.
const LASTING_PERIOD: Duration = Duration::from_secs(16);

/// The tasks that follow one that was given up need not try the same nodes, for this long after the last.
const GIVEN_UP_FOR: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub(super) struct Faults {
    by_node: HashMap<Arc<str>, HashMap<LaunchScope, NodeFault>>,
    by_scope: HashMap<LaunchScope, Evidence>,
}

#[derive(Clone, Debug)]
pub struct NodeFault {
    pub reason: String,
    /// When the node may be tried again.
    pub until: Instant,
    /// Whether the scheduler may still have the node set aside.
    pub is_set_aside: bool,
    period: Duration,
}

#[derive(Debug, Default)]
struct Evidence {
    failed_on: HashSet<Arc<str>>,
    started_on: Option<Arc<str>>,
    /// The nodes that had failed when tasks were lately given up, and until when those count.
    given_up_on: HashSet<Arc<str>>,
    given_up_until: Option<Instant>,
}

/// A node whose capacity and labels fit a task.
#[derive(Debug)]
pub(super) struct Candidate {
    pub node: Arc<str>,
    /// Whether the node is neither drained nor lost, nor set aside for long for the user or for
    /// everyone.
    pub is_usable: bool,
    /// Whether a task of the same scope is placed there now.
    pub has_identical_task: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// The node is to be set aside for the scope, and the task waits again.
    TryElsewhere,
    GiveUp,
}

impl Faults {
    pub fn of(&self, node: &str) -> Vec<(LaunchScope, NodeFault)> {
        let faults = self.by_node.get(node).into_iter().flatten();
        faults.map(|(scope, fault)| (scope.clone(), fault.clone())).collect()
    }

    pub fn note_failure(
        &mut self,
        node: &Arc<str>,
        scope: &LaunchScope,
        reason: &str,
        candidates: &[Candidate],
        now: Instant,
    ) -> Verdict {
        let evidence = self.by_scope.entry(scope.clone()).or_default();
        evidence.started_on.take_if(|other| other == node);
        evidence.failed_on.insert(node.clone());
        if evidence.given_up_until.is_none_or(|until| until <= now) {
            evidence.given_up_on.clear();
        }
        if *scope != LaunchScope::Everyone && evidence.is_hopeless(candidates) {
            evidence.given_up_until = Some(now + GIVEN_UP_FOR);
            evidence.given_up_on.extend(evidence.failed_on.iter().cloned());
            // The fault is not these nodes', and the scope's other tasks must get to fail too.
            for node in std::mem::take(&mut evidence.failed_on) {
                self.forget(&node, scope, now);
            }
            return Verdict::GiveUp;
        }
        self.set_aside(node, scope, reason, now);
        Verdict::TryElsewhere
    }

    /// Whether the node is set aside for a lasting fault in one of these scopes.
    pub fn is_unusable_for(&self, node: &str, wider: &[LaunchScope]) -> bool {
        let faults = self.by_node.get(node);
        wider
            .iter()
            .filter_map(|scope| faults?.get(scope))
            .any(|fault| fault.is_set_aside && fault.period >= LASTING_PERIOD)
    }

    pub fn set_aside(&mut self, node: &Arc<str>, scope: &LaunchScope, reason: &str, now: Instant) {
        self.by_scope.entry(scope.clone()).or_default().failed_on.insert(node.clone());
        let fault = self.by_node.entry(node.clone()).or_default().entry(scope.clone());
        let fault = fault.or_insert_with(|| NodeFault {
            reason: String::new(),
            until: now,
            is_set_aside: true,
            period: Duration::ZERO,
        });
        // Tasks that were placed together fail together, and count as one.
        if fault.until <= now {
            let first = if *scope == LaunchScope::Everyone {
                FIRST_PERIOD_FOR_EVERYONE
            } else {
                FIRST_PERIOD
            };
            fault.period = (fault.period * 2).clamp(first, PERIOD_MAX);
            fault.until = now + fault.period;
        }
        (fault.reason, fault.is_set_aside) = (reason.into(), true);
    }

    /// A task of the scope has run on the node, having been started at `started_at`.
    pub fn note_start(
        &mut self,
        node: &Arc<str>,
        scope: &LaunchScope,
        started_at: Instant,
        now: Instant,
    ) {
        let fault = self.by_node.get(node).and_then(|faults| faults.get(scope));
        // A task from before the fault says nothing of how the node is now.
        if fault.is_some_and(|fault| started_at < fault.until) {
            return;
        }
        if let Some(evidence) = self.by_scope.get_mut(scope) {
            evidence.failed_on.remove(node);
            (evidence.started_on, evidence.given_up_until) = (Some(node.clone()), None);
            self.forget(node, scope, now);
        }
    }

    /// Each node that is set aside now, once for each scope.
    pub fn current(&self, now: Instant) -> Vec<(Arc<str>, LaunchScope)> {
        let mut current = Vec::new();
        for (node, faults) in &self.by_node {
            let running = faults.iter().filter(|(_, fault)| fault.stands() && now < fault.until);
            current.extend(running.map(|(scope, _)| (node.clone(), scope.clone())));
        }
        current
    }

    /// Somebody has seen to the node, so it is tried again at once.
    pub fn clear(&mut self, node: &str, now: Instant) {
        for (scope, _) in self.of(node) {
            if let Some(evidence) = self.by_scope.get_mut(&scope) {
                evidence.failed_on.remove(node);
            }
            self.forget(node, &scope, now);
        }
    }

    /// The nodes whose periods are over. Each stays due until [`Faults::note_reopened`].
    pub fn due(&mut self, now: Instant) -> Vec<(Arc<str>, LaunchScope)> {
        let mut due = Vec::new();
        for (node, faults) in &mut self.by_node {
            faults.retain(|scope, fault| {
                if fault.is_set_aside && fault.until <= now {
                    due.push((node.clone(), scope.clone()));
                }
                let counts = !fault.period.is_zero() && now < fault.until + REMEMBERED_FOR;
                if !counts && let Some(evidence) = self.by_scope.get_mut(scope) {
                    evidence.failed_on.remove(node);
                }
                counts || fault.is_set_aside
            });
        }
        self.by_node.retain(|_, faults| !faults.is_empty());
        self.by_scope.retain(|_, evidence| {
            !evidence.failed_on.is_empty()
                || evidence.given_up_until.is_some_and(|until| now < until)
        });
        due
    }

    pub fn note_reopened(&mut self, node: &str, scope: &LaunchScope, now: Instant) {
        if let Some(fault) = self.fault_mut(node, scope).filter(|fault| fault.until <= now) {
            fault.is_set_aside = false;
        }
    }

    /// The entry stays until the scheduler has reopened the node.
    fn forget(&mut self, node: &str, scope: &LaunchScope, now: Instant) {
        if let Some(fault) = self.fault_mut(node, scope) {
            (fault.until, fault.period) = (now, Duration::ZERO);
        }
    }

    fn fault_mut(&mut self, node: &str, scope: &LaunchScope) -> Option<&mut NodeFault> {
        self.by_node.get_mut(node)?.get_mut(scope)
    }
}

impl NodeFault {
    /// Whether the fault still counts against its node.
    pub fn stands(&self) -> bool {
        !self.period.is_zero()
    }
}

impl Evidence {
    fn is_hopeless(&self, candidates: &[Candidate]) -> bool {
        let has_failed = |node| self.failed_on.contains(node) || self.given_up_on.contains(node);
        let untried = || candidates.iter().filter(|one| !has_failed(&one.node));
        if untried()
            .any(|one| one.has_identical_task || self.started_on.as_ref() == Some(&one.node))
        {
            return false;
        }
        let (tried, left) =
            (candidates.len() - untried().count(), untried().filter(|one| one.is_usable).count());
        left == 0 || tried >= NODES_TRIED_MIN && tried > left
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(number: usize) -> Arc<str> {
        format!("n{number}").into()
    }

    fn cluster(nodes: usize) -> Vec<Candidate> {
        (0..nodes)
            .map(|n| Candidate { node: name(n), is_usable: true, has_identical_task: false })
            .collect()
    }

    fn ann() -> LaunchScope {
        LaunchScope::User("ann".into())
    }

    /// The number of nodes on which a task failed, in their order, before it was given up.
    fn tries(
        faults: &mut Faults,
        scope: &LaunchScope,
        nodes: &[Candidate],
        now: Instant,
    ) -> Option<usize> {
        let gives_up = |one: &Candidate| {
            faults.note_failure(&one.node, scope, "", nodes, now) == Verdict::GiveUp
        };
        nodes.iter().position(gives_up).map(|position| position + 1)
    }

    #[test]
    fn a_command_is_given_up_on_all_of_a_few_nodes_or_most_of_many() {
        for (nodes, expected) in [(1, 1), (3, 3), (8, 8), (12, 8), (100, 51)] {
            let tried = tries(&mut Faults::default(), &ann(), &cluster(nodes), Instant::now());
            assert_eq!(tried, Some(expected), "of {nodes}");
        }
    }

    #[test]
    fn a_command_that_has_started_somewhere_is_given_up_only_when_it_fails_there_too() {
        let (mut faults, nodes, now) = (Faults::default(), cluster(20), Instant::now());
        faults.note_failure(&name(0), &ann(), "", &nodes, now);
        faults.note_start(&name(19), &ann(), now, now);
        assert_eq!(tries(&mut faults, &ann(), &nodes, now), Some(20));
    }

    #[test]
    fn giving_up_reopens_every_node_and_fails_the_next_task_at_once() {
        let (mut faults, nodes, now) = (Faults::default(), cluster(3), Instant::now());
        tries(&mut faults, &ann(), &nodes, now);
        assert_eq!(faults.due(now).len(), 2);
        assert_eq!(tries(&mut faults, &ann(), &nodes, now), Some(1));
        assert_eq!(tries(&mut faults, &ann(), &nodes, now + GIVEN_UP_FOR), Some(3));
    }

    #[test]
    fn giving_up_a_task_that_fits_only_a_bad_node_fails_no_task_that_fits_others() {
        let (mut faults, nodes, now) = (Faults::default(), cluster(2), Instant::now());
        assert_eq!(tries(&mut faults, &ann(), &nodes[..1], now), Some(1));
        assert_eq!(faults.note_failure(&name(0), &ann(), "", &nodes, now), Verdict::TryElsewhere);
    }

    #[test]
    fn a_node_with_a_lasting_fault_is_waited_for_again_once_it_has_reopened() {
        let (mut faults, now) = (Faults::default(), Instant::now());
        faults.set_aside(&name(0), &ann(), "", now);
        assert!(faults.is_unusable_for("n0", &[ann()]));
        faults.note_reopened("n0", &ann(), now + FIRST_PERIOD);
        assert!(!faults.is_unusable_for("n0", &[ann()]));
    }

    #[test]
    fn a_node_that_starts_nothing_fails_no_task_and_is_tried_ever_less_often() {
        let (mut faults, nodes, start) = (Faults::default(), cluster(1), Instant::now());
        let (scope, mut now, mut periods) = (LaunchScope::Everyone, start, Vec::new());
        for _ in 0..3 {
            assert_eq!(tries(&mut faults, &scope, &nodes, now), None);
            assert_eq!(tries(&mut faults, &scope, &nodes, now), None);
            assert_eq!(faults.due(now), []);
            let until = faults.of("n0")[0].1.until;
            periods.push((until - now).as_secs());
            now = until;
            assert_eq!(faults.due(now), [(name(0), scope.clone())]);
            faults.note_reopened("n0", &scope, now);
        }
        assert_eq!(periods, [2, 4, 8]);

        faults.note_start(&name(0), &scope, start, now);
        assert!(faults.of("n0")[0].1.stands());
        faults.note_start(&name(0), &scope, now, now);
        assert_eq!(faults.due(now), []);
        assert!(faults.by_scope.is_empty() && faults.of("n0").is_empty());
    }
}
