//! The one audit: recomputes every total from the allocations that the Nodes hold, and compares it
//! with what the index and each other actor believe.

use std::fmt::Debug;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::index::NodeIndex;
use crate::model::{
    App, AppId, CoOwners, Devices, LimitName, Loans, Node, NodeId, NodeResources, QueueId,
    QueuePath, QueueUsage, ResourceSet, Resources, Scope, Seq, Shape, TaskAttempt,
};

/// Two accounts disagree. That is a fault in the scheduler, never in its input.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("audit failed: {0}")]
pub struct AuditError(pub(crate) String);

pub(crate) enum AuditReport {
    Partition(PartitionReport),
    /// A Queue's usage, and for each app with tasks that are not eligible, how many those are.
    Queue(QueueId, QueueUsage, Vec<(AppId, u64)>),
    App(AppReport),
    Node(NodeReport),
}

#[derive(Default)]
pub(crate) struct PartitionReport {
    pub accounts: Vec<QuotaReport>,
    pub co_owners: FxHashMap<AppId, CoOwners>,
    pub waiting: FxHashMap<AppId, u64>,
    /// What each user of a `fair` leaf is charged there.
    pub shares: Vec<(LimitName, Resources)>,
    pub bookings: Vec<Booking>,
    pub running_tasks: usize,
    pub capacity: Resources,
    /// An app that is parked although nothing blocks it.
    pub overlooked: Option<AppId>,
    /// A queue whose parked work is filed under a rank that it no longer has.
    pub misranked: Option<QueuePath>,
    /// Whether the counters of the rules between tasks differ from the tasks.
    pub miscounted: bool,
    /// A node on which the Partition counts other tasks than the index does.
    pub misbooked: Option<NodeId>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct QuotaReport {
    pub name: LimitName,
    pub used: Resources,
    pub leaving: Resources,
    pub apps: u32,
    pub loans: Loans,
    pub borrowers: u32,
}

/// Room that is booked ahead of an eviction.
pub(crate) struct Booking {
    pub app: AppId,
    pub node: NodeId,
    pub shape: Arc<Shape>,
    pub devices: Devices,
}

pub(crate) struct AppReport {
    pub app: Arc<App>,
    pub waiting: u64,
    /// False if none of its waiting tasks may be in line.
    pub may_offer: bool,
    /// In order, each with whether it has been told to stop.
    pub running: Vec<(Seq, bool)>,
}

pub(crate) struct NodeReport {
    pub node: Arc<Node>,
    pub capacity: Box<Resources>,
    pub drained: bool,
    pub resized: bool,
    pub attempts: Vec<TaskAttempt>,
}

/// The accounts of one partition's actors.
#[derive(Default)]
pub(crate) struct Reports {
    partition: PartitionReport,
    queues: Vec<(QueueId, QueueUsage)>,
    withheld: FxHashMap<AppId, u64>,
    apps: Vec<AppReport>,
    nodes: Vec<NodeReport>,
}

impl FromIterator<AuditReport> for Reports {
    fn from_iter<I: IntoIterator<Item = AuditReport>>(accounts: I) -> Self {
        let mut reports = Self::default();
        for audit_report in accounts {
            match audit_report {
                AuditReport::Partition(partition) => reports.partition = partition,
                AuditReport::Queue(id, usage, withheld) => {
                    reports.queues.push((id, usage));
                    reports.withheld.extend(withheld);
                }
                AuditReport::App(app) => reports.apps.push(app),
                AuditReport::Node(node) => reports.nodes.push(node),
            }
        }
        reports
    }
}

impl Reports {
    pub fn audit(&self, index: &NodeIndex, device_kinds: ResourceSet) -> Result<(), AuditError> {
        let mut bookings: FxHashMap<NodeId, Vec<&Booking>> = FxHashMap::default();
        self.partition
            .bookings
            .iter()
            .for_each(|booking| bookings.entry(booking.node).or_default().push(booking));
        for node in &self.nodes {
            audit_node(
                node,
                &bookings.remove(&node.node.id).unwrap_or_default(),
                index,
                device_kinds,
            )?;
        }
        agree(
            "the running tasks",
            "the partition",
            &self.partition.running_tasks,
            &self.attempts().count(),
        )?;
        let capacity =
            self.nodes.iter().fold(Resources::ZERO, |sum, n| sum.saturating_add(&n.capacity));
        agree("the capacity", "the partition", &self.partition.capacity, &capacity)?;
        if self.partition.miscounted {
            return Err(AuditError("the counts of neighbouring tasks have drifted".into()));
        }
        if let Some(node) = self.partition.misbooked {
            return Err(AuditError(format!("the partition has miscounted the tasks on {node:?}")));
        }
        if let Some(queue) = &self.partition.misranked {
            return Err(AuditError(format!("the parked work of {queue} is out of order")));
        }
        self.audit_apps()?;
        self.audit_queue_usage()?;
        self.audit_quotas()
    }

    fn attempts(&self) -> impl Iterator<Item = &TaskAttempt> {
        self.nodes.iter().flat_map(|node| &node.attempts)
    }

    fn audit_apps(&self) -> Result<(), AuditError> {
        let mut running: FxHashMap<AppId, Vec<Seq>> = FxHashMap::default();
        for attempt in self.attempts() {
            running.entry(attempt.app.id).or_default().push(attempt.placement);
        }
        let mut in_line = self.partition.waiting.clone();
        for AppReport { app, waiting, may_offer, running: believed } in &self.apps {
            let mut on_nodes = running.remove(&app.id).unwrap_or_default();
            on_nodes.sort_unstable();
            let believed: Vec<_> = believed.iter().map(|&(placement, _)| placement).collect();
            agree("the running tasks", app.name(), &believed, &on_nodes)?;
            let offered = in_line.remove(&app.id).unwrap_or(0);
            let withheld = self.withheld.get(&app.id).unwrap_or(&0);
            agree("the waiting tasks", app.name(), waiting, &(offered + withheld))?;
            let max = app.request.max_running.map_or(u64::MAX, u64::from);
            if offered > 0 && (!may_offer || offered + on_nodes.len() as u64 > max) {
                return Err(AuditError(format!("{} has ineligible tasks in line", app.name())));
            }
            if self.partition.overlooked == Some(app.id) {
                return Err(AuditError(format!("{} waits although it could run", app.name())));
            }
        }
        match running.keys().chain(in_line.keys()).next() {
            Some(app) => Err(AuditError(format!("{app:?} has ended but still has tasks"))),
            None => Ok(()),
        }
    }

    fn audit_queue_usage(&self) -> Result<(), AuditError> {
        let mut queue_usage: FxHashMap<QueueId, QueueUsage> = FxHashMap::default();
        for attempt in self.attempts() {
            let usage = queue_usage.entry(attempt.app.queue_id).or_default();
            let lent = attempt.is_opportunistic();
            attempt.shape.demand.add_to(if lent { &mut usage.lent } else { &mut usage.used });
            usage.opportunistic += u64::from(lent);
            usage.running += 1;
        }
        for audit_report in &self.apps {
            let usage = queue_usage.entry(audit_report.app.queue_id).or_default();
            usage.waiting += audit_report.waiting;
            usage.apps += 1;
        }
        self.queues.iter().try_for_each(|(leaf, believed)| {
            agree(
                "the ledger",
                &format!("{leaf:?}"),
                believed,
                &queue_usage.remove(leaf).unwrap_or_default(),
            )
        })
    }

    /// Goes by names alone: what counts towards an account is whatever its user or group has in its queue.
    fn audit_quotas(&self) -> Result<(), AuditError> {
        let stopping: FxHashSet<Seq> = self
            .apps
            .iter()
            .flat_map(|app| &app.running)
            .filter(|run| run.1)
            .map(|run| run.0)
            .collect();
        let running = self.attempts().map(|task| {
            (task.app.id, &task.shape, task.is_opportunistic(), stopping.contains(&task.placement))
        });
        let booked = self.partition.bookings.iter().map(|one| (one.app, &one.shape, false, false));
        // Both ledgers have the same two sums: guaranteed first.
        let mut by_app: FxHashMap<AppId, [Loans; 2]> = FxHashMap::default();
        for (app, shape, lent, stopping) in running.chain(booked) {
            let sums = &mut by_app.entry(app).or_default()[usize::from(lent)];
            shape.demand.add_to(&mut sums.used);
            stopping.then(|| shape.demand.add_to(&mut sums.leaving));
        }
        let mut totals: FxHashMap<(QueuePath, Scope), [(Loans, u32); 2]> = FxHashMap::default();
        let mut shares: FxHashMap<LimitName, Resources> = FxHashMap::default();
        for AppReport { app, .. } in &self.apps {
            let Some(sums) = by_app.get(&app.id) else { continue };
            if !self.partition.shares.is_empty() {
                let scope = Scope::User(app.request.owner.user.clone());
                let used = shares.entry(LimitName { queue: app.queue.clone(), scope }).or_default();
                *used = used.saturating_add(&sums[0].used);
            }
            let namespace = app.request.namespace().map(|name| Scope::Namespace(name.into()));
            let mut scopes: FxHashSet<_> = namespace.into_iter().chain([Scope::Queue]).collect();
            let co_owners = self.partition.co_owners.get(&app.id).into_iter().flatten();
            for owner in co_owners.chain([&app.request.owner]) {
                scopes.insert(Scope::User(owner.user.clone()));
                scopes.extend(owner.groups.iter().cloned().map(Scope::Group));
            }
            for queue in app.queue.ancestors().chain([app.queue.clone()]) {
                for scope in &scopes {
                    let total = totals.entry((queue.clone(), scope.clone())).or_default();
                    total.iter_mut().zip(sums).for_each(|((total, _), sums)| total.add(sums));
                    if sums[0].used == Resources::ZERO {
                        total[1].1 += 1;
                    } else if app.counts_towards_max_apps() {
                        total[0].1 += 1;
                    }
                }
            }
        }
        for (name, kept) in &self.partition.shares {
            agree(
                "a user's share",
                name.queue.as_str(),
                kept,
                &shares.remove(name).unwrap_or_default(),
            )?;
        }
        self.partition.accounts.iter().try_for_each(|kept| {
            let name = kept.name.clone();
            let total = totals.get(&(name.queue.clone(), name.scope.clone())).cloned();
            let [(Loans { used, leaving }, apps), (loans, borrowers)] = total.unwrap_or_default();
            let recomputed = QuotaReport { name, used, leaving, apps, loans, borrowers };
            agree("the charge", kept.name.queue.as_str(), kept, &recomputed)
        })
    }
}

fn audit_node(
    audit_report: &NodeReport,
    bookings: &[&Booking],
    index: &NodeIndex,
    kinds: ResourceSet,
) -> Result<(), AuditError> {
    let name = &audit_report.node.name;
    let stored = index.read(audit_report.node.id);
    let mut stored = stored.ok_or_else(|| AuditError(format!("{name} is not in the index")))?;
    bookings.iter().for_each(|booking| stored.give(&booking.shape.demand, &booking.devices));
    agree("being open", name, &stored.is_open(), &!audit_report.drained)?;
    if audit_report.attempts.len() > 1
        && audit_report.attempts.iter().any(|task| task.shape.demand.is_exclusive())
    {
        return Err(AuditError(format!("an exclusive task shares {name}")));
    }
    // Giving every task back must leave exactly an empty node.
    let mut emptied = stored.clone();
    for attempt in audit_report.attempts.iter().filter(|task| !task.is_opportunistic()) {
        emptied.give(&attempt.shape.demand, &attempt.devices);
    }
    agree("having an exclusive task", name, &emptied.has_exclusive_task(), &false)?;
    agree("the room", name, emptied.free(), &*audit_report.capacity)?;
    agree("the described devices in use", name, &emptied.taken_more_than(0), &0)?;
    // An adopted task takes its pinned devices whoever has them.
    let selections = audit_report.attempts.iter().filter_map(|task| task.shape.demand.selection());
    let pinned = selections.fold(0, |all, selection| all | selection.pinned);
    agree("the shared described devices", name, &(stored.taken_more_than(1) & !pinned), &0)?;
    let devices = |resources: &NodeResources| {
        kinds.iter().flat_map(|kind| resources.free_by_device(kind)).collect::<Vec<_>>()
    };
    agree(
        "the devices",
        name,
        &devices(&emptied),
        &devices(&NodeResources::new(*audit_report.capacity, kinds)),
    )?;

    let overbooked = !audit_report.resized && stored.free().iter().any(|(_, free)| free < 0);
    if overbooked || devices(&stored).iter().any(|&(_, free)| free < 0) {
        return Err(AuditError(format!("{name} is overbooked")));
    }
    Ok(())
}

fn agree<T: PartialEq + Debug>(
    what: &str,
    of: &str,
    kept: &T,
    recomputed: &T,
) -> Result<(), AuditError> {
    if kept == recomputed {
        return Ok(());
    }
    Err(AuditError(format!("{what} of {of}: kept as {kept:?}, recomputed as {recomputed:?}")))
}
