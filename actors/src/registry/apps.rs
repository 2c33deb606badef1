//! The commands that submit, close, suspend and cancel apps.

use std::collections::VecDeque;
use std::iter::once;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};
use slab::Slab;

use super::shapes::GroupContext;
use super::superseded::Superseded;
use super::tasks::check_count;
use super::user_limits::{STORED_BYTES_MAX, UserLimits, UserTotals, request_bytes};
use super::{PartitionNumber, Registry};
use crate::messages::Instruction;
use crate::model::{
    AcceptedGroup, App, AppId, AppNames, AppOutcome, AppPhase, AppRequest, Event, Fault,
    ManagedTasks, Receipt, Refusal, Shape, TaskGroup, TaskId, Time,
};
use crate::queue::Destination;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Slot(usize);

#[derive(Clone, Debug, Default)]
pub(super) struct Apps {
    entries: Slab<Entry>,
    /// The newest app of each name. Any older one has ended.
    by_name: AppNames<Slot>,
    superseded: Superseded<Slot>,
    by_number: HashMap<u64, Slot>,
    ended: VecDeque<Slot>,
    ended_tasks: u64,
    ended_bytes: usize,
    accepted: u64,
    pub user_limits: UserLimits,
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub app: Arc<App>,
    /// The app before any update, by which a repeated submission is known.
    pub submitted: Arc<App>,
    pub partition: PartitionNumber,
    pub groups: Vec<AcceptedGroup>,
    /// Ahead of the Application's by the commands that are staged. A failing gang stays `Closed`.
    pub phase: AppPhase,
    /// About what its groups take to keep.
    pub bytes: usize,
    pub has_started: bool,
    pub is_suspended: bool,
    /// How many of its dependencies have yet to be settled.
    pub awaited: u32,
}

impl Entry {
    pub fn is_eligible(&self) -> bool {
        self.awaited == 0 && !self.is_suspended
    }

    pub fn outcome(&self) -> Option<AppOutcome> {
        if let AppPhase::Ended(outcome) = self.phase { Some(outcome) } else { None }
    }

    pub fn is_live(&self) -> bool {
        !self.phase.has_ended()
    }

    pub fn group_of(&self, task: TaskId) -> Option<&AcceptedGroup> {
        self.groups.get(self.groups.partition_point(|group| group.tasks.end <= task.0))
    }

    /// Whether the request is the one that brought the app. A rerun's own may differ from that, so it
    /// goes by the key.
    fn is_answer_to(&self, request: &AppRequest) -> bool {
        let own = &self.submitted.request;
        own.came_from(request)
            || self.app.is_rerun()
                && own.submission_key.is_some()
                && (&own.submission_key, &own.owner) == (&request.submission_key, &request.owner)
    }

    /// Its groups as they were asked for, with those that were added later.
    pub fn asked_groups(&self) -> Vec<TaskGroup> {
        let requested = &self.app.request.groups;
        let first_added: u32 = requested.iter().map(|group| group.count).sum();
        let added = self.groups.iter().filter(|group| group.tasks.end > first_added).map(|group| {
            let tasks = group.tasks.start.max(first_added)..group.tasks.end;
            AcceptedGroup { tasks, ..group.clone() }.as_asked()
        });
        requested.iter().cloned().chain(added).collect()
    }

    pub fn task_count(&self) -> u32 {
        self.groups.last().map_or(0, |group| group.tasks.end)
    }
}

impl Apps {
    pub fn count_at_least(&mut self, accepted: u64) {
        self.accepted = self.accepted.max(accepted);
    }

    pub fn next_id(&self) -> AppId {
        AppId(self.accepted)
    }

    /// `None` if the app is live, has been forgotten or has been run again.
    pub fn find_ended(&self, app: &App) -> Option<Slot> {
        let slot = *self.by_number.get(&app.number)?;
        (self[slot].app.id == app.id && !self[slot].is_live()).then_some(slot)
    }

    /// Does nothing unless the app has ended. It is the one that ended longest ago, unless it is run again.
    pub fn forget(&mut self, slot: Slot) -> Option<Arc<App>> {
        if self.ended.pop_front_if(|oldest| *oldest == slot).is_none() {
            self.ended.remove(self.ended.iter().rposition(|&other| other == slot)?);
        }
        let entry = self.entries.remove(slot.0);
        self.ended_tasks -= u64::from(entry.task_count());
        self.ended_bytes -= entry.bytes;
        self.by_number.remove(&entry.app.number);
        if !self.by_name.remove(&entry.app, slot) {
            self.superseded.remove(&entry.app.request, slot);
        }
        Some(entry.app)
    }

    /// The remembered app that this request repeats, or `None` if the request is for a new app.
    fn repeated_by(&self, request: &AppRequest) -> Result<Option<AppId>, Fault> {
        let Some(newest) = self.by_name.newest(&request.name).map(|slot| &self[slot]) else {
            return Ok(None);
        };
        let older = self.superseded.candidates(request).map(|slot| &self[slot]);
        if let Some(same) = once(newest).chain(older).find(|entry| entry.is_answer_to(request)) {
            return Ok(Some(same.app.id));
        }
        // Only a key asks for an identical app to run again, and only once the last has ended.
        let submission_key = newest.app.request.submission_key.clone();
        if (newest.is_live() || request.submission_key.is_none())
            && newest.submitted.request.came_from(&AppRequest { submission_key, ..request.clone() })
        {
            return Ok(Some(newest.app.id));
        }
        if newest.is_live() { Err(Fault::AppExists(Arc::clone(&request.name))) } else { Ok(None) }
    }

    /// For an app that is live, or has ended in this step.
    pub fn slot_of(&self, app: &App) -> Slot {
        self.by_name.newest(app.name()).expect("the app has its name")
    }

    pub fn find_for(&self, name: &str, user: &str) -> Option<Slot> {
        self.by_name.for_user(name, user)
    }

    pub fn numbered(&self, number: u64) -> Option<Slot> {
        self.by_number.get(&number).copied()
    }

    pub fn find(&self, name: &str) -> Result<Slot, Fault> {
        self.by_name.newest(name).ok_or_else(|| Fault::UnknownApp(name.into()))
    }
}

impl Index<Slot> for Apps {
    type Output = Entry;

    fn index(&self, slot: Slot) -> &Entry {
        &self.entries[slot.0]
    }
}

impl IndexMut<Slot> for Apps {
    fn index_mut(&mut self, slot: Slot) -> &mut Entry {
        &mut self.entries[slot.0]
    }
}

/// Where a request that has passed its checks goes.
pub(super) struct Admission {
    pub partition: PartitionNumber,
    pub destination: Destination,
    pub shapes: Vec<Arc<Shape>>,
}

impl Registry {
    pub(super) fn submit(
        &mut self,
        requests: Vec<AppRequest>,
        now: Time,
    ) -> Result<Receipt, Refusal> {
        let mut receipt = Receipt::default();
        // For each name, the position of its first request.
        let mut first: HashMap<&str, usize> = HashMap::with_capacity(requests.len());
        let mut next_id = AppId(self.apps.accepted);
        let mut admissions = Vec::with_capacity(requests.len());
        for (entry, request) in requests.iter().enumerate() {
            let repeated = match *first.entry(&request.name).or_insert(entry) {
                own if own == entry => self.apps.repeated_by(request),
                twin if requests[twin] == *request => Ok(Some(receipt.apps[twin])),
                _ => Err(Fault::AppExists(Arc::clone(&request.name))),
            };
            admissions.push(match repeated.map_err(|fault| fault.at(entry))? {
                Some(app) => {
                    receipt.repeated.push(entry);
                    receipt.apps.push(app);
                    None
                }
                None => {
                    receipt.apps.push(next_id);
                    next_id.0 += 1;
                    Some(self.check(request).map_err(|fault| fault.at(entry))?)
                }
            });
        }
        self.check_new_queues(&admissions)?;
        self.check_users(&requests, &admissions)?;
        let bindings = self.bind_dependencies(&requests, |entry| admissions[entry].is_some())?;
        let mut slots = Vec::with_capacity(requests.len());
        for (request, admission) in requests.into_iter().zip(admissions) {
            slots.push(admission.map(|admission| {
                let suspended = request.suspended;
                let slot = self.accept(request, self.apps.next_id().number(), admission, now);
                self.suspend_app(slot, suspended, now);
                slot
            }));
        }
        self.await_dependencies(bindings, &slots, now);
        Ok(receipt)
    }

    fn check(&mut self, request: &AppRequest) -> Result<Admission, Fault> {
        let partition = self.partition(&request.partition)?;
        let destination = self.partitions[partition].destination(request)?;
        self.check_at(request, partition, destination)
    }

    pub(super) fn check_at(
        &mut self,
        request: &AppRequest,
        partition: PartitionNumber,
        destination: Destination,
    ) -> Result<Admission, Fault> {
        let queues = &self.partitions[partition];
        let tasks: u64 = request.groups.iter().map(|group| u64::from(group.count)).sum();
        if tasks == 0 && !request.open {
            return Err(Fault::NoTasks(Arc::clone(&request.name)));
        }
        check_count(&request.name, tasks)?;
        let leaf = queues.leaf_of(&destination);
        let shape = |(position, group)| {
            self.shapes.of(group, GroupContext { app: request, leaf, position: Some(position) })
        };
        let shapes: Vec<_> = request.groups.iter().enumerate().map(shape).collect();
        queues.check_app(&destination, request, &shapes)?;
        Ok(Admission { partition, destination, shapes })
    }

    pub(super) fn check_new_queues(&self, admissions: &[Option<Admission>]) -> Result<(), Refusal> {
        let mut new = HashSet::new();
        for (entry, admission) in admissions.iter().enumerate() {
            if let Some(Admission {
                partition, destination: Destination::New { config, .. }, ..
            }) = admission
                && new.insert((partition, &config.path))
            {
                self.partitions[*partition]
                    .check_new_queues(new.len())
                    .map_err(|fault| fault.at(entry))?;
            }
        }
        Ok(())
    }

    pub(super) fn check_users(
        &self,
        requests: &[AppRequest],
        admissions: &[Option<Admission>],
    ) -> Result<(), Refusal> {
        let (max, mut counts) = (self.config.tuning.apps_per_user, HashMap::new());
        for (entry, request) in requests.iter().enumerate() {
            if admissions[entry].is_none() || request.owner.is_system() {
                continue;
            }
            let user = &request.owner.user;
            let count = counts.entry(user).or_insert_with(|| self.apps.user_limits.of(user).apps);
            self.apps.user_limits.check_bytes(user).map_err(|fault| fault.at(entry))?;
            *count += 1;
            if *count > max {
                return Err(Fault::TooManyApps { user: user.clone(), max }.at(entry));
            }
        }
        Ok(())
    }

    pub(super) fn accept(
        &mut self,
        mut request: AppRequest,
        number: u64,
        admission: Admission,
        now: Time,
    ) -> Slot {
        let Admission { partition, destination, shapes } = admission;
        let queues = &mut self.partitions[partition];
        queues.bounds_of(&destination).fill_in(&mut request);
        let queue_id = queues.open(destination);
        self.staged.queue_changes(partition, queues);
        let (id, queue) = (AppId(self.apps.accepted), queues.config(queue_id).path.clone());
        let app = App { id, number, request, queue, queue_id, submitted_at: now };
        self.enter(app, partition, shapes)
    }

    pub(super) fn enter(
        &mut self,
        app: App,
        partition: PartitionNumber,
        shapes: Vec<Arc<Shape>>,
    ) -> Slot {
        self.partitions[partition].app_joined(app.queue_id, app.request.namespace());
        self.apps.count_at_least(app.id.0 + 1);
        let bytes = request_bytes(&app.request);
        self.apps.user_limits.add(&app.request.owner.user, UserTotals { apps: 1, bytes });
        let phase = AppPhase::new(app.request.open);
        let app = Arc::new(app);
        let groups = Vec::with_capacity(app.request.groups.len());
        let entry = Entry {
            app: Arc::clone(&app),
            submitted: Arc::clone(&app),
            partition,
            groups,
            phase,
            bytes,
            has_started: false,
            is_suspended: false,
            awaited: 0,
        };
        let slot = Slot(self.apps.entries.insert(entry));
        let owner_of = |older: Slot| &*self.apps.entries[older.0].app.request.owner.user;
        if let Some(older) = self.apps.by_name.insert(&app, slot, owner_of) {
            self.apps.superseded.insert(&self.apps.entries[older.0].app.request, older);
        }
        self.apps.by_number.insert(app.number, slot);
        self.staged.events.push(Event::AppAccepted(Arc::clone(&app)));
        for (group, shape) in app.request.groups.iter().zip(shapes) {
            self.append(slot, (group, group.count), shape, app.submitted_at);
        }
        self.staged.end_submission(app.id);
        self.staged.new_apps.push((partition, app));
        slot
    }

    pub(super) fn close(&mut self, name: &str) -> Result<(), Fault> {
        let slot = self.apps.find(name)?;
        let entry = &mut self.apps[slot];
        if entry.phase.close() {
            self.staged.events.push(Event::AppClosed(Arc::clone(&entry.app)));
            self.staged.instruct(entry.partition, entry.app.id, Instruction::Close);
        }
        Ok(())
    }

    pub fn suspend(&mut self, name: &str, suspended: bool, at: Time) -> Result<(), Fault> {
        self.suspend_app(self.apps.find(name)?, suspended, at);
        Ok(())
    }

    pub(super) fn suspend_app(&mut self, slot: Slot, suspended: bool, at: Time) {
        let entry = &mut self.apps[slot];
        if entry.is_live() && entry.is_suspended != suspended {
            entry.is_suspended = suspended;
            let app = Arc::clone(&entry.app);
            self.staged.events.push(Event::AppSuspended { app, at, suspended });
            self.announce_eligibility(slot);
        }
    }

    pub(super) fn cancel(&mut self, name: &str, managed: ManagedTasks) -> Result<(), Fault> {
        self.cancel_app(self.apps.find(name)?, managed);
        Ok(())
    }

    pub(super) fn cancel_app(&mut self, slot: Slot, managed: ManagedTasks) {
        let entry = &mut self.apps[slot];
        if entry.phase.cancel() {
            self.staged.events.push(Event::AppCancelled(Arc::clone(&entry.app)));
            self.staged.instruct(entry.partition, entry.app.id, Instruction::Cancel(managed));
        }
    }

    pub(super) fn cancel_task(
        &mut self,
        app: &Arc<str>,
        task: TaskId,
        managed: ManagedTasks,
    ) -> Result<(), Fault> {
        let entry = &self.apps[self.slot_with(app, task)?];
        if entry.is_live() {
            let instruction = Instruction::CancelTask(task, managed);
            self.staged.instruct(entry.partition, entry.app.id, instruction);
        }
        Ok(())
    }

    /// Returns the app's partition.
    pub fn app_ended(&mut self, app: &App, outcome: AppOutcome) -> PartitionNumber {
        self.dependencies.remove_all_of(app);
        let apps = &mut self.apps;
        let slot = apps.slot_of(app);
        apps[slot].phase = AppPhase::Ended(outcome);
        apps.ended.push_back(slot);
        apps.ended_tasks += u64::from(apps[slot].task_count());
        let bytes = apps[slot].bytes;
        apps.ended_bytes += bytes;
        apps.user_limits.app_ended(&app.request.owner.user, bytes);
        let partition = apps[slot].partition;
        self.partitions[partition].app_left(app.queue_id);
        self.staged.queue_changes(partition, &mut self.partitions[partition]);
        partition
    }

    /// The app that ended longest ago, if more are remembered than may be. The latest always stays.
    pub fn forget_one(&mut self) -> Option<Arc<App>> {
        let (apps, tuning) = (&mut self.apps, &self.config.tuning);
        let too_many = apps.ended.len() > tuning.ended_apps_kept
            || apps.ended_tasks > tuning.ended_tasks_kept as u64
            || apps.ended_bytes > STORED_BYTES_MAX;
        let oldest = apps.ended.front().copied().filter(|_| too_many && apps.ended.len() > 1)?;
        apps.forget(oldest)
    }
}
