//! Pods.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{Labels, Time};
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::amounts::{Amounts, Quantities};
use super::metadata::SchedulingMetadata;
use super::opportunistic::{self, Opportunistic, STATED_CONDITION};
use super::request::{Container, ContainerStatus, Port, RequestSources, Requirements};
use super::terms::{Affinity, SpreadTerm, Toleration};
use super::{Grouping, Name, PodConstraints, RawObject, TaskGroups, qualified, seconds, time};
use crate::kubernetes::interner::Interner;

/// Disks that a pod can name without a claim. They have rules for sharing and limits of their own.
const INLINE_DISKS: [&str; 8] = [
    "awsElasticBlockStore",
    "azureDisk",
    "cinder",
    "gcePersistentDisk",
    "iscsi",
    "portworxVolume",
    "rbd",
    "vsphereVolume",
];

/// The API server's default for `terminationGracePeriodSeconds`.
const DEFAULT_GRACE_SECONDS: i64 = 30;

/// The priority of `system-cluster-critical`. Only the system's classes reach it.
pub const CRITICAL_PRIORITY: i32 = 2_000_000_000;

/// The kubelet puts this on the pod that stands for a static one.
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

/// No scheduler has this name, so a placeholder pod is never bound.
pub const PLACEHOLDER_SCHEDULER: &str = "allotter-placeholder";

#[derive(Debug)]
pub struct Pod {
    pub uid: Name,
    pub name: Box<str>,
    pub version: Box<str>,
    pub created: Time,
    pub template: Arc<PodTemplate>,
    pub node: Option<Name>,
    /// When it was bound, if it has been.
    pub since: Time,
    /// When the kubelet took it up, from which its deadline counts.
    pub started: Option<Time>,
    /// Its own `activeDeadlineSeconds`.
    pub active_deadline: Option<Duration>,
    pub termination_grace: Duration,
    /// It has a system priority class, or is a DaemonSet's or static, so the cluster or its node depends on it.
    pub is_critical: bool,
    pub is_gated: bool,
    pub is_terminating: bool,
    pub is_placeholder: bool,
    pub phase: Phase,
    /// The reason and message of `PodScheduled=False`.
    pub condition: Option<Box<(String, String)>>,
    pub nominated: Option<Name>,
    /// They are no part of the template, since a generated claim has a name of its own.
    pub device_claims: Box<[DeviceClaimUse]>,
}

/// One of a pod's ResourceClaims, by `namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeviceClaimUse {
    Named(Name),
    /// It is made from a template for this pod, which must own it.
    Generated(Name),
    /// The claim for this entry of the pod's spec has yet to be made.
    Awaited(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum Phase {
    Pending,
    Running,
    Succeeded,
    Failed,
    #[default]
    #[serde(other)]
    Unknown,
}

/// What the pods of one workload mostly have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodTemplate {
    pub namespace: String,
    pub labels: Labels,
    pub controller: Option<Controller>,
    pub scheduling: SchedulingMetadata,
    pub grouping: Grouping,
    pub task_groups: Option<Result<Arc<TaskGroups>, String>>,
    /// Whether its `schedulerName` is one of ours.
    pub is_ours: bool,
    pub service_account: String,
    pub priority: i32,
    pub priority_class: String,
    pub never_preempts: bool,
    /// What it requests, or states in place of that.
    pub request: Amounts,
    pub opportunistic: Opportunistic,
    pub constraints: PodConstraints,
    pub os: Option<String>,
    pub ports: Vec<Port>,
    pub claims: Vec<ClaimUse>,
    pub has_device_claims: bool,
    /// Something that it needs and that is not implemented.
    pub unsupported: Option<String>,
}

/// The object in the pod's namespace that manages it, such as a ReplicaSet or a Job.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Controller {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClaimUse {
    pub name: Name,
    /// The claim is made for this pod, which must own it.
    pub is_ephemeral: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    node_name: Option<Name>,
    scheduler_name: String,
    service_account_name: String,
    priority: i32,
    priority_class_name: String,
    preemption_policy: String,
    active_deadline_seconds: Option<i64>,
    termination_grace_period_seconds: Option<i64>,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Requirements,
    overhead: Quantities,
    node_selector: Labels,
    affinity: Affinity,
    tolerations: Vec<Toleration>,
    topology_spread_constraints: Vec<SpreadTerm>,
    os: Option<Named>,
    volumes: Vec<Volume>,
    scheduling_gates: Vec<IgnoredAny>,
    resource_claims: Vec<ResourceClaimEntry>,
    workload_ref: Option<IgnoredAny>,
    scheduling_group: Option<IgnoredAny>,
}

/// An entry of `spec.resourceClaims` or of `status.resourceClaimStatuses`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResourceClaimEntry {
    name: String,
    resource_claim_name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Named {
    #[serde(alias = "claimName")]
    name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    name: String,
    persistent_volume_claim: Option<Named>,
    ephemeral: Option<IgnoredAny>,
    #[serde(flatten)]
    other: BTreeMap<String, IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    phase: Phase,
    start_time: Option<meta::Time>,
    conditions: Vec<Condition>,
    nominated_node_name: Option<Name>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
    resource_claim_statuses: Vec<ResourceClaimEntry>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    last_transition_time: Option<meta::Time>,
}

impl Phase {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

impl PodTemplate {
    /// The `namespace/name` of the Job that controls the pod.
    pub fn job(&self) -> Option<Name> {
        let job = self.controller.as_ref().filter(|it| it.is("batch/v1", "Job"))?;
        Some(qualified(&self.namespace, &job.name))
    }
}

impl Pod {
    /// The id that its labels or annotations give its app, or else the name of its group.
    pub fn app_id(&self) -> Option<String> {
        let group = self.template.grouping.group.as_ref().map(|group| group.own());
        let id = self.template.scheduling.app.as_deref().or(group)?;
        let unique = id.strip_suffix("-uniqueautogen").map(|stem| format!("{stem}-{}", self.uid));
        Some(unique.unwrap_or_else(|| id.into()))
    }

    /// The names of its ResourceClaims, as far as they are known.
    pub fn device_claim_names(&self) -> impl Iterator<Item = &Name> {
        self.device_claims.iter().filter_map(|claim| match claim {
            DeviceClaimUse::Named(name) | DeviceClaimUse::Generated(name) => Some(name),
            DeviceClaimUse::Awaited(_) => None,
        })
    }

    /// The node that the pod is bound to, or that another scheduler has nominated for it. That
    /// scheduler would evict more pods if what its victims free were taken.
    pub fn occupied_node(&self) -> Option<&Name> {
        let is_foreign = !self.template.is_ours && !self.is_terminating && !self.is_placeholder;
        self.node.as_ref().or(self.nominated.as_ref().filter(|_| is_foreign))
    }

    pub fn read(
        RawObject { metadata, spec, status }: RawObject<Spec, Status>,
        scheduler_names: &[String],
        interner: &mut Interner<PodTemplate>,
    ) -> Self {
        let [name, namespace, uid, version] =
            [metadata.name, metadata.namespace, metadata.uid, metadata.resource_version]
                .map(Option::unwrap_or_default);
        let [labels, annotations] =
            [metadata.labels, metadata.annotations].map(Option::unwrap_or_default);
        let controller = Controller::among(metadata.owner_references);
        // An admission policy keeps users from naming a DaemonSet as the controller themselves.
        let is_critical = spec.priority >= CRITICAL_PRIORITY
            || annotations.contains_key(MIRROR_ANNOTATION)
            || controller.as_ref().is_some_and(|it| it.is("apps/v1", "DaemonSet"));
        let condition = |kind: &str| status.conditions.iter().find(|one| one.r#type == kind);
        let sources = RequestSources {
            containers: &spec.containers,
            init_containers: &spec.init_containers,
            statuses: [&status.container_statuses, &status.init_container_statuses],
            resize_is_infeasible: condition("PodResizePending")
                .is_some_and(|pending| pending.reason == "Infeasible"),
            of_pod: &spec.resources,
            overhead: &spec.overhead,
        };
        let is_ours = scheduler_names.contains(&spec.scheduler_name);
        // An annotation that is added after the bind has passed no quota.
        let stated = match spec.node_name {
            Some(_) => condition(STATED_CONDITION).map(|it| &it.message),
            None => annotations.get(opportunistic::ANNOTATION),
        };
        let (request, opportunistic) =
            opportunistic::read(stated.filter(|_| is_ours), sources.request(), is_critical);
        let device_claims = spec.device_claims(&namespace, &status.resource_claim_statuses);
        let template = PodTemplate {
            scheduling: SchedulingMetadata::read(&labels, &annotations, spec.node_name.is_some()),
            grouping: Grouping::read(&labels, &annotations, &namespace),
            task_groups: TaskGroups::read(&annotations, &namespace).map(|read| read.map(Arc::new)),
            request,
            opportunistic,
            ports: spec.host_ports(),
            claims: spec.claims(&namespace, &name),
            has_device_claims: !spec.resource_claims.is_empty(),
            unsupported: spec.unsupported(&annotations),
            namespace,
            labels,
            controller,
            is_ours,
            service_account: spec.service_account_name,
            priority: spec.priority,
            priority_class: spec.priority_class_name,
            never_preempts: spec.preemption_policy == "Never",
            os: spec.os.map(|os| os.name),
            constraints: PodConstraints {
                node_selector: spec.node_selector,
                affinity: spec.affinity,
                tolerations: spec.tolerations,
                spread: spec.topology_spread_constraints,
            },
        };
        let scheduled = condition("PodScheduled");
        let since = scheduled.and_then(|scheduled| scheduled.last_transition_time.as_ref());
        Self {
            uid: uid.into(),
            name: name.into(),
            version: version.into(),
            created: time(metadata.creation_timestamp.as_ref()),
            template: interner.intern(template),
            node: spec.node_name,
            since: time(since.or(metadata.creation_timestamp.as_ref())),
            started: status.start_time.as_ref().map(|start| time(Some(start))),
            active_deadline: spec.active_deadline_seconds.map(seconds),
            termination_grace: seconds(
                spec.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE_SECONDS),
            ),
            is_critical,
            is_gated: !spec.scheduling_gates.is_empty(),
            is_terminating: metadata.deletion_timestamp.is_some(),
            is_placeholder: spec.scheduler_name == PLACEHOLDER_SCHEDULER,
            phase: status.phase,
            condition: scheduled
                .filter(|scheduled| scheduled.status == "False")
                .map(|waits| Box::new((waits.reason.clone(), waits.message.clone()))),
            nominated: status.nominated_node_name.filter(|node| !node.is_empty()),
            device_claims,
        }
    }
}

impl Controller {
    pub(super) fn among(owners: Option<Vec<meta::OwnerReference>>) -> Option<Self> {
        let owner = owners?.into_iter().find(|owner| owner.controller == Some(true))?;
        let meta::OwnerReference { api_version, kind, name, uid, .. } = owner;
        Some(Self { api_version, kind, name, uid })
    }

    pub fn is(&self, api_version: &str, kind: &str) -> bool {
        self.api_version == api_version && self.kind == kind
    }
}

impl Spec {
    fn host_ports(&self) -> Vec<Port> {
        let sidecars = self.init_containers.iter().filter(|container| container.is_sidecar());
        let ports = sidecars.chain(&self.containers).flat_map(|container| &container.ports);
        ports.filter(|port| port.host_port > 0).cloned().collect()
    }

    fn claims(&self, namespace: &str, pod: &str) -> Vec<ClaimUse> {
        let claim = |volume: &Volume| {
            let named = volume.persistent_volume_claim.as_ref().map(|claim| claim.name.clone());
            let name = named.or(volume.ephemeral.map(|_| format!("{pod}-{}", volume.name)))?;
            let is_ephemeral = volume.ephemeral.is_some();
            Some(ClaimUse { name: qualified(namespace, &name), is_ephemeral })
        };
        let mut claims: Vec<_> = self.volumes.iter().filter_map(claim).collect();
        claims.sort();
        claims.dedup();
        claims
    }

    /// In the order of the spec, which is that of preference among devices. A status with no name says that no claim is needed.
    fn device_claims(&self, namespace: &str, made: &[ResourceClaimEntry]) -> Box<[DeviceClaimUse]> {
        let name_in = |entry: &ResourceClaimEntry| {
            Some(qualified(namespace, entry.resource_claim_name.as_ref()?))
        };
        let (mut claims, mut names) = (Vec::new(), HashSet::new());
        for entry in &self.resource_claims {
            let status = made.iter().find(|status| status.name == entry.name);
            let (name, kind): (_, fn(_) -> _) = match (name_in(entry), status) {
                (Some(name), _) => (Some(name), DeviceClaimUse::Named),
                (None, Some(status)) => (name_in(status), DeviceClaimUse::Generated),
                (None, None) => {
                    claims.push(DeviceClaimUse::Awaited(entry.name.clone()));
                    continue;
                }
            };
            claims.extend(name.filter(|name| names.insert(name.clone())).map(kind));
        }
        claims.into()
    }

    fn unsupported(&self, annotations: &Labels) -> Option<String> {
        let mut sources = self.volumes.iter().flat_map(|volume| volume.other.keys());
        Some(if self.workload_ref.or(self.scheduling_group).is_some() {
            "native pod groups (spec.workloadRef, spec.schedulingGroup)".into()
        } else if annotations.contains_key("internal.yunikorn.apache.org/placeholder") {
            "placeholder pods left by YuniKorn".into()
        } else {
            let disk = sources.find(|source| INLINE_DISKS.contains(&source.as_str()))?;
            format!("{disk} volumes without a claim")
        })
    }
}
