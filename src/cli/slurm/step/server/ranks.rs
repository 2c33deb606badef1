//! Runs a step's ranks on this node, for the `srun` at the other end of a connection.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use rustix::process::{WaitId, WaitIdOptions, waitid};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep, timeout_at};

use super::lifetime::Activity;
use crate::agent::processes_with_variable;
use crate::cli::slurm::allocation::Environment;
use crate::cli::slurm::patterns::open_output;
use crate::cli::slurm::step::protocol::{
    CHUNK_BYTES, Event, Greeting, Launch, Order, Rank, receive, send,
};
use crate::cli::slurm::step::rank;
use crate::spec::STEP_VARIABLE;
use crate::wire::Stream;

/// Between SIGTERM and SIGKILL, when a step is ended and its job goes on.
const KILL_WAIT: Duration = Duration::from_secs(10);

/// How much later than another node this one may hear that the job is being stopped.
const STOP_LAG: Duration = Duration::from_secs(1);

/// Ranks that exit within this time are reported together.
const GATHER_WAIT: Duration = Duration::from_millis(100);

/// A process may fork before its SIGKILL comes.
const SWEEPS_MAX: usize = 4;

/// How many chunks of input a rank may lag behind the others, which it may be waiting for.
const INPUT_CHUNKS_MAX: usize = 256;

/// The bit of a wait status that tells of a core dump.
const DUMPED_CORE: i32 = 0x80;

/// The job's task on this node.
#[derive(Debug)]
pub struct Host {
    pub greeting: Greeting,
    pub environment: Environment,
    pub activity: Arc<Activity>,
}

type Events = mpsc::Sender<(Event, Vec<u8>)>;

/// The ranks' main processes, each the leader of a group. None is reaped before the step's end, so
/// that no group's id can come to mean another.
struct Processes {
    step: String,
    supervisor: Pid,
    ranks: Vec<(u32, Child)>,
}

impl Processes {
    fn start(mut launch: Launch, host: &Host) -> Result<Self, String> {
        if let Some(own) = &host.greeting.aliases.script {
            for word in &mut launch.command {
                if Some(&*word) == launch.aliases.script.as_ref() {
                    word.clone_from(own);
                }
            }
        }
        let supervisor = Pid::from_raw(host.greeting.supervisor);
        let mut all = Self { step: launch.step.clone(), supervisor, ranks: Vec::new() };
        // A file that ranks share is truncated only once.
        let mut outputs: HashMap<PathBuf, File> = HashMap::new();
        let mut output = |path: &Path| {
            if !outputs.contains_key(path) {
                outputs.insert(path.into(), open_output(path, launch.append)?);
            }
            outputs[path].try_clone()
        };
        for rank in &launch.ranks {
            let Rank { id, stdin, stdout, stderr, .. } = rank;
            let mut command = rank::command(&launch, rank, &host.environment);
            command.stdin(stdio("stdin", stdin, |path| File::open(path))?);
            command.stdout(stdio("stdout", stdout, &mut output)?);
            command.stderr(stdio("stderr", stderr, &mut output)?);
            let child = command.process_group(0).spawn();
            all.ranks
                .push((*id, child.map_err(|error| format!("cannot start task {id}: {error}"))?));
        }
        Ok(all)
    }

    /// Errors mean that a group has gone.
    fn signal(&self, signal: Signal) {
        for (_, child) in &self.ranks {
            let _ = killpg(Pid::from_raw(child.id() as i32), signal);
        }
    }

    /// Also finds the processes that have left their groups, as `torchrun`'s workers do.
    fn kill(&self) {
        self.signal(Signal::SIGKILL);
        for _ in 0..SWEEPS_MAX {
            let left = processes_with_variable(self.supervisor, STEP_VARIABLE, &self.step);
            if left.into_iter().filter(|&id| kill(id, Signal::SIGKILL).is_ok()).count() == 0 {
                break;
            }
        }
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
        let ranks = std::mem::take(&mut self.ranks);
        // A process that hangs in the kernel must not hold up other steps.
        spawn_blocking(move || {
            for (_, mut child) in ranks {
                let _ = child.wait();
            }
        });
    }
}

fn stdio(
    name: &str,
    path: &Option<PathBuf>,
    open: impl FnOnce(&Path) -> io::Result<File>,
) -> Result<Stdio, String> {
    let Some(path) = path else { return Ok(Stdio::piped()) };
    open(path)
        .map(Stdio::from)
        .map_err(|error| format!("Could not open {name} file {path:?}: {error}"))
}

/// Returns when `srun` has closed the connection, and then no process of the step is left.
pub async fn run(
    connection: impl AsyncRead + AsyncWrite,
    launch: Launch,
    host: Arc<Host>,
) -> io::Result<()> {
    let mut busy = Some(host.activity.begin());
    let was_stopping = host.activity.is_stopping();
    let (mut orders, mut srun) = tokio::io::split(connection);
    let starter = host.clone();
    let mut processes = match spawn_blocking(move || Processes::start(launch, &starter)).await? {
        Ok(processes) => processes,
        Err(reason) => {
            send(&mut srun, &Event::Failed(reason), &[]).await?;
            // Closing with input unread would reset the connection, and could lose the event.
            return tokio::io::copy(&mut orders, &mut tokio::io::sink()).await.map(drop);
        }
    };

    let (events, mut outbox) = mpsc::channel(1);
    let (has_ended, end_news) = watch::channel(false);
    let (mut pumps, mut exits, mut inputs) = (JoinSet::new(), JoinSet::new(), Vec::new());
    for (rank, child) in &mut processes.ranks {
        let (rank, id) = (*rank, rustix::process::Pid::from_child(child));
        exits.spawn_blocking(move || (rank, await_exit(id)));
        inputs.extend(
            child.stdin.take().map(|pipe| pipe::Sender::from_owned_fd(pipe.into())).transpose()?,
        );
        for (stream, pipe) in [
            (Stream::Stdout, child.stdout.take().map(OwnedFd::from)),
            (Stream::Stderr, child.stderr.take().map(OwnedFd::from)),
        ] {
            if let Some(pipe) = pipe.map(pipe::Receiver::from_owned_fd).transpose()? {
                pumps.spawn(pump(pipe, rank, stream, events.clone(), end_news.clone()));
            }
        }
    }
    let processes = Arc::new(processes);
    let (chunks, input) = mpsc::unbounded_channel();
    let mut helpers = JoinSet::new();
    helpers.spawn(feed(inputs, input, events.clone()));
    helpers.spawn(see_out(processes.clone(), exits, pumps, has_ended, events));

    let mut is_done = false;
    let report = async {
        while let Some((event, bytes)) = outbox.recv().await {
            is_done |= matches!(event, Event::Done);
            if is_done && host.activity.is_stopping() && !was_stopping {
                send(&mut srun, &Event::Stopped, &[]).await?;
            }
            send(&mut srun, &event, &bytes).await?;
            // The task must be free to end, though `srun` still waits for other nodes.
            busy.take_if(|_| is_done);
        }
        std::future::pending::<io::Result<()>>().await
    };
    let obey = async {
        while let Ok((order, bytes)) = receive(&mut orders).await {
            match order {
                Order::Input => drop(chunks.send(bytes)),
                Order::Signal(number) => processes.signal(number.try_into()?),
                Order::End => drop(helpers.spawn(end(processes.clone()))),
                Order::Stopping => {
                    drop(helpers.spawn(follow_stop(processes.clone(), host.clone())))
                }
            }
        }
        io::Result::Ok(())
    };
    let result = tokio::select! { result = report => result, result = obey => result };
    if !is_done {
        spawn_blocking(move || processes.kill()).await?;
    }
    result
}

async fn end(processes: Arc<Processes>) {
    processes.signal(Signal::SIGTERM);
    processes.signal(Signal::SIGCONT);
    sleep(KILL_WAIT).await;
    processes.signal(Signal::SIGKILL);
}

/// A second SIGTERM could interrupt what a rank does about the first.
async fn follow_stop(processes: Arc<Processes>, host: Arc<Host>) {
    sleep(STOP_LAG).await;
    if !host.activity.is_stopping() {
        processes.signal(Signal::SIGTERM);
    }
}

/// The status as `wait` gives it. The process is not reaped.
fn await_exit(id: rustix::process::Pid) -> i32 {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    let status = rustix::io::retry_on_intr(|| waitid(WaitId::Pid(id), options)).ok().flatten();
    let status = status.and_then(|status| match status.terminating_signal() {
        Some(signal) => Some(signal | if status.dumped() { DUMPED_CORE } else { 0 }),
        None => status.exit_status().map(|code| code << 8),
    });
    status.unwrap_or(Signal::SIGKILL as i32)
}

/// Reports the ranks' exits. After the last, it kills what they have left and sends the rest of the output.
async fn see_out(
    processes: Arc<Processes>,
    mut exits: JoinSet<(u32, i32)>,
    pumps: JoinSet<()>,
    has_ended: watch::Sender<bool>,
    events: Events,
) {
    let last = loop {
        let mut gathered = Vec::from_iter(exits.join_next().await.and_then(Result::ok));
        let until = Instant::now() + GATHER_WAIT;
        while let Ok(Some(exit)) = timeout_at(until, exits.join_next()).await {
            gathered.extend(exit);
        }
        if exits.is_empty() {
            break gathered;
        }
        let _ = events.send((Event::Exited(gathered), Vec::new())).await;
    };
    let _ = spawn_blocking(move || processes.kill()).await;
    has_ended.send_replace(true);
    pumps.join_all().await;
    for event in [Event::Exited(last), Event::Done] {
        let _ = events.send((event, Vec::new())).await;
    }
}

/// Sends a pipe's output. Once the step has ended it takes only what is there, since a process
/// outside the step may hold the other end.
async fn pump(
    mut pipe: pipe::Receiver,
    rank: u32,
    stream: Stream,
    events: Events,
    mut has_ended: watch::Receiver<bool>,
) {
    loop {
        let mut bytes = Vec::with_capacity(CHUNK_BYTES);
        let is_last = tokio::select! {
            biased;
            _ = has_ended.wait_for(|has_ended| *has_ended) => true,
            read = pipe.read_buf(&mut bytes) => !matches!(read, Ok(1..)),
        };
        if is_last {
            bytes.resize(rustix::io::ioctl_fionread(&pipe).unwrap_or(0) as usize, 0);
            let length = rustix::io::read(&pipe, &mut bytes[..]).unwrap_or(0);
            bytes.truncate(length);
        }
        if events.send((Event::Output { rank, stream }, bytes)).await.is_err() || is_last {
            return;
        }
    }
}

/// Writes each chunk to every rank that still has its stdin open, until an empty one comes.
async fn feed(
    pipes: Vec<pipe::Sender>,
    mut chunks: mpsc::UnboundedReceiver<Vec<u8>>,
    events: Events,
) {
    let (mut writers, mut queues) = (JoinSet::new(), Vec::new());
    for mut pipe in pipes {
        let (queue, mut queued) = mpsc::channel::<Arc<[u8]>>(INPUT_CHUNKS_MAX);
        queues.push(queue);
        writers.spawn(async move {
            while let Some(chunk) = queued.recv().await
                && pipe.write_all(&chunk).await.is_ok()
            {}
        });
    }
    while let Some(chunk) = chunks.recv().await.filter(|chunk| !chunk.is_empty()) {
        let chunk = Arc::<[u8]>::from(chunk);
        for queue in &queues {
            let _ = queue.send(chunk.clone()).await;
        }
        let _ = events.send((Event::InputTaken, Vec::new())).await;
    }
    drop(queues);
    writers.join_all().await;
}
