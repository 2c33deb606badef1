//! The tasks of each open gang, and how far it has come. `actions/open_gangs` decides from these.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::model::{
    App, AppId, GangRole, GangTerms, GangTimeouts, QueueId, RunningTaskId, TaskId, TaskRange,
    TaskSet, Time,
};

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct OpenGangs {
    by_app: FxHashMap<AppId, OpenGang>,
    /// The gangs that have changed since they were last reviewed.
    changed: BTreeSet<AppId>,
    deadlines: BTreeSet<(Time, AppId)>,
    /// The gangs with a member that must be near a task which runs nowhere.
    awaiting_partners: BTreeSet<AppId>,
    /// By leaf, the gangs that have traded their placeholders for larger ones and found no nodes for all of those.
    short: BTreeSet<(QueueId, AppId)>,
}

#[derive(Clone, Debug)]
pub(in crate::partition) struct OpenGang {
    pub app: Arc<App>,
    pub predicted: Duration,
    pub timeouts: GangTimeouts,
    pub phase: GangPhase,
    pub groups: Vec<GangGroupTasks>,
    /// The waiting tasks that are pending or nominated together, as its minimum.
    pub request: Option<TaskSet>,
    /// Whether it has been given terms since it was last reviewed.
    pub has_new_terms: bool,
    /// Whether new terms have ever withdrawn a placeholder that ran.
    pub has_traded: bool,
    /// Its running members and placeholders, but for those that have been told to stop.
    running: BTreeMap<RunningTaskId, GangRole>,
    deadline: Option<Time>,
}

/// Outside a gang's `request` a placeholder is never pending, and a member only once the gang has
/// left [`GangPhase::Waiting`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::partition) enum GangPhase {
    /// It waits to start whole. `asked` is when it first had the tasks for that.
    Waiting {
        since: Time,
        asked: Option<Time>,
    },
    Started {
        since: Time,
    },
    /// Its placeholders timed out while no member ran. Without them it might never have the tasks for
    /// its minimum, so its members start one by one until it gets new ones.
    Lapsed,
    /// It has waited too long to start whole, and its members are ordinary tasks for good.
    GaveUp,
}

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct GangGroupTasks {
    pub min: u32,
    /// A minimum that is raised later lets no more members go ahead of other work.
    pub min_at_start: u32,
    /// Nominated members still wait.
    pub waiting_members: TaskSet,
    pub waiting_placeholders: TaskSet,
    pub running_members: u32,
    pub running_placeholders: BTreeMap<TaskId, RunningTaskId>,
    /// The placeholder from which the search for the next member goes on.
    pub last_replaced: Option<TaskId>,
}

impl GangGroupTasks {
    /// The placeholders beyond those that the members leave of the minimum.
    pub fn excess_placeholders(&self) -> u32 {
        let members = self.running_members + self.waiting_members.len();
        let placeholders = self.running_placeholders.len() as u32 + self.waiting_placeholders.len();
        placeholders.saturating_sub(self.min.saturating_sub(members))
    }

    /// The running placeholders that a lower minimum leaves for no member to replace.
    pub fn withdrawn_placeholders(&self) -> u32 {
        let missing = self.min.saturating_sub(self.running_members);
        (self.running_placeholders.len() as u32).saturating_sub(missing)
    }

    fn waiting_mut(&mut self, is_placeholder: bool) -> &mut TaskSet {
        if is_placeholder { &mut self.waiting_placeholders } else { &mut self.waiting_members }
    }
}

impl OpenGang {
    pub fn is_waiting(&self) -> bool {
        matches!(self.phase, GangPhase::Waiting { .. })
    }

    pub fn running(&self) -> impl Iterator<Item = RunningTaskId> {
        self.running.keys().copied()
    }

    pub fn waiting_members(&self) -> impl Iterator<Item = &TaskRange> {
        self.groups.iter().flat_map(|group| group.waiting_members.runs())
    }

    pub fn role_of_waiting(&self, task: TaskId) -> Option<GangRole> {
        self.groups.iter().enumerate().find_map(|(position, group)| {
            if group.waiting_members.contains(task) {
                return Some(GangRole::member(position));
            }
            group.waiting_placeholders.contains(task).then(|| GangRole::placeholder(position))
        })
    }

    /// Whether a waiting task of this role is kept from being pending by itself.
    pub fn withholds(&self, role: GangRole) -> bool {
        role.is_placeholder || self.is_waiting()
    }

    /// How many of its waiting tasks are neither pending nor nominated.
    pub fn withheld_count(&self) -> u32 {
        let withheld = |group: &GangGroupTasks| {
            let members = if self.is_waiting() { group.waiting_members.len() } else { 0 };
            members + group.waiting_placeholders.len()
        };
        self.groups.iter().map(withheld).sum::<u32>()
            - self.request.as_ref().map_or(0, TaskSet::len)
    }

    /// The lowest task of its request, by which that is known while it is pending.
    pub fn request_task(&self) -> Option<TaskId> {
        self.request.as_ref()?.tasks().next().map(|(task, _)| task)
    }

    /// Whether a member waits, and each group has waiting tasks for its minimum.
    pub fn can_ask(&self) -> bool {
        let has_enough = |group: &GangGroupTasks| {
            group.waiting_members.len() + group.waiting_placeholders.len() >= group.min
        };
        self.waiting_members().next().is_some() && self.groups.iter().all(has_enough)
    }

    /// Whether the terms give some group a higher minimum.
    pub fn is_raised_by(&self, terms: &GangTerms) -> bool {
        let present = self.groups.iter().map(|group| group.min).chain(std::iter::repeat(0));
        terms.mins.iter().zip(present).any(|(&new, old)| new > old)
    }

    pub fn add_waiting(&mut self, tasks: TaskRange, role: GangRole) {
        self.groups[role.group].waiting_mut(role.is_placeholder).insert(tasks);
    }

    pub fn remove_waiting(&mut self, tasks: Range<u32>, role: GangRole) {
        self.groups[role.group].waiting_mut(role.is_placeholder).remove(tasks);
    }

    fn add_running(&mut self, task: TaskId, id: RunningTaskId, role: GangRole) {
        let group = &mut self.groups[role.group];
        if role.is_placeholder {
            group.running_placeholders.insert(task, id);
        } else {
            group.running_members += 1;
        }
        self.running.insert(id, role);
    }
}

impl OpenGangs {
    pub fn get(&self, app: AppId) -> Option<&OpenGang> {
        self.by_app.get(&app)
    }

    pub fn iter(&self) -> impl Iterator<Item = &OpenGang> {
        self.by_app.values()
    }

    /// For an app that has a gang.
    pub fn of_mut(&mut self, app: AppId) -> &mut OpenGang {
        self.by_app.get_mut(&app).expect("the app has an open gang")
    }

    /// A group that the terms leave out keeps its members, and has no minimum.
    pub fn set(&mut self, app: Arc<App>, predicted: Duration, terms: GangTerms, now: Time) {
        self.changed.insert(app.id);
        let gang = self.by_app.entry(app.id).or_insert_with(|| OpenGang {
            app,
            predicted,
            timeouts: terms.timeouts,
            phase: GangPhase::Waiting { since: now, asked: None },
            groups: Vec::new(),
            request: None,
            has_new_terms: true,
            has_traded: false,
            running: BTreeMap::new(),
            deadline: None,
        });
        (gang.timeouts, gang.has_new_terms) = (terms.timeouts, true);
        gang.groups.resize_with(gang.groups.len().max(terms.mins.len()), Default::default);
        for (position, group) in gang.groups.iter_mut().enumerate() {
            group.min = terms.mins.get(position).copied().unwrap_or(0);
        }
        // A gang that gives up placeholders may use their resources for the groups that it now has.
        if gang.groups.iter().any(|group| group.withdrawn_placeholders() > 0) {
            gang.has_traded = true;
            for group in &mut gang.groups {
                group.min_at_start = group.min;
            }
        }
    }

    pub fn remove(&mut self, app: AppId) -> Option<OpenGang> {
        self.get(app)?;
        let affected = self.set_short(app, false);
        self.changed.extend(affected);
        let gang = self.by_app.remove(&app)?;
        self.changed.remove(&app);
        self.awaiting_partners.remove(&app);
        if let Some(deadline) = gang.deadline {
            self.deadlines.remove(&(deadline, app));
        }
        Some(gang)
    }

    /// Returns the waiting gangs for which that changes [`OpenGangs::must_let_others_finish`].
    pub fn set_short(&mut self, app: AppId, is_short: bool) -> Vec<AppId> {
        let leaf = self.by_app[&app].app.queue_id;
        let had_any = self.has_short_gang(leaf);
        _ = if is_short { self.short.insert((leaf, app)) } else { self.short.remove(&(leaf, app)) };
        if had_any == self.has_short_gang(leaf) {
            return Vec::new();
        }
        let waiting = self.iter().filter(|gang| gang.app.queue_id == leaf && gang.is_waiting());
        waiting.map(|gang| gang.app.id).collect()
    }

    pub fn is_short(&self, gang: &OpenGang) -> bool {
        self.short.contains(&(gang.app.queue_id, gang.app.id))
    }

    /// Whether a waiting gang with placeholders is behind a short one of its leaf. What that one gave up would
    /// otherwise go to one first pod after another, until no node had resources for any gang's later pods.
    pub fn must_let_others_finish(&self, gang: &OpenGang) -> bool {
        self.has_short_gang(gang.app.queue_id)
            && gang.groups.iter().any(|group| !group.waiting_placeholders.is_empty())
    }

    fn has_short_gang(&self, leaf: QueueId) -> bool {
        self.short.range((leaf, AppId(0))..).next().is_some_and(|&(first, _)| first == leaf)
    }

    /// Has the next round review the app's gang, if it has one.
    pub fn note_change(&mut self, app: AppId) {
        if self.by_app.contains_key(&app) {
            self.changed.insert(app);
        }
    }

    /// Has the gang reviewed again after the next [`OpenGangs::note_partner_arrived`].
    pub fn await_partner(&mut self, app: AppId) {
        self.awaiting_partners.insert(app);
    }

    /// A task has started that others must be near.
    pub fn note_partner_arrived(&mut self) {
        self.changed.append(&mut self.awaiting_partners);
    }

    pub fn has_changed(&self, app: AppId) -> bool {
        self.changed.contains(&app)
    }

    pub fn any_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    /// The gangs that have changed or timed out, oldest first.
    pub fn due(&self, now: Time) -> BTreeSet<AppId> {
        let overdue = self.deadlines.iter().take_while(|(deadline, _)| *deadline <= now);
        overdue.map(|&(_, app)| app).chain(self.changed.iter().copied()).collect()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }

    /// The gang is due again at the deadline, or when it changes.
    pub fn note_reviewed(&mut self, app: AppId, deadline: Option<Time>) {
        let gang = self.of_mut(app);
        gang.has_new_terms = false;
        if let Some(old) = std::mem::replace(&mut gang.deadline, deadline) {
            self.deadlines.remove(&(old, app));
        }
        self.deadlines.extend(deadline.map(|deadline| (deadline, app)));
        self.changed.remove(&app);
    }

    /// A waiting task of any app has started.
    #[inline]
    pub(super) fn note_start(&mut self, app: AppId, task: TaskId, id: RunningTaskId) {
        if !self.by_app.is_empty()
            && let Some(gang) = self.by_app.get_mut(&app)
            && let Some(role) = gang.role_of_waiting(task)
        {
            gang.request = None;
            gang.remove_waiting(task.0..task.0 + 1, role);
            gang.add_running(task, id, role);
            self.changed.insert(app);
        }
    }

    pub fn note_adopted(&mut self, app: AppId, task: TaskId, id: RunningTaskId, group: usize) {
        self.of_mut(app).add_running(task, id, GangRole::member(group));
        self.changed.insert(app);
    }

    /// A running task of any app has been told to stop, or has ended. The end of a placeholder
    /// that had been told to stop is a change too, since a member may need what it held.
    #[inline]
    pub(super) fn note_leaving(&mut self, app: AppId, task: TaskId, id: RunningTaskId) {
        if self.by_app.is_empty() {
            return;
        }
        let Some(gang) = self.by_app.get_mut(&app) else { return };
        self.changed.insert(app);
        match gang.running.remove(&id) {
            Some(GangRole { group, is_placeholder: true }) => {
                gang.groups[group].running_placeholders.remove(&task);
            }
            Some(GangRole { group, is_placeholder: false }) => {
                gang.groups[group].running_members -= 1;
            }
            None => {}
        }
    }

    /// The group of a running task, if evicting it could break an open gang.
    #[inline]
    pub(super) fn group_of(&self, app: AppId, id: RunningTaskId) -> Option<usize> {
        if self.by_app.is_empty() {
            return None;
        }
        let gang = self.get(app).filter(|gang| gang.phase != GangPhase::GaveUp)?;
        gang.running.get(&id).map(|role| role.group)
    }
}
