//! Passes on to the notices what they must know of pods and placeholders.

use allotter_actors::model::Allocation;

use super::Reconciler;
use crate::kubernetes::objects::{Name, Pod};
use crate::kubernetes::state::{Notice, Outcome};
use crate::kubernetes::translate::GangKey;

impl Reconciler {
    pub fn next_notice(&mut self) -> Option<Notice> {
        let binds_wait = self.outbox.is_saturated();
        self.notices.next(&self.cache, &self.pods, &self.group_pods, binds_wait, self.now)
    }

    pub fn finish_notice(&mut self, notice: Notice, outcome: &Outcome) {
        self.notices.finish(notice, outcome, self.now);
    }

    /// Takes every pod, also one that has finished or is another scheduler's.
    pub(super) fn note_pod(&mut self, uid: &Name, pod: Option<&Pod>) {
        self.notices.placeholder_pods.update(uid, pod, self.now);
        for group in self.group_pods.update(uid, pod) {
            self.notices.group_statuses.note_change(&group, &self.cache, self.now);
            self.gangs.mark_dirty(GangKey::Group(group));
        }
    }

    /// A task that stands for no pod has been placed.
    pub(super) fn note_placeholder(&mut self, allocation: &Allocation) {
        if self.placeholders.note_placed(allocation, self.now) {
            self.notices.held_nodes.hold(&allocation.node.name, self.now);
        }
    }

    pub(super) fn note_released(&mut self, allocation: &Allocation) {
        if self.placeholders.note_released(allocation) {
            self.notices.held_nodes.release(&allocation.node.name, self.now);
        }
    }

    /// A gang that has yet to be reconciled may have other members than it was last given.
    pub(super) fn show_missing_members(&mut self) {
        if self.notices.gives_hints() && !self.gangs.any_dirty() {
            let (held, waiting) =
                (self.placeholders.missing(self.now), self.gangs.missing(&self.pods));
            self.notices.placeholder_pods.want(held, waiting, self.now);
        }
    }
}
