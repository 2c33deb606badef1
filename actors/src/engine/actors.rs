//! Starts the actors, and hands them their input.

use std::any::Any;
use std::sync::Arc;

use actix::Addr;
use crossbeam::channel;
use parking_lot::Mutex;

use crate::application::{Application, ApplicationActor};
use crate::audit::{AuditError, AuditReport, Reports};
use crate::index::{Indexes, NodeIndex};
use crate::messages::{
    AppProgress, Inspection, NodeOrder, PartitionChange, Reply, RequeuedTasks, RoundRequest, ToApp,
    ToNode, ToPartition, ToQueue,
};
use crate::model::{
    App, AppId, Config, Fault, NodeId, PartitionConfig, QueueId, QueuePath, QueueUsage, Time,
};
use crate::node::{NodeActor, NodeState};
use crate::partition::{Partition, PartitionActor, Question};
use crate::policy::node_score;
use crate::queue::{Queue, QueueActor};
use crate::registry::{PartitionNumber, Staged};
use crate::runtime::{Arbiters, Batcher, NodeAddress, Router, Shared, ThreadAssignment};

#[derive(Debug)]
pub(super) struct ActorSystem {
    arbiters: Arbiters,
    partitions: Vec<PartitionHandle>,
    shared: Arc<Shared>,
    pub config: Arc<Config>,
}

#[derive(Debug)]
struct PartitionHandle {
    router: Arc<Router>,
    indexes: Indexes,
    /// For questions, which name the Partition's state and so are not among its messages.
    address: Addr<PartitionActor>,
}

/// All that one partition's actors know.
pub(super) struct PartitionSnapshot {
    indexes: Indexes,
    round_request: RoundRequest,
    states: Vec<Box<dyn Any + Send>>,
}

impl ActorSystem {
    pub fn new(config: Config, shared: Arc<Shared>) -> Self {
        let arbiters = Arbiters::new(config.tuning.threads);
        Self { arbiters, partitions: Vec::new(), shared, config: Arc::new(config) }
    }

    pub fn router(&self, partition: PartitionNumber) -> &Arc<Router> {
        &self.partitions[partition].router
    }

    pub fn wants_round(&self) -> bool {
        self.partitions.iter().any(|partition| partition.router.wants_round())
    }

    pub fn round_requests(&self) -> impl Iterator<Item = RoundRequest> {
        self.partitions.iter().map(|partition| *partition.router.round_requests.lock())
    }

    /// When a `retry_delay` next ends.
    pub fn next_queue_alarm(&self) -> Option<Time> {
        self.partitions.iter().filter_map(|partition| partition.router.next_queue_alarm()).min()
    }

    pub fn ring_queue_alarms(&self) {
        for partition in &self.partitions {
            partition.router.ring_queue_alarms();
        }
    }

    /// Asks a Partition about its state, between steps.
    pub fn ask<T: Send + 'static>(
        &self,
        partition: PartitionNumber,
        question: impl FnOnce(&Partition, Time) -> T + Send + 'static,
    ) -> T {
        let PartitionHandle { router, address, .. } = &self.partitions[partition];
        let mut answers = self.gather(|reply| {
            let question = Question(Box::new(move |state, now| reply.send(question(state, now))));
            address.do_send(router.envelope(question));
        });
        answers.pop().expect("the partition has answered")
    }

    /// Asks an app that has not ended, between steps.
    pub fn progress_of(&self, partition: PartitionNumber, app: AppId) -> AppProgress {
        let router = self.router(partition);
        let mut answers = self.gather(|reply| router.to_app(app, ToApp::Describe(reply)));
        answers.pop().expect("the app has answered")
    }

    pub fn check_requeue(
        &self,
        partition: PartitionNumber,
        app: AppId,
        tasks: &Arc<RequeuedTasks>,
    ) -> Result<(), Fault> {
        let router = self.router(partition);
        let ask = |reply| router.to_app(app, ToApp::CheckRequeue(Arc::clone(tasks), reply));
        self.gather(ask).pop().expect("the app has answered")
    }

    pub fn start_round(&self, size: usize, exclusive: bool) {
        let routers = self.partitions.iter().map(|partition| &partition.router);
        for router in routers.filter(|router| router.wants_round()) {
            router.to_partition(ToPartition::RunRound { size, exclusive });
        }
    }

    /// Runs the actors until no message is left.
    ///
    /// # Panics
    /// If an actor has panicked: its state is gone, and nothing decided without it would be right.
    pub fn wait(&self) {
        self.arbiters.run_until(self.shared.barrier.wait()).expect("no actor panics");
    }

    /// Returns the nodes that were told to leave. They need their addresses until the step ends.
    pub fn deliver(&mut self, staged: Staged) -> Vec<(PartitionNumber, NodeId)> {
        self.config = staged.config.unwrap_or_else(|| Arc::clone(&self.config));
        for config in &staged.new_partitions {
            self.add_partition(config);
        }
        for (partition, change) in staged.partition_changes {
            if let PartitionChange::Remove(queue) = change {
                self.router(partition).queues.write().remove(&queue);
            }
            self.router(partition).to_partition(ToPartition::Change(change));
        }
        self.start_apps(staged.new_apps);
        for (partition, app) in staged.moved_apps {
            self.start_queue(partition, app.queue_id, &app.request.partition, &app.queue);
            self.router(partition).to_queue(app.queue_id, ToQueue::Admit(vec![app]));
        }
        // Apps first, so that a task reported to have ended is not also lost with its node.
        for (partition, app, instructions) in staged.instructions {
            self.router(partition).to_app(app, ToApp::Instructions(instructions));
        }
        let mut departed = Vec::new();
        for (partition, node, order) in staged.node_orders {
            match order {
                NodeOrder::Join(..) => {
                    let indexes = &self.partitions[partition].indexes;
                    self.start_node(partition, NodeState::new(Arc::clone(&node), indexes));
                }
                NodeOrder::Leave => departed.push((partition, node.id)),
                NodeOrder::Resize(..) | NodeOrder::Describe(_) | NodeOrder::SetDrained(_) => {}
            }
            self.router(partition).to_node(node.id, ToNode::Order(order));
        }
        for (partition, node, sample) in staged.samples {
            self.router(partition).to_node(node, ToNode::Sample(Box::new(sample)));
        }
        departed
    }

    pub fn audit(&self) -> Result<(), AuditError> {
        self.partitions.iter().try_for_each(|PartitionHandle { router, indexes, .. }| {
            let reports = self.gather(|reply| router.inspect_all(&Inspection::Audit(reply)));
            Reports::from_iter(reports).audit(&indexes.guaranteed, self.config.device_kinds)
        })
    }

    /// Each leaf that has had an app, with its own totals.
    pub fn queue_usage(&self, partition: PartitionNumber) -> Vec<(QueueId, QueueUsage)> {
        let router = self.router(partition);
        let reports = self.gather(|reply| router.inspect_queues(&Inspection::Audit(reply)));
        let usage = |report| match report {
            AuditReport::Queue(id, usage, _) => (id, usage),
            _ => unreachable!("only queues were asked"),
        };
        reports.into_iter().map(usage).collect()
    }

    /// Copies every actor's state, between steps.
    pub fn duplicate(&self) -> Vec<PartitionSnapshot> {
        let duplicate = |PartitionHandle { router, indexes, .. }: &PartitionHandle| {
            let indexes = Indexes {
                guaranteed: indexes.guaranteed.duplicate(),
                idle: indexes.idle.duplicate(),
            };
            let states = self
                .gather(|reply| router.inspect_all(&Inspection::Duplicate(indexes.clone(), reply)));
            PartitionSnapshot { indexes, round_request: *router.round_requests.lock(), states }
        };
        self.partitions.iter().map(duplicate).collect()
    }

    /// Runs the actors that `ask` sends to, and returns their answers.
    pub fn gather<T>(&self, ask: impl FnOnce(Reply<T>)) -> Vec<T> {
        let (reply, answers) = channel::unbounded();
        ask(Reply(reply));
        self.wait();
        answers.try_iter().collect()
    }

    /// Starts the next partition's actors from the states of another engine's.
    pub fn restore(&mut self, name: &str, snapshot: PartitionSnapshot) {
        let PartitionSnapshot { indexes, round_request, mut states } = snapshot;
        let partition = take_states(&mut states).next().expect("a snapshot has a Partition");
        self.start_partition(name, partition, indexes);
        let number = self.partitions.len() - 1;
        let router = self.router(number);
        *router.round_requests.lock() = round_request;
        for state in take_states::<Queue>(&mut states) {
            let (id, actor) = (state.id, QueueActor::new(state, Arc::clone(router)));
            let address = self.arbiters.start(ThreadAssignment::Leaf(id), actor);
            router.queues.write().insert(id, address.recipient());
        }
        for state in take_states::<Application>(&mut states) {
            let (id, thread) = (state.app.id, ThreadAssignment::Leaf(state.app.queue_id));
            let actor = ApplicationActor { state, router: Arc::clone(router) };
            router.apps.write().insert(id, self.arbiters.start(thread, actor).recipient());
        }
        for state in take_states(&mut states) {
            self.start_node(number, state);
        }
    }

    fn add_partition(&mut self, config: &PartitionConfig) {
        let index = |order| NodeIndex::new(self.config.tuning.shard_size, order);
        let guaranteed = index(node_score::bucket_of(config.node_policy));
        let indexes = Indexes { guaranteed, idle: index(node_score::idlest_first) };
        self.start_partition(&config.name, Partition::new(config, &indexes), indexes);
    }

    fn start_partition(&mut self, name: &str, state: Partition, indexes: Indexes) {
        let number = self.partitions.len();
        let router = Arc::new(Router::new(Arc::clone(&self.shared)));
        let batcher = |thread| self.arbiters.start(thread, Batcher::new(Arc::clone(&router)));
        router.batcher.get_or_init(|| batcher(ThreadAssignment::of_batcher(number)).recipient());
        router
            .small_step_batcher
            .get_or_init(|| batcher(ThreadAssignment::Partition(number)).recipient());
        let actor = PartitionActor::new(name, state, Arc::clone(&router));
        let address = self.arbiters.start(ThreadAssignment::Partition(number), actor);
        router.partition.get_or_init(|| address.clone().recipient());
        self.partitions.push(PartitionHandle { router, indexes, address });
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
            router.apps.write().extend(
                apps.iter().map(|(_, app)| app.id).zip(addresses.into_iter().map(Addr::recipient)),
            );
            router.to_queue(
                queue,
                ToQueue::Admit(apps.iter().map(|(_, app)| Arc::clone(app)).collect()),
            );
        }
    }

    /// Starts a Queue's actor, unless it has one.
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
                .recipient()
        });
    }

    fn start_node(&self, partition: PartitionNumber, state: NodeState) {
        let (PartitionHandle { router, indexes, .. }, id) =
            (&self.partitions[partition], state.node.id);
        let state = Arc::new(Mutex::new(state));
        let actor = NodeActor { state: Arc::clone(&state), router: Arc::clone(router) };
        let thread = ThreadAssignment::of_node(partition, &indexes.guaranteed, id);
        let mailbox = self.arbiters.start(thread, actor).recipient();
        router.address_node(id, Some(NodeAddress { mailbox, handler: state }));
    }
}

/// Removes the states of one kind of actor.
fn take_states<T: 'static>(states: &mut Vec<Box<dyn Any + Send>>) -> impl Iterator<Item = T> {
    let of_kind = states.extract_if(.., |state| state.is::<T>());
    of_kind.map(|state| *state.downcast().expect("its type was checked"))
}
