//! The topology that a gang's pods ask for, as rules and `compact` levels for its tasks.
//!
//! `Rule::Within` binds only identical tasks, and a gang's members, placeholders and adopted pods all
//! differ. So they get a label of their gang, and each must be near the others that have it.

use std::sync::Arc;

use allotter_actors::model::{Constraints, Per, Rule, Selector};

use super::GangKey;
use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::objects::{Levels, PodTemplate, TopologyRequest};
use crate::spec::pods::{HOSTNAME_LABEL, TOGETHER_PREFIX};

/// Kueue puts this on the pods that its topology-aware scheduling has admitted.
const KUEUE_ADMITTED_LABEL: &str = "kueue.x-k8s.io/tas";

/// What its gang's topology adds to one task.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Topology {
    labels: Vec<String>,
    rules: Vec<Rule>,
    compact: Vec<Per>,
}

impl Topology {
    /// What holds for the whole gang, and so for its placeholders. The first member to ask decides.
    pub fn of_gang<'a>(
        key: &GangKey,
        members: impl Iterator<Item = &'a PodTemplate>,
        cache: &ClusterCache,
    ) -> Option<Arc<Self>> {
        let mut levels = Levels::default();
        for member in members {
            let is_one_set = pod_set(member).is_none() && !is_pinned_by_kueue(member, cache);
            for request in requests(member, cache) {
                levels = levels.or(&request.of_gang);
                if is_one_set {
                    levels = levels.or(&request.of_pod_set);
                }
            }
        }
        (!levels.is_empty()).then(|| Arc::new(Self::default().with(key, "", levels)))
    }

    /// That of the gang, with what Kueue's annotations ask for the pod's own set.
    pub fn of_member(
        key: &GangKey,
        of_gang: Option<&Arc<Self>>,
        member: &PodTemplate,
        cache: &ClusterCache,
    ) -> Option<Arc<Self>> {
        if is_pinned_by_kueue(member, cache) {
            return of_gang
                .map(|it| Arc::new(Self { labels: it.labels.clone(), ..Self::default() }));
        }
        let levels = kueue_levels(member, cache);
        match pod_set(member).filter(|_| !levels.is_empty()) {
            Some(set) => {
                let of_gang = of_gang.map(|it| Self::clone(it)).unwrap_or_default();
                Some(Arc::new(of_gang.with(key, set, levels)))
            }
            None => of_gang.cloned(),
        }
    }

    fn with(mut self, key: &GangKey, pod_set: &str, Levels { within, compact }: Levels) -> Self {
        if !within.is_empty() {
            // The label is never shown, and need only differ from every other gang's.
            let label = format!("{TOGETHER_PREFIX}{key:?}{pod_set}");
            let near = |per| Rule::Near { among: Selector::Has(label.clone()), per };
            self.rules.extend(within.into_iter().map(near));
            self.labels.push(label);
        }
        if !compact.is_empty() {
            self.compact = compact;
        }
        self
    }

    pub fn add_to_running(&self, constraints: &mut Constraints) {
        constraints.labels.extend(self.labels.iter().map(|key| (key.clone(), String::new())));
        constraints.compact.clone_from(&self.compact);
    }

    pub fn add_to_pending(&self, constraints: &mut Constraints) {
        self.add_to_running(constraints);
        constraints.rules.extend(self.rules.iter().cloned());
    }
}

/// Those of the pod, its Job, its JobSet and its PodGroup, in the order in which they count.
pub fn requests<'a>(
    pod: &'a PodTemplate,
    cache: &'a ClusterCache,
) -> impl Iterator<Item = &'a TopologyRequest> {
    let of_job = cache.job_of(pod).map(|job| &job.terms.topology);
    let of_job_set = cache.job_set_of(pod).map(|set| &set.terms.topology);
    let of_group = cache.pod_group_of(pod).map(|group| &group.terms.topology);
    [Some(&pod.grouping.topology), of_job, of_job_set, of_group].into_iter().flatten()
}

/// Whether Kueue has chosen the pod's domain. It writes the host name, or else each level, into `nodeSelector`.
pub(super) fn is_pinned_by_kueue(pod: &PodTemplate, cache: &ClusterCache) -> bool {
    let selects = |label: &str| pod.constraints.node_selector.contains_key(label);
    if pod.constraints.node_selector.is_empty() {
        return false;
    }
    let Levels { within, compact } = kueue_levels(pod, cache);
    let is_chosen = |level: &Per| {
        selects(HOSTNAME_LABEL) || matches!(level, Per::Label(label) if selects(label))
    };
    pod.labels.contains_key(KUEUE_ADMITTED_LABEL) || within.iter().chain(&compact).any(is_chosen)
}

fn kueue_levels(pod: &PodTemplate, cache: &ClusterCache) -> Levels {
    requests(pod, cache).fold(Levels::default(), |levels, it| levels.or(&it.of_pod_set))
}

/// The name of the pod's template, in a gang that may have several.
fn pod_set(pod: &PodTemplate) -> Option<&str> {
    let grouping = &pod.grouping;
    let of_job_set = grouping.job_set.as_ref().map(|part| &part.replicated_job);
    grouping.pod_set.as_ref().or(of_job_set).or(grouping.role.as_ref()).map(String::as_str)
}
