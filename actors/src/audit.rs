//! The one audit: recomputes every total from the allocations that the Nodes hold, and compares it
//! with what the index and each other actor believe.

use std::fmt::Debug;
use std::sync::Arc;

use crossbeam::channel::Sender;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::index::NodeIndex;
use crate::model::{
    App, AppId, Devices, Ledger, LimitName, Node, NodeId, QueueId, QueuePath, ResourceSet,
    Resources, Room, Scope, Seq, Shape, Tenancy,
};
use crate::partition::Loans;

/// Two accounts disagree. That is a fault in the scheduler, never in its input.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("audit failed: {0}")]
pub struct AuditError(pub(crate) String);

/// Asks an actor for its account.
#[derive(Clone)]
pub(crate) struct Audit(pub Sender<Account>);

impl Audit {
    pub fn answer(&self, account: Account) {
        self.0.send(account).expect("the engine waits for every account");
    }
}

pub(crate) enum Account {
    Partition(PartitionAccount),
    Queue(QueueId, Ledger),
    App(AppAccount),
    Node(NodeAccount),
}

#[derive(Default)]
pub(crate) struct PartitionAccount {
    pub meters: Vec<MeterAccount>,
    pub waiting: FxHashMap<AppId, u64>,
    pub bookings: Vec<Booking>,
    pub tenants: usize,
    pub capacity: Resources,
    /// An app that is parked although nothing blocks it.
    pub overlooked: Option<AppId>,
    /// Whether the counters of the rules between tasks differ from the tasks.
    pub miscounted: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct MeterAccount {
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

pub(crate) struct AppAccount {
    pub app: Arc<App>,
    pub waiting: u64,
    /// The waiting tasks that it has put in line.
    pub offered: u64,
    /// In order, each with whether it has been told to stop.
    pub running: Vec<(Seq, bool)>,
}

pub(crate) struct NodeAccount {
    pub node: Arc<Node>,
    pub capacity: Box<Resources>,
    pub drained: bool,
    pub resized: bool,
    pub tenancies: Vec<Tenancy>,
}

/// The accounts of one partition's actors.
#[derive(Default)]
pub(crate) struct Books {
    partition: PartitionAccount,
    queues: Vec<(QueueId, Ledger)>,
    apps: Vec<AppAccount>,
    nodes: Vec<NodeAccount>,
}

impl FromIterator<Account> for Books {
    fn from_iter<I: IntoIterator<Item = Account>>(accounts: I) -> Self {
        let mut books = Self::default();
        for account in accounts {
            match account {
                Account::Partition(partition) => books.partition = partition,
                Account::Queue(id, ledger) => books.queues.push((id, ledger)),
                Account::App(app) => books.apps.push(app),
                Account::Node(node) => books.nodes.push(node),
            }
        }
        books
    }
}

impl Books {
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
            &self.partition.tenants,
            &self.tenancies().count(),
        )?;
        let capacity =
            self.nodes.iter().fold(Resources::ZERO, |sum, n| sum.saturating_add(&n.capacity));
        agree("the capacity", "the partition", &self.partition.capacity, &capacity)?;
        if self.partition.miscounted {
            return Err(AuditError("the counts of neighbouring tasks have drifted".into()));
        }
        self.audit_apps()?;
        self.audit_ledgers()?;
        self.audit_meters()
    }

    fn tenancies(&self) -> impl Iterator<Item = &Tenancy> {
        self.nodes.iter().flat_map(|node| &node.tenancies)
    }

    fn audit_apps(&self) -> Result<(), AuditError> {
        let mut running: FxHashMap<AppId, Vec<Seq>> = FxHashMap::default();
        for tenancy in self.tenancies() {
            running.entry(tenancy.app.id).or_default().push(tenancy.placement);
        }
        let mut in_line = self.partition.waiting.clone();
        for AppAccount { app, offered, running: believed, .. } in &self.apps {
            let mut on_nodes = running.remove(&app.id).unwrap_or_default();
            on_nodes.sort_unstable();
            let believed: Vec<_> = believed.iter().map(|&(placement, _)| placement).collect();
            agree("the running tasks", app.name(), &believed, &on_nodes)?;
            agree("the waiting tasks", app.name(), offered, &in_line.remove(&app.id).unwrap_or(0))?;
            if self.partition.overlooked == Some(app.id) {
                return Err(AuditError(format!("{} waits although it could run", app.name())));
            }
        }
        match running.keys().chain(in_line.keys()).next() {
            Some(app) => Err(AuditError(format!("{app:?} has ended but still has tasks"))),
            None => Ok(()),
        }
    }

    fn audit_ledgers(&self) -> Result<(), AuditError> {
        let mut ledgers: FxHashMap<QueueId, Ledger> = FxHashMap::default();
        for tenancy in self.tenancies() {
            let ledger = ledgers.entry(tenancy.app.queue_id).or_default();
            let lent = tenancy.is_opportunistic();
            tenancy.shape.demand.add_to(if lent { &mut ledger.lent } else { &mut ledger.used });
            ledger.opportunistic += u64::from(lent);
            ledger.running += 1;
        }
        for account in &self.apps {
            let ledger = ledgers.entry(account.app.queue_id).or_default();
            ledger.waiting += account.waiting;
            ledger.apps += 1;
        }
        self.queues.iter().try_for_each(|(leaf, believed)| {
            agree(
                "the ledger",
                &format!("{leaf:?}"),
                believed,
                &ledgers.remove(leaf).unwrap_or_default(),
            )
        })
    }

    /// Goes by names alone: what counts towards a meter is whatever its user or group has in its queue.
    fn audit_meters(&self) -> Result<(), AuditError> {
        let stopping: FxHashSet<Seq> = self
            .apps
            .iter()
            .flat_map(|app| &app.running)
            .filter(|run| run.1)
            .map(|run| run.0)
            .collect();
        let running = self.tenancies().map(|task| {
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
        for AppAccount { app, .. } in &self.apps {
            let Some(sums) = by_app.get(&app.id) else { continue };
            let owner = &app.request.owner;
            let groups = owner.groups.iter().cloned().map(Scope::Group);
            let scopes: FxHashSet<_> =
                groups.chain([Scope::Queue, Scope::User(owner.user.clone())]).collect();
            for queue in app.queue.ancestors().chain([app.queue.clone()]) {
                for scope in &scopes {
                    let total = totals.entry((queue.clone(), scope.clone())).or_default();
                    total.iter_mut().zip(sums).for_each(|((total, _), sums)| total.add(sums));
                    total[usize::from(sums[0].used == Resources::ZERO)].1 += 1;
                }
            }
        }
        self.partition.meters.iter().try_for_each(|kept| {
            let name = kept.name.clone();
            let total = totals.get(&(name.queue.clone(), name.scope.clone())).cloned();
            let [(Loans { used, leaving }, apps), (loans, borrowers)] = total.unwrap_or_default();
            let recomputed = MeterAccount { name, used, leaving, apps, loans, borrowers };
            agree("the charge", kept.name.queue.as_str(), kept, &recomputed)
        })
    }
}

fn audit_node(
    account: &NodeAccount,
    bookings: &[&Booking],
    index: &NodeIndex,
    kinds: ResourceSet,
) -> Result<(), AuditError> {
    let name = &account.node.name;
    let stored = index.read(account.node.id);
    let mut stored = stored.ok_or_else(|| AuditError(format!("{name} is not in the index")))?;
    bookings.iter().for_each(|booking| stored.give(&booking.shape.demand, &booking.devices));
    agree("being open", name, &stored.is_open(), &!account.drained)?;
    // Giving every task back must leave exactly an empty node.
    let mut emptied = stored.clone();
    for tenancy in account.tenancies.iter().filter(|task| !task.is_opportunistic()) {
        emptied.give(&tenancy.shape.demand, &tenancy.devices);
    }
    agree("the room", name, emptied.free(), &*account.capacity)?;
    let devices =
        |room: &Room| kinds.iter().flat_map(|kind| room.device_room(kind)).collect::<Vec<_>>();
    agree("the devices", name, &devices(&emptied), &devices(&Room::new(*account.capacity, kinds)))?;

    let overbooked = !account.resized && stored.free().iter().any(|(_, free)| free < 0);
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
