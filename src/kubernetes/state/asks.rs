//! A pod as a task for the scheduler.

use std::collections::HashSet;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use allotter_actors::model::{
    Constraints, Labels, ResourceId, Resources, Rule, Selector, TaskGroup,
};

use super::State;
use super::entry::Entry;
use super::wording::{REJECTED, UNSUPPORTED, Verdict, WAITING_FOR_VOLUME};
use crate::kubernetes::objects::{Pod, Traits};
use crate::kubernetes::pool::Pool;
use crate::kubernetes::rules::{keys, nodes, pods};

/// A node offers no devices while their plugin restarts, though its pods keep theirs. So a pod counts
/// for up to this much of an extended resource, in base units, whatever its node offers.
const COUNTED_WITHOUT_CAPACITY_MAX: i64 = 1 << 32;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Ask {
    pub resources: Resources,
    preemptible: bool,
    pub constraints: Arc<Constraints>,
    /// Whether some of its rules are only preferences.
    pub is_hopeful: bool,
}

#[derive(Debug, Default)]
pub(super) struct Asks {
    pool: Pool<Ask>,
    /// The labels that some rule has mentioned. Tasks carry no others, so that pods that differ only
    /// in an index or a hash are alike to the scheduler.
    mentioned: HashSet<String>,
    /// Those that pods already known may have.
    pub newly_mentioned: Vec<String>,
}

impl Hash for Ask {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Constraints { require, labels, rules, preference } = &*self.constraints;
        (self.resources, require, labels, rules, preference).hash(state);
    }
}

impl Ask {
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
        rules.filter_map(pods::subjects).any(|among| among.matches(&other.constraints.labels))
    }

    fn lasting_rules(&self) -> impl Iterator<Item = &Rule> {
        self.constraints.rules.iter().filter(|rule| matches!(rule, Rule::Repel { .. }))
    }
}

impl Asks {
    pub fn mention(&mut self, rules: &[Rule]) {
        for among in rules.iter().filter_map(pods::subjects) {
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
    pub(super) fn ask(&mut self, entry: &Entry) -> Result<Arc<Ask>, Verdict> {
        let Entry { pod, shunned, ban, .. } = entry;
        if let Some(what) = &pod.traits.unsupported {
            return Err(Verdict::new(UNSUPPORTED, format!("{what} are not supported")));
        } else if let Some(Err(fault)) = &pod.traits.task_groups {
            return Err(Verdict::new(REJECTED, fault.clone()));
        } else if let Some((verdict, _)) = ban.as_deref().filter(|(_, until)| *until > self.now) {
            return Err(verdict.clone());
        }
        let waits = |message| Verdict::new(WAITING_FOR_VOLUME, message);
        let mut tests = self.volumes.needs(pod).map_err(waits)?;
        tests.extend((!shunned.is_empty()).then(|| nodes::except(shunned)));
        // A gang is seated at one go, so it cannot give up a preference at a time.
        let mut hopes =
            if entry.gang.is_some() { Vec::new() } else { pods::preferred(&pod.traits) };
        hopes.truncate(hopes.len().saturating_sub(entry.concessions));
        let ask = self.ask_for(&pod.traits, tests, hopes)?;
        if entry.charged.is_none() {
            self.check_quota(&pod.traits.namespace, [(&*ask, 1)].into_iter())?;
        }
        Ok(ask)
    }

    pub(super) fn ask_for(
        &mut self,
        traits: &Traits,
        more_tests: Vec<Selector>,
        hopes: Vec<Rule>,
    ) -> Result<Arc<Ask>, Verdict> {
        let is_hopeful = !hopes.is_empty();
        let constraints = Constraints {
            require: Some(Selector::All(
                nodes::required(traits).into_iter().chain(more_tests).collect(),
            )),
            labels: self.labels(traits),
            rules: pods::required(traits).into_iter().chain(hopes).collect(),
            preference: nodes::preferred(&traits.wants, self.nodes.any_soft_taint),
        };
        let ask = Ask {
            resources: self.resources.asked(&traits.request)?,
            preemptible: self.is_preemptible(traits),
            constraints: constraints.into(),
            is_hopeful,
        };
        Ok(self.asks.pool.share(ask))
    }

    /// What a pod is to others on a node of this capacity.
    pub(super) fn presence(&mut self, pod: &Pod, capacity: &Resources) -> Arc<Ask> {
        let mut labels = self.labels(&pod.traits);
        labels.extend(pod.is_terminating.then(|| (keys::TERMINATING.into(), String::new())));
        let constraints =
            Constraints { labels, rules: pods::lasting(&pod.traits), ..Constraints::default() };
        // Anyone can bind a pod of any size. It fills its node all the same, and totals stay countable.
        let asked = self.resources.counted(&pod.traits.request);
        let most = |id| match id {
            ResourceId::CPU | ResourceId::MEMORY => capacity[id],
            _ => capacity[id].max(COUNTED_WITHOUT_CAPACITY_MAX),
        };
        let ask = Ask {
            resources: asked.iter().map(|(id, amount)| (id, amount.min(most(id)))).collect(),
            preemptible: pod.is_terminating || self.is_preemptible(&pod.traits),
            constraints: constraints.into(),
            is_hopeful: false,
        };
        self.asks.pool.share(ask)
    }

    fn is_preemptible(&self, traits: &Traits) -> bool {
        let by_class = || self.priority_classes.get(&*traits.priority_class)?.allow_preemption;
        traits.marks.allow_preemption.or_else(by_class).unwrap_or(true)
    }

    fn labels(&self, traits: &Traits) -> Labels {
        let mut labels: Labels =
            pods::port_labels(traits).map(|key| (key, String::new())).collect();
        if !self.asks.mentioned.is_empty() {
            let namespace = self.namespaces.get(&*traits.namespace).into_iter();
            let inherited = namespace.flat_map(|namespace| &namespace.labels);
            let all = inherited
                .map(|(key, value)| (format!("{}{key}", keys::OF_NAMESPACE), value))
                .chain(traits.labels.iter().map(|(key, value)| (key.clone(), value)))
                .chain([(keys::NAMESPACE.into(), &traits.namespace)]);
            let mentioned = all.filter(|(key, _)| self.asks.mentioned.contains(key));
            labels.extend(mentioned.map(|(key, value)| (key, value.clone())));
        }
        labels
    }
}
