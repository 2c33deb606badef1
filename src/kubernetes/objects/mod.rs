//! What is kept of each kind of Kubernetes object, and how it is read.

mod amounts;
mod devices;
mod grouping;
mod job;
mod metadata;
mod metrics;
mod node;
mod opportunistic;
mod pod;
mod pod_group;
mod policy;
mod request;
mod storage;
mod task_groups;
mod terms;
mod topology;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{Labels, Time};
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use kube::api::ObjectMeta;
use serde::{Deserialize, Deserializer};

pub use self::amounts::{AMOUNT_MAX, Amounts};
pub use self::devices::{
    Alternative, CLAIM_FINALIZER, ClaimAllocation, DeviceClaim, DeviceClass, DeviceConfig,
    DeviceConstraint, DeviceId, DeviceRequest, Reach, ResourceClaim, ResourceSlice, SliceDevice,
};
pub use self::grouping::{GANG_ANNOTATION, GroupKind, GroupName, Grouping, JobSetPart};
pub use self::job::{GangSize, Job, JobSet};
pub use self::metadata::{DELAY_ANNOTATION, QUEUE_ANNOTATION};
pub use self::metrics::{Sample, read_samples};
pub use self::node::{HELD_ANNOTATION, KEEP_ANNOTATIONS, Node, ScaleDown};
pub use self::opportunistic::{Opportunistic, STATED_CONDITION, stated_text};
pub use self::pod::{
    CRITICAL_PRIORITY, DeviceClaimUse, PLACEHOLDER_SCHEDULER, Phase, Pod, PodTemplate,
};
pub use self::pod_group::{GroupCondition, GroupStatus, Minimum, PodGroup};
pub use self::policy::{AdmissionPolicy, DisruptionBudget, Namespace, PriorityClass};
pub use self::storage::{
    Attachment, Claim, CsiDriver, CsiNode, SELECTED_NODE, StorageCapacity, StorageClass, Volume,
};
pub use self::task_groups::{PLACEHOLDER_TIMEOUT, TaskGroups};
pub use self::terms::{
    LabelSelector, NodeSelector, NodeTerm, PodConstraints, PodTerm, PodTerms, Toleration, Weighted,
    except_nodes, lacks, one_of,
};
pub use self::topology::{Levels, TopologyRequest};

/// A pod's uid, `namespace/name` for other objects in a namespace, or else the name.
pub type Name = Arc<str>;

#[derive(Debug)]
pub enum Change<T> {
    /// One object, or `None` if it has been deleted.
    One(Name, Option<Box<T>>),
    /// A full list.
    All(Vec<(Name, T)>),
}

#[derive(Debug)]
pub enum Update {
    Pods(Change<Pod>),
    Nodes(Change<Node>),
    Namespaces(Change<Namespace>),
    PriorityClasses(Change<PriorityClass>),
    Budgets(Change<DisruptionBudget>),
    PodGroups(Change<PodGroup>),
    VolcanoGroups(Change<PodGroup>),
    Jobs(Change<Job>),
    JobSets(Change<JobSet>),
    Policies(Change<AdmissionPolicy>),
    PolicyBindings(Change<AdmissionPolicy>),
    Storage(StorageUpdate),
    Devices(DeviceUpdate),
}

#[derive(Debug)]
pub enum DeviceUpdate {
    Slices(Change<ResourceSlice>),
    Classes(Change<DeviceClass>),
    Claims(Change<ResourceClaim>),
}

#[derive(Debug)]
pub enum StorageUpdate {
    Claims(Change<Claim>),
    Volumes(Change<Volume>),
    StorageClasses(Change<StorageClass>),
    Drivers(Change<CsiDriver>),
    Capacities(Change<StorageCapacity>),
    CsiNodes(Change<CsiNode>),
    Attachments(Change<Attachment>),
}

impl<T> Change<T> {
    /// The objects by name, with `None` for each of the `known` that has been deleted.
    pub fn entries<'a>(self, known: impl Iterator<Item = &'a Name>) -> Vec<(Name, Option<T>)> {
        match self {
            Self::One(name, object) => vec![(name, object.map(|object| *object))],
            Self::All(all) => {
                let listed: HashSet<_> = all.iter().map(|(name, _)| name).collect();
                let gone = known.filter(|name| !listed.contains(name));
                let mut entries: Vec<_> = gone.map(|name| (Arc::clone(name), None)).collect();
                entries.extend(all.into_iter().map(|(name, object)| (name, Some(object))));
                entries
            }
        }
    }

    /// Updates the store. Returns the name and the old value of each object that has changed.
    pub fn apply(self, store: &mut BTreeMap<Name, T>) -> Vec<(Name, Option<T>)>
    where
        T: PartialEq,
    {
        let entries = self.entries(store.keys());
        let replace = |(name, new): (Name, Option<T>)| {
            (store.get(&name) != new.as_ref()).then(|| match new {
                Some(new) => (Arc::clone(&name), store.insert(name, new)),
                None => (Arc::clone(&name), store.remove(&name)),
            })
        };
        entries.into_iter().filter_map(replace).collect()
    }
}

/// A pod, a node or a Job as it is sent. There are many, so the fields that are not needed are skipped unread.
#[derive(Clone, Debug, Deserialize)]
#[serde(bound = "Spec: Deserialize<'de> + Default, Status: Deserialize<'de> + Default")]
pub struct RawObject<Spec, Status> {
    #[serde(deserialize_with = "needed_metadata")]
    pub metadata: ObjectMeta,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

fn needed_metadata<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Needed {
        name: Option<String>,
        namespace: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
        creation_timestamp: Option<meta::Time>,
        deletion_timestamp: Option<meta::Time>,
        labels: Option<Labels>,
        annotations: Option<Labels>,
        owner_references: Option<Vec<meta::OwnerReference>>,
        finalizers: Option<Vec<String>>,
    }
    Needed::deserialize(deserializer).map(|needed| ObjectMeta {
        name: needed.name,
        namespace: needed.namespace,
        uid: needed.uid,
        resource_version: needed.resource_version,
        creation_timestamp: needed.creation_timestamp,
        deletion_timestamp: needed.deletion_timestamp,
        labels: needed.labels,
        annotations: needed.annotations,
        owner_references: needed.owner_references,
        finalizers: needed.finalizers,
        ..ObjectMeta::default()
    })
}

pub fn qualified(namespace: &str, name: &str) -> Name {
    format!("{namespace}/{name}").into()
}

/// The namespace and the name that [`qualified`] was given.
pub fn unqualified(name: &str) -> (&str, &str) {
    name.split_once('/').unwrap_or(("", name))
}

fn time(stamp: Option<&meta::Time>) -> Time {
    let seconds = stamp.and_then(|stamp| u64::try_from(stamp.0.as_second()).ok());
    Time::ZERO + Duration::from_secs(seconds.unwrap_or(0))
}

/// A negative count is taken for 0.
fn seconds(count: i64) -> Duration {
    Duration::from_secs(count.try_into().unwrap_or(0))
}

/// A field of an untyped object, unless it is missing or of another type.
fn field<'a, T: Deserialize<'a>>(value: &'a serde_json::Value) -> Option<T> {
    T::deserialize(value).ok()
}
