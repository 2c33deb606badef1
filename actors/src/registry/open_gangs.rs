//! The commands that give an open app a gang and its members.

use std::sync::Arc;

use super::Registry;
use super::apps::Slot;
use super::shapes::GroupContext;
use super::tasks::check_count;
use crate::messages::Instruction;
use crate::model::{
    AppPhase, Fault, GangRequest, GangRole, GangTerms, MemberRequest, Receipt, Shape, TaskGroup,
    TaskId, Time,
};

impl Registry {
    /// A minimum above a queue's maximum is not refused, since the gang may give up starting whole.
    pub(super) fn set_gang(&mut self, request: GangRequest, now: Time) -> Result<(), Fault> {
        let GangRequest { app, groups, timeouts } = request;
        let with_placeholders = groups.iter().filter(|group| group.placeholder.is_some());
        let slot =
            self.open_slot(&app, with_placeholders.map(|group| u64::from(group.min)).sum())?;
        let terms = GangTerms { mins: groups.iter().map(|group| group.min).collect(), timeouts };
        let entry = &self.apps[slot];
        self.staged.instruct(entry.partition, entry.app.id, Instruction::SetGang(Box::new(terms)));
        for (position, group) in groups.into_iter().enumerate().filter(|(_, group)| group.min > 0) {
            let Some(placeholder) = group.placeholder else { continue };
            let tasks = placeholder.in_open_gang(group.min);
            let shape = self.added_shape(slot, &tasks);
            self.add_to_gang(slot, &tasks, shape, GangRole::placeholder(position), now);
        }
        Ok(())
    }

    pub(super) fn end_gang(&mut self, app: &str) -> Result<(), Fault> {
        let entry = &self.apps[self.apps.find(app)?];
        if entry.is_live() {
            self.staged.instruct(entry.partition, entry.app.id, Instruction::EndGang);
        }
        Ok(())
    }

    pub(super) fn add_member(
        &mut self,
        request: MemberRequest,
        now: Time,
    ) -> Result<Receipt, Fault> {
        let MemberRequest { app, gang_group, group, owner } = request;
        let slot = self.open_slot(&app, 1)?;
        let group = group.in_open_gang(1);
        let shape = self.added_shape(slot, &group);
        let entry = &self.apps[slot];
        let queues = &self.partitions[entry.partition];
        queues.check_member(&entry.app, &owner)?;
        queues.check_added_tasks(&entry.app, &shape)?;
        let task = TaskId(entry.task_count());
        self.add_to_gang(slot, &group, shape, GangRole::member(gang_group), now);
        Ok(Receipt { first_tasks: vec![task], ..Receipt::default() })
    }

    /// The app, if it can take this many more tasks.
    pub(super) fn open_slot(&self, app: &Arc<str>, tasks: u64) -> Result<Slot, Fault> {
        let slot = self.apps.find(app)?;
        if self.apps[slot].phase != AppPhase::Open {
            return Err(Fault::AppNotOpen(Arc::clone(app)));
        }
        check_count(app, u64::from(self.apps[slot].task_count()) + tasks)?;
        Ok(slot)
    }

    /// The shape of tasks that the app is given after its submission.
    pub(super) fn added_shape(&mut self, slot: Slot, group: &TaskGroup) -> Arc<Shape> {
        let app = &self.apps[slot].app;
        self.shapes.of(group, GroupContext { app: &app.request, leaf: &app.queue, position: None })
    }

    fn add_to_gang(
        &mut self,
        slot: Slot,
        tasks: &TaskGroup,
        shape: Arc<Shape>,
        role: GangRole,
        now: Time,
    ) {
        let added = self.number(slot, (tasks, tasks.count), shape);
        let instruction = Instruction::AddToGang(Box::new(added.clone()), role);
        let entry = &self.apps[slot];
        self.staged.add_by(entry.partition, &entry.app, (now, added), instruction);
    }
}
