//! Parts of the state for unit tests, without a Partition around them. Amounts are of cpu.

use std::sync::Arc;
use std::time::Duration;

use super::{
    Accounting, AdmissionTerms, Assignment, BackfillHold, BackfillHolds, Claims, ClassId, HoldTurn,
    NodeCache, Occupancy, Pending, PendingApp, RequestClass,
};
use crate::index::{NodeIndex, Writer};
use crate::model::{
    Allocation, App, AppId, AppRequest, Bound, Demand, Devices, Identity, Node, NodeId, NodePolicy,
    NodeResources, QueueConfig, QueueId, QueuePath, Quota, ResourceId, ResourceSet, Resources,
    RunningTaskId, Shape, ShapeId, TaskId, Time, UNLIMITED, Usage,
};
use crate::policy::node_score;

pub fn cpu(amount: i64) -> Resources {
    Resources::ZERO.with(ResourceId::CPU, amount)
}

pub fn quota(amount: i64) -> Quota {
    [(ResourceId::CPU, Bound::Amount(amount))].into_iter().collect()
}

pub fn seconds(count: u64) -> Time {
    Time::ZERO + Duration::from_secs(count)
}

pub fn queue(path: &str) -> QueueConfig {
    QueueConfig::new(QueuePath::new(path))
}

pub fn shape(amount: i64) -> Shape {
    let demand = Demand::new(cpu(amount).with(ResourceId::SLOTS, 1), ResourceSet::EMPTY);
    Shape::unconstrained(ShapeId(amount as u64), demand)
}

/// A node that a resource manager looks after.
pub fn node(id: u32) -> Node {
    Node {
        id: NodeId(id),
        name: format!("node-{id}").into(),
        partition: "default".into(),
        labels: Default::default(),
        runs_commands: false,
        overcommit: true,
    }
}

/// The nodes, with the index in which they are claimed.
pub struct Nodes {
    pub cache: NodeCache,
    pub claims: Claims,
    writer: Writer,
}

impl Nodes {
    pub fn of(cpus: &[i64]) -> Self {
        let index = NodeIndex::new(64, node_score::bucket_of(NodePolicy::Pack));
        let mut nodes = Self {
            claims: Claims::new(&index, NodePolicy::Pack),
            writer: index.writer(),
            cache: NodeCache::new(index),
        };
        for (id, &amount) in (0..).zip(cpus) {
            nodes.add(node(id), amount);
        }
        nodes
    }

    pub fn add(&mut self, node: Node, amount: i64) {
        let capacity = cpu(amount).with(ResourceId::SLOTS, UNLIMITED);
        self.writer.insert(node.id, NodeResources::new(capacity, ResourceSet::EMPTY));
        self.claims.freed(node.id);
        self.cache.update(Arc::new(node), Some(Box::new(capacity)));
    }

    /// Does the Node's part of a release. The claims are not told.
    pub fn release_in_index(&mut self, Assignment { node, shape, devices }: &Assignment) {
        self.writer.release(node.id, &shape.demand, devices);
    }

    pub fn occupy(&mut self, id: u32, shape: Shape) -> Assignment {
        let node = Arc::clone(self.cache.node(NodeId(id)).expect("the node is there"));
        let assignment = Assignment { node, shape: Arc::new(shape), devices: Devices::new() };
        self.cache.register(&assignment.shape);
        self.claims.book(&assignment);
        self.cache.arrive(&assignment.shape, NodeId(id), Occupancy::Placed);
        assignment
    }
}

/// The accounts of a root and its leaves, which are numbered from 1.
pub struct Queues {
    pub accounting: Accounting,
    pub holds: BackfillHolds,
    apps: u32,
}

impl Queues {
    pub fn new(root: QueueConfig, leaves: Vec<QueueConfig>) -> Self {
        let mut accounting = Accounting::default();
        accounting.configure_queue(QueueId::ROOT, None, Arc::new(root));
        for (id, leaf) in (1..).zip(leaves) {
            accounting.configure_queue(QueueId(id), Some(QueueId::ROOT), Arc::new(leaf));
        }
        accounting.set_capacity(cpu(100));
        Self { accounting, holds: BackfillHolds::default(), apps: 0 }
    }

    pub fn with_leaves(leaves: Vec<QueueConfig>) -> Self {
        Self::new(queue("root"), leaves)
    }

    pub fn open(&mut self, leaf: u32, change: impl FnOnce(&mut AppRequest)) -> Arc<App> {
        self.apps += 1;
        let owner = Arc::new(Identity { user: "user-a".into(), groups: Vec::new() });
        let mut request = AppRequest::new(format!("app-{}", self.apps).into(), owner, Vec::new());
        change(&mut request);
        let queue = self.accounting.tree()[QueueId(leaf)].config.path.clone();
        let app = Arc::new(App {
            id: AppId(self.apps.into()),
            number: AppId(self.apps.into()).number(),
            request,
            queue,
            queue_id: QueueId(leaf),
            submitted_at: Time::ZERO,
        });
        self.accounting.open(&app, Duration::ZERO);
        app
    }

    /// Starts a guaranteed task at time 0.
    pub fn run(&mut self, app: &Arc<App>, assignment: Assignment) -> RunningTaskId {
        let allocation = self.allocation(app, assignment, None);
        self.accounting.charge(app.id, &allocation.shape.demand, 1);
        self.accounting.start_task(allocation, Time::ZERO, false)
    }

    pub fn lend(&mut self, app: &Arc<App>, amount: i64) -> RunningTaskId {
        let assignment = Assignment {
            node: Arc::new(node(0)),
            shape: Arc::new(shape(amount)),
            devices: Devices::new(),
        };
        let allocation = self.allocation(app, assignment, Some(Box::new(Usage::of(&cpu(amount)))));
        self.accounting.lend(allocation, Time::ZERO)
    }

    fn allocation(
        &self,
        app: &Arc<App>,
        Assignment { node, shape, devices }: Assignment,
        loan: Option<Box<Usage>>,
    ) -> Arc<Allocation> {
        let task = TaskId(self.accounting.running().len() as u32);
        Arc::new(Allocation {
            app: Arc::clone(app),
            attempt: 1,
            task,
            node,
            shape,
            devices,
            locality: None,
            loan,
        })
    }

    pub fn terms(&self, app: &App) -> AdmissionTerms {
        AdmissionTerms::of(self.accounting.app(app.id), &self.accounting)
    }

    /// As if the app's class had taken the hold in its turn.
    pub fn hold(&mut self, hold: BackfillHold, nodes: &Nodes) {
        let rank = self.accounting.app(hold.app.id).filed_rank(self.accounting.capacity());
        let turn = HoldTurn { class: ClassId::FIRST, place: (rank, 0), judge_at: Time::NEVER };
        self.holds.add(hold, turn, &nodes.cache);
    }

    /// The class of one pending task of the app.
    pub fn class(&mut self, app: &Arc<App>, amount: i64) -> RequestClass {
        let rank = self.accounting.app(app.id).filed_rank(self.accounting.capacity());
        let pending_app = PendingApp {
            eligible_since: app.submitted_at,
            app,
            terms: self.terms(app),
            rank,
            user_share: Default::default(),
            since: Time::ZERO,
            clock: None,
        };
        let mut pending = Pending::default();
        pending.add_tasks(&mut self.accounting.tree, pending_app, &Arc::new(shape(amount)), 0..1);
        pending.classes().next().expect("a task was added").clone()
    }
}
