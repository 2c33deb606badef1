//! Binds each app's `after` to other apps, and settles it as those start and end.
//!
//! Every change of a dependency is an event of its own, in the batch of the start or end that
//! caused it. So no restart needs the other app, which may have been forgotten by then.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};

use super::Registry;
use super::apps::{Entry, Slot};
use crate::messages::Instruction;
use crate::model::{
    App, AppId, AppOutcome, AppPhase, AppRequest, Blocker, Condition, Dependency, DependencyState,
    Event, Fault, ManagedTasks, Refusal, Time,
};

/// The dependencies that are still awaited.
#[derive(Clone, Debug, Default)]
pub(super) struct Dependencies {
    awaited: BTreeMap<Edge, AppId>,
    /// The same by the app that is awaited, so that a start or an end visits only what it settles.
    dependents: BTreeMap<(AppId, Trigger, Edge), Slot>,
}

/// A dependent app, and a position in its `after`.
type Edge = (AppId, u32);

const FIRST_EDGE: Edge = (AppId(0), 0);
const LAST_EDGE: Edge = (AppId(u64::MAX), u32::MAX);

/// The first thing that can settle a dependency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Trigger {
    Start,
    End,
}

fn trigger_of(app: &App, position: u32) -> Trigger {
    match app.request.after[position as usize].on {
        Condition::Start => Trigger::Start,
        Condition::Success | Condition::Failure | Condition::End => Trigger::End,
    }
}

impl Dependencies {
    fn insert(&mut self, app: &App, slot: Slot, position: u32, other: AppId) {
        self.awaited.insert((app.id, position), other);
        self.dependents.insert((other, trigger_of(app, position), (app.id, position)), slot);
    }

    /// Returns whether it was awaited.
    fn remove(&mut self, app: &App, position: u32) -> bool {
        let edge = (app.id, position);
        let Some(other) = self.awaited.remove(&edge) else { return false };
        self.dependents.remove(&(other, trigger_of(app, position), edge));
        true
    }

    fn first_awaited_by(&self, app: AppId) -> Option<u32> {
        self.awaited.range((app, 0)..=(app, u32::MAX)).next().map(|(&(_, position), _)| position)
    }

    /// For an app that has ended.
    pub fn remove_all_of(&mut self, app: &App) {
        while let Some(position) = self.first_awaited_by(app.id) {
            self.remove(app, position);
        }
    }
}

/// The app that a dependency of a new app is on.
#[derive(Clone, Copy)]
pub(super) enum Binding {
    Known(DependencyState),
    /// The position of a new app in the same submission.
    New(usize),
}

/// For the new apps that have dependencies, by their positions in the submission.
pub(super) type Bindings = BTreeMap<usize, Vec<Binding>>;

impl Registry {
    /// Refuses an unknown dependency or a cycle. `is_new` is false for a request that repeats an app.
    pub(super) fn bind_dependencies(
        &self,
        requests: &[AppRequest],
        is_new: impl Fn(usize) -> bool,
    ) -> Result<Bindings, Refusal> {
        let mut bindings = Bindings::new();
        if requests.iter().all(|request| request.after.is_empty()) {
            return Ok(bindings);
        }
        let new = || requests.iter().enumerate().filter(|&(entry, _)| is_new(entry));
        let mut entries = HashMap::with_capacity(requests.len());
        entries.extend(new().map(|(entry, request)| (&request.name, entry)));
        for (entry, request) in new().filter(|(_, request)| !request.after.is_empty()) {
            let bind = |(position, Dependency { app, on }): (usize, &Dependency)| {
                if let Some(&other) = entries.get(app) {
                    return Ok(Binding::New(other));
                }
                let unknown = || Fault::UnknownDependency { position, app: Arc::clone(app) };
                let other = self.find_dependency(app, &request.owner.user).ok_or_else(unknown)?;
                Ok(Binding::Known(on.state(other.app.id, other.has_started, other.outcome())))
            };
            let bound: Result<_, Fault> = request.after.iter().enumerate().map(bind).collect();
            bindings.insert(entry, bound.map_err(|fault| fault.at(entry))?);
        }
        match find_cycle(&bindings, requests.len()) {
            Some((entry, position)) => {
                let app = Arc::clone(&requests[entry].after[position].app);
                Err(Fault::DependencyCycle { position, app }.at(entry))
            }
            None => Ok(bindings),
        }
    }

    /// A name goes before an id. But anybody can name an app by digits, so another user's app never
    /// takes the place of the user's own.
    pub(super) fn find_dependency(&self, text: &str, user: &str) -> Option<&Entry> {
        let named = self.apps.find_for(text, user);
        let numbered = App::number_in(text).and_then(|number| self.apps.numbered(number));
        let found = named.into_iter().chain(numbered).map(|slot| &self.apps[slot]);
        found.min_by_key(|entry| entry.app.request.owner.user != user)
    }

    /// `slots` has the apps that were just accepted, by their positions in the submission.
    pub(super) fn await_dependencies(
        &mut self,
        bindings: Bindings,
        slots: &[Option<Slot>],
        now: Time,
    ) {
        let slot_at = |entry: usize| slots[entry].expect("only new apps are bound");
        for (entry, bound) in bindings {
            let slot = slot_at(entry);
            for (position, binding) in (0..).zip(bound) {
                let state = match binding {
                    Binding::Known(state) => state,
                    Binding::New(other) => {
                        DependencyState::Awaited(self.apps[slot_at(other)].app.id)
                    }
                };
                self.settle(slot, position, state, now);
            }
            if self.apps[slot].is_eligible() {
                self.announce_eligibility(slot);
            }
        }
    }

    pub fn has_dependents(&self) -> bool {
        !self.dependencies.awaited.is_empty()
    }

    pub fn app_started(&mut self, app: &App) {
        let slot = self.apps.slot_of(app);
        self.apps[slot].has_started = true;
    }

    /// Settles the dependencies on the apps that start or end in `events`, and appends the events of
    /// that. An app that this cancels ends in its actor, so a cascade takes one call for each level.
    pub fn settle_dependencies(&mut self, events: &mut Vec<Event>, now: Time) {
        let earlier = self.staged.events.len();
        for event in events.iter() {
            match event {
                Event::AppStarted(app) => self.settle_dependents(app.id, None, now),
                Event::AppEnded { app, outcome, .. } => {
                    self.settle_dependents(app.id, Some(*outcome), now)
                }
                _ => {}
            }
        }
        events.extend(self.staged.events.drain(earlier..));
    }

    /// For an app that has started or, with an outcome, ended.
    fn settle_dependents(&mut self, other: AppId, outcome: Option<AppOutcome>, now: Time) {
        let last = if outcome.is_some() { Trigger::End } else { Trigger::Start };
        let range = (other, Trigger::Start, FIRST_EDGE)..=(other, last, LAST_EDGE);
        let dependents = self.dependencies.dependents.range(range);
        let due: Vec<_> =
            dependents.map(|(&(.., (_, position)), &slot)| (slot, position)).collect();
        for (slot, position) in due {
            self.dependencies_settled += 1;
            let on = self.apps[slot].app.request.after[position as usize].on;
            // A dependency on a start that is still awaited at the end has seen no start.
            self.settle(slot, position, on.state(other, outcome.is_none(), outcome), now);
            if self.apps[slot].is_eligible() {
                self.announce_eligibility(slot);
                // The app must have its turn for the resources that the other one has just freed.
                self.staged.needs_exclusive = true;
            }
        }
    }

    fn settle(&mut self, slot: Slot, position: u32, state: DependencyState, now: Time) {
        if matches!(self.apps[slot].phase, AppPhase::Open | AppPhase::Closed) {
            self.set_dependency(slot, position, state, now);
            if let DependencyState::Broken(_) = state {
                self.cancel_app(slot, ManagedTasks::AwaitReport);
            }
        }
    }

    pub(super) fn set_dependency(
        &mut self,
        slot: Slot,
        position: u32,
        state: DependencyState,
        at: Time,
    ) {
        let entry = &mut self.apps[slot];
        if let DependencyState::Awaited(other) = state {
            self.dependencies.insert(&entry.app, slot, position, other);
            entry.awaited += 1;
        } else if self.dependencies.remove(&entry.app, position) {
            entry.awaited -= 1;
        }
        let app = Arc::clone(&entry.app);
        self.staged.events.push(Event::Dependency { app, at, position, state });
    }

    pub(super) fn announce_eligibility(&mut self, slot: Slot) {
        let entry = &self.apps[slot];
        let instruction = Instruction::SetEligible(entry.is_eligible());
        self.staged.instruct(entry.partition, entry.app.id, instruction);
    }

    /// Why none of the app's tasks is eligible, if that is so.
    pub fn ineligibility(&self, app: &App) -> Vec<Blocker> {
        let entry = &self.apps[self.apps.slot_of(app)];
        let dependency = self.dependencies.first_awaited_by(app.id).map(|position| {
            let first = app.request.after[position as usize].clone();
            Blocker::Dependency { first, others: entry.awaited - 1 }
        });
        entry.is_suspended.then_some(Blocker::Suspended).into_iter().chain(dependency).collect()
    }
}

/// An app that is on a cycle, and the position in its `after` that closes it. The search is depth
/// first, with a stack of its own, since a chain may be as long as the submission.
fn find_cycle(bindings: &Bindings, entries: usize) -> Option<(usize, usize)> {
    #[derive(Clone, Copy, PartialEq, Eq)]
    enum Mark {
        Unseen,
        OnPath,
        Done,
    }
    let mut marks = vec![Mark::Unseen; entries];
    let mut path = Vec::new();
    for &start in bindings.keys() {
        path.extend((marks[start] == Mark::Unseen).then_some((start, 0)));
        while let Some((entry, position)) = path.pop() {
            let Some(binding) = bindings.get(&entry).and_then(|bound| bound.get(position)) else {
                marks[entry] = Mark::Done;
                continue;
            };
            marks[entry] = Mark::OnPath;
            path.push((entry, position + 1));
            if let Binding::New(other) = *binding {
                match marks[other] {
                    Mark::Unseen => path.push((other, 0)),
                    Mark::OnPath => return Some((entry, position)),
                    Mark::Done => {}
                }
            }
        }
    }
    None
}
