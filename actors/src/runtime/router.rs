//! Delivers messages among the actors of one partition, by id.

use std::sync::{Arc, OnceLock};

use actix::{Addr, Handler};
use crossbeam::atomic::AtomicCell;
use crossbeam::utils::CachePadded;
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;

use super::{Envelope, EventBuffer, InFlight};
use crate::application::ApplicationActor;
use crate::batcher::Batcher;
use crate::model::{AppId, Cause, NodeId, QueueId, TaskAttempt, Time};
use crate::node::NodeActor;
use crate::partition::{Alarm, PartitionActor};
use crate::queue::QueueActor;

/// What all partitions have in common.
#[derive(Debug, Default)]
pub(crate) struct Shared {
    pub events_out: EventBuffer,
    pub in_flight: Arc<InFlight>,
    /// Set by the engine between steps, so a whole step happens at one instant.
    pub now: AtomicCell<Time>,
}

/// Only the engine changes the addresses, between steps. Actors hold ids instead of addresses
/// because cloning an address allocates.
#[derive(Debug)]
pub(crate) struct Router {
    shared: Arc<Shared>,
    pub partition: OnceLock<Addr<PartitionActor>>,
    pub batcher: OnceLock<Addr<Batcher>>,
    pub queues: RwLock<FxHashMap<QueueId, Addr<QueueActor>>>,
    pub apps: RwLock<FxHashMap<AppId, Addr<ApplicationActor>>>,
    /// By id. Batches come in that order, and so read it from front to back.
    nodes: RwLock<Vec<Option<Addr<NodeActor>>>>,
    /// Written by the Partition, and read by the engine between steps.
    pub round_requests: Mutex<RoundRequest>,
    /// Tasks whose room is free, until the Partition is told. Many Nodes share one message this way.
    pub freed: CachePadded<Mutex<Vec<(TaskAttempt, Cause)>>>,
}

/// What a Partition asks of the engine.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RoundRequest {
    pub round: bool,
    /// Its next round must not run beside new input.
    pub exclusive: bool,
    pub alarm: Alarm,
}

impl Router {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            partition: OnceLock::new(),
            batcher: OnceLock::new(),
            freed: CachePadded::default(),
            queues: RwLock::default(),
            apps: RwLock::default(),
            nodes: RwLock::default(),
            round_requests: Mutex::default(),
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

    pub fn to_partition<M: Send + 'static>(&self, message: M)
    where
        PartitionActor: Handler<Envelope<M>>,
    {
        let address = self.partition.get().expect("the partition starts first");
        address.do_send(self.envelope(message));
    }

    pub fn to_batcher<M: Send + 'static>(&self, message: M)
    where
        Batcher: Handler<Envelope<M>>,
    {
        let address = self.batcher.get().expect("the courier starts with its partition");
        address.do_send(self.envelope(message));
    }

    pub fn to_queue<M: Send + 'static>(&self, queue: QueueId, message: M)
    where
        QueueActor: Handler<Envelope<M>>,
    {
        self.queues.read()[&queue].do_send(self.envelope(message));
    }

    pub fn to_app<M: Send + 'static>(&self, app: AppId, message: M)
    where
        ApplicationActor: Handler<Envelope<M>>,
    {
        self.apps.read()[&app].do_send(self.envelope(message));
    }

    pub fn to_node<M: Send + 'static>(&self, node: NodeId, message: M)
    where
        NodeActor: Handler<Envelope<M>>,
    {
        let nodes = self.nodes.read();
        nodes[node.index()].as_ref().expect("the node is there").do_send(self.envelope(message));
    }

    /// With `None`, the node's actor stops.
    pub fn address_node(&self, node: NodeId, address: Option<Addr<NodeActor>>) {
        let mut nodes = self.nodes.write();
        if nodes.len() <= node.index() {
            nodes.resize_with(node.index() + 1, || None);
        }
        nodes[node.index()] = address;
    }

    /// To the Partition, and to every Queue, Application and Node.
    pub fn to_all<M: Clone + Send + 'static>(&self, message: M)
    where
        PartitionActor: Handler<Envelope<M>>,
        QueueActor: Handler<Envelope<M>>,
        ApplicationActor: Handler<Envelope<M>>,
        NodeActor: Handler<Envelope<M>>,
    {
        self.to_partition(message.clone());
        self.queues.read().values().for_each(|to| to.do_send(self.envelope(message.clone())));
        self.apps.read().values().for_each(|to| to.do_send(self.envelope(message.clone())));
        self.nodes
            .read()
            .iter()
            .flatten()
            .for_each(|to| to.do_send(self.envelope(message.clone())));
    }

    pub fn envelope<M>(&self, message: M) -> Envelope<M> {
        self.shared.in_flight.envelope(message)
    }
}
