//! Turns the samples of the metrics API into the scheduler's measurements, and says why nothing is lent.

use std::collections::{BTreeSet, HashMap};

use allotter_actors::model::{Blocker, Measurement, Seq, Time, Usage};

use super::nodes::Nodes;
use super::pod_state::{PodState, Task};
use super::pods::Pods;
use crate::kubernetes::objects::{Name, Sample, qualified};
use crate::kubernetes::translate::PodCondition;

/// Up to so many pods, the metrics of all are read.
const PODS_LISTED_MAX: usize = 2000;
/// Each namespace takes a call, so with more than this one call for all pods is made.
const NAMESPACES_LISTED_MAX: usize = 32;

/// Whose metrics are read. The metrics API selects pods by namespace, name and label, and not by node.
/// A pod that is left out counts as a part of its node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MetricsScope {
    AllPods,
    Namespaces(BTreeSet<String>),
}

impl MetricsScope {
    /// For a cluster with so many pods, and opportunistic ones in these namespaces. `None` if it has none.
    pub fn of<'a>(
        pods: usize,
        namespaces: impl ExactSizeIterator<Item = &'a String>,
    ) -> Option<Self> {
        match namespaces.len() {
            0 => None,
            1..=NAMESPACES_LISTED_MAX if pods > PODS_LISTED_MAX => {
                Some(Self::Namespaces(namespaces.cloned().collect()))
            }
            _ => Some(Self::AllPods),
        }
    }

    /// Below the root of the metrics API.
    pub fn paths(&self) -> Vec<String> {
        match self {
            Self::AllPods => vec!["pods".into()],
            Self::Namespaces(names) => {
                names.iter().map(|name| format!("namespaces/{name}/pods")).collect()
            }
        }
    }
}

/// What one poll of the metrics API has found.
#[derive(Debug)]
pub enum MetricsPoll {
    /// The nodes' samples that no earlier poll had, and the pods' by `namespace/name`. All are fresh.
    New {
        nodes: Vec<(Name, Sample)>,
        pods: HashMap<Name, Sample>,
    },
    Unchanged,
    /// No node has a fresh sample.
    Stale,
    NoApi,
    Failed,
}

#[derive(Debug, Default)]
pub struct Measurements {
    /// Why a pod that waits for a node has been lent nothing, by the latest poll.
    no_loan: Option<&'static str>,
    /// By node, when measured pods left and what they last used. A sample that was taken before a
    /// pod left still has its use, for which no other pod must be evicted.
    departed: HashMap<Name, Vec<(Time, Usage)>>,
}

impl MetricsPoll {
    fn no_loan(&self) -> &'static str {
        match self {
            Self::New { .. } | Self::Unchanged => {
                "no measured node that it may use is idle enough, or a queue has `overcommit = false`"
            }
            Self::Stale => "the metrics API has no sample younger than `overcommit.stale_after`",
            Self::NoApi => "the cluster has no metrics API (metrics.k8s.io/v1beta1)",
            Self::Failed => "the metrics API (metrics.k8s.io/v1beta1) cannot be read",
        }
    }
}

impl Measurements {
    pub fn note_departure(&mut self, state: &PodState, now: Time) {
        if let Some(node) = &state.pod.node
            && state.used != Usage::default()
        {
            self.departed.entry(node.clone()).or_default().push((now, state.used));
        }
    }

    /// Returns whether the conditions of waiting pods are now out of date.
    pub fn note_poll(&mut self, poll: &MetricsPoll) -> bool {
        self.no_loan.replace(poll.no_loan()) != self.no_loan
    }

    pub fn measure(
        &mut self,
        poll: MetricsPoll,
        nodes: &Nodes,
        pods: &mut Pods,
    ) -> Vec<Measurement> {
        self.departed.retain(|node, _| nodes.capacity(node).is_some());
        let MetricsPoll::New { nodes: of_nodes, pods: of_pods } = poll else { return Vec::new() };
        let known = of_nodes.into_iter().filter(|(node, _)| nodes.capacity(node).is_some());
        let measure = |(node, sample): (Name, Sample)| {
            let mut tasks = vec![(Measurement::ENDED, self.departed_since(&node, sample.taken))];
            for uid in pods.on_node(&node).cloned().collect::<Vec<_>>() {
                tasks.extend(pods.get_mut(&uid).and_then(|state| measure_pod(state, &of_pods)));
            }
            Measurement { node, total: sample.used, tasks }
        };
        known.map(measure).collect()
    }

    fn departed_since(&mut self, node: &Name, taken: Time) -> Usage {
        let Some(departed) = self.departed.get_mut(node) else { return Usage::default() };
        departed.retain(|&(left, _)| taken < left);
        departed.iter().fold(Usage::default(), |sum, &(_, used)| sum.plus(used))
    }

    /// Adds to the condition of an opportunistic pod that no node has capacity for.
    pub fn explain(
        &self,
        state: &PodState,
        blocker: &Blocker,
        condition: PodCondition,
    ) -> PodCondition {
        let may_be_lent = |task: &&Task| task.spec.opportunistic && task.membership.is_none();
        match (self.no_loan, blocker, state.task.as_ref().filter(may_be_lent)) {
            (Some(cause), Blocker::NoNodeFits(_), Some(_)) => {
                let message = format!("{}; nothing is lent, since {cause}", condition.message);
                PodCondition::new(condition.reason, message)
            }
            _ => condition,
        }
    }
}

/// A sample from before the pod was bound is of an earlier pod of its name.
fn measure_pod(state: &mut PodState, samples: &HashMap<Name, Sample>) -> Option<(Seq, Usage)> {
    let pod = &state.pod;
    let sample = samples.get(&qualified(&pod.template.namespace, &pod.name));
    state.used = sample.filter(|it| pod.node.is_some() && pod.since <= it.taken)?.used;
    Some((state.task.as_ref()?.placement?, state.used))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_cluster_is_asked_only_for_the_namespaces_that_have_opportunistic_pods() {
        let paths = |pods, namespaces| {
            let names: Vec<_> = (0..namespaces).map(|number| format!("n{number}")).collect();
            MetricsScope::of(pods, names.iter()).map(|scope| scope.paths().join(" "))
        };
        assert_eq!(paths(100_000, 0), None);
        assert_eq!(paths(100_000, 2).unwrap(), "namespaces/n0/pods namespaces/n1/pods");
        assert_eq!(paths(100_000, 33).unwrap(), "pods");
        assert_eq!(paths(2000, 2).unwrap(), "pods");
    }
}
