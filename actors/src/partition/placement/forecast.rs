//! Plays the time limits and the maintenance windows forward, to find when a request could start.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::Peekable;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::compact::CompactSearch;
use super::overlay::{Base, ClusterOverlay};
use crate::model::{
    Allocation, AppId, Demand, Devices, Node, NodeId, ResourceId, Resources, RunningTaskId, Shape,
    Time,
};
use crate::partition::checks::{admission, filter};
use crate::partition::state::{
    AccountId, Accounting, AdmissionTerms, Ask, Assignment, Free, NodeCache, Occupancy, Rounded,
};

/// After this many failures to assign a request, it is tried half as often each time.
const EXACT_TRIES: u32 = 16;

/// Up to so many of some accounts' ends are sorted apart. More are soon met among all the ends.
const ENDS_SORTED_MAX: usize = 256;

/// About what it costs to start or end a task, in reads of a node.
const READS_PER_START_OR_END: usize = 4;

/// Soonest first.
type Ends<'a> = Box<dyn Iterator<Item = (Time, RunningTaskId)> + 'a>;

pub(in crate::partition) struct Forecast<'a> {
    accounting: &'a Accounting,
    node_cache: &'a NodeCache,
    pub overlay: ClusterOverlay<'a>,
    pub at: Time,
    /// The last instant whose tasks it has ended. That is before `at` if they were overdue.
    pub last_end: Time,
    /// The work that it has done, in reads of a node.
    pub reads: usize,
    ends: Peekable<Ends<'a>>,
    /// Unless it is only about quota.
    follows_nodes: bool,
    /// The nodes that tasks left at the present point, each once.
    freed: Vec<NodeId>,
    /// The ends of what the forecast itself has started.
    planned: BTreeMap<Time, Vec<(AppId, Assignment)>>,
    /// By account, how much less is in use than now, and by how many fewer apps.
    relief: FxHashMap<AccountId, (Resources, i64)>,
    /// By app, how many of its tasks are charged for, where that has changed.
    charged: FxHashMap<AppId, i64>,
}

/// How many tasks of each kind of a request would fit, and on which nodes.
struct Tally<'a> {
    node_cache: &'a NodeCache,
    ask: &'a Ask,
    /// For each kind, the sum over `nodes`.
    fitting: Vec<u64>,
    /// The nodes that take any task or did, with how many of each kind.
    nodes: BTreeMap<NodeId, SmallVec<[u32; 2]>>,
}

impl Tally<'_> {
    /// Counts a node for the first time, or again after tasks have left it or a window has come or gone.
    fn count(&mut self, overlay: &ClusterOverlay, node: NodeId) {
        let Some(resources) = overlay.resources(node) else { return };
        let kinds = &self.ask.kinds;
        for (kind, (shape, _)) in kinds.iter().enumerate() {
            let copies = filter::copies(self.node_cache, shape, node, &resources);
            if copies > 0 || self.nodes.contains_key(&node) {
                let counted = self.nodes.entry(node).or_insert_with(|| smallvec![0; kinds.len()]);
                self.fitting[kind] -= u64::from(std::mem::replace(&mut counted[kind], copies));
                self.fitting[kind] += u64::from(copies);
            }
        }
    }

    fn suffices(&self) -> bool {
        self.ask
            .kinds
            .iter()
            .zip(&self.fitting)
            .all(|(&(_, needed), &fitting)| fitting >= needed.into())
    }
}

impl<'a> Forecast<'a> {
    /// Tasks that have been told to stop count as gone.
    pub fn new(accounting: &'a Accounting, node_cache: &'a NodeCache, now: Time) -> Self {
        Self::from_base(accounting, node_cache, Base::AfterStops(accounting.running()), now)
    }

    /// For [`Forecast::wait_only_for_quota`], which needs no view of the nodes.
    pub fn of_quota(accounting: &'a Accounting, node_cache: &'a NodeCache, now: Time) -> Self {
        Self::from_base(accounting, node_cache, Base::Now, now)
    }

    fn from_base(
        accounting: &'a Accounting,
        node_cache: &'a NodeCache,
        base: Base<'a>,
        now: Time,
    ) -> Self {
        let overlay = ClusterOverlay::new(node_cache, base);
        let (planned, relief, charged) = Default::default();
        Self {
            accounting,
            node_cache,
            overlay,
            at: now,
            last_end: Time::ZERO,
            reads: 0,
            ends: (Box::new(accounting.running().ends().copied()) as Ends).peekable(),
            follows_nodes: true,
            freed: Vec::new(),
            planned,
            relief,
            charged,
        }
    }

    /// Goes on until the request's quotas allow it, by the ends under those that do not and under `watched`
    /// alone. Afterwards it knows only the headroom of these. Returns false if no time limit gets it there.
    pub fn wait_only_for_quota(
        &mut self,
        app: AppId,
        terms: AdmissionTerms,
        total: &Demand,
        watched: &[AccountId],
    ) -> bool {
        let running = self.accounting.running();
        let accounts = self.accounting.accounts().of(terms.chain);
        let relevant = accounts
            .filter(|&(id, _)| watched.contains(&id) || !self.quota_allows(id, app, terms, total));
        let timed: Vec<_> = relevant.map(|(_, account)| &account.timed).collect();
        let ends: Ends = if timed.iter().map(|tasks| tasks.len()).sum::<usize>() <= ENDS_SORTED_MAX
        {
            let ends: BTreeSet<_> =
                timed.into_iter().flatten().filter_map(|&id| running.end_of(id)).collect();
            Box::new(ends.into_iter())
        } else {
            Box::new(
                running
                    .ends()
                    .copied()
                    .filter(move |(_, id)| timed.iter().any(|tasks| tasks.contains(id))),
            )
        };
        (self.ends, self.follows_nodes) = (ends.peekable(), false);
        self.wait_for_quota(app, terms, total)
    }

    pub fn headroom(&self, id: AccountId, resource: ResourceId) -> i64 {
        self.accounting.accounts()[id].max[resource].saturating_sub(self.used(id, resource))
    }

    /// What the account would use at the present point.
    fn used(&self, id: AccountId, resource: ResourceId) -> i64 {
        let account = &self.accounting.accounts()[id];
        let relief = self.relief.get(&id).map_or(0, |(amounts, _)| amounts[resource]);
        (account.used[resource] - account.leaving[resource]).saturating_sub(relief)
    }

    /// Goes on until the request's quotas allow it. Returns false if no time limit gets it there.
    fn wait_for_quota(&mut self, app: AppId, terms: AdmissionTerms, total: &Demand) -> bool {
        while !self.quotas_allow(app, terms, total) {
            if !self.advance() {
                return false;
            }
        }
        true
    }

    /// Goes on until the request could start, and returns its assignments. It takes what is free
    /// now last, which leaves most of that to others.
    pub fn wait_for_nodes(
        &mut self,
        app: AppId,
        terms: AdmissionTerms,
        ask: &Ask,
    ) -> Option<Vec<Assignment>> {
        if !self.wait_for_quota(app, terms, &ask.total) {
            return None;
        }
        let maintenance = self.node_cache.maintenance();
        self.overlay.windows = maintenance.overlap(self.at, terms.time_limit);
        let mut tally = Tally {
            node_cache: self.node_cache,
            ask,
            fitting: vec![0; ask.kinds.len()],
            nodes: BTreeMap::new(),
        };
        let demands: Vec<_> =
            ask.kinds.iter().map(|(shape, _)| Rounded::down(shape.demand.resources())).collect();
        let takes_one = |free: &Free| demands.iter().any(|demand| demand.fits_in(&free.amounts));
        self.overlay.visit_free(takes_one, |node| {
            self.reads += 1;
            tally.count(&self.overlay, node);
        });
        // Mixed tasks and rules can leave a request unassigned although enough is free.
        let (mut instants, mut next_try) = (0, 0);
        loop {
            let is_last = self.next_end().is_none();
            if tally.suffices() && (instants >= next_try || is_last) {
                let mut nodes: Vec<_> =
                    tally.nodes.keys().filter_map(|&id| self.node_cache.node(id)).collect();
                nodes.sort_by_cached_key(|node| {
                    self.node_cache.resources(node.id).map(|resources| {
                        filter::copies(self.node_cache, &ask.kinds[0].0, node.id, &resources)
                    })
                });
                if let Some(assignments) = self.overlay.assign(ask, nodes.iter().copied()) {
                    let compact = ask.is_compact().then(|| {
                        self.reads += nodes.len();
                        let nodes: Vec<_> = nodes.iter().map(|node| node.id).collect();
                        CompactSearch::beside(self.accounting, app)
                            .under_quotas(self.accounting, app, |id, r| self.used(id, r))
                            .assign(&self.overlay, ask, &nodes)
                    });
                    return compact.flatten().or(Some(assignments));
                }
                next_try = if instants < EXACT_TRIES { 0 } else { 2 * instants };
            }
            instants += u32::from(tally.suffices());
            if !self.advance() {
                return None;
            }
            let windows = maintenance.overlap(self.at, terms.time_limit);
            if std::mem::replace(&mut self.overlay.windows, windows) != windows {
                for node in maintenance.nodes() {
                    self.reads += 1;
                    tally.count(&self.overlay, node);
                }
            }
            for &node in &self.freed {
                tally.count(&self.overlay, node);
            }
        }
    }

    /// Goes on until the maintenance windows would let the request start if nothing else ran.
    pub fn wait_for_windows(&mut self, terms: AdmissionTerms, ask: &Ask) {
        let (maintenance, mut start) = (self.node_cache.maintenance(), self.at);
        while let Some(end) = maintenance.next_end_after(start) {
            let windows = maintenance.overlap(start, terms.time_limit);
            if windows.is_none()
                || ClusterOverlay::new(self.node_cache, Base::Empty).barring(windows).can_fit(ask)
            {
                break;
            }
            start = end;
        }
        if self.at < start {
            self.pass_ends_until(start);
            self.at = start;
        }
    }

    /// Ends the tasks of every instant up to this one.
    pub fn pass_ends_until(&mut self, last_end: Time) {
        while self.next_end().is_some_and(|end| end <= last_end) {
            self.advance();
        }
    }

    /// Starts a request at the present point, to run until its time limit.
    pub fn start(&mut self, app: AppId, terms: AdmissionTerms, assignments: Vec<Assignment>) {
        for assignment in assignments {
            self.overlay.book(&assignment);
            self.recharge(app, &assignment.shape.demand, 1);
            if let Some(end) = terms.end(self.at) {
                self.planned.entry(end.max(self.at)).or_default().push((app, assignment));
            }
        }
    }

    /// Counts `total` against one account for good.
    pub fn keep_quota(&mut self, account: AccountId, total: &Demand) {
        let (relief, _) = self.relief.entry(account).or_default();
        total.amounts().for_each(|(r, amount)| relief[r] = relief[r].saturating_sub(amount));
    }

    fn quotas_allow(&self, app: AppId, terms: AdmissionTerms, total: &Demand) -> bool {
        self.accounting
            .accounts()
            .of(terms.chain)
            .all(|(id, _)| self.quota_allows(id, app, terms, total))
    }

    fn quota_allows(
        &self,
        id: AccountId,
        app: AppId,
        terms: AdmissionTerms,
        total: &Demand,
    ) -> bool {
        let account = &self.accounting.accounts()[id];
        let is_running = self.charged.get(&app).map_or(!terms.adds_an_app, |&tasks| tasks > 0);
        let apps = i64::from(account.apps) - self.relief.get(&id).map_or(0, |&(_, apps)| apps);
        (is_running || !admission::is_at_max_apps(account, apps))
            && admission::fits_with(account, total, |r| self.used(id, r))
    }

    /// Of a task, or of a maintenance window.
    fn next_end(&mut self) -> Option<Time> {
        let window =
            self.node_cache.maintenance().next_end_after(self.at).filter(|_| self.follows_nodes);
        self.ends
            .peek()
            .map(|&(end, _)| end)
            .into_iter()
            .chain(self.planned.keys().next().copied())
            .chain(window)
            .min()
    }

    /// Ends all the tasks of the next instant, if there is one.
    fn advance(&mut self) -> bool {
        let Some(at) = self.next_end() else { return false };
        (self.at, self.last_end) = (self.at.max(at), at);
        self.freed.clear();
        let running = self.accounting.running();
        // A gang's tasks end together, so identical ones in a row are credited at once.
        let mut run: Option<(&Allocation, i64)> = None;
        while let Some((_, running_task)) = self.ends.next_if(|&(end, _)| end == at) {
            let task = &*running[running_task].allocation;
            if task.is_opportunistic() {
                continue;
            }
            self.leave(&task.node, &task.shape, &task.devices);
            let differs =
                |first: &Allocation| first.app.id != task.app.id || first.shape.id != task.shape.id;
            if let Some((first, tasks)) = run.take_if(|(first, _)| differs(first)) {
                self.recharge(first.app.id, &first.shape.demand, -tasks);
            }
            run.get_or_insert((task, 0)).1 += 1;
        }
        if let Some((first, tasks)) = run {
            self.recharge(first.app.id, &first.shape.demand, -tasks);
        }
        for (app, assignment) in self.planned.remove(&at).unwrap_or_default() {
            self.leave(&assignment.node, &assignment.shape, &assignment.devices);
            self.recharge(app, &assignment.shape.demand, -1);
        }
        self.freed.sort_unstable();
        self.freed.dedup();
        true
    }

    fn leave(&mut self, node: &Node, shape: &Shape, devices: &Devices) {
        if self.follows_nodes {
            self.overlay.add(node, shape, devices, Occupancy::Placed, -1);
            self.freed.push(node.id);
        }
    }

    /// Charges for so many more of an app's tasks, or fewer.
    fn recharge(&mut self, app: AppId, demand: &Demand, tasks: i64) {
        self.reads += READS_PER_START_OR_END * tasks.unsigned_abs() as usize;
        let info = self.accounting.app(app);
        let chain = info.chain;
        let staying = i64::from(info.charged) - info.leaving[ResourceId::SLOTS];
        let charged = self.charged.entry(app).or_insert(staying);
        let was_running = *charged > 0;
        *charged += tasks;
        let places = i64::from(info.app.counts_towards_max_apps());
        let fewer_apps = places * (i64::from(was_running) - i64::from(*charged > 0));
        for (account, _) in self.accounting.accounts().of(chain) {
            let (relief, apps) = self.relief.entry(account).or_default();
            demand
                .amounts()
                .for_each(|(r, amount)| relief[r] = relief[r].saturating_sub(tasks * amount));
            *apps += fewer_apps;
        }
    }
}
