//! Delivers letters among the actors of one partition, by id.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use actix::{Addr, Handler};
use crossbeam::atomic::AtomicCell;
use parking_lot::RwLock;
use rustc_hash::FxHashMap;

use super::{InFlight, Journal, Letter};
use crate::application::ApplicationActor;
use crate::model::{AppId, NodeId, QueueId, Time};
use crate::node::NodeActor;
use crate::partition::PartitionActor;
use crate::queue::QueueActor;

/// What all partitions have in common.
#[derive(Debug, Default)]
pub(crate) struct Shared {
    pub journal: Journal,
    pub in_flight: Arc<InFlight>,
    /// Set by the engine between steps, so a whole step happens at one instant.
    pub now: AtomicCell<Time>,
}

/// Only the engine changes the addresses, between steps. Actors hold ids instead of addresses
/// because cloning an address allocates.
#[derive(Debug)]
pub(crate) struct Post {
    shared: Arc<Shared>,
    pub partition: OnceLock<Addr<PartitionActor>>,
    pub queues: RwLock<FxHashMap<QueueId, Addr<QueueActor>>>,
    pub apps: RwLock<FxHashMap<AppId, Addr<ApplicationActor>>>,
    pub nodes: RwLock<FxHashMap<NodeId, Addr<NodeActor>>>,
    /// Written by the Partition, and read by the engine between steps.
    wants_round: AtomicBool,
}

impl Post {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            partition: OnceLock::new(),
            queues: RwLock::default(),
            apps: RwLock::default(),
            nodes: RwLock::default(),
            wants_round: AtomicBool::new(false),
        }
    }

    pub fn now(&self) -> Time {
        self.shared.now.load()
    }

    pub fn journal(&self) -> &Journal {
        &self.shared.journal
    }

    pub fn wants_round(&self) -> bool {
        self.wants_round.load(Ordering::Relaxed)
    }

    pub fn set_wants_round(&self, wanted: bool) {
        self.wants_round.store(wanted, Ordering::Relaxed);
    }

    pub fn to_partition<M: Send + 'static>(&self, message: M)
    where
        PartitionActor: Handler<Letter<M>>,
    {
        let address = self.partition.get().expect("the partition starts first");
        address.do_send(self.letter(message));
    }

    pub fn to_queue<M: Send + 'static>(&self, queue: QueueId, message: M)
    where
        QueueActor: Handler<Letter<M>>,
    {
        self.queues.read()[&queue].do_send(self.letter(message));
    }

    pub fn to_app<M: Send + 'static>(&self, app: AppId, message: M)
    where
        ApplicationActor: Handler<Letter<M>>,
    {
        self.apps.read()[&app].do_send(self.letter(message));
    }

    pub fn to_node<M: Send + 'static>(&self, node: NodeId, message: M)
    where
        NodeActor: Handler<Letter<M>>,
    {
        self.nodes.read()[&node].do_send(self.letter(message));
    }

    pub fn letter<M>(&self, message: M) -> Letter<M> {
        self.shared.in_flight.letter(message)
    }
}
