//! The one audit: recomputes every total from the allocations that the Nodes hold, and compares it
//! with what the index and each other actor believe.

use std::fmt::Debug;
use std::sync::Arc;

use crossbeam::channel::Sender;
use rustc_hash::FxHashMap;

use crate::index::NodeIndex;
use crate::model::{
    App, AppId, Ledger, Node, QueueId, QueuePath, ResourceSet, Resources, Room, Seq, Tenancy,
};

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
    pub queues: FxHashMap<QueueId, BranchAccount>,
    pub waiting: FxHashMap<AppId, u64>,
    pub capacity: Resources,
    /// An app that is parked although nothing blocks it.
    pub overlooked: Option<AppId>,
}

pub(crate) struct BranchAccount {
    pub path: QueuePath,
    pub parent: Option<QueueId>,
    pub used: Resources,
}

pub(crate) struct AppAccount {
    pub app: Arc<App>,
    pub waiting: u64,
    /// In order.
    pub running: Vec<Seq>,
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
        self.nodes.iter().try_for_each(|node| audit_node(node, index, device_kinds))?;
        let capacity =
            self.nodes.iter().fold(Resources::ZERO, |sum, n| sum.saturating_add(&n.capacity));
        agree("the capacity", "the partition", &self.partition.capacity, &capacity)?;
        self.audit_apps()?;
        self.audit_queues()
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
        for AppAccount { app, waiting, running: believed } in &self.apps {
            let mut on_nodes = running.remove(&app.id).unwrap_or_default();
            on_nodes.sort_unstable();
            agree("the running tasks", app.name(), believed, &on_nodes)?;
            agree("the waiting tasks", app.name(), waiting, &in_line.remove(&app.id).unwrap_or(0))?;
            if self.partition.overlooked == Some(app.id) {
                return Err(AuditError(format!("{} waits although it could run", app.name())));
            }
        }
        match running.keys().chain(in_line.keys()).next() {
            Some(app) => Err(AuditError(format!("{app:?} has ended but still has tasks"))),
            None => Ok(()),
        }
    }

    fn audit_queues(&self) -> Result<(), AuditError> {
        let branches = &self.partition.queues;
        let mut ledgers: FxHashMap<QueueId, Ledger> = FxHashMap::default();
        for tenancy in self.tenancies() {
            let ledger = ledgers.entry(tenancy.app.queue_id).or_default();
            tenancy.shape.demand.add_to(&mut ledger.used);
            ledger.running += 1;
        }
        for account in &self.apps {
            let ledger = ledgers.entry(account.app.queue_id).or_default();
            ledger.waiting += account.waiting;
            ledger.apps += 1;
        }
        let mut charged: FxHashMap<QueueId, Resources> = FxHashMap::default();
        for (leaf, believed) in &self.queues {
            let ledger = ledgers.remove(leaf).unwrap_or_default();
            agree("the ledger", branches[leaf].path.as_str(), believed, &ledger)?;
            for queue in std::iter::successors(Some(*leaf), |queue| branches[queue].parent) {
                let total = charged.entry(queue).or_default();
                *total = total.saturating_add(&ledger.used);
            }
        }
        branches.iter().try_for_each(|(id, branch)| {
            let used = charged.remove(id).unwrap_or_default();
            agree("the charge", branch.path.as_str(), &branch.used, &used)
        })
    }
}

fn audit_node(
    account: &NodeAccount,
    index: &NodeIndex,
    kinds: ResourceSet,
) -> Result<(), AuditError> {
    let name = &account.node.name;
    let stored = index.read(account.node.id);
    let stored = stored.ok_or_else(|| AuditError(format!("{name} is not in the index")))?;
    agree("being open", name, &stored.is_open(), &!account.drained)?;
    // Giving every task back must leave exactly an empty node.
    let mut emptied = stored.clone();
    for tenancy in &account.tenancies {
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
