//! The threads that the actors run on.

use actix::dev::channel::channel;
use actix::{Actor, Addr, Arbiter, ArbiterHandle, Context, System, SystemRunner};

use crate::model::QueueId;

/// It bounds nothing: messages are sent with `do_send`, and a step bounds their number.
const MAILBOX_SIZE: usize = 16;

/// Where an actor runs. Of two arbiters, the Nodes have one to themselves: they are the most
/// numerous, and their messages about half of the work.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ThreadAssignment {
    /// Partitions take turns over all arbiters, so that their rounds run side by side.
    Partition(usize),
    /// A Queue with its apps, since that is who they talk to most.
    Leaf(QueueId),
    /// A Node, or the Batcher that writes to them.
    Node(usize),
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

    /// As [`Arbiters::start`] for each, with one errand to the arbiter for them all.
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
        let spare = usize::from(!self.others.is_empty());
        let (handles, number) = match thread {
            ThreadAssignment::Partition(number) => (&self.handles[..], number),
            ThreadAssignment::Leaf(queue) => {
                (&self.handles[..self.handles.len() - spare], queue.index())
            }
            ThreadAssignment::Node(number) => (&self.handles[spare..], number),
        };
        &handles[number % handles.len()]
    }

    pub fn run_until(&self, done: impl Future<Output = ()>) {
        self.system.block_on(done);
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

/// Without I/O or timers, which the actors do not use and which cost system calls.
fn bare_runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().build().expect("a runtime with no drivers")
}
