//! The threads that the actors run on.

use actix::dev::channel::channel;
use actix::{Actor, Addr, Arbiter, ArbiterHandle, Context, System, SystemRunner};

use crate::index::NodeIndex;
use crate::model::{NodeId, QueueId};

/// This size bounds nothing: messages are sent with `do_send`, and a step bounds their number.
const MAILBOX_SIZE: usize = 16;

/// Where an actor runs. Of two arbiters, the Nodes have one to themselves: they are the most
/// numerous, and their messages about half of the work.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ThreadAssignment {
    /// Partitions are dealt out over all arbiters, so that their rounds run side by side.
    Partition(usize),
    /// A Queue with its apps, since they mostly talk to each other.
    Leaf(QueueId),
    /// The Nodes of one shard of a partition's index. With one arbiter for them all, no two Nodes
    /// contend for the shard's bitmaps, and different shards are re-filed in parallel.
    Shard { partition: usize, shard: usize },
}

impl ThreadAssignment {
    pub fn of_node(partition: usize, index: &NodeIndex, node: NodeId) -> Self {
        Self::Shard { partition, shard: index.shard_of(node) }
    }

    /// A Batcher runs with its partition's first shard, since it mostly talks to Nodes.
    pub fn of_batcher(partition: usize) -> Self {
        Self::Shard { partition, shard: 0 }
    }

    /// The number of its arbiter. Of several, the first has no Nodes and the last has no Queues.
    fn arbiter(self, arbiters: usize) -> usize {
        let all_but_one = (arbiters - 1).max(1);
        match self {
            Self::Partition(number) => number % arbiters,
            Self::Leaf(queue) => queue.index() % all_but_one,
            Self::Shard { partition, shard } => {
                arbiters - all_but_one + (partition + shard) % all_but_one
            }
        }
    }
}

/// The first arbiter is the caller's own thread, and runs only inside [`Arbiters::run_until`].
#[derive(Debug)]
pub(crate) struct Arbiters {
    others: Vec<Arbiter>,
    handles: Vec<ArbiterHandle>,
    system: SystemRunner,
}

impl Arbiters {
    pub fn new(threads: usize) -> Self {
        let system = System::with_tokio_rt(bare_runtime);
        let (own, others) = system.block_on(async {
            let others = (1..threads).map(|_| Arbiter::with_tokio_rt(bare_runtime));
            (Arbiter::current(), others.collect::<Vec<_>>())
        });
        let handles = std::iter::once(own).chain(others.iter().map(Arbiter::handle)).collect();
        Self { others, handles, system }
    }

    pub fn start<A>(&self, thread: ThreadAssignment, actor: A) -> Addr<A>
    where
        A: Actor<Context = Context<A>> + Send,
    {
        A::start_in_arbiter(self.at(thread), |_| actor)
    }

    /// As [`Arbiters::start`] for each, but the arbiter is woken only once.
    pub fn start_all<A>(
        &self,
        thread: ThreadAssignment,
        actors: impl Iterator<Item = A>,
    ) -> Vec<Addr<A>>
    where
        A: Actor<Context = Context<A>> + Send,
    {
        let with_mailbox = |actor| {
            let (sender, mailbox) = channel(MAILBOX_SIZE);
            (Addr::new(sender), (actor, mailbox))
        };
        let (addresses, actors): (_, Vec<_>) = actors.map(with_mailbox).unzip();
        self.at(thread).spawn_fn(move || {
            for (actor, mailbox) in actors {
                actix::spawn(Context::with_receiver(mailbox).into_future(actor));
            }
        });
        addresses
    }

    fn at(&self, thread: ThreadAssignment) -> &ArbiterHandle {
        &self.handles[thread.arbiter(self.handles.len())]
    }

    pub fn run_until<T>(&self, done: impl Future<Output = T>) -> T {
        self.system.block_on(done)
    }
}

impl Drop for Arbiters {
    fn drop(&mut self) {
        for arbiter in self.others.drain(..) {
            arbiter.stop();
            // A panic there has been reported already.
            let _ = arbiter.join();
        }
    }
}

/// A runtime without I/O or timers, which the actors do not use and which cost system calls.
fn bare_runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().build().expect("a runtime with no drivers")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The arbiter of each of the first four shards, checking that all of its Nodes have the same.
    fn arbiters_of_shards(partition: usize, arbiters: usize) -> [usize; 4] {
        let index = NodeIndex::new(64, |_| 0);
        let of =
            |node| ThreadAssignment::of_node(partition, &index, NodeId(node)).arbiter(arbiters);
        [0, 64, 128, 192].map(|first| {
            assert!((first..first + 64).all(|node| of(node) == of(first)));
            of(first)
        })
    }

    #[test]
    fn whole_shards_are_dealt_out_over_all_arbiters_but_the_first() {
        assert_eq!(arbiters_of_shards(0, 1), [0, 0, 0, 0]);
        assert_eq!(arbiters_of_shards(0, 2), [1, 1, 1, 1]);
        assert_eq!(arbiters_of_shards(0, 4), [1, 2, 3, 1]);
    }

    #[test]
    fn the_first_shards_of_two_partitions_have_different_arbiters() {
        assert_eq!(arbiters_of_shards(1, 4), [2, 3, 1, 2]);
    }
}
