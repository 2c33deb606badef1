//! The labels and annotations by which other batch systems, and Jobs, put a pod in a group.

use allotter_actors::model::Labels;

use super::topology::{self, TopologyRequest};
use super::{Name, qualified, unqualified};
use crate::spec::GANG_TASKS_MAX;
use crate::spec::wording::quoted;

/// On a Job, a JobSet or a Job's pod template, it makes the pods a gang.
pub const GANG_ANNOTATION: &str = "allotter.dev/gang";

const KUEUE_GROUP: &str = "kueue.x-k8s.io/pod-group-name";
const KUEUE_COUNT: &str = "kueue.x-k8s.io/pod-group-total-count";
/// A group with one of these may get each pod only once the last one runs, as a StatefulSet's does.
const KUEUE_ONE_BY_ONE: [&str; 2] =
    ["kueue.x-k8s.io/pod-group-fast-admission", "kueue.x-k8s.io/pod-group-serving"];

/// The beginnings of the keys by which other schedulers are asked for a gang or a topology.
const UNREAD_PREFIXES: [&str; 12] = [
    "gang.scheduling.koordinator.sh/",
    "kai.scheduler/subgroup-name",
    "kai.scheduler/topology",
    "kueue.x-k8s.io/podset-group-name",
    "kueue.x-k8s.io/podset-slice-",
    "kueue.x-k8s.io/podset-unconstrained-topology",
    "pod-group-name",
    "pod-group.scheduling.sigs.k8s.io",
    "scheduling.volcano.sh/group-min-member",
    "scheduling.volcano.sh/group-name",
    "topology.volcano.sh/",
    "volcano.sh/numa-topology-policy",
];

/// Whose kind of group it is. Where a pod names several, the first here counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum GroupKind {
    Coscheduling,
    Volcano,
    /// It has no object: each pod gives the size.
    Kueue,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupName {
    pub kind: GroupKind,
    /// `namespace/name`
    pub name: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Grouping {
    pub group: Option<GroupName>,
    /// The size of a group of Kueue's.
    pub size: u32,
    /// What a Volcano PodGroup's `minTaskMember` knows the pod by.
    pub role: Option<String>,
    /// The last part of a queue's path, as Volcano names it.
    pub volcano_queue: Option<String>,
    pub job_set: Option<JobSetPart>,
    pub has_gang_annotation: bool,
    pub topology: TopologyRequest,
    /// Which of its gang's templates it was made from, as Kueue tells them apart.
    pub pod_set: Option<String>,
    /// Why the pod's group cannot be told.
    pub fault: Option<String>,
    /// A sentence for each key that asks for a gang or a topology, and is not obeyed.
    pub ignored: Vec<String>,
}

/// One entry of a JobSet's `replicatedJobs`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobSetPart {
    /// `namespace/name`
    pub job_set: Name,
    pub replicated_job: String,
}

impl GroupName {
    /// The name without the namespace.
    pub fn own(&self) -> &str {
        unqualified(&self.name).1
    }
}

impl Grouping {
    pub fn read(labels: &Labels, annotations: &Labels, namespace: &str) -> Self {
        let label = |key: &str| labels.get(key).filter(|value| !value.is_empty());
        let annotation = |key: &str| annotations.get(key).filter(|value| !value.is_empty());
        let mut grouping = Self {
            role: annotation("volcano.sh/task-spec").or(label("volcano.sh/task-spec")).cloned(),
            volcano_queue: annotation("scheduling.volcano.sh/queue-name").cloned(),
            job_set: JobSetPart::read(labels, namespace),
            has_gang_annotation: annotation(GANG_ANNOTATION).is_some_and(|it| it != "false"),
            topology: TopologyRequest::read(annotations),
            pod_set: label("kueue.x-k8s.io/podset")
                .or(annotation("kueue.x-k8s.io/role-hash"))
                .cloned(),
            ignored: unread(labels.keys().chain(annotations.keys())),
            ..Self::default()
        };
        let of_kueue = label(KUEUE_GROUP).or(annotation(KUEUE_GROUP));
        let named = [
            (GroupKind::Coscheduling, label("scheduling.x-k8s.io/pod-group")),
            (GroupKind::Volcano, annotation("scheduling.k8s.io/group-name")),
            (GroupKind::Kueue, of_kueue.filter(|_| grouping.read_kueue_size(annotations))),
        ];
        for (kind, name) in named.into_iter().filter_map(|(kind, name)| Some((kind, name?))) {
            match &grouping.group {
                None => grouping.group = Some(GroupName { kind, name: qualified(namespace, name) }),
                Some(first) => grouping.ignored.push(format!(
                    "its group {} has no effect, since it is also in {}",
                    quoted(name),
                    quoted(first.own())
                )),
            }
        }
        grouping
    }

    /// Returns whether Kueue's group is a gang.
    fn read_kueue_size(&mut self, annotations: &Labels) -> bool {
        let is_set = |key: &&str| annotations.get(*key).is_some_and(|value| value == "true");
        let Some(text) = annotations.get(KUEUE_COUNT) else {
            self.ignored.push(format!("{KUEUE_GROUP} has no effect without {KUEUE_COUNT}"));
            return false;
        };
        if let Some(key) = KUEUE_ONE_BY_ONE.into_iter().find(is_set) {
            let why = "its pods may be made one at a time";
            self.ignored.push(format!("its group is no gang: with {key}, {why}"));
            return false;
        }
        match gang_size(text) {
            Some(size) => self.size = size,
            None => {
                let wanted = format!("a number up to {GANG_TASKS_MAX}");
                self.fault = Some(format!("{KUEUE_COUNT} is {}, and not {wanted}", quoted(text)));
            }
        }
        self.fault.is_none()
    }
}

impl JobSetPart {
    pub(super) fn read(labels: &Labels, namespace: &str) -> Option<Self> {
        Some(Self {
            job_set: qualified(namespace, labels.get("jobset.sigs.k8s.io/jobset-name")?),
            replicated_job: labels.get("jobset.sigs.k8s.io/replicatedjob-name")?.clone(),
        })
    }
}

pub(super) fn gang_size(text: &str) -> Option<u32> {
    text.trim().parse().ok().filter(|&size| u64::from(size) <= GANG_TASKS_MAX)
}

/// A sentence for each of the keys that asks another scheduler for a gang or a topology.
pub(super) fn unread<'a>(keys: impl Iterator<Item = &'a String>) -> Vec<String> {
    let keys: Vec<_> = keys.collect();
    let has_kai_level = keys.iter().any(|key| topology::KAI_LEVELS.contains(&key.as_str()));
    let is_read = |key: &str| {
        topology::KAI_LEVELS.contains(&key) || key == topology::KAI_TOPOLOGY && has_kai_level
    };
    let is_unread = |key: &&String| {
        UNREAD_PREFIXES.iter().any(|prefix| key.starts_with(prefix)) && !is_read(key)
    };
    keys.into_iter().filter(is_unread).map(|key| format!("Allotter does not read {key}")).collect()
}
