//! What each distinct list of claims could get on each node. Pods whose claims are alike share a
//! demand, so selectors are evaluated once for a device, however many pods wait.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use allotter_actors::model::Per;

use super::inventories::{Inventories, Slot};
use super::matcher::{Matcher, Matches};
use super::sizes::{self, Counts, SIZES_MAX, Size};
use super::wait::Wait;
use crate::kubernetes::objects::{DeviceClaim, DeviceClass, Name};
use crate::kubernetes::selectors::WORK_MAX;
use crate::spec::wording::quoted;

/// All selectors together get this much work in a tick, so that costly ones leave time for binds.
const WORK_PER_TICK: i64 = WORK_MAX as i64 / 2;
const WORK_SAVED_MAX: i64 = 4 * WORK_PER_TICK;

/// Pods that no longer wait, and demands with no pod, are dropped each time that they may have
/// doubled, and not below this weight. A pod weighs 1.
const SWEEP_WEIGHT_MIN: usize = 4096;
const DEMAND_WEIGHT: usize = 64;

/// So many devices that cannot be allocated are read, to name the field that keeps a request from them.
const UNSUPPORTED_DEVICES_READ_MAX: usize = 256;

type Specs = Arc<[Arc<DeviceClaim>]>;

#[derive(Debug, Default)]
pub struct Demands {
    ids: HashMap<Specs, u64>,
    by_id: HashMap<u64, Demand>,
    ids_used: u64,
    /// The ids of those with work left. The one that has cost least goes first.
    unfinished: BTreeSet<(u64, u64)>,
    /// The work done beyond what the ticks so far allow. It is below zero if some has been saved.
    debt: i64,
    weight: usize,
    weight_kept: usize,
    /// The pods whose demand's outcome has changed.
    pub changed_pods: Vec<Name>,
    /// The nodes whose devices were matched after the scheduler may have heard of them.
    pub late_nodes: Vec<Name>,
}

/// What a demand comes to, once every node has been read.
#[derive(Debug, Default)]
pub struct Outcome {
    /// In order of preference.
    pub sizes: Vec<Arc<Size>>,
    /// Why there is no size.
    pub lack: Option<Wait>,
    /// The nodes on which a selector fails, with the cause.
    pub failures: BTreeMap<Name, String>,
    /// Whether a device that several nodes share matches.
    pub has_shared_device: bool,
    /// Pods that are in one of each of these domains reach the same matching devices.
    pub domains: Vec<Per>,
}

#[derive(Debug)]
struct Demand {
    specs: Specs,
    matcher: Matcher,
    unread: BTreeSet<Name>,
    /// The nodes where anything matches, each with the number of the inventory that was read.
    matches: HashMap<Name, (u64, Matches)>,
    counts: Counts,
    /// Empty while they must be worked out again.
    sizes: Vec<Arc<Size>>,
    failures: BTreeMap<Name, String>,
    has_shared_device: bool,
    domains: Vec<Per>,
    /// Whether any of the last four may differ from `outcome`.
    is_changed: bool,
    /// A failure that does not depend on the node.
    fault: Option<String>,
    outcome: Option<Arc<Outcome>>,
    pods: HashSet<Name>,
}

impl Demands {
    /// The outcome for these claims. The pod is among `changed_pods` whenever that changes.
    pub fn ask(
        &mut self,
        pod: &Name,
        specs: &[Arc<DeviceClaim>],
        classes: &BTreeMap<Name, DeviceClass>,
        inventories: &Inventories,
    ) -> Result<Arc<Outcome>, Wait> {
        if !self.ids.contains_key(specs) {
            let demand = Demand::new(specs.into(), Matcher::new(specs, classes)?, inventories);
            self.ids_used += 1;
            self.ids.insert(Arc::clone(&demand.specs), self.ids_used);
            self.by_id.insert(self.ids_used, demand);
            self.unfinished.insert((0, self.ids_used));
            self.weight += DEMAND_WEIGHT;
            self.work(inventories);
        }
        let demand = self.by_id.get_mut(&self.ids[specs]).expect("each id has a demand");
        self.weight += usize::from(demand.pods.insert(pod.clone()));
        demand.outcome.clone().ok_or(Wait::Matching)
    }

    pub fn tick(&mut self) {
        self.debt = (self.debt - WORK_PER_TICK).max(-WORK_SAVED_MAX);
    }

    /// For when a class has changed.
    pub fn clear(&mut self) {
        self.changed_pods.extend(self.by_id.drain().flat_map(|(_, demand)| demand.pods));
        self.ids.clear();
        self.unfinished.clear();
    }

    pub fn note_inventories(&mut self, nodes: &[Name]) {
        for (&id, demand) in self.by_id.iter_mut().filter(|_| !nodes.is_empty()) {
            demand.unread.extend(nodes.iter().cloned());
            self.unfinished.insert((demand.matcher.spent(), id));
        }
    }

    /// Evaluates selectors, as far as the ticks allow.
    pub fn work(&mut self, inventories: &Inventories) {
        while self.debt <= 0
            && let Some((spent, id)) = self.unfinished.pop_first()
        {
            let demand = self.by_id.get_mut(&id).expect("each id has a demand");
            if demand.fault.is_none() && !demand.matcher.is_compiled() {
                demand.fault = demand.matcher.compile_next().err();
                self.unfinished.insert((demand.matcher.spent(), id));
            } else if let Some(node) = demand.unread.pop_first().filter(|_| demand.fault.is_none())
            {
                if demand.read(&node, inventories) {
                    self.late_nodes.push(node);
                }
                self.unfinished.insert((demand.matcher.spent(), id));
            } else if demand.conclude(inventories) {
                self.changed_pods.extend(demand.pods.iter().cloned());
            }
            self.debt += (demand.matcher.spent() - spent) as i64;
        }
    }

    pub fn sweep(&mut self, is_unbound: impl Fn(&Name) -> bool) {
        if self.weight < SWEEP_WEIGHT_MIN.max(2 * self.weight_kept) {
            return;
        }
        self.by_id.retain(|_, demand| {
            demand.pods.retain(&is_unbound);
            !demand.pods.is_empty()
        });
        self.ids.retain(|_, id| self.by_id.contains_key(id));
        self.unfinished.retain(|(_, id)| self.by_id.contains_key(id));
        self.weight = self.by_id.values().map(|demand| DEMAND_WEIGHT + demand.pods.len()).sum();
        self.weight_kept = self.weight;
    }
}

impl Demand {
    fn new(specs: Specs, matcher: Matcher, inventories: &Inventories) -> Self {
        let requests = sizes::requests(&specs);
        let counts = requests.map(|(_, it)| vec![BTreeSet::new(); it.alternatives().len()]);
        Self {
            counts: counts.collect(),
            specs,
            matcher,
            unread: inventories.nodes().cloned().collect(),
            matches: HashMap::new(),
            sizes: Vec::new(),
            failures: BTreeMap::new(),
            has_shared_device: false,
            domains: Vec::new(),
            is_changed: true,
            fault: None,
            outcome: None,
            pods: HashSet::new(),
        }
    }

    /// Matches a node's devices. Returns whether they have been offered to tasks that may be waiting.
    fn read(&mut self, node: &Name, inventories: &Inventories) -> bool {
        if let Some((old, _)) = self.matches.remove(node) {
            for size in &self.sizes {
                size.requests.forget(old);
            }
        }
        self.is_changed |= self.failures.remove(node).is_some() || self.sizes.is_empty();
        let Some(inventory) = inventories.get(node) else { return false };
        let matches = match self.matcher.read(inventory) {
            Ok(matches) => matches,
            Err(cause) => {
                self.fault = self.matcher.is_exhausted().then(|| cause.clone());
                self.failures.insert(node.clone(), cause);
                self.is_changed = true;
                return false;
            }
        };
        let matching = matches.iter().flatten().fold(0, |all, set| all | set);
        if matching == 0 {
            return false;
        }
        if !self.has_shared_device && inventory.slots_in(matching).any(|slot| !slot.is_local()) {
            (self.has_shared_device, self.is_changed) = (true, true);
        }
        for domain in inventory.slots_in(matching).flat_map(Slot::domains) {
            if !self.domains.contains(&domain) {
                self.domains.push(domain);
                self.is_changed = true;
            }
        }
        if sizes::add_counts(&mut self.counts, &self.specs, &matches, inventory) {
            self.sizes.clear();
            self.is_changed = true;
        }
        for size in &self.sizes {
            size.offer(inventory, &matches);
        }
        self.matches.insert(node.clone(), (inventory.number, matches));
        !self.sizes.is_empty()
    }

    /// Brings the outcome up to date, when no node is left to read. Returns whether it has changed.
    fn conclude(&mut self, inventories: &Inventories) -> bool {
        self.unread.clear();
        if !std::mem::take(&mut self.is_changed) {
            return false;
        }
        let lack = match &self.fault {
            Some(fault) => Some(Wait::Rejected(fault.clone())),
            None if self.sizes.is_empty() => self.make_sizes(inventories).err(),
            None => None,
        };
        self.outcome = Some(Arc::new(Outcome {
            sizes: self.sizes.iter().filter(|_| lack.is_none()).cloned().collect(),
            lack,
            failures: self.failures.clone(),
            has_shared_device: self.has_shared_device,
            domains: self.domains.clone(),
        }));
        true
    }

    fn make_sizes(&mut self, inventories: &Inventories) -> Result<(), Wait> {
        self.sizes = sizes::sizes(&self.specs, &self.counts).ok_or_else(|| {
            let what = format!("claims with over {SIZES_MAX} combinations of counts");
            Wait::Unsupported(what)
        })?;
        if self.sizes.is_empty() {
            return Err(self.lack(inventories));
        }
        for (node, (_, matches)) in &self.matches {
            let inventory = inventories.get(node).expect("a node that changes is read again");
            for size in &self.sizes {
                size.offer(inventory, matches);
            }
        }
        Ok(())
    }

    /// Why no node could serve the claims.
    fn lack(&mut self, inventories: &Inventories) -> Wait {
        let is_unserved = |counts: &Vec<BTreeSet<_>>| counts.iter().all(BTreeSet::is_empty);
        let Some(unserved) = self.counts.iter().position(is_unserved) else {
            return Wait::NoDevices("it needs more devices than one claim can have".into());
        };
        for (device, field) in inventories.unsupported().take(UNSUPPORTED_DEVICES_READ_MAX) {
            let mut is_match = false;
            let on_match = |request, _| is_match |= request == unserved;
            if self.matcher.test(&device.id.driver, &device.description, on_match).is_err() {
                break;
            } else if is_match {
                return Wait::Unsupported(format!("devices with {}", quoted(field)));
            }
        }
        let (_, request) = sizes::requests(&self.specs).nth(unserved).expect("it has counts");
        Wait::NoDevices(format!(
            "no node has the devices for its request {}",
            quoted(&request.name)
        ))
    }
}
