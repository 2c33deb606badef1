//! `srun` while its ranks run: it passes on input, output and signals, and tells how ranks ended.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use miette::{IntoDiagnostic, Result, WrapErr, bail, ensure};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;
use nix::unistd::Pid;
use parking_lot::Mutex;

use super::output::Output;
use super::plan::{Plan, Route};
use super::protocol::{self, CHUNK_BYTES, Event, Order};
use super::server::stop_notice::{say_as_node, say_cancelled};
use crate::cli::slurm::options::Srun;
use crate::cli::slurm::say;
use crate::cli::slurm::units::TimeLimit;

const FORWARDED: [Signal; 8] = [
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGHUP,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGXCPU,
];

/// A second SIGINT within this time kills the ranks.
const SECOND_INTERRUPT: Duration = Duration::from_secs(1);

/// How long `srun` waits for its job to be stopped once a node has gone. If it failed at once, so would
/// the job, before the scheduler had found the node lost and could run the job again.
const LOST_NODE_WAIT: Duration = Duration::from_secs(600);

/// The events that may wait for a slow reader of the output.
const EVENTS_MAX: usize = 8;
const SIGNALLED: u8 = 128;

/// The connection to each of the step's nodes, for orders.
#[derive(Clone)]
struct Links(Arc<[Mutex<UnixStream>]>);

impl Links {
    /// A node that has gone shows in its events.
    fn send(&self, node: usize, order: Order, bytes: &[u8]) {
        let _ = protocol::write(&*self.0[node].lock(), &order, bytes);
    }

    fn send_to_all(&self, order: Order) {
        for node in 0..self.0.len() {
            self.send(node, order, &[]);
        }
    }

    /// For when a node has gone. Returns the present time.
    fn end_unless_stopped(&self) -> Instant {
        self.end_after(LOST_NODE_WAIT, || ());
        Instant::now()
    }

    /// Ends the step after `wait`, unless this process has exited by then.
    fn end_after(&self, wait: Duration, announce: impl FnOnce() + Send + 'static) {
        let links = self.clone();
        thread::spawn(move || {
            thread::sleep(wait);
            announce();
            links.send_to_all(Order::End);
        });
    }
}

pub struct Relay<'a> {
    srun: &'a Srun,
    plan: &'a Plan,
    output: Output,
    input: Box<dyn Read + Send>,
    signals: SignalFd,
}

type News = (usize, io::Result<(Event, Vec<u8>)>);

impl<'a> Relay<'a> {
    /// Call it before any rank starts, and before this process has other threads.
    pub fn new(srun: &'a Srun, plan: &'a Plan) -> Result<Self> {
        let output = Output::open(srun, plan)?;
        let input: Box<dyn Read + Send> = match &plan.routes[0].stdin {
            Route::SrunFile(path) => Box::new(
                File::open(path)
                    .into_diagnostic()
                    .wrap_err_with(|| format!("Could not open stdin file {path:?}"))?,
            ),
            _ => Box::new(io::stdin()),
        };
        let forwarded = SigSet::from_iter(FORWARDED);
        // In the background, reading a terminal then fails, and does not stop this process.
        (forwarded | Signal::SIGTTIN).thread_block().into_diagnostic()?;
        let signals = SignalFd::new(&forwarded).into_diagnostic()?;
        Ok(Self { srun, plan, output, input, signals })
    }

    /// Returns the exit code. `streams` has a connection for each of the plan's nodes.
    pub fn run(
        self,
        streams: Vec<UnixStream>,
        supervisor: i32,
        has_server: impl Fn() -> bool,
    ) -> Result<u8> {
        let Self { srun, plan, mut output, input, signals } = self;
        let (news, events) = mpsc::sync_channel(EVENTS_MAX);
        let mut readers = Vec::new();
        for (node, stream) in streams.iter().enumerate() {
            let (taken, receipts) = mpsc::channel();
            if plan.nodes[node].launch.ranks.iter().any(|rank| rank.stdin.is_none()) {
                readers.push((node, receipts));
            }
            let (stream, news) = (stream.try_clone().into_diagnostic()?, news.clone());
            thread::spawn(move || listen(node, stream, &news, &taken));
        }
        drop(news);
        let links = Links(streams.into_iter().map(Mutex::new).collect());
        let (for_input, for_signals) = (links.clone(), links.clone());
        thread::spawn(move || feed(input, &for_input, readers));
        let (ended, told_to_end) = mpsc::channel();
        thread::spawn(move || forward(&signals, &for_signals, supervisor, &ended));
        if let Some(TimeLimit::Of(limit)) = srun.options.time {
            let (step, node) = (format!("STEP {}", plan.name), plan.nodes[0].name.clone());
            links.end_after(limit, move || say_cancelled(&step, &node, " DUE TO TIME LIMIT"));
        }

        let mut outcome = Outcome { srun, plan, links, worst: None, is_ending: false };
        let mut lost_at = None;
        for (node, event) in events {
            let name = &plan.nodes[node].name;
            let written = match event {
                Ok((Event::Output { rank, stream }, bytes)) => output.write(rank, stream, &bytes),
                Ok((Event::Exited(exits), _)) => {
                    let written = exits.iter().try_for_each(|&(rank, _)| output.finish(rank));
                    outcome.note(name, &exits);
                    written
                }
                Ok((Event::Failed(reason), _)) => {
                    say_as_node(name, reason);
                    bail!("Task launch for StepId={} failed on node {name}", plan.name)
                }
                Ok((Event::Stopped, _)) => {
                    lost_at.get_or_insert_with(|| outcome.links.end_unless_stopped());
                    Ok(())
                }
                Ok(_) => {
                    plan.nodes[node].launch.ranks.iter().try_for_each(|rank| output.finish(rank.id))
                }
                Err(_) => {
                    let loss = format!("StepId={} has lost its connection to {name}", plan.name);
                    ensure!(has_server(), "{loss}");
                    say("srun", format_args!("error: {loss}"));
                    outcome.worst = outcome.worst.max(Some(Ending::Exited(1)));
                    lost_at.get_or_insert_with(|| outcome.links.end_unless_stopped());
                    Ok(())
                }
            };
            match written {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                    return Ok(SIGNALLED + Signal::SIGPIPE as u8);
                }
                written => written.into_diagnostic().wrap_err("cannot write the step's output")?,
            }
        }
        if let Some(at) = lost_at {
            let _ = told_to_end.recv_timeout(LOST_NODE_WAIT.saturating_sub(at.elapsed()));
        }
        Ok(outcome.worst.map_or(0, |ending| ending.code()))
    }
}

/// Passes on a node's events up to its last.
fn listen(node: usize, stream: UnixStream, news: &SyncSender<News>, taken: &mpsc::Sender<()>) {
    let mut stream = BufReader::new(stream);
    loop {
        let event = protocol::read(&mut stream);
        let is_last = matches!(event, Err(_) | Ok((Event::Done | Event::Failed(_), _)));
        if let Ok((Event::InputTaken, _)) = event {
            let _ = taken.send(());
        } else if news.send((node, event)).is_err() || is_last {
            return;
        }
    }
}

/// Reads no faster than the slowest rank does.
fn feed(mut input: impl Read, links: &Links, mut readers: Vec<(usize, Receiver<()>)>) {
    let mut buffer = vec![0; CHUNK_BYTES];
    while !readers.is_empty() {
        let length = match input.read(&mut buffer) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            read => read.unwrap_or(0),
        };
        for (node, _) in &readers {
            links.send(*node, Order::Input, &buffer[..length]);
        }
        readers.retain(|(_, receipts)| length > 0 && receipts.recv().is_ok());
    }
}

fn forward(signals: &SignalFd, links: &Links, supervisor: i32, ended: &mpsc::Sender<()>) {
    let mut interrupted_at: Option<Instant> = None;
    while let Ok(Some(info)) = signals.read_signal() {
        let Ok(signal) = Signal::try_from(info.ssi_signo as i32) else { continue };
        links.send_to_all(match signal {
            // The ranks get their own SIGTERM, and the job's whole grace.
            Signal::SIGTERM if info.ssi_pid as i32 == supervisor => Order::Stopping,
            // The supervisor signals the ranks itself, unless its signal is for the main process alone.
            _ if info.ssi_pid as i32 == supervisor && Pid::parent().as_raw() != supervisor => {
                continue;
            }
            Signal::SIGTERM | Signal::SIGHUP => Order::End,
            Signal::SIGINT => match interrupted_at.replace(Instant::now()) {
                Some(at) if at.elapsed() < SECOND_INTERRUPT => {
                    Order::Signal(Signal::SIGKILL as i32)
                }
                _ => Order::Signal(signal as i32),
            },
            _ => Order::Signal(signal as i32),
        });
        if matches!(signal, Signal::SIGTERM | Signal::SIGHUP | Signal::SIGINT) {
            let _ = ended.send(());
        }
    }
}

/// How a rank ended. As in Slurm, any signal counts for more than any exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Ending {
    Exited(i32),
    Signalled { signal: i32, dumped_core: bool },
}

impl Ending {
    fn of(status: ExitStatus) -> Self {
        match status.signal() {
            Some(signal) => Self::Signalled { signal, dumped_core: status.core_dumped() },
            None => Self::Exited(status.code().unwrap_or(1)),
        }
    }

    fn code(self) -> u8 {
        match self {
            Self::Exited(code) => code as u8,
            Self::Signalled { signal, .. } => SIGNALLED + signal as u8,
        }
    }

    /// Signals have the C library's descriptions, which people search their logs for.
    fn describe(self) -> String {
        let (signal, dumped_core) = match self {
            Self::Exited(code) => return format!("Exited with exit code {code}"),
            Self::Signalled { signal, dumped_core } => (signal, dumped_core),
        };
        let words = match Signal::try_from(signal) {
            Ok(Signal::SIGHUP) => "Hangup",
            Ok(Signal::SIGINT) => "Interrupt",
            Ok(Signal::SIGQUIT) => "Quit",
            Ok(Signal::SIGILL) => "Illegal instruction",
            Ok(Signal::SIGABRT) => "Aborted",
            Ok(Signal::SIGBUS) => "Bus error",
            Ok(Signal::SIGFPE) => "Floating point exception",
            Ok(Signal::SIGKILL) => "Killed",
            Ok(Signal::SIGUSR1) => "User defined signal 1",
            Ok(Signal::SIGSEGV) => "Segmentation fault",
            Ok(Signal::SIGUSR2) => "User defined signal 2",
            Ok(Signal::SIGPIPE) => "Broken pipe",
            Ok(Signal::SIGALRM) => "Alarm clock",
            Ok(Signal::SIGTERM) => "Terminated",
            _ => &format!("Signal {signal}"),
        };
        format!("{words}{}", if dumped_core { " (core dumped)" } else { "" })
    }
}

struct Outcome<'a> {
    srun: &'a Srun,
    plan: &'a Plan,
    links: Links,
    worst: Option<Ending>,
    /// Whether `--kill-on-bad-exit` has acted.
    is_ending: bool,
}

impl Outcome<'_> {
    fn note(&mut self, node: &str, exits: &[(u32, i32)]) {
        if let Some(seconds @ 1..) = self.srun.step.wait.filter(|_| self.worst.is_none()) {
            let text = format!("First task exited {seconds}s ago");
            self.links.end_after(Duration::from_secs(seconds.into()), || say("srun", text));
        }
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for &(rank, status) in exits {
            groups.entry(Ending::of(ExitStatus::from_raw(status))).or_default().push(rank);
        }
        self.worst = self.worst.max(groups.keys().last().copied());
        groups.remove(&Ending::Exited(0));
        for (ending, ranks) in &mut groups {
            ranks.sort_unstable();
            let run = |run: &[u32]| match run {
                [first, .., last] => format!("{first}-{last}"),
                _ => run[0].to_string(),
            };
            let list: Vec<_> = ranks.chunk_by(|a, b| a + 1 == *b).map(run).collect();
            let noun = if ranks.len() == 1 { "task" } else { "tasks" };
            let (list, words) = (list.join(","), ending.describe());
            say("srun", format_args!("error: {node}: {noun} {list}: {words}"));
        }
        if !groups.is_empty() && self.srun.step.kills_on_bad_exit() && !self.is_ending {
            self.is_ending = true;
            say("srun", format_args!("Terminating StepId={}", self.plan.name));
            self.links.send_to_all(Order::End);
        }
    }
}
