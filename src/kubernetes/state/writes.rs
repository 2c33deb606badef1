//! The writes that pods need. Each is made up only when its turn comes, from what is known then.

use std::collections::{HashSet, VecDeque};

use allotter_actors::model::{QueuePath, Time};

use super::State;
use super::entry::{EvictionState, Place, PodState, Stage};
use super::wording::{PodCondition, REJECTED, WAITING_FOR_VOLUME};
use crate::kubernetes::objects::Name;
use crate::kubernetes::volumes::VolumeBinding;

/// Conditions have a small allowance of their own, so that they never hold up binds.
const NOTICES_IN_FLIGHT_MAX: usize = 8;

#[derive(Debug)]
pub struct Write {
    pub namespace: String,
    pub name: Box<str>,
    pub uid: Name,
    pub action: Action,
}

#[derive(Debug)]
pub enum Action {
    Bind {
        node: Name,
        queue: QueuePath,
        is_repeat: bool,
    },
    Evict {
        why: Box<str>,
    },
    BindVolumes(Vec<VolumeBinding>),
    SetCondition {
        version: Box<str>,
        condition: PodCondition,
        nominated: Option<Name>,
        is_first: bool,
    },
}

#[derive(Debug)]
pub enum Outcome {
    Done,
    /// With the server's reason. It would be refused again.
    Refused(String),
    /// The server was too busy to look at it.
    Deferred,
    /// It may have had its effect, or have been overtaken by something that the watch will tell of.
    Unknown,
}

#[derive(Debug, Default)]
pub(super) struct Outbox {
    decisions: Lane,
    notices: Lane,
}

#[derive(Debug, Default)]
struct Lane {
    order: VecDeque<Name>,
    members: HashSet<Name>,
    /// How many more may be in flight.
    room: usize,
}

impl Outbox {
    pub fn new(binds_in_flight: usize) -> Self {
        let lane = |room| Lane { room, ..Lane::default() };
        Self { decisions: lane(binds_in_flight), notices: lane(NOTICES_IN_FLIGHT_MAX) }
    }

    fn lane(&mut self, is_notice: bool) -> &mut Lane {
        if is_notice { &mut self.notices } else { &mut self.decisions }
    }
}

impl Lane {
    fn push(&mut self, uid: &Name) {
        self.order.extend(self.members.insert(uid.clone()).then(|| uid.clone()));
    }

    fn pop(&mut self) -> Option<Name> {
        self.order.pop_front_if(|_| self.room > 0).inspect(|uid| _ = self.members.remove(uid))
    }
}

impl State {
    /// Puts the pod in line for whatever write it needs.
    pub(super) fn post(&mut self, entry: &PodState) {
        let uid = &entry.pod.uid;
        let is_decided = match entry.stage() {
            Some(Stage::Ready | Stage::Doubtful) => true,
            Some(Stage::Providing { unwritten, .. }) => !unwritten.is_empty(),
            _ => matches!(entry.eviction, Some(EvictionState::Decided { .. })),
        };
        if is_decided {
            self.outbox.decisions.push(uid);
        }
        match entry.notice.as_ref().and_then(|notice| notice.due(&entry.pod)) {
            Some(at) if at <= self.now => self.outbox.notices.push(uid),
            Some(at) => _ = self.alarms.insert((at, uid.clone())),
            None => {}
        }
    }

    pub fn next_write(&mut self) -> Option<Write> {
        for is_notice in [false, true] {
            while let Some(uid) = self.outbox.lane(is_notice).pop() {
                // One that has changed, or whose write ends, is put in line again.
                let write = self.with_pod(&uid, |this, entry| {
                    (!entry.is_writing && !this.changed.contains(&uid)).then_some(())?;
                    let action =
                        if is_notice { notice(entry, this.now) } else { this.decision(entry) }?;
                    entry.is_writing = true;
                    let (namespace, name) =
                        (entry.pod.template.namespace.clone(), entry.pod.name.clone());
                    Some(Write { namespace, name, uid: uid.clone(), action })
                });
                if let Some(write) = write.flatten() {
                    self.outbox.lane(is_notice).room -= 1;
                    return Some(write);
                }
            }
        }
        None
    }

    fn decision(&mut self, entry: &mut PodState) -> Option<Action> {
        let Place { node, stage } = entry.place.as_mut()?;
        let is_repeat = matches!(stage, Stage::Doubtful);
        match (stage, &entry.eviction) {
            (Stage::Ready | Stage::Doubtful, _) => {
                let queue = self.apps.open.get(entry.app.as_ref()?)?.queue.clone()?;
                let bind = Action::Bind { node: node.clone(), queue, is_repeat };
                self.set_stage(entry, Stage::Sent);
                Some(bind)
            }
            (Stage::Providing { unwritten, .. }, _) if !unwritten.is_empty() => {
                Some(Action::BindVolumes(std::mem::take(unwritten)))
            }
            (Stage::Sent | Stage::Bound, Some(EvictionState::Decided { why }))
                if !entry.pod.is_terminating =>
            {
                Some(Action::Evict { why: why.clone() })
            }
            _ => None,
        }
    }

    pub fn written(&mut self, Write { uid, action, .. }: Write, outcome: Outcome) {
        self.outbox.lane(matches!(action, Action::SetCondition { .. })).room += 1;
        let is_done = matches!(outcome, Outcome::Done);
        if let (Action::BindVolumes(bindings), false) = (&action, is_done) {
            bindings.iter().for_each(|binding| self.volumes.assume(binding, false));
        }
        if !is_done {
            self.changed.insert(uid.clone());
        }
        self.with_pod(&uid, |this, entry| {
            entry.is_writing = false;
            this.take_outcome(entry, action, outcome);
            this.post(entry);
        });
    }

    fn take_outcome(&mut self, entry: &mut PodState, action: Action, outcome: Outcome) {
        let is_sent = matches!(entry.stage(), Some(Stage::Sent));
        match (action, outcome) {
            (Action::Bind { .. }, Outcome::Refused(why)) if is_sent => {
                self.vacate(entry);
                self.ban(
                    entry,
                    PodCondition::new(REJECTED, format!("its bind was refused: {why}")),
                );
            }
            // Its node may have filled meanwhile, unless an earlier bind has put it there.
            (Action::Bind { is_repeat: false, .. }, Outcome::Deferred) if is_sent => {
                self.vacate(entry)
            }
            (Action::Bind { .. }, Outcome::Deferred | Outcome::Unknown) if is_sent => {
                self.set_stage(entry, Stage::Doubtful);
            }
            (Action::Evict { .. }, Outcome::Done) => entry.eviction = Some(EvictionState::Evicted),
            (Action::Evict { .. }, Outcome::Refused(_)) => self.eviction_refused(entry),
            (Action::BindVolumes(_), Outcome::Refused(why)) => {
                let message = format!("asking for its volumes was refused: {why}");
                self.ban(entry, PodCondition::new(WAITING_FOR_VOLUME, message));
            }
            (
                Action::SetCondition { version, condition, nominated, .. },
                Outcome::Done | Outcome::Refused(_),
            ) => {
                entry.notice.iter_mut().for_each(|notice| notice.note_written(self.now));
                if entry.pod.version == version {
                    entry.pod.condition =
                        Some(Box::new((condition.reason.into(), condition.message)));
                    entry.pod.nominated = nominated;
                }
            }
            _ => {}
        }
    }
}

fn notice(PodState { notice, pod, .. }: &PodState, now: Time) -> Option<Action> {
    let notice = notice.as_ref().filter(|notice| notice.due(pod).is_some_and(|at| at <= now))?;
    Some(Action::SetCondition {
        version: pod.version.clone(),
        condition: notice.condition.clone(),
        nominated: notice.nominated.clone(),
        is_first: pod.condition.is_none(),
    })
}
