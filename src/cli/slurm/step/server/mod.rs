//! The step server. Each of a job's tasks has one, so that ranks are in the task's cgroup and see its GPUs.
//!
//! The first task's is the hub: it keeps the ledger, and the others connect to it. A server blocks
//! every signal, since those that are sent to a whole task are meant for the job's own processes.

mod hub;
mod lifetime;
mod member;
mod ranks;
pub(super) mod stop_notice;
mod tls;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use fork::Fork;
use miette::{IntoDiagnostic, Result, WrapErr};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, dup2_stdin, dup2_stdout, geteuid};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use tokio::net::{UnixListener, UnixStream};

use self::lifetime::{Activity, Watch};
use self::ranks::Host;
use self::tls::Tls;
use super::protocol::{self, Aliases, Greeting, SOCKET_VARIABLE};
use super::variables::INTERFACE_VARIABLE;
use crate::cli::slurm::allocation::{Allocation, Environment, set, task_variable};
use crate::cli::slurm::job::{Payload, Work};

/// The pause after a failed `accept`, which is usually for lack of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A thread waits for each rank.
const THREADS_MAX: usize = 16_384;

/// A server that is not yet running.
#[derive(Debug)]
pub struct Server {
    name: String,
    environment: Environment,
    /// It lives in memory, so that nothing is left behind and no file system need allow programs.
    script: Option<File>,
    gang: Option<Gang>,
    supervisor: Pid,
}

/// Where the hub listens for the job's other nodes.
#[derive(Debug)]
struct Gang {
    address: SocketAddr,
    tls: Tls,
}

impl Server {
    /// Adds to the task's `environment` how `srun` finds the server.
    pub fn new(payload: &Payload, environment: &mut Environment) -> Result<Self> {
        let name = format!("allotter-steps-{:032x}", rand::random::<u128>());
        set(environment, SOCKET_VARIABLE, &name);
        let script = match &payload.work {
            Work::Script { text, .. } => Some(in_memory(text)),
            Work::Step { .. } => None,
        };
        let gang = payload.key.as_ref().map(|key| -> Result<_> {
            let address = (task_variable::<IpAddr>("MASTER_ADDR")?, task_variable("MASTER_PORT")?);
            Ok(Gang { address: address.into(), tls: Tls::new(key)? })
        });
        Ok(Self {
            name,
            environment: environment.clone(),
            script: script.transpose().into_diagnostic().wrap_err("cannot hold the script")?,
            gang: gang.transpose()?,
            supervisor: Pid::parent(),
        })
    }

    /// Starts the hub as an orphan, since a script's `wait` would wait for a child. Returns the
    /// script's path. Every signal is blocked afterwards.
    pub fn start_hub(self, job: &Allocation) -> io::Result<Option<String>> {
        SigSet::all().thread_block()?;
        let ((mut ready, report), main) = (io::pipe()?, Pid::this());
        let Fork::Parent(child) = fork::fork()? else {
            let served = fork::fork().and_then(|forked| match forked {
                Fork::Parent(_) => Ok(()),
                Fork::Child => self.be_hub(job, main, report),
            });
            if let Err(error) = served {
                stop_notice::say_as_node(&job.nodes[0].name, format_args!("step server: {error}"));
            }
            std::process::exit(0)
        };
        drop(report);
        waitpid(Pid::from_raw(child), None)?;
        let mut hub = [0; 4];
        ready.read_exact(&mut hub)?;
        Ok(self.script_path(u32::from_ne_bytes(hub)))
    }

    fn be_hub(mut self, job: &Allocation, main: Pid, mut ready: PipeWriter) -> io::Result<()> {
        // A pipe's other end must see it close when the script closes it.
        let nothing = File::options().read(true).write(true).open("/dev/null")?;
        dup2_stdin(&nothing)?;
        dup2_stdout(&nothing)?;
        let watch = Watch::new(Some(main))?;
        let (gang, allocation) = (self.gang.take(), job.clone());
        let activity = self.serve(0, |local| hub::serve(local, allocation, gang))?;
        ready.write_all(&std::process::id().to_ne_bytes())?;
        drop(ready);
        let step = if self.script.is_some() { "batch" } else { "0" };
        watch.outlast_script(&activity, || stop_notice::tell_of_stop(job))?;
        stop_notice::tell_of_lack_of_memory(job, step);
        // The script's path has to work until now.
        drop(self);
        Ok(())
    }

    /// Is the main process of a task above 0.
    pub fn be_member(mut self, node: usize) -> Result<ExitCode> {
        let gang = self.gang.take().ok_or_else(|| miette::miette!("the job has no key"))?;
        let app = task_variable("ALLOTTER_APP_ID")?;
        let serve = || -> io::Result<_> {
            SigSet::all().thread_block()?;
            let watch = Watch::new(None)?;
            watch.await_stop(&*self.serve(node, move |local| member::serve(local, gang, app))?)
        };
        serve().into_diagnostic().wrap_err("cannot serve the job's steps")
    }

    /// Listens on this node, and runs `work` on a thread of its own.
    fn serve<F: Future<Output = ()>>(
        &self,
        node: usize,
        work: impl FnOnce(Local) -> F + Send + 'static,
    ) -> io::Result<Arc<Activity>> {
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
        let listener =
            net::UnixListener::bind_addr(&net::SocketAddr::from_abstract_name(&self.name)?)?;
        listener.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(THREADS_MAX)
            .build()?;
        let aliases = Aliases {
            script: self.script_path(std::process::id()).map(Into::into),
            interface: self.environment.get(OsStr::new(INTERFACE_VARIABLE)).cloned(),
        };
        let host = Host {
            greeting: Greeting { node, supervisor: self.supervisor.as_raw(), aliases },
            environment: self.environment.clone(),
            activity: Arc::default(),
        };
        let activity = host.activity.clone();
        let listener = runtime.block_on(async { UnixListener::from_std(listener) })?;
        let local = Local { listener, host: host.into() };
        std::thread::Builder::new().spawn(move || runtime.block_on(work(local)))?;
        Ok(activity)
    }

    fn script_path(&self, server: u32) -> Option<String> {
        self.script.as_ref().map(|script| format!("/proc/{server}/fd/{}", script.as_raw_fd()))
    }
}

fn in_memory(text: &[u8]) -> io::Result<File> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    // Linux 6.3 added the flag, and can be set to forbid execution without it.
    let file = memfd_create("slurm_script", flags | MemfdFlags::EXEC);
    let mut file = File::from(file.or_else(|_| memfd_create("slurm_script", flags))?);
    file.write_all(text)?;
    fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK)?;
    Ok(file)
}

/// The socket for the node's own processes.
struct Local {
    listener: UnixListener,
    host: Arc<Host>,
}

impl Local {
    /// The next connection from a process of the job's user, which has been greeted.
    async fn accept(&self) -> UnixStream {
        loop {
            let Ok((mut stream, _)) = self.listener.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            if stream.peer_cred().is_ok_and(|peer| peer.uid() == geteuid().as_raw())
                && protocol::send(&mut stream, &self.host.greeting, &[]).await.is_ok()
            {
                return stream;
            }
        }
    }
}
