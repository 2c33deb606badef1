//! What preemption keeps between rounds: the nominations, the survey of victims, and who has evicted lately.

mod cycles;
mod nominations;
mod survey;

use rustc_hash::FxHashSet;

use self::cycles::ReclaimCycles;
pub(in crate::partition) use self::nominations::{Nomination, NominationId, Nominations};
pub(in crate::partition) use self::survey::{NodeBounds, Span, VictimBounds, VictimSurvey};
use super::accounting::Accounting;
use super::nodes::NodeCache;
use super::pending::Request;
use crate::model::{AppId, NodeId, QueueId, TaskId, Time, Work};

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct Preemptions {
    nominations: Nominations,
    /// Empty until a plan needs it.
    survey: VictimSurvey,
    /// The requests that have evicted since the last new app, end or change of capacity. None does so twice.
    have_evicted: FxHashSet<(AppId, TaskId)>,
    newest_app: Option<AppId>,
    pub cycles: ReclaimCycles,
    /// Counts everything that could change the outcome of a plan.
    version: u64,
    pub work: Work,
}

impl Preemptions {
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn note_change(&mut self) {
        self.version += 1;
    }

    /// The nodes or the configuration have changed, so a plan that failed may now succeed.
    pub fn note_new_rules(&mut self) {
        (self.survey, self.cycles) = Default::default();
        self.allow_all_to_evict();
        self.note_change();
    }

    /// What evictions could free on the node has changed, though its tasks have not.
    pub fn note_node(&mut self, node: NodeId) {
        self.survey.note_change(node);
        self.allow_all_to_evict();
    }

    pub fn note_arrival(&mut self, app: AppId) {
        if self.newest_app < Some(app) {
            self.newest_app = Some(app);
            self.allow_all_to_evict();
        }
    }

    pub fn note_eviction(&mut self, request: &Request) {
        self.have_evicted.insert((request.app.id, request.task));
    }

    pub fn has_evicted(&self, app: AppId, task: TaskId) -> bool {
        self.have_evicted.contains(&(app, task))
    }

    pub fn allow_all_to_evict(&mut self) {
        self.have_evicted.clear();
    }

    pub fn any_nominated(&self) -> bool {
        !self.nominations.is_empty()
    }

    pub fn nominations(&self) -> &Nominations {
        &self.nominations
    }

    pub fn nominations_mut(&mut self) -> &mut Nominations {
        &mut self.nominations
    }

    pub(super) fn add(&mut self, nomination: Nomination, needs_partner: bool) -> NominationId {
        self.note_bookings(&nomination);
        self.nominations.add(nomination, needs_partner)
    }

    pub fn remove(&mut self, id: NominationId) -> Nomination {
        let nomination = self.nominations.remove(id);
        self.note_bookings(&nomination);
        nomination
    }

    fn note_bookings(&mut self, nomination: &Nomination) {
        for assignment in &nomination.assignments {
            self.survey.note_change(assignment.node.id);
        }
    }

    /// Its id may soon be another queue's.
    pub fn forget_queue(&mut self, queue: QueueId) {
        self.survey.unlist(queue);
        self.cycles.forget([queue].into_iter());
    }

    /// As of the last [`Preemptions::catch_up_survey`].
    pub fn survey(&self) -> &VictimSurvey {
        &self.survey
    }

    /// Returns the nodes that have changed. The index and the accounting must agree.
    pub fn catch_up_survey(
        &mut self,
        accounting: &mut Accounting,
        node_cache: &NodeCache,
        now: Time,
    ) -> Vec<NodeId> {
        let changes = accounting.take_task_changes();
        let nodes = self.survey.catch_up(accounting, node_cache, changes, now);
        self.work.nodes_surveyed += nodes.len() as u64;
        nodes
    }
}
