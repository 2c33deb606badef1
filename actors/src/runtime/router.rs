//! Delivers messages among the actors of one partition, by id.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, OnceLock};

use actix::Recipient;
use crossbeam::atomic::AtomicCell;
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;

use super::EventBuffer;
use super::barrier::{StepBarrier, Ticket};
use super::handoff::{Added, Handoff};
use crate::messages::{Inspection, RoundRequest, ToApp, ToBatcher, ToNode, ToPartition, ToQueue};
use crate::model::{AppId, Cause, NodeId, QueueId, TaskAttempt, Time};

/// So many freed tasks are told to the Partition without waiting for more, so that it works meanwhile.
const FREED_PER_MESSAGE: usize = 1024;

/// A message, which the step barrier counts until its handler has returned.
pub(crate) struct Envelope<M> {
    pub body: M,
    _ticket: Ticket,
}

impl<M> actix::Message for Envelope<M> {
    type Result = ();
}

/// An actor's address, typed by its messages alone.
pub(crate) type Mailbox<M> = Recipient<Envelope<M>>;

/// A Node's logic, which any thread can run.
pub(crate) trait NodeHandler: Send + Sync {
    fn handle(&self, router: &Router, message: ToNode);
}

pub(crate) struct NodeAddress {
    pub mailbox: Mailbox<ToNode>,
    /// The same that its actor runs.
    pub handler: Arc<dyn NodeHandler>,
}

impl fmt::Debug for NodeAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.mailbox.fmt(f)
    }
}

/// What all partitions have in common.
#[derive(Debug, Default)]
pub(crate) struct Shared {
    pub events_out: EventBuffer,
    pub barrier: Arc<StepBarrier>,
    /// Set by the engine between steps, so a whole step happens at one instant.
    pub now: AtomicCell<Time>,
    /// Set by the engine between steps, when every mailbox is empty, so no message passes another.
    /// In a small step the Nodes' threads stay asleep, since waking one costs more than its work: a
    /// Batcher runs beside the Partition, and whoever sends a Node a message handles it at once.
    pub is_small_step: AtomicCell<bool>,
}

/// Only the engine changes the addresses, between steps. Actors hold ids instead of addresses
/// because cloning an address allocates.
#[derive(Debug)]
pub(crate) struct Router {
    shared: Arc<Shared>,
    pub partition: OnceLock<Mailbox<ToPartition>>,
    pub batcher: OnceLock<Mailbox<ToBatcher>>,
    pub small_step_batcher: OnceLock<Mailbox<ToBatcher>>,
    pub queues: RwLock<FxHashMap<QueueId, Mailbox<ToQueue>>>,
    pub apps: RwLock<FxHashMap<AppId, Mailbox<ToApp>>>,
    /// Indexed by id. Batches come in that order, and so read it from front to back.
    nodes: RwLock<Vec<Option<NodeAddress>>>,
    /// Written by the Partition, and read by the engine between steps.
    pub round_requests: Mutex<RoundRequest>,
    /// When each Queue that has a delayed task must next be told the time.
    queue_alarms: Mutex<BTreeSet<(Time, QueueId)>>,
    /// Tasks whose resources are free in the index, until the Partition is told.
    freed: Handoff<(TaskAttempt, Cause)>,
}

impl Router {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            partition: OnceLock::new(),
            batcher: OnceLock::new(),
            small_step_batcher: OnceLock::new(),
            freed: Handoff::new(FREED_PER_MESSAGE),
            queues: RwLock::default(),
            apps: RwLock::default(),
            nodes: RwLock::default(),
            round_requests: Mutex::default(),
            queue_alarms: Mutex::default(),
        }
    }

    pub fn now(&self) -> Time {
        self.shared.now.load()
    }

    pub fn events_out(&self) -> &EventBuffer {
        &self.shared.events_out
    }

    pub fn wants_round(&self) -> bool {
        let round_requests = self.round_requests.lock();
        round_requests.round || round_requests.alarm.next() <= self.now()
    }

    pub fn move_queue_alarm(&self, queue: QueueId, from: Option<Time>, to: Option<Time>) {
        let mut alarms = self.queue_alarms.lock();
        if let Some(from) = from {
            alarms.remove(&(from, queue));
        }
        alarms.extend(to.map(|to| (to, queue)));
    }

    pub fn next_queue_alarm(&self) -> Option<Time> {
        self.queue_alarms.lock().first().map(|&(at, _)| at)
    }

    /// Tells each Queue whose alarm is due.
    pub fn ring_queue_alarms(&self) {
        let (alarms, now) = (self.queue_alarms.lock(), self.now());
        for &(_, queue) in alarms.iter().take_while(|&&(at, _)| at <= now) {
            self.to_queue(queue, ToQueue::Alarm);
        }
    }

    pub fn to_partition(&self, message: ToPartition) {
        let address = self.partition.get().expect("the partition starts first");
        address.do_send(self.envelope(message));
    }

    pub fn to_batcher(&self, message: ToBatcher) {
        let batcher =
            if self.shared.is_small_step.load() { &self.small_step_batcher } else { &self.batcher };
        let address = batcher.get().expect("the batcher starts with its partition");
        address.do_send(self.envelope(message));
    }

    pub fn to_queue(&self, queue: QueueId, message: ToQueue) {
        self.queues.read()[&queue].do_send(self.envelope(message));
    }

    pub fn to_app(&self, app: AppId, message: ToApp) {
        self.apps.read()[&app].do_send(self.envelope(message));
    }

    pub fn to_node(&self, node: NodeId, message: ToNode) {
        self.to_nodes([(node, message)]);
    }

    pub fn to_nodes(&self, messages: impl IntoIterator<Item = (NodeId, ToNode)>) {
        let (nodes, is_small_step) = (self.nodes.read(), self.shared.is_small_step.load());
        for (node, message) in messages {
            let address = nodes[node.index()].as_ref().expect("the node is there");
            if is_small_step {
                address.handler.handle(self, message);
            } else {
                address.mailbox.do_send(self.envelope(message));
            }
        }
    }

    /// Sets a Node's address. Dropping it with `None` stops the actor.
    pub fn address_node(&self, node: NodeId, address: Option<NodeAddress>) {
        let mut nodes = self.nodes.write();
        if nodes.len() <= node.index() {
            nodes.resize_with(node.index() + 1, || None);
        }
        nodes[node.index()] = address;
    }

    /// To the Partition, and to every Queue, Application and Node.
    pub fn inspect_all(&self, inspection: &Inspection) {
        self.to_partition(ToPartition::Inspect(inspection.clone()));
        self.inspect_queues(inspection);
        for app in self.apps.read().values() {
            app.do_send(self.envelope(ToApp::Inspect(inspection.clone())));
        }
        for node in self.nodes.read().iter().flatten() {
            node.mailbox.do_send(self.envelope(ToNode::Inspect(inspection.clone())));
        }
    }

    pub fn inspect_queues(&self, inspection: &Inspection) {
        for queue in self.queues.read().values() {
            queue.do_send(self.envelope(ToQueue::Inspect(inspection.clone())));
        }
    }

    /// For a Node that has given the resources of these tasks back to the index.
    pub fn report_freed(&self, tasks: impl IntoIterator<Item = (TaskAttempt, Cause)>) {
        match self.freed.add(tasks) {
            Added::First => self.to_batcher(ToBatcher::CollectFreed),
            Added::Joined => {}
            Added::Full(batch) => self.to_partition(ToPartition::Freed(batch)),
        }
    }

    /// For the Batcher, when it is told to.
    pub fn collect_freed(&self) {
        let batch = self.freed.collect();
        if !batch.is_empty() {
            self.to_partition(ToPartition::Freed(batch));
        }
    }

    pub fn envelope<M>(&self, message: M) -> Envelope<M> {
        Envelope { body: message, _ticket: self.shared.barrier.ticket() }
    }
}
