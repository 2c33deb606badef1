//! Gangs. Each is an app of stand-in tasks that start together, and whose seats its pods then take.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{
    Allocation, AppRequest, Command, ManagedTasks, QueuePath, TaskId, Time,
};

use super::State;
use super::apps::app_id;
use super::asks::TaskSpec;
use super::entry::PodState;
use super::plan::Purpose;
use super::wording::{PodCondition, QUOTA_EXCEEDED};
use crate::kubernetes::objects::{Name, TaskGroups, qualified};

/// All the pods of a PodGroup exist when it is seated, so a seat that is left has lost its pod.
const POD_GROUP_SEATS_LAST: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum GangKey {
    /// By namespace and app.
    TaskGroups(Name),
    PodGroup(Name),
}

#[derive(Debug, Default)]
pub(super) struct Gangs {
    pub all: HashMap<GangKey, Gang>,
    by_app: HashMap<Name, GangKey>,
    changed: HashSet<GangKey>,
}

#[derive(Debug, Default)]
pub(super) struct Gang {
    pub members: BTreeSet<Name>,
    /// The first pod that has these fixes them.
    pub definition: Option<Arc<TaskGroups>>,
    pub named_queue: Option<String>,
    pub phase: Phase,
    /// When its phase ends.
    pub deadline: Option<Time>,
    /// Why it cannot ask for room.
    pub condition: Option<PodCondition>,
    refusal: Option<(PodCondition, Time)>,
    /// The app of stand-ins.
    pub app: Option<Name>,
    pub parts: Vec<Part>,
    /// The pods that the stand-ins are for, in their order, where those exist.
    pub nominees: Vec<Name>,
    pub queue: Option<QueuePath>,
    pub seats: Vec<Seat>,
    /// The phase that its members last acted on.
    announced: Option<(Phase, Option<PodCondition>)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Gathering,
    Seated,
    /// Its pods are scheduled one by one.
    Dispersed,
}

/// Like stand-ins.
#[derive(Debug, PartialEq)]
pub(super) struct Part {
    pub task_group: Option<String>,
    pub ask: Arc<TaskSpec>,
    pub count: u32,
}

#[derive(Debug)]
pub(super) struct Seat {
    pub task: TaskId,
    pub node: Name,
    pub part: usize,
}

impl Gangs {
    pub fn have_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    pub fn touch(&mut self, key: Option<&GangKey>) {
        self.changed.extend(key.cloned());
    }

    pub fn touch_pod_group(&mut self, name: Name) {
        self.changed.insert(GangKey::PodGroup(name));
    }

    pub fn tick(&mut self, now: Time) {
        for (key, gang) in &mut self.all {
            let may_retry = gang.refusal.take_if(|(_, until)| *until <= now).is_some();
            if may_retry || gang.deadline.is_some_and(|deadline| deadline <= now) {
                self.changed.insert(key.clone());
            }
        }
    }

    pub fn retry(&mut self) {
        self.all.values_mut().for_each(|gang| gang.refusal = None);
        self.changed.extend(self.all.keys().cloned());
    }

    fn of_app(&mut self, app: &Name) -> Option<&mut Gang> {
        let key = self.by_app.get(app)?;
        self.changed.insert(key.clone());
        self.all.get_mut(key)
    }

    /// What the namespace's task groups hold or wait for.
    pub fn stand_ins(&self, namespace: &str) -> impl Iterator<Item = (&TaskSpec, u32)> + Clone {
        let is_near = move |key: &GangKey| match key {
            GangKey::TaskGroups(name) => name.split('/').next() == Some(namespace),
            GangKey::PodGroup(_) => false,
        };
        let near = self.all.iter().filter(move |(key, gang)| gang.app.is_some() && is_near(key));
        near.flat_map(|(_, gang)| {
            let wanted = gang.parts.iter().filter(|_| gang.phase == Phase::Gathering);
            let held = gang.seats.iter().map(|seat| (&*gang.parts[seat.part].ask, 1));
            wanted.map(|part| (&*part.ask, part.count)).chain(held)
        })
    }

    pub fn nominee(&self, app: &Name, task: TaskId) -> Option<&Name> {
        self.all.get(self.by_app.get(app)?)?.nominees.get(task.0 as usize)
    }

    pub fn refuse(&mut self, app: &Name, condition: PodCondition, until: Time) {
        if let Some(gang) = self.of_app(app) {
            (gang.app, gang.refusal) = (None, Some((condition, until)));
        }
        self.by_app.remove(app);
    }

    pub fn seat(&mut self, Allocation { app, task, node, .. }: &Allocation, now: Time) {
        let Some(gang) = self.of_app(app.name()) else { return };
        let mut ends = gang.parts.iter().scan(0, |end, part| {
            *end += part.count;
            Some(*end)
        });
        let part = ends.position(|end| task.0 < end).expect("every stand-in is of a part");
        gang.seats.push(Seat { task: *task, node: node.name.clone(), part });
        let lasts = gang.definition.as_ref().map_or(POD_GROUP_SEATS_LAST, |it| it.timeout);
        (gang.phase, gang.deadline) = (Phase::Seated, Some(now + lasts));
        gang.queue = Some(app.queue.clone());
    }

    /// A stand-in is evicted or has lost its node, which breaks up the rest.
    pub fn lose(&mut self, allocation: &Allocation) {
        if let Some(gang) = self.of_app(allocation.app.name()) {
            gang.seats.clear();
        }
    }
}

impl State {
    pub(super) fn enlist(&mut self, entry: &mut PodState) {
        let (pod, template) = (&entry.pod, &entry.pod.template);
        let key = if !self.is_ours(pod) || pod.is_gated || pod.is_terminating {
            None
        } else if template.task_groups.is_some() || template.scheduling.task_group.is_some() {
            Some(GangKey::TaskGroups(qualified(
                &template.namespace,
                &app_id(pod).unwrap_or_default(),
            )))
        } else {
            let group = template.scheduling.pod_group.as_ref();
            group.map(|group| GangKey::PodGroup(qualified(&template.namespace, group)))
        };
        if entry.gang != key {
            self.leave_gang(entry);
        }
        let Some(key) = key else { return };
        let gang = self.gangs.all.entry(key.clone()).or_default();
        gang.members.insert(entry.pod.uid.clone());
        if let (None, Some(Ok(definition))) = (&gang.definition, &entry.pod.template.task_groups) {
            gang.definition = Some(Arc::clone(definition));
            gang.named_queue.clone_from(&entry.pod.template.scheduling.queue);
            gang.phase = Phase::Gathering;
        }
        self.gangs.touch(Some(&key));
        entry.gang = Some(key);
    }

    pub(super) fn leave_gang(&mut self, entry: &mut PodState) {
        if let Some(key) = entry.gang.take() {
            self.gangs.all.get_mut(&key).map(|gang| gang.members.remove(&entry.pod.uid));
            self.gangs.changed.insert(key);
        }
    }

    pub(super) fn plan_gangs(&mut self) {
        let mut keys = std::mem::take(&mut self.gangs.changed);
        keys.extend(self.changed.iter().filter_map(|uid| self.pods.get(uid)?.gang.clone()));
        let created =
            |key: &GangKey| Some(self.pods[self.gangs.all.get(key)?.members.first()?].pod.created);
        let mut keys: Vec<_> = keys.into_iter().map(|key| (created(&key), key)).collect();
        keys.sort();
        for (_, key) in keys {
            let Some(mut gang) = self.gangs.all.remove(&key) else { continue };
            if gang.members.is_empty() {
                self.withdraw(&mut gang);
                continue;
            }
            self.tend(&key, &mut gang);
            let standing = Some((gang.phase, gang.condition.clone()));
            if gang.announced != standing {
                gang.announced = standing;
                self.changed.extend(gang.members.iter().cloned());
            }
            self.gangs.all.insert(key, gang);
        }
    }

    fn tend(&mut self, key: &GangKey, gang: &mut Gang) {
        let is_overdue = gang.deadline.is_some_and(|deadline| deadline <= self.now);
        let none_placed = || gang.members.iter().all(|uid| self.pods[uid].place.is_none());
        let is_pod_group = matches!(key, GangKey::PodGroup(_));
        let parts = match gang.phase {
            Phase::Seated if !is_overdue && !gang.seats.is_empty() => return,
            Phase::Gathering if !is_overdue => self.parts(key, gang),
            // With none of its pods left on a node, a PodGroup starts whole again.
            Phase::Seated | Phase::Dispersed if is_pod_group && none_placed() => {
                self.parts(key, gang)
            }
            _ => Ok(Vec::new()),
        };
        if gang.phase != Phase::Gathering {
            self.withdraw(gang);
            (gang.phase, gang.deadline) = (Phase::Gathering, None);
        }
        let refusal = gang.refusal.as_ref().map(|(condition, _)| condition.clone());
        gang.condition = None;
        match parts {
            Ok(parts) if parts.is_empty() => {
                self.withdraw(gang);
                (gang.phase, gang.deadline) = (Phase::Dispersed, None);
            }
            Ok(_) if refusal.is_some() => gang.condition = refusal,
            Ok(parts) if gang.app.is_some() && parts == gang.parts => {}
            Ok(parts) => gang.condition = self.submit(key, gang, parts).err(),
            Err(condition) => {
                self.withdraw(gang);
                gang.condition = Some(condition);
            }
        }
    }

    fn submit(
        &mut self,
        key: &GangKey,
        gang: &mut Gang,
        parts: Vec<Part>,
    ) -> Result<(), PodCondition> {
        self.withdraw(gang);
        let members = gang.members.iter().map(|uid| &self.pods[uid]);
        self.plan.resumes_gang |= members.clone().any(|entry| entry.place.is_some());
        let founder = members.min_by_key(|it| (it.pod.template.task_groups.is_none(), it.turn()));
        let app_key = self.app_key(founder.expect("a gang has members"))?;
        let name = self.apps.new_name(&app_key, "+gang");
        let groups = parts.iter().map(|part| part.ask.tasks(part.count)).collect();
        let request = AppRequest { gang: true, groups, ..app_key.request(name.clone()) };
        self.plan.push(Command::Submit(vec![request]), Purpose::Gang(name.clone()));
        self.gangs.by_app.insert(name.clone(), key.clone());
        (gang.app, gang.parts) = (Some(name), parts);
        Ok(())
    }

    fn withdraw(&mut self, gang: &mut Gang) {
        gang.seats.clear();
        // One that has ended may have been forgotten.
        if let Some(app) = gang.app.take()
            && self.gangs.by_app.remove(&app).is_some()
            && self.apps.names.contains(&app)
        {
            let lacks_quota =
                |it: &Gang| it.condition.as_ref().is_some_and(|it| it.reason == QUOTA_EXCEEDED);
            let held_back = self.gangs.all.iter().filter(|(_, other)| lacks_quota(other));
            self.gangs.changed.extend(held_back.map(|(key, _)| key.clone()));
            self.plan
                .push(Command::Cancel { app, managed: ManagedTasks::ReleaseNow }, Purpose::Other);
        }
    }
}
