//! Starts the actors, and hands them their input.

use std::sync::Arc;

use crossbeam::channel;

use crate::application::{Application, ApplicationActor, Instructions};
use crate::audit::{Audit, AuditError, Books};
use crate::index::NodeIndex;
use crate::model::{App, Config, Node, NodeId, ResourceSet};
use crate::node::{Machine, NodeActor, NodeOrder};
use crate::partition::{Partition, PartitionActor, Round};
use crate::policy::node_score;
use crate::queue::{Admit, Queue, QueueActor};
use crate::registry::{PartitionNumber, Registry, Staged};
use crate::runtime::{Arbiters, Post, Shared};

#[derive(Debug)]
pub(super) struct Cast {
    arbiters: Arbiters,
    partitions: Vec<(Arc<Post>, Arc<NodeIndex>)>,
    shared: Arc<Shared>,
    device_kinds: ResourceSet,
    round_size: usize,
}

impl Cast {
    pub fn new(config: &Config, registry: &Registry, shared: &Arc<Shared>) -> Self {
        let arbiters = Arbiters::new(config.tuning.threads);
        let mut partitions = Vec::new();
        for (number, partition) in config.partitions.iter().enumerate() {
            let bucket_of = node_score::bucket_of(partition.node_policy);
            let index = NodeIndex::new(config.tuning.shard_size, bucket_of);
            let post = Arc::new(Post::new(Arc::clone(shared)));
            let state = Partition::new(partition, Arc::clone(&index));
            let actor = PartitionActor::new(&partition.name, state, Arc::clone(&post));
            post.partition.get_or_init(|| arbiters.start_partition(number, actor));
            for (id, path) in registry.leaves(number) {
                let state = Queue::new(id, Arc::clone(&partition.name), path.clone());
                let address = arbiters.start(id.index(), QueueActor::new(state, Arc::clone(&post)));
                post.queues.write().insert(id, address);
            }
            partitions.push((post, index));
        }
        Self {
            arbiters,
            partitions,
            shared: Arc::clone(shared),
            device_kinds: config.device_kinds,
            round_size: config.tuning.round_size,
        }
    }

    pub fn post(&self, partition: PartitionNumber) -> &Arc<Post> {
        &self.partitions[partition].0
    }

    pub fn wants_round(&self) -> bool {
        self.partitions.iter().any(|(post, _)| post.wants_round())
    }

    pub fn start_round(&self) {
        for (post, _) in self.partitions.iter().filter(|(post, _)| post.wants_round()) {
            post.to_partition(Round { size: self.round_size });
        }
    }

    /// Runs the actors until no letter is left.
    pub fn wait(&self) {
        self.arbiters.run_until(self.shared.in_flight.quiet());
    }

    /// Returns the nodes that were told to leave. They need their addresses until the step ends.
    pub fn deliver(&self, staged: Staged) -> Vec<(PartitionNumber, NodeId)> {
        self.start_apps(staged.new_apps);
        // Apps first, so that a task reported to have ended is not also lost with its node.
        for (partition, app, instructions) in staged.instructions {
            self.post(partition).to_app(app, Instructions(instructions));
        }
        let mut departed = Vec::new();
        for (partition, node, order) in staged.node_orders {
            match order {
                NodeOrder::Join(_) => self.start_node(partition, &node),
                NodeOrder::Leave => departed.push((partition, node.id)),
                NodeOrder::Resize(_) | NodeOrder::SetDrained(_) => {}
            }
            self.post(partition).to_node(node.id, order);
        }
        departed
    }

    pub fn audit(&self) -> Result<(), AuditError> {
        self.partitions.iter().try_for_each(|(post, index)| {
            let (reply, accounts) = channel::unbounded();
            let audit = Audit(reply);
            post.to_partition(audit.clone());
            post.queues.read().values().for_each(|to| to.do_send(post.letter(audit.clone())));
            post.apps.read().values().for_each(|to| to.do_send(post.letter(audit.clone())));
            post.nodes.read().values().for_each(|to| to.do_send(post.letter(audit.clone())));
            self.wait();
            accounts.try_iter().collect::<Books>().audit(index, self.device_kinds)
        })
    }

    /// An app runs on its queue's arbiter, since that is who it talks to most.
    fn start_apps(&self, mut apps: Vec<(PartitionNumber, Arc<App>)>) {
        let leaf = |(partition, app): &(PartitionNumber, Arc<App>)| (*partition, app.queue_id);
        apps.sort_by_key(leaf);
        for apps in apps.chunk_by(|a, b| leaf(a) == leaf(b)) {
            let (partition, queue) = leaf(&apps[0]);
            let post = self.post(partition);
            for (_, app) in apps {
                let state = Application::new(Arc::clone(app));
                let actor = ApplicationActor { state, post: Arc::clone(post) };
                post.apps.write().insert(app.id, self.arbiters.start(queue.index(), actor));
            }
            post.to_queue(queue, Admit(apps.iter().map(|(_, app)| Arc::clone(app)).collect()));
        }
    }

    fn start_node(&self, partition: PartitionNumber, node: &Arc<Node>) {
        let (post, index) = &self.partitions[partition];
        let state = Machine::new(Arc::clone(node), index.writer(), self.device_kinds);
        let actor = NodeActor { state, post: Arc::clone(post) };
        post.nodes.write().insert(node.id, self.arbiters.start(node.id.index(), actor));
    }
}
