//! Starts the actors, and hands them their input.

use std::sync::Arc;

use crossbeam::channel;

use crate::application::{Application, ApplicationActor, Instructions};
use crate::audit::{Audit, AuditError, AuditReport, Reports};
use crate::batcher::Batcher;
use crate::duplicate::{Duplicate, PartitionSnapshot, State};
use crate::index::NodeIndex;
use crate::model::{
    App, Config, Node, NodeId, PartitionConfig, QueueId, QueuePath, QueueUsage, Time,
};
use crate::node::{Indexes, NodeActor, NodeOrder, NodeState};
use crate::partition::{Partition, PartitionActor, PartitionChange, Question, RunRound};
use crate::policy::node_score;
use crate::queue::{Admit, Queue, QueueActor};
use crate::registry::{PartitionNumber, Staged};
use crate::runtime::{Arbiters, RoundRequest, Router, Shared, ThreadAssignment};

#[derive(Debug)]
pub(super) struct ActorSystem {
    arbiters: Arbiters,
    partitions: Vec<(Arc<Router>, Indexes)>,
    shared: Arc<Shared>,
    pub config: Arc<Config>,
}

impl ActorSystem {
    pub fn new(config: Config, shared: Arc<Shared>) -> Self {
        let arbiters = Arbiters::new(config.tuning.threads);
        Self { arbiters, partitions: Vec::new(), shared, config: Arc::new(config) }
    }

    pub fn router(&self, partition: PartitionNumber) -> &Arc<Router> {
        &self.partitions[partition].0
    }

    pub fn wants_round(&self) -> bool {
        self.partitions.iter().any(|(router, _)| router.wants_round())
    }

    pub fn round_requests(&self) -> impl Iterator<Item = RoundRequest> {
        self.partitions.iter().map(|(router, _)| *router.round_requests.lock())
    }

    /// Between steps.
    pub fn ask<T: Send + 'static>(
        &self,
        partition: PartitionNumber,
        question: impl FnOnce(&Partition, Time) -> T + Send + 'static,
    ) -> T {
        let (reply, answer) = channel::bounded(1);
        self.router(partition).to_partition(Question(Box::new(move |state, now| {
            drop(reply.send(question(state, now)))
        })));
        self.wait();
        answer.try_recv().expect("the partition has answered")
    }

    pub fn start_round(&self, exclusive: bool) {
        for (router, _) in self.partitions.iter().filter(|(router, _)| router.wants_round()) {
            router.to_partition(RunRound { size: self.config.tuning.round_size, exclusive });
        }
    }

    /// Runs the actors until no message is left.
    pub fn wait(&self) {
        self.arbiters.run_until(self.shared.in_flight.quiet());
    }

    /// Returns the nodes that were told to leave. They need their addresses until the step ends.
    pub fn deliver(&mut self, staged: Staged) -> Vec<(PartitionNumber, NodeId)> {
        self.config = staged.config.unwrap_or_else(|| Arc::clone(&self.config));
        staged.new_partitions.iter().for_each(|config| self.start_partition(config));
        for (partition, change_partition) in staged.partition_changes {
            if let PartitionChange::Remove(queue) = change_partition {
                self.router(partition).queues.write().remove(&queue);
            }
            self.router(partition).to_partition(change_partition);
        }
        self.start_apps(staged.new_apps);
        // Apps first, so that a task reported to have ended is not also lost with its node.
        for (partition, app, instructions) in staged.instructions {
            self.router(partition).to_app(app, Instructions(instructions));
        }
        let mut departed = Vec::new();
        for (partition, node, order) in staged.node_orders {
            match order {
                NodeOrder::Join(..) => self.start_node(partition, &node),
                NodeOrder::Leave => departed.push((partition, node.id)),
                NodeOrder::Resize(..) | NodeOrder::SetDrained(_) => {}
            }
            self.router(partition).to_node(node.id, order);
        }
        for (partition, node, sample) in staged.samples {
            self.router(partition).to_node(node, sample);
        }
        departed
    }

    pub fn audit(&self) -> Result<(), AuditError> {
        self.partitions.iter().try_for_each(|(router, indexes)| {
            let (reply, accounts) = channel::unbounded();
            router.to_all(Audit(reply));
            self.wait();
            accounts
                .try_iter()
                .collect::<Reports>()
                .audit(&indexes.guaranteed, self.config.device_kinds)
        })
    }

    /// Each leaf that has had an app, with its own totals.
    pub fn queue_usage(&self, partition: PartitionNumber) -> Vec<(QueueId, QueueUsage)> {
        let (router, (reply, accounts)) = (self.router(partition), channel::unbounded());
        router
            .queues
            .read()
            .values()
            .for_each(|to| to.do_send(router.envelope(Audit(reply.clone()))));
        self.wait();
        let usage = |audit_report| match audit_report {
            AuditReport::Queue(id, usage) => (id, usage),
            _ => unreachable!("only queues were asked"),
        };
        accounts.try_iter().map(usage).collect()
    }

    /// Between steps.
    pub fn duplicate(&self) -> Vec<PartitionSnapshot> {
        let duplicate = |(router, own): &(Arc<Router>, Indexes)| {
            let (guaranteed, idle) = (own.guaranteed.duplicate(), own.idle.duplicate());
            let (indexes, (reply, states)) = (Indexes { guaranteed, idle }, channel::unbounded());
            router.to_all(Duplicate { indexes: indexes.clone(), reply });
            self.wait();
            PartitionSnapshot {
                indexes,
                round_requests: *router.round_requests.lock(),
                states: states.try_iter().collect(),
            }
        };
        self.partitions.iter().map(duplicate).collect()
    }

    /// Starts the next partition's actors where those of another engine stood.
    pub fn restore(
        &mut self,
        name: &str,
        PartitionSnapshot { indexes, round_requests, states }: PartitionSnapshot,
    ) {
        let router = self.open_router();
        *router.round_requests.lock() = round_requests;
        for state in states {
            let (arbiters, own) = (&self.arbiters, Arc::clone(&router));
            match state {
                State::Partition(state) => {
                    let actor = PartitionActor::new(name, *state, own);
                    router
                        .partition
                        .get_or_init(|| arbiters.start(ThreadAssignment::Partition(0), actor));
                }
                State::Queue(state) => {
                    let id = state.id;
                    router.queues.write().insert(
                        id,
                        arbiters.start(ThreadAssignment::Leaf(id), QueueActor::new(*state, own)),
                    );
                }
                State::App(state) => {
                    let (id, thread) = (state.app.id, ThreadAssignment::Leaf(state.app.queue_id));
                    let address = arbiters.start(thread, ApplicationActor { state, router: own });
                    router.apps.write().insert(id, address);
                }
                State::Node(state) => {
                    let (id, actor) = (state.node.id, NodeActor { state, router: own });
                    router.address_node(
                        id,
                        Some(arbiters.start(ThreadAssignment::Node(id.index()), actor)),
                    );
                }
            }
        }
        self.partitions.push((router, indexes));
    }

    fn open_router(&self) -> Arc<Router> {
        let router = Arc::new(Router::new(Arc::clone(&self.shared)));
        let batcher = Batcher::new(Arc::clone(&router));
        router.batcher.get_or_init(|| {
            self.arbiters.start(ThreadAssignment::Node(self.partitions.len()), batcher)
        });
        router
    }

    fn start_partition(&mut self, config: &PartitionConfig) {
        let index = |order| NodeIndex::new(self.config.tuning.shard_size, order);
        let guaranteed = index(node_score::bucket_of(config.node_policy));
        let indexes = Indexes { guaranteed, idle: index(node_score::idlest_first) };
        let router = self.open_router();
        let state = Partition::new(config, &indexes);
        let actor = PartitionActor::new(&config.name, state, Arc::clone(&router));
        router.partition.get_or_init(|| {
            self.arbiters.start(ThreadAssignment::Partition(self.partitions.len()), actor)
        });
        self.partitions.push((router, indexes));
    }

    /// A queue's actor starts with its first app.
    fn start_apps(&self, mut apps: Vec<(PartitionNumber, Arc<App>)>) {
        let leaf = |(partition, app): &(PartitionNumber, Arc<App>)| (*partition, app.queue_id);
        apps.sort_by_cached_key(leaf);
        for apps in apps.chunk_by(|a, b| leaf(a) == leaf(b)) {
            let (partition, queue) = leaf(&apps[0]);
            let router = self.router(partition);
            self.start_queue(partition, queue, &apps[0].1.request.partition, &apps[0].1.queue);
            let actor = |(_, app): &(_, Arc<App>)| ApplicationActor {
                state: Application::new(Arc::clone(app)),
                router: Arc::clone(router),
            };
            let addresses =
                self.arbiters.start_all(ThreadAssignment::Leaf(queue), apps.iter().map(actor));
            router.apps.write().extend(apps.iter().map(|(_, app)| app.id).zip(addresses));
            router.to_queue(queue, Admit(apps.iter().map(|(_, app)| Arc::clone(app)).collect()));
        }
    }

    /// Unless it has started.
    pub fn start_queue(
        &self,
        partition: PartitionNumber,
        id: QueueId,
        name: &Arc<str>,
        path: &QueuePath,
    ) {
        let router = self.router(partition);
        router.queues.write().entry(id).or_insert_with(|| {
            let state = Queue::new(id, Arc::clone(name), path.clone());
            self.arbiters
                .start(ThreadAssignment::Leaf(id), QueueActor::new(state, Arc::clone(router)))
        });
    }

    fn start_node(&self, partition: PartitionNumber, node: &Arc<Node>) {
        let (router, indexes) = &self.partitions[partition];
        let state = NodeState::new(Arc::clone(node), indexes);
        let actor = NodeActor { state, router: Arc::clone(router) };
        router.address_node(
            node.id,
            Some(self.arbiters.start(ThreadAssignment::Node(node.id.index()), actor)),
        );
    }
}
