//! Keeps the scheduler's evictions within disruption budgets, and away from essential pods.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::Eviction;

use super::State;
use super::entry::{EvictionState, PodState};
use crate::kubernetes::objects::{Change, DisruptionBudget, Name, Pod};
use crate::spec::wording;

/// How long no plan counts on a pod whose eviction was refused, unless its budget changes.
const REPRIEVE: Duration = Duration::from_secs(30);

impl State {
    pub(super) fn see_budgets(&mut self, change: Change<DisruptionBudget>) {
        for (name, old) in change.apply(&mut self.budgets) {
            let new = self.budgets.get(&name);
            let gained =
                new.is_none_or(|new| old.as_ref().is_some_and(|old| new.allowed > old.allowed));
            let (namespace, _) = name.split_once('/').unwrap_or_default();
            for uid in self.by_namespace.of(namespace) {
                let entry = self.pods.get_mut(uid).expect("only known pods are listed");
                if old.iter().chain(new).any(|budget| covers(budget, &entry.pod)) {
                    if gained {
                        entry.spared_until = self.now;
                    }
                    self.changed.insert(uid.clone());
                }
            }
        }
    }

    /// Whether the pod may not be a victim. The API server evicts none that is under two budgets.
    pub(super) fn is_protected(&self, entry: &PodState) -> bool {
        if entry.eviction.is_some() || entry.pod.is_terminating || !self.is_ours(&entry.pod) {
            return false;
        }
        entry.pod.is_critical
            || entry.spared_until > self.now
            || match &self.budgets_of(&entry.pod)[..] {
                [] => false,
                [only] => self.budgets[only].allowed == 0,
                _ => true,
            }
    }

    fn budgets_of(&self, pod: &Pod) -> Vec<Name> {
        if self.budgets.is_empty() || !pod.has_started || pod.is_terminating {
            return Vec::new();
        }
        let prefix = format!("{}/", pod.template.namespace);
        let from = self.budgets.range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded));
        let own = from.take_while(|(name, _)| name.starts_with(&prefix));
        own.filter(|(_, budget)| covers(budget, pod)).map(|(name, _)| name.clone()).collect()
    }

    /// The victims for one app go all together or not at all, since some alone would free too little.
    pub(super) fn condemn(&mut self, victims: Vec<(Name, Option<Arc<Eviction>>)>) {
        let mut by_cause = BTreeMap::<_, Vec<Name>>::new();
        for (uid, eviction) in victims {
            let asker = match eviction.as_deref() {
                Some(Eviction::Guarantee { app, .. } | Eviction::Priority { app, .. }) => {
                    Some(app.clone())
                }
                _ => None,
            };
            let why = eviction.map_or_else(|| "evicted".into(), |it| wording::eviction(&it));
            by_cause.entry((asker, why)).or_default().push(uid);
        }
        for ((asker, why), uids) in by_cause {
            let is_premature = asker.is_some_and(|app| self.give_up_hopes(&app));
            let mut costs = BTreeMap::<Name, u32>::new();
            let mut is_over = |uid: &&Name| {
                let entry = &self.pods[*uid];
                let over = self.budgets_of(&entry.pod).into_iter().filter(|name| {
                    let cost = costs.entry(name.clone()).or_default();
                    *cost += 1;
                    self.budgets[name].spent + *cost > self.budgets[name].allowed
                });
                over.count() > 0 || self.is_protected(entry)
            };
            let excess: Vec<_> = uids.iter().filter(&mut is_over).cloned().collect();
            if is_premature || !excess.is_empty() {
                uids.iter().for_each(|uid| {
                    _ = self.with_pod(uid, |this, entry| this.cancel_eviction(entry))
                });
                excess.iter().for_each(|uid| _ = self.with_pod(uid, Self::spare));
                continue;
            }
            for (name, cost) in costs {
                self.budgets.entry(name).and_modify(|budget| budget.spent += cost);
            }
            for uid in uids {
                self.with_pod(&uid, |this, entry| {
                    if entry.is_tentative() {
                        this.vacate(entry);
                    } else if entry.eviction.is_none() {
                        entry.eviction = Some(EvictionState::Decided { why: why.as_str().into() });
                    }
                });
                self.changed.insert(uid);
            }
            self.reviews.hurry();
        }
    }

    /// Nothing is evicted for a preference. Returns whether any of the app's waiting pods had one.
    fn give_up_hopes(&mut self, app: &Name) -> bool {
        let mut any = false;
        for uid in self.apps.open.get(app).into_iter().flat_map(|app| app.tasks.values()) {
            let entry = self.pods.get_mut(uid).expect("only known pods have tasks");
            if entry.task.as_ref().is_some_and(|task| task.node.is_none() && task.ask.is_hopeful) {
                entry.concessions += 1;
                self.changed.insert(uid.clone());
                any = true;
            }
        }
        any
    }

    /// The API server would not evict it.
    pub(super) fn eviction_refused(&mut self, entry: &mut PodState) {
        for name in self.budgets_of(&entry.pod) {
            self.budgets.entry(name).and_modify(|it| it.spent = it.spent.saturating_sub(1));
        }
        entry.eviction = None;
        self.cancel_eviction(entry);
        self.spare(entry);
    }

    /// A new task takes the place of the one that was told to stop.
    fn cancel_eviction(&mut self, entry: &mut PodState) {
        entry.mark_stale();
        self.changed.insert(entry.pod.uid.clone());
    }

    fn spare(&mut self, entry: &mut PodState) {
        entry.spared_until = self.now + REPRIEVE;
        self.alarms.insert((entry.spared_until, entry.pod.uid.clone()));
    }
}

fn covers(budget: &DisruptionBudget, pod: &Pod) -> bool {
    budget.selector.as_ref().is_some_and(|selector| selector.matches(&pod.template.labels))
}
