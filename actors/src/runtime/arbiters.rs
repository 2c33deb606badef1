//! The threads that the actors run on.

use actix::dev::channel::channel;
use actix::{Actor, Addr, Arbiter, ArbiterHandle, Context, System, SystemRunner};

/// It bounds nothing: letters are sent with `do_send`, and a step bounds their number.
const MAILBOX_SIZE: usize = 16;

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

    /// Partitions take turns over all arbiters, so that their rounds run side by side.
    pub fn start_partition<A>(&self, number: usize, actor: A) -> Addr<A>
    where
        A: Actor<Context = Context<A>> + Send,
    {
        A::start_in_arbiter(&self.handles[number % self.handles.len()], |_| actor)
    }

    pub fn start<A>(&self, number: usize, actor: A) -> Addr<A>
    where
        A: Actor<Context = Context<A>> + Send,
    {
        A::start_in_arbiter(self.beside_partitions(number), |_| actor)
    }

    /// As [`Arbiters::start`] for each, with one errand to the arbiter for them all.
    pub fn start_all<A>(&self, number: usize, actors: impl Iterator<Item = A>) -> Vec<Addr<A>>
    where
        A: Actor<Context = Context<A>> + Send,
    {
        let with_mailbox = |actor| {
            let (sender, mailbox) = channel(MAILBOX_SIZE);
            (Addr::new(sender), (actor, mailbox))
        };
        let (addresses, actors): (_, Vec<_>) = actors.map(with_mailbox).unzip();
        self.beside_partitions(number).spawn_fn(move || {
            for (actor, mailbox) in actors {
                actix::spawn(Context::with_receiver(mailbox).into_future(actor));
            }
        });
        addresses
    }

    /// The other actors keep off the first arbiter if they can, and so work during its rounds.
    fn beside_partitions(&self, number: usize) -> &ArbiterHandle {
        let handles = &self.handles[usize::from(!self.others.is_empty())..];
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
