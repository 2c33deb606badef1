//! A pod as a task for the scheduler.

use std::collections::HashSet;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use allotter_actors::model::{
    Constraints, Labels, ResourceId, Resources, Rule, Selector, TaskGroup,
};

use super::State;
use super::entry::PodState;
use super::wording::{PodCondition, REJECTED, UNSUPPORTED, WAITING_FOR_VOLUME};
use crate::kubernetes::interner::Interner;
use crate::kubernetes::objects::{Pod, PodTemplate};
use crate::kubernetes::rules::{keys, nodes, pods};

/// A node offers no devices while their plugin restarts, though its pods keep theirs. So a pod counts
/// for up to this much of an extended resource, in base units, whatever its node offers.
const COUNTED_WITHOUT_CAPACITY_MAX: i64 = 1 << 32;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct TaskSpec {
    pub resources: Resources,
    preemptible: bool,
    pub constraints: Arc<Constraints>,
    /// Whether some of its rules are only preferences.
    pub is_hopeful: bool,
}

#[derive(Debug, Default)]
pub(super) struct Asks {
    interner: Interner<TaskSpec>,
    /// The labels that some rule has mentioned. Tasks carry no others, so that pods that differ only
    /// in an index or a hash are alike to the scheduler.
    mentioned: HashSet<String>,
    /// Those that pods already known may have.
    pub newly_mentioned: Vec<String>,
}

impl Hash for TaskSpec {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Constraints { require, labels, rules, preference } = &*self.constraints;
        (self.resources, require, labels, rules, preference).hash(state);
    }
}

impl TaskSpec {
    pub fn tasks(&self, count: u32) -> TaskGroup {
        let constraints = Some(Arc::clone(&self.constraints));
        TaskGroup {
            preemptible: self.preemptible,
            constraints,
            ..TaskGroup::new(count, self.resources)
        }
    }

    pub fn admits(&self, node: &Labels) -> bool {
        self.constraints.require.as_ref().is_none_or(|require| require.matches(node))
    }

    /// Whether the two are the same to other tasks, once they run.
    pub fn runs_as(&self, other: &Self) -> bool {
        (self.resources, self.preemptible, &self.constraints.labels)
            == (other.resources, other.preemptible, &other.constraints.labels)
            && self.lasting_rules().eq(other.lasting_rules())
    }

    /// Whether the other task could be a reason to keep this one off a node.
    pub fn minds(&self, other: &Self) -> bool {
        let rules = self.constraints.rules.iter().filter(|rule| !matches!(rule, Rule::Near { .. }));
        rules.filter_map(pods::pod_selector).any(|among| among.matches(&other.constraints.labels))
    }

    fn lasting_rules(&self) -> impl Iterator<Item = &Rule> {
        self.constraints.rules.iter().filter(|rule| matches!(rule, Rule::Repel { .. }))
    }
}

impl Asks {
    pub fn mention(&mut self, rules: &[Rule]) {
        for among in rules.iter().filter_map(pods::pod_selector) {
            // With its namespace, even a pod with no labels is there to be matched.
            let keys =
                pods::keys_in(among).into_iter().map(String::as_str).chain([keys::NAMESPACE]);
            for key in keys.filter(|key| !key.starts_with(keys::PORT) && *key != keys::TERMINATING)
            {
                if !self.mentioned.contains(key) {
                    self.mentioned.insert(key.into());
                    self.newly_mentioned.push(key.into());
                }
            }
        }
    }
}

impl State {
    /// What a pod with no node asks for, or why it cannot ask yet.
    pub(super) fn ask(&mut self, entry: &PodState) -> Result<Arc<TaskSpec>, PodCondition> {
        let PodState { pod, shunned, ban, .. } = entry;
        if let Some(what) = &pod.template.unsupported {
            return Err(PodCondition::new(UNSUPPORTED, format!("{what} are not supported")));
        } else if let Some(Err(fault)) = &pod.template.task_groups {
            return Err(PodCondition::new(REJECTED, fault.clone()));
        } else if let Some((condition, _)) = ban.as_deref().filter(|(_, until)| *until > self.now) {
            return Err(condition.clone());
        }
        let waits = |message| PodCondition::new(WAITING_FOR_VOLUME, message);
        let mut tests = self.volumes.node_selectors(pod).map_err(waits)?;
        tests.extend((!shunned.is_empty()).then(|| nodes::except(shunned)));
        // A gang is seated at one go, so it cannot give up a preference at a time.
        let mut hopes =
            if entry.gang.is_some() { Vec::new() } else { pods::preferred(&pod.template) };
        hopes.truncate(hopes.len().saturating_sub(entry.concessions));
        let ask = self.ask_for(&pod.template, tests, hopes)?;
        if entry.charged.is_none() {
            self.check_quota(&pod.template.namespace, [(&*ask, 1)].into_iter())?;
        }
        Ok(ask)
    }

    pub(super) fn ask_for(
        &mut self,
        template: &PodTemplate,
        more_tests: Vec<Selector>,
        hopes: Vec<Rule>,
    ) -> Result<Arc<TaskSpec>, PodCondition> {
        let is_hopeful = !hopes.is_empty();
        let constraints = Constraints {
            require: Some(Selector::All(
                nodes::required(template).into_iter().chain(more_tests).collect(),
            )),
            labels: self.labels(template),
            rules: pods::required(template).into_iter().chain(hopes).collect(),
            preference: nodes::preferred(&template.constraints, self.nodes.any_soft_taint),
        };
        let ask = TaskSpec {
            resources: self.resources.asked(&template.request)?,
            preemptible: self.is_preemptible(template),
            constraints: constraints.into(),
            is_hopeful,
        };
        Ok(self.asks.interner.intern(ask))
    }

    /// What a pod is to others on a node of this capacity.
    pub(super) fn presence(&mut self, pod: &Pod, capacity: &Resources) -> Arc<TaskSpec> {
        let mut labels = self.labels(&pod.template);
        labels.extend(pod.is_terminating.then(|| (keys::TERMINATING.into(), String::new())));
        let constraints =
            Constraints { labels, rules: pods::symmetric(&pod.template), ..Constraints::default() };
        // Anyone can bind a pod of any size. It fills its node all the same, and totals stay countable.
        let asked = self.resources.counted(&pod.template.request);
        let most = |id| match id {
            ResourceId::CPU | ResourceId::MEMORY => capacity[id],
            _ => capacity[id].max(COUNTED_WITHOUT_CAPACITY_MAX),
        };
        let ask = TaskSpec {
            resources: asked.iter().map(|(id, amount)| (id, amount.min(most(id)))).collect(),
            preemptible: pod.is_terminating || self.is_preemptible(&pod.template),
            constraints: constraints.into(),
            is_hopeful: false,
        };
        self.asks.interner.intern(ask)
    }

    fn is_preemptible(&self, template: &PodTemplate) -> bool {
        let by_class = || self.priority_classes.get(&*template.priority_class)?.allow_preemption;
        template.scheduling.allow_preemption.or_else(by_class).unwrap_or(true)
    }

    fn labels(&self, template: &PodTemplate) -> Labels {
        let mut labels: Labels =
            pods::port_labels(template).map(|key| (key, String::new())).collect();
        if !self.asks.mentioned.is_empty() {
            let namespace = self.namespaces.get(&*template.namespace).into_iter();
            let inherited = namespace.flat_map(|namespace| &namespace.labels);
            let all = inherited
                .map(|(key, value)| (format!("{}{key}", keys::OF_NAMESPACE), value))
                .chain(template.labels.iter().map(|(key, value)| (key.clone(), value)))
                .chain([(keys::NAMESPACE.into(), &template.namespace)]);
            let mentioned = all.filter(|(key, _)| self.asks.mentioned.contains(key));
            labels.extend(mentioned.map(|(key, value)| (key, value.clone())));
        }
        labels
    }
}
