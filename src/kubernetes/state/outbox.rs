//! Queues the pods that need a write. Each write is made up only when its turn comes, from what is
//! known then.

use std::collections::{HashSet, VecDeque};

use allotter_actors::model::{QueuePath, Time};

use super::apps::Apps;
use super::evictions;
use super::notices::{EventKind, PodEvent};
use super::pod_state::{Assignment, EvictionState, PodState, Stage};
use super::pods::Pods;
use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::devices::{ClaimWrite, Claims};
use crate::kubernetes::objects::{Name, stated_text, unqualified};
use crate::kubernetes::translate::PodCondition;
use crate::kubernetes::translate::conditions::{
    self, REJECTED, WAITING_FOR_DEVICES, WAITING_FOR_VOLUME,
};
use crate::kubernetes::volumes::VolumeBinding;

/// Status writes have a small allowance of their own, so that they never hold up binds.
const STATUSES_IN_FLIGHT_MAX: usize = 8;

/// It names a pod, or for [`Action::WriteClaim`] a ResourceClaim.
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
        /// What the pod states in place of requests, if it does.
        stated: Option<String>,
    },
    Evict {
        why: Box<str>,
    },
    BindVolumes(Vec<VolumeBinding>),
    WriteClaim(ClaimWrite),
    SetCondition {
        version: Box<str>,
        condition: PodCondition,
        nominated: Option<Name>,
        is_first: bool,
    },
}

impl Write {
    /// The Event that reports the write, once it is done.
    pub fn event(&self, time: Time) -> Option<PodEvent> {
        let Self { namespace, name, uid, action } = self;
        let (kind, message) = match action {
            Action::Bind { node, .. } => (
                EventKind::Scheduled,
                format!("Successfully assigned {namespace}/{name} to {node}"),
            ),
            Action::Evict { why } => (EventKind::Preempted, conditions::message(why)),
            Action::SetCondition { condition, .. } => {
                (EventKind::FailedScheduling, condition.message.clone())
            }
            Action::BindVolumes(_) | Action::WriteClaim(_) => return None,
        };
        Some(PodEvent {
            namespace: namespace.clone(),
            name: name.clone(),
            uid: uid.clone(),
            kind,
            message,
            time,
        })
    }
}

#[derive(Debug)]
pub enum Outcome {
    Done,
    /// The server refused it for this reason, and would do so again.
    Refused(String),
    /// The server was too busy to look at it.
    Throttled,
    /// It may have had its effect, or have been overtaken by a change that the watch will show.
    Unknown,
}

#[derive(Debug)]
pub struct Outbox {
    /// Binds, volume bindings and evictions. Resource claims share their permits.
    decisions: WriteQueue,
    statuses: WriteQueue,
}

#[derive(Debug, Default)]
struct WriteQueue {
    order: VecDeque<Name>,
    queued: HashSet<Name>,
    /// How many more writes may be in flight.
    permits: usize,
}

impl WriteQueue {
    fn push(&mut self, uid: &Name) {
        if self.queued.insert(uid.clone()) {
            self.order.push_back(uid.clone());
        }
    }

    /// The write of the first pod for which `action` gives one.
    fn next(
        &mut self,
        pods: &mut Pods,
        action: impl Fn(&mut Pods, &mut PodState) -> Option<Action>,
    ) -> Option<Write> {
        while self.permits > 0 {
            let uid = self.order.pop_front()?;
            self.queued.remove(&uid);
            let write = pods.update(&uid, |pods, state| {
                // The pod is queued again when its write ends, or when it is reconciled.
                if state.is_writing || pods.dirty().contains(&uid) {
                    return None;
                }
                let action = action(pods, state)?;
                state.is_writing = true;
                let (namespace, name) =
                    (state.pod.template.namespace.clone(), state.pod.name.clone());
                Some(Write { namespace, name, uid: uid.clone(), action })
            });
            if let Some(write) = write.flatten() {
                self.permits -= 1;
                return Some(write);
            }
        }
        None
    }
}

impl Outbox {
    pub fn new(binds_in_flight: usize) -> Self {
        let queue = |permits| WriteQueue { permits, ..WriteQueue::default() };
        Self { decisions: queue(binds_in_flight), statuses: queue(STATUSES_IN_FLIGHT_MAX) }
    }

    /// Queues the pod for whatever writes it needs.
    pub fn enqueue(&mut self, state: &PodState, pods: &mut Pods, now: Time) {
        let uid = &state.pod.uid;
        let has_decision = match state.stage() {
            Some(Stage::ReadyToBind | Stage::BindUnknown) => true,
            Some(Stage::BindingClaims { unwritten, .. }) => !unwritten.is_empty(),
            _ => matches!(state.eviction, Some(EvictionState::Decided { .. })),
        };
        if has_decision {
            self.decisions.push(uid);
        }
        match state.status_due() {
            Some(at) if at <= now => self.statuses.push(uid),
            Some(at) => pods.mark_dirty_at(at, uid),
            None => {}
        }
    }

    pub fn next_write(
        &mut self,
        pods: &mut Pods,
        apps: &Apps,
        claims: &mut Claims,
        now: Time,
    ) -> Option<Write> {
        let decision = self.decisions.next(pods, |pods, state| decision(pods, state, apps));
        decision
            .or_else(|| self.next_claim_write(claims))
            .or_else(|| self.statuses.next(pods, |_, state| status(state, now)))
    }

    fn next_claim_write(&mut self, claims: &mut Claims) -> Option<Write> {
        let write = (!self.is_saturated()).then(|| claims.next_write())??;
        self.decisions.permits -= 1;
        let (namespace, name) = unqualified(&write.claim);
        let uid = claims.get(&write.claim).expect("only known claims are written").uid.clone();
        Some(Write {
            namespace: namespace.into(),
            name: name.into(),
            uid,
            action: Action::WriteClaim(write),
        })
    }

    /// Whether as many binds are in flight as may be.
    pub fn is_saturated(&self) -> bool {
        self.decisions.permits == 0
    }

    pub fn finish(
        &mut self,
        Write { uid, action, .. }: Write,
        outcome: Outcome,
        pods: &mut Pods,
        cache: &mut ClusterCache,
        now: Time,
    ) {
        match action {
            Action::SetCondition { .. } => self.statuses.permits += 1,
            _ => self.decisions.permits += 1,
        }
        if let Action::WriteClaim(write) = &action {
            return finish_claim_write(write, outcome, pods, cache, now);
        }
        if !matches!(outcome, Outcome::Done) {
            pods.mark_dirty(&uid);
            if let Action::BindVolumes(bindings) = &action {
                for binding in bindings {
                    cache.volumes.assume(binding, false);
                }
            }
        }
        pods.update(&uid, |pods, state| {
            state.is_writing = false;
            apply_outcome(pods, state, action, outcome, cache, now);
            self.enqueue(state, pods, now);
        });
    }
}

fn finish_claim_write(
    write: &ClaimWrite,
    outcome: Outcome,
    pods: &mut Pods,
    cache: &mut ClusterCache,
    now: Time,
) {
    let why = match outcome {
        Outcome::Done => return,
        Outcome::Throttled | Outcome::Unknown => return cache.devices.claims.repeat(write),
        Outcome::Refused(why) => why,
    };
    cache.devices.claims.give_up(write);
    for uid in pods.with_device_claim(&write.claim).cloned().collect::<Vec<_>>() {
        pods.update(&uid, |pods, state| {
            if state.is_tentative() {
                pods.unassign(state, cache);
            }
            if state.assignment.is_none() {
                let message = format!("a write to its resource claim was refused: {why}");
                pods.back_off(state, PodCondition::new(WAITING_FOR_DEVICES, message), now);
            }
        });
    }
}

fn decision(pods: &mut Pods, state: &mut PodState, apps: &Apps) -> Option<Action> {
    let queue = apps.queue_of(state);
    let Assignment { node, stage } = state.assignment.as_mut()?;
    let is_repeat = matches!(stage, Stage::BindUnknown);
    match (stage, &state.eviction) {
        (Stage::ReadyToBind | Stage::BindUnknown, _) => {
            let stated = stated_text(&state.pod.template);
            let bind =
                Action::Bind { node: node.clone(), queue: queue?.clone(), is_repeat, stated };
            pods.set_stage(state, Stage::BindSent);
            Some(bind)
        }
        (Stage::BindingClaims { unwritten, .. }, _) if !unwritten.is_empty() => {
            Some(Action::BindVolumes(std::mem::take(unwritten)))
        }
        (Stage::BindSent | Stage::Bound, Some(EvictionState::Decided { why }))
            if !state.pod.is_terminating =>
        {
            Some(Action::Evict { why: why.clone() })
        }
        _ => None,
    }
}

fn status(state: &PodState, now: Time) -> Option<Action> {
    let is_due = state.status_due().is_some_and(|at| at <= now);
    let desired = state.desired_status.as_ref().filter(|_| is_due)?;
    Some(Action::SetCondition {
        version: state.pod.version.clone(),
        condition: desired.condition.clone(),
        nominated: desired.nominated.clone(),
        is_first: state.pod.condition.is_none(),
    })
}

fn apply_outcome(
    pods: &mut Pods,
    state: &mut PodState,
    action: Action,
    outcome: Outcome,
    cache: &mut ClusterCache,
    now: Time,
) {
    let awaits_bind = matches!(state.stage(), Some(Stage::BindSent));
    match (action, outcome) {
        (Action::Bind { .. }, Outcome::Refused(why)) if awaits_bind => {
            pods.unassign(state, cache);
            let message = format!("its bind was refused: {why}");
            pods.back_off(state, PodCondition::new(REJECTED, message), now);
        }
        // The node may have filled meanwhile, and no earlier bind can have put the pod there.
        (Action::Bind { is_repeat: false, .. }, Outcome::Throttled) if awaits_bind => {
            pods.unassign(state, cache);
        }
        (Action::Bind { .. }, Outcome::Throttled | Outcome::Unknown) if awaits_bind => {
            pods.set_stage(state, Stage::BindUnknown);
        }
        (Action::Evict { .. }, Outcome::Done) => state.eviction = Some(EvictionState::Evicted),
        (Action::Evict { .. }, Outcome::Refused(_)) => evictions::refused(pods, state, now),
        (Action::BindVolumes(_), Outcome::Refused(why)) => {
            let message = format!("asking for its volumes was refused: {why}");
            pods.back_off(state, PodCondition::new(WAITING_FOR_VOLUME, message), now);
        }
        (
            Action::SetCondition { version, condition, nominated, .. },
            Outcome::Done | Outcome::Refused(_),
        ) => {
            state.note_status_written(now);
            if state.pod.version == version {
                state.pod.condition = Some(Box::new((condition.reason.into(), condition.message)));
                state.pod.nominated = nominated;
            }
        }
        _ => {}
    }
}
