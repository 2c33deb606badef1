//! Where one pod stands.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{DeviceSet, Identity, Protection, Seq, TaskId, Time, Usage};

use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::devices::{Grant, Needs, Wait};
use crate::kubernetes::objects::{Name, Opportunistic, Pod, except_nodes};
use crate::kubernetes::translate::conditions::{REJECTED, UNSUPPORTED, WAITING_FOR_VOLUME};
use crate::kubernetes::translate::gangs::{Topology, topology};
use crate::kubernetes::translate::{
    GangKey, PodCondition, TaskSpec, Translator, deadlines, devices,
};
use crate::kubernetes::volumes::VolumeBinding;

/// What the scheduler or the API server refused is tried again after this long, or after a reload.
pub const RETRY_AFTER: Duration = Duration::from_secs(30);

/// A pod may be seen before its Job, which says whether it is one of a gang. It waits this long for that.
const WORKLOAD_TIMEOUT: Duration = Duration::from_secs(5);

/// The numbers in a condition's message change all the time, so a new message for the same reason
/// is written only after a pause. It doubles from the first to the second.
const REWRITE_PAUSE_MIN: Duration = Duration::from_secs(1);
const REWRITE_PAUSE_MAX: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub struct PodState {
    pub pod: Pod,
    pub app: Option<Name>,
    /// The pod's user, if a gang has brought it into the app of another.
    pub co_owner: Option<Arc<Identity>>,
    pub gang: Option<GangKey>,
    /// The position of its group in that gang.
    pub gang_group: usize,
    /// What that gang's topology adds to its task.
    pub topology: Option<Arc<Topology>>,
    /// As its condition gives it.
    pub expected_start: Option<Time>,
    pub task: Option<Task>,
    pub assignment: Option<Assignment>,
    /// Nodes on which its claims could not all get a volume.
    pub excluded_nodes: BTreeSet<Name>,
    /// What its resource claims needed when it was last reconciled with none of them booked.
    pub devices: Option<Box<Result<Needs, Wait>>>,
    /// It is not bound until the claims of the members that were placed with it are written.
    pub awaits_gang_claims: bool,
    /// When it last lost its node because the member that was to allocate their claim had none.
    pub took_claim_turn: Time,
    /// A victim has left it their shared claim, so no further pod may share that until then.
    pub claims_closed_until: Time,
    pub backoff: Option<Box<Backoff>>,
    pub desired_status: Option<Box<DesiredStatus>>,
    pub eviction: Option<EvictionState>,
    /// Its eviction has been taken off what its disruption budget allows, so the scheduler must not count it too.
    pub is_disrupted: bool,
    /// The API server refused to evict it, so it is no victim until then.
    pub protected_until: Time,
    /// When the watch first showed it.
    first_seen: Time,
    /// An Event has said which of its annotations are not obeyed.
    pub is_warned: bool,
    /// A pod has one write in flight at most, which keeps its writes in order.
    pub is_writing: bool,
    /// What the metrics API last showed it to use.
    pub used: Usage,
}

/// The task that stands for the pod in the pod's app.
#[derive(Debug)]
pub struct Task {
    pub id: TaskId,
    pub spec: Arc<TaskSpec>,
    pub node: Option<Name>,
    /// The decision that placed it, by which a measurement names it.
    pub placement: Option<Seq>,
    pub membership: Option<Membership>,
    pub protection: Protection,
    /// The devices that it has for resource claims.
    pub grant: Option<Box<Grant>>,
    /// As the scheduler has been told.
    pub expected_end: Option<Time>,
    /// The task must be replaced, even by an identical one.
    pub is_stale: bool,
}

/// A task's place in the gang of its app.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Membership {
    /// Tells apart the gangs that an app has in turn.
    pub gang: u32,
    pub group: usize,
}

/// The node that a pod counts on, and how far its binding has come.
#[derive(Debug)]
pub struct Assignment {
    pub node: Name,
    pub stage: Stage,
}

#[derive(Debug)]
pub enum Stage {
    /// The scheduler has chosen the node. That has yet to be checked against the latest updates.
    Assumed,
    /// The pod's volume claims must be bound first, and its resource claims reserved.
    BindingClaims {
        unwritten: Vec<VolumeBinding>,
        until: Time,
    },
    ReadyToBind,
    /// A bind had no clear answer. The pod keeps its node, and the bind is repeated.
    BindUnknown,
    /// The bind is in flight, or is done and the watch has yet to show it.
    BindSent,
    /// The pod is bound, or another scheduler has nominated the node for it.
    Bound,
}

/// A refusal, and when the pod is tried again.
#[derive(Debug)]
pub struct Backoff {
    pub condition: PodCondition,
    pub until: Time,
}

/// What a waiting pod's status should say.
#[derive(Debug)]
pub struct DesiredStatus {
    pub condition: PodCondition,
    pub nominated: Option<Name>,
    pause: Duration,
    quiet_until: Time,
}

#[derive(Debug)]
pub enum EvictionState {
    Decided {
        why: Box<str>,
    },
    /// The API server has accepted the eviction.
    Evicted,
}

impl PodState {
    pub fn new(pod: Pod, now: Time) -> Self {
        Self {
            pod,
            app: None,
            co_owner: None,
            gang: None,
            gang_group: 0,
            topology: None,
            expected_start: None,
            task: None,
            assignment: None,
            excluded_nodes: BTreeSet::new(),
            devices: None,
            awaits_gang_claims: false,
            took_claim_turn: Time::ZERO,
            claims_closed_until: Time::ZERO,
            backoff: None,
            desired_status: None,
            eviction: None,
            is_disrupted: false,
            protected_until: Time::ZERO,
            first_seen: now,
            is_warned: false,
            is_writing: false,
            used: Usage::default(),
        }
    }

    /// Until when it waits for its Job or JobSet to be seen, if it does.
    pub fn awaits_workload(&self, cache: &ClusterCache, now: Time) -> Option<Time> {
        let until = self.first_seen + WORKLOAD_TIMEOUT;
        (now < until && cache.lacks_workload(&self.pod.template)).then_some(until)
    }

    pub fn stage(&self) -> Option<&Stage> {
        self.assignment.as_ref().map(|assignment| &assignment.stage)
    }

    /// Whether it has a node for which no bind has been sent, so that it can still be moved.
    pub fn is_tentative(&self) -> bool {
        matches!(
            self.stage(),
            Some(Stage::Assumed | Stage::BindingClaims { .. } | Stage::ReadyToBind)
        )
    }

    pub fn is_leaving(&self) -> bool {
        self.pod.is_terminating || self.eviction.is_some()
    }

    pub fn mark_stale(&mut self) {
        if let Some(task) = &mut self.task {
            task.is_stale = true;
        }
    }

    /// The order in which pods are reconciled: those with a node, and then by priority and age.
    pub fn order(&self) -> impl Ord {
        let Pod { node, template, created, name, .. } = &self.pod;
        (node.is_none(), self.assignment.is_none(), Reverse(template.priority), created, name)
    }

    /// The first of a gang's members in this order allocates a claim that they share.
    pub fn claim_turn(&self) -> impl Ord {
        (Reverse(self.took_claim_turn), self.pod.created, &self.pod.name)
    }

    /// The task that the pod needs while it is unbound, or why it cannot have one yet.
    pub fn pending_spec(
        &self,
        translator: &mut Translator,
        cache: &ClusterCache,
        now: Time,
    ) -> Result<Arc<TaskSpec>, PodCondition> {
        let template = &self.pod.template;
        if let Some(what) = &template.unsupported {
            return Err(PodCondition::new(UNSUPPORTED, format!("{what} are not supported")));
        } else if let Some(Err(fault)) = &template.task_groups {
            return Err(PodCondition::new(REJECTED, fault.clone()));
        } else if let Some(fault) = &template.grouping.fault {
            return Err(PodCondition::new(REJECTED, fault.clone()));
        } else if let Opportunistic::Faulty(fault) = &template.opportunistic {
            return Err(PodCondition::new(REJECTED, fault.clone()));
        } else if let Some(fault) =
            topology::requests(template, cache).find_map(|it| it.fault.as_ref())
        {
            return Err(PodCondition::new(REJECTED, fault.clone()));
        } else if let Some(backoff) = self.backoff.as_ref().filter(|it| it.until > now) {
            return Err(backoff.condition.clone());
        }
        let waits = |message| PodCondition::new(WAITING_FOR_VOLUME, message);
        let mut selectors = cache.volumes.node_selectors(&self.pod).map_err(waits)?;
        if !self.excluded_nodes.is_empty() {
            selectors.push(except_nodes(&self.excluded_nodes));
        }
        let needs = self.devices.as_deref().map(Result::as_ref).transpose();
        let needs = needs.map_err(devices::condition)?;
        selectors.extend(needs.iter().flat_map(|needs| &needs.node_selectors).cloned());
        let mut spec = translator.pending(template, selectors, cache)?;
        if let Some(needs) = needs {
            spec =
                translator.intern(devices::pending(&spec, needs, translator.resources(), cache)?);
        }
        let limit = deadlines::while_pending(&self.pod, cache);
        if self.topology.is_none() && limit.is_none() {
            return Ok(spec);
        }
        Ok(translator.amend(&spec, |constraints| {
            constraints.external_limit = limit;
            if let Some(topology) = &self.topology {
                topology.add_to_pending(constraints);
            }
        }))
    }

    pub fn set_condition(&mut self, condition: PodCondition, nominated: Option<Name>) {
        let old = self.desired_status.as_ref();
        let (pause, quiet_until) = old.map(|old| (old.pause, old.quiet_until)).unwrap_or_default();
        self.desired_status =
            Some(Box::new(DesiredStatus { condition, nominated, pause, quiet_until }));
    }

    /// When the desired status may be written. `None` if the pod has that status already.
    pub fn status_due(&self) -> Option<Time> {
        let desired = self.desired_status.as_ref()?;
        match self.pod.condition.as_deref() {
            Some((reason, message))
                if reason == desired.condition.reason
                    && self.pod.nominated == desired.nominated =>
            {
                (*message != desired.condition.message).then_some(desired.quiet_until)
            }
            _ => Some(Time::ZERO),
        }
    }

    pub fn note_status_written(&mut self, now: Time) {
        if let Some(desired) = &mut self.desired_status {
            desired.pause = (2 * desired.pause).clamp(REWRITE_PAUSE_MIN, REWRITE_PAUSE_MAX);
            desired.quiet_until = now + desired.pause;
        }
    }
}

impl Task {
    pub fn devices(&self) -> DeviceSet {
        self.grant.as_ref().map_or(0, |grant| grant.devices)
    }

    pub fn new(
        id: TaskId,
        spec: Arc<TaskSpec>,
        node: Option<Name>,
        membership: Option<Membership>,
    ) -> Self {
        let protection = Protection::None;
        Self {
            id,
            spec,
            node,
            placement: None,
            membership,
            protection,
            grant: None,
            expected_end: None,
            is_stale: false,
        }
    }
}
