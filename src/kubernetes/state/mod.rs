//! What is known of the cluster, and what follows from it. It does no I/O.
//!
//! News marks pods as changed. A plan then compares what the scheduler has for each of them with
//! what it should have, so the order in which news comes does not matter.

mod apps;
mod asks;
mod entry;
mod evictions;
mod gangs;
mod identity;
mod minimums;
mod news;
mod nodes;
mod notices;
mod places;
mod plan;
mod quotas;
mod resources;
mod seats;
mod wording;
mod writes;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use allotter_actors::model::{Selector, Time};

use self::apps::Apps;
use self::asks::Asks;
use self::entry::PodState;
use self::gangs::Gangs;
use self::nodes::Nodes;
use self::notices::Reviews;
use self::plan::Plan;
use self::quotas::Quotas;
use self::resources::ResourceNames;
pub use self::wording::PodCondition;
use self::writes::Outbox;
pub use self::writes::{Action, Outcome, Write};
use super::multimap::MultiMap;
use super::objects::{
    AdmissionPolicy, DisruptionBudget, Name, Namespace, Pod, PodGroup, PriorityClass,
};
use super::options::Options;
use super::volumes::Volumes;
use crate::spec::Catalog;

#[derive(Debug, Default)]
pub struct State {
    scheduler_names: Vec<String>,
    catalog: Catalog,
    now: Time,

    /// By uid: those that have a node or another scheduler's nomination, and our own that want one.
    pods: HashMap<Name, Box<PodState>>,
    by_namespace: MultiMap<String>,
    by_claim: MultiMap<Name>,
    /// By whom they keep away.
    by_aversion: MultiMap<Selector>,
    /// The pods that the next plan looks at.
    changed: HashSet<Name>,
    alarms: BTreeSet<(Time, Name)>,

    nodes: Nodes,
    namespaces: BTreeMap<Name, Namespace>,
    priority_classes: BTreeMap<Name, PriorityClass>,
    budgets: BTreeMap<Name, DisruptionBudget>,
    pod_groups: BTreeMap<Name, PodGroup>,
    policies: BTreeMap<Name, AdmissionPolicy>,
    policy_bindings: BTreeMap<Name, AdmissionPolicy>,
    volumes: Volumes,
    /// Whether a pod that waits may have more or fewer nodes for its volumes than it had.
    storage_changed: bool,

    resources: ResourceNames,
    asks: Asks,
    apps: Apps,
    gangs: Gangs,
    quotas: Quotas,
    plan: Plan,
    reviews: Reviews,
    outbox: Outbox,
}

impl State {
    pub fn new(options: &Options, catalog: Catalog) -> Self {
        Self {
            scheduler_names: options.scheduler_names.clone(),
            outbox: Outbox::new(options.binds_in_flight),
            catalog,
            now: Time::wall_clock(),
            ..Self::default()
        }
    }

    pub fn summary(&self) -> String {
        format!("{} nodes and {} pods", self.nodes.known.len(), self.pods.len())
    }

    pub fn has_work(&self) -> bool {
        !self.changed.is_empty() || self.nodes.have_changed() || self.gangs.have_changed()
    }

    pub fn tick(&mut self, now: Time) {
        self.now = self.now.max(now);
        while self.alarms.first().is_some_and(|(at, _)| *at <= self.now) {
            self.changed.extend(self.alarms.pop_first().map(|(_, uid)| uid));
        }
        if std::mem::take(&mut self.storage_changed) {
            for uid in &self.reviews.unplaced {
                let entry = self.pods.get_mut(uid).expect("only known pods wait");
                if !entry.pod.template.claims.is_empty() {
                    entry.shunned.clear();
                    self.changed.insert(uid.clone());
                }
            }
        }
        self.review_quotas();
        self.gangs.tick(self.now);
        self.reviews.tick(self.now);
    }

    /// What was refused may be taken now, and what waits may belong in another queue.
    pub fn reload(&mut self, catalog: Catalog) {
        self.catalog = catalog;
        self.separate_declared_gpus();
        self.apps.forget_routes();
        self.gangs.retry();
        self.pods.values_mut().for_each(|entry| entry.ban = None);
        self.touch_unplaced();
    }

    fn is_ours(&self, pod: &Pod) -> bool {
        self.scheduler_names.contains(&pod.template.scheduler)
    }

    fn touch_unplaced(&mut self) {
        self.changed.extend(self.reviews.unplaced.iter().cloned());
    }

    /// It reads every pod, so it is for changes that are rare.
    fn touch_all(&mut self, concerns: impl Fn(&Pod) -> bool) {
        let concerned = self.pods.iter().filter(|(_, entry)| concerns(&entry.pod));
        self.changed.extend(concerned.map(|(uid, _)| uid.clone()));
    }

    /// Lends out the pod's entry, if there is one. It is not among `pods` meanwhile.
    fn with_pod<T>(
        &mut self,
        uid: &str,
        work: impl FnOnce(&mut Self, &mut PodState) -> T,
    ) -> Option<T> {
        let (uid, mut entry) = self.pods.remove_entry(uid)?;
        let result = work(self, &mut entry);
        self.pods.insert(uid, entry);
        Some(result)
    }
}
