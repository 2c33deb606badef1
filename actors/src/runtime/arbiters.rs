//! The threads that the actors run on.

use actix::{Actor, Addr, Arbiter, ArbiterHandle, Context, System, SystemRunner};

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

    /// The other actors keep off the first arbiter if they can, and so work during its rounds.
    pub fn start<A>(&self, number: usize, actor: A) -> Addr<A>
    where
        A: Actor<Context = Context<A>> + Send,
    {
        let handles = &self.handles[usize::from(!self.others.is_empty())..];
        A::start_in_arbiter(&handles[number % handles.len()], |_| actor)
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
