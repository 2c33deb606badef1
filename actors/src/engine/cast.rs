//! Starts the actors, and hands them their input.

use std::sync::Arc;

use crossbeam::channel;

use crate::application::{Application, ApplicationActor, Instructions};
use crate::audit::{Account, Audit, AuditError, Books};
use crate::courier::Courier;
use crate::duplicate::{Duplicate, State, Troupe};
use crate::index::NodeIndex;
use crate::model::{App, Config, Ledger, Node, NodeId, PartitionConfig, QueueId, QueuePath, Time};
use crate::node::{Indexes, Machine, NodeActor, NodeOrder};
use crate::partition::{Partition, PartitionActor, Question, Reshape, Round};
use crate::policy::node_score;
use crate::queue::{Admit, Queue, QueueActor};
use crate::registry::{PartitionNumber, Staged};
use crate::runtime::{Arbiters, Post, Shared, Station, Wishes};

#[derive(Debug)]
pub(super) struct Cast {
    arbiters: Arbiters,
    partitions: Vec<(Arc<Post>, Indexes)>,
    shared: Arc<Shared>,
    pub config: Arc<Config>,
}

impl Cast {
    pub fn new(config: Config, shared: Arc<Shared>) -> Self {
        let arbiters = Arbiters::new(config.tuning.threads);
        Self { arbiters, partitions: Vec::new(), shared, config: Arc::new(config) }
    }

    pub fn post(&self, partition: PartitionNumber) -> &Arc<Post> {
        &self.partitions[partition].0
    }

    pub fn wants_round(&self) -> bool {
        self.partitions.iter().any(|(post, _)| post.wants_round())
    }

    pub fn wishes(&self) -> impl Iterator<Item = Wishes> {
        self.partitions.iter().map(|(post, _)| *post.wishes.lock())
    }

    /// Between steps.
    pub fn ask<T: Send + 'static>(
        &self,
        partition: PartitionNumber,
        question: impl FnOnce(&Partition, Time) -> T + Send + 'static,
    ) -> T {
        let (reply, answer) = channel::bounded(1);
        self.post(partition).to_partition(Question(Box::new(move |state, now| {
            drop(reply.send(question(state, now)))
        })));
        self.wait();
        answer.try_recv().expect("the partition has answered")
    }

    pub fn start_round(&self, calm: bool) {
        for (post, _) in self.partitions.iter().filter(|(post, _)| post.wants_round()) {
            post.to_partition(Round { size: self.config.tuning.round_size, calm });
        }
    }

    /// Runs the actors until no letter is left.
    pub fn wait(&self) {
        self.arbiters.run_until(self.shared.in_flight.quiet());
    }

    /// Returns the nodes that were told to leave. They need their addresses until the step ends.
    pub fn deliver(&mut self, staged: Staged) -> Vec<(PartitionNumber, NodeId)> {
        self.config = staged.config.unwrap_or_else(|| Arc::clone(&self.config));
        staged.new_partitions.iter().for_each(|config| self.start_partition(config));
        for (partition, reshape) in staged.reshapes {
            if let Reshape::Remove(queue) = reshape {
                self.post(partition).queues.write().remove(&queue);
            }
            self.post(partition).to_partition(reshape);
        }
        self.start_apps(staged.new_apps);
        // Apps first, so that a task reported to have ended is not also lost with its node.
        for (partition, app, instructions) in staged.instructions {
            self.post(partition).to_app(app, Instructions(instructions));
        }
        let mut departed = Vec::new();
        for (partition, node, order) in staged.node_orders {
            match order {
                NodeOrder::Join(..) => self.start_node(partition, &node),
                NodeOrder::Leave => departed.push((partition, node.id)),
                NodeOrder::Resize(..) | NodeOrder::SetDrained(_) => {}
            }
            self.post(partition).to_node(node.id, order);
        }
        for (partition, node, sample) in staged.samples {
            self.post(partition).to_node(node, sample);
        }
        departed
    }

    pub fn audit(&self) -> Result<(), AuditError> {
        self.partitions.iter().try_for_each(|(post, indexes)| {
            let (reply, accounts) = channel::unbounded();
            post.to_all(Audit(reply));
            self.wait();
            accounts
                .try_iter()
                .collect::<Books>()
                .audit(&indexes.guaranteed, self.config.device_kinds)
        })
    }

    /// Each leaf that has had an app, with its own totals.
    pub fn ledgers(&self, partition: PartitionNumber) -> Vec<(QueueId, Ledger)> {
        let (post, (reply, accounts)) = (self.post(partition), channel::unbounded());
        post.queues.read().values().for_each(|to| to.do_send(post.letter(Audit(reply.clone()))));
        self.wait();
        let ledger = |account| match account {
            Account::Queue(id, ledger) => (id, ledger),
            _ => unreachable!("only queues were asked"),
        };
        accounts.try_iter().map(ledger).collect()
    }

    /// Between steps.
    pub fn duplicate(&self) -> Vec<Troupe> {
        let duplicate = |(post, own): &(Arc<Post>, Indexes)| {
            let (guaranteed, idle) = (own.guaranteed.duplicate(), own.idle.duplicate());
            let (indexes, (reply, states)) = (Indexes { guaranteed, idle }, channel::unbounded());
            post.to_all(Duplicate { indexes: indexes.clone(), reply });
            self.wait();
            Troupe { indexes, wishes: *post.wishes.lock(), states: states.try_iter().collect() }
        };
        self.partitions.iter().map(duplicate).collect()
    }

    /// Starts the next partition's actors where those of another engine stood.
    pub fn restore(&mut self, name: &str, Troupe { indexes, wishes, states }: Troupe) {
        let post = self.open_post();
        *post.wishes.lock() = wishes;
        for state in states {
            let (arbiters, own) = (&self.arbiters, Arc::clone(&post));
            match state {
                State::Partition(state) => {
                    let actor = PartitionActor::new(name, *state, own);
                    post.partition.get_or_init(|| arbiters.start(Station::Partition(0), actor));
                }
                State::Queue(state) => {
                    let id = state.id;
                    post.queues.write().insert(
                        id,
                        arbiters.start(Station::Leaf(id), QueueActor::new(*state, own)),
                    );
                }
                State::App(state) => {
                    let (id, station) = (state.app.id, Station::Leaf(state.app.queue_id));
                    let address = arbiters.start(station, ApplicationActor { state, post: own });
                    post.apps.write().insert(id, address);
                }
                State::Node(state) => {
                    let (id, actor) = (state.node.id, NodeActor { state, post: own });
                    post.address_node(id, Some(arbiters.start(Station::Node(id.index()), actor)));
                }
            }
        }
        self.partitions.push((post, indexes));
    }

    fn open_post(&self) -> Arc<Post> {
        let post = Arc::new(Post::new(Arc::clone(&self.shared)));
        let courier = Courier::new(Arc::clone(&post));
        post.courier
            .get_or_init(|| self.arbiters.start(Station::Node(self.partitions.len()), courier));
        post
    }

    fn start_partition(&mut self, config: &PartitionConfig) {
        let index = |order| NodeIndex::new(self.config.tuning.shard_size, order);
        let guaranteed = index(node_score::bucket_of(config.node_policy));
        let indexes = Indexes { guaranteed, idle: index(node_score::idlest_first) };
        let post = self.open_post();
        let state = Partition::new(config, &indexes);
        let actor = PartitionActor::new(&config.name, state, Arc::clone(&post));
        post.partition
            .get_or_init(|| self.arbiters.start(Station::Partition(self.partitions.len()), actor));
        self.partitions.push((post, indexes));
    }

    /// A queue's actor starts with its first app.
    fn start_apps(&self, mut apps: Vec<(PartitionNumber, Arc<App>)>) {
        let leaf = |(partition, app): &(PartitionNumber, Arc<App>)| (*partition, app.queue_id);
        apps.sort_by_cached_key(leaf);
        for apps in apps.chunk_by(|a, b| leaf(a) == leaf(b)) {
            let (partition, queue) = leaf(&apps[0]);
            let post = self.post(partition);
            self.start_queue(partition, queue, &apps[0].1.request.partition, &apps[0].1.queue);
            let actor = |(_, app): &(_, Arc<App>)| ApplicationActor {
                state: Application::new(Arc::clone(app)),
                post: Arc::clone(post),
            };
            let addresses = self.arbiters.start_all(Station::Leaf(queue), apps.iter().map(actor));
            post.apps.write().extend(apps.iter().map(|(_, app)| app.id).zip(addresses));
            post.to_queue(queue, Admit(apps.iter().map(|(_, app)| Arc::clone(app)).collect()));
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
        let post = self.post(partition);
        post.queues.write().entry(id).or_insert_with(|| {
            let state = Queue::new(id, Arc::clone(name), path.clone());
            self.arbiters.start(Station::Leaf(id), QueueActor::new(state, Arc::clone(post)))
        });
    }

    fn start_node(&self, partition: PartitionNumber, node: &Arc<Node>) {
        let (post, indexes) = &self.partitions[partition];
        let state = Machine::new(Arc::clone(node), indexes);
        let actor = NodeActor { state, post: Arc::clone(post) };
        post.address_node(
            node.id,
            Some(self.arbiters.start(Station::Node(node.id.index()), actor)),
        );
    }
}
