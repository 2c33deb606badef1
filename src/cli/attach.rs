//! Stays with the app of `allotter run` until it ends, as if its command were our own child.

use std::collections::BTreeMap;
use std::io;
use std::process::ExitCode;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use miette::{IntoDiagnostic, Report, Result, miette};
use signal_hook::consts::{SIGHUP, SIGINT, SIGPIPE, SIGTERM};
use signal_hook::iterator::Signals;

use super::console::notice;
use super::logs::{Cut, Source};
use super::reader::Reader;
use super::sink::Style;
use super::stdin::Input;
use super::{follow, peaks, terminal};
use crate::client::{self, Client, Error};
use crate::spec::wording::span;
use crate::wire::{AppRecord, AppState, Stream, TaskNumber, TaskRecord, TaskState};

/// The app is looked at soon after anything happens, and ever less often while nothing does.
const LOOK_AFTER_MIN: Duration = Duration::from_millis(20);
const LOOK_AFTER_MAX: Duration = Duration::from_secs(2);

/// How long an interrupted run waits for its own stdout to take the last output.
const LAST_OUTPUT_WAIT: Duration = Duration::from_secs(2);

/// A further signal, at least this long after the first, ends the wait for the app to stop.
const SECOND_SIGNAL_AFTER: Duration = Duration::from_millis(200);

/// The exit code for a task that reached its time limit, as `timeout` has it.
const TIMED_OUT: i32 = 124;

enum Event {
    Signal(i32),
    OutputStopped(Result<(), Cut>),
    InputFailed(Report),
}

impl From<Result<(), Cut>> for Event {
    fn from(result: Result<(), Cut>) -> Self {
        Self::OutputStopped(result)
    }
}

pub struct Attachment {
    sender: mpsc::Sender<Event>,
    events: mpsc::Receiver<Event>,
}

impl Attachment {
    pub fn catch_signals() -> io::Result<Self> {
        let hang_up = (!ignores_hang_up()).then_some(SIGHUP);
        let mut signals = Signals::new([SIGINT, SIGTERM].into_iter().chain(hang_up))?;
        let (sender, events) = mpsc::channel();
        let interrupts = sender.clone();
        std::thread::spawn(move || {
            let mut first_at = None;
            for signal in signals.forever() {
                // `timeout` and shells may deliver one interruption twice in quick succession.
                if first_at.get_or_insert_with(Instant::now).elapsed() > SECOND_SIGNAL_AFTER {
                    terminal::release();
                    std::process::exit(code_of_signal(signal));
                }
                let _ = interrupts.send(Event::Signal(signal));
            }
        });
        Ok(Self { sender, events })
    }

    pub fn follow(self, client: Client, app: String, tasks: u32, input: Input) -> Result<ExitCode> {
        let _restore =
            (input == Input::Terminal).then(terminal::Guard::new).transpose().into_diagnostic()?;
        let client = Arc::new(client);
        let reader = Reader::start(client.clone(), app.clone());
        let failures = self.sender.clone();
        input.pass_on(client.clone(), app.clone(), move |error| {
            drop(failures.send(Event::InputFailed(error)))
        });
        let style = match input {
            _ if tasks > 1 => Style::Labelled,
            Input::Terminal => Style::Terminal,
            Input::None | Input::Pipe => Style::Exact,
        };
        let source =
            Source { client, app, task: TaskNumber(0), reader: Some(reader.clone()), style };
        let open_streams = self.relay_output(&source);
        let (reason, last_told, peak, gave_up) = Default::default();
        let mut watch = Watch { source, open_streams, reason, last_told, peak, gave_up };
        let (mut pause, mut is_in_outage) = (LOOK_AFTER_MIN, false);
        let code = loop {
            match watch.look() {
                Ok(Some(code)) => break code,
                Ok(None) => is_in_outage = false,
                Err(error @ Error::NoAnswer { .. }) => {
                    if !std::mem::replace(&mut is_in_outage, true) {
                        notice(format_args!("{error}; waiting for it to come back"));
                    }
                }
                Err(error) => return Err(error.into()),
            }
            pause = match self.events.recv_timeout(pause) {
                Ok(event) => watch.handle(event).map(|()| LOOK_AFTER_MIN)?,
                Err(_) => LOOK_AFTER_MAX.min(pause * 2),
            };
        };
        while watch.open_streams > 0 {
            let wait = if watch.gave_up.is_some() { LAST_OUTPUT_WAIT } else { Duration::MAX };
            let Ok(event) = self.events.recv_timeout(wait) else { break };
            watch.note(event);
        }
        // After the output, so that it is the last line.
        if let Some(peak) = watch.peak.filter(|_| watch.gave_up.is_none()) {
            notice(format_args!("{} {peak}", watch.source.app));
        }
        match watch.gave_up {
            Some(GaveUp::Failed(error)) => Err(error),
            Some(GaveUp::Signal(signal)) => Ok(ExitCode::from(code_of_signal(signal) as u8)),
            None if code == 0 && reader.missed_bytes() > 0 => Err(miette!(
                "the command succeeded, but {} bytes of its output are missing",
                reader.missed_bytes()
            )),
            None => Ok(ExitCode::from(code as u8)),
        }
    }

    /// Works in the background. Returns how many times the output will be said to have stopped.
    fn relay_output(&self, source: &Source) -> usize {
        if source.style != Style::Labelled {
            source.follow(&self.sender);
            return Stream::BOTH.len();
        }
        let (source, stopped) = (source.clone(), self.sender.clone());
        std::thread::spawn(move || drop(stopped.send(follow::all_tasks(&source).into())));
        1
    }
}

/// The code of the first task that failed, or else of the first that was cut short. Such a command has
/// not succeeded, whatever it says.
fn exit_code(tasks: &[TaskRecord], is_cancelled: bool) -> i32 {
    let failed = tasks.iter().find(|task| task.state == TaskState::Failed);
    match failed.or_else(|| tasks.iter().find(|task| task.state != TaskState::Finished)) {
        Some(task) => task.exit_code.filter(|&code| code != 0).unwrap_or(1),
        None => is_cancelled.into(),
    }
}

/// The latest decisions that its user should hear of, in their order.
fn history(app: &AppRecord) -> BTreeMap<u64, String> {
    let evictions = app.evictions.iter().flatten();
    let evictions =
        evictions.map(|each| (each.seq, format!("was {}; it will run again", each.reason)));
    let restarts = app.restarts.iter().flatten().map(|each| {
        (each.seq, format!("will run again, after its run on {}: {}", each.node, each.reason))
    });
    let lending = [
        (app.last_lent, "has started opportunistically, in idle capacity: it may be evicted"),
        (app.last_promoted, "has been promoted: its capacity is now guaranteed"),
    ];
    evictions
        .chain(restarts)
        .chain(lending.into_iter().filter_map(|(seq, news)| Some((seq?, news.into()))))
        .collect()
}

fn code_of_signal(signal: i32) -> i32 {
    128 + signal
}

/// True under `nohup`, whose purpose a handler would defeat.
fn ignores_hang_up() -> bool {
    let status = procfs::process::Process::myself().and_then(|own| own.status());
    status.is_ok_and(|status| status.sigign & (1 << (SIGHUP - 1)) != 0)
}

/// Why this side stopped wanting the command.
enum GaveUp {
    Signal(i32),
    Failed(Report),
}

struct Watch {
    source: Source,
    open_streams: usize,
    /// The last one given.
    reason: Option<String>,
    /// The `seq` of the last decision told of.
    last_told: u64,
    peak: Option<String>,
    gave_up: Option<GaveUp>,
}

impl Watch {
    /// Says what has befallen the app and why it waits, or returns its exit code once it has ended.
    fn look(&mut self) -> client::Result<Option<i32>> {
        let Source { client, app: name, .. } = &self.source;
        let app = client.app(name)?;
        for (seq, news) in history(&app) {
            if seq > self.last_told {
                notice(format_args!("{name} {news}"));
                (self.last_told, self.reason) = (seq, None);
            }
        }
        self.peak = app.peaks.first().and_then(peaks::of_run);
        if let Some(reason) = app.reason.filter(|reason| Some(reason) != self.reason.as_ref()) {
            let state = if app.waiting > 0 { "is waiting" } else { "cannot start" };
            notice(format_args!("{name} {state}: {reason}"));
            self.reason = Some(reason);
        }
        if !app.state.has_ended() {
            return Ok(None);
        }
        if let Some(limit) = app.time_limit.filter(|_| app.timed_out > 0) {
            notice(format_args!("{name} was stopped at its time limit of {}", span(limit)));
            return Ok(Some(TIMED_OUT));
        }
        let cancelled = app.state == AppState::Cancelled;
        if cancelled && self.gave_up.is_none() {
            notice(format_args!("{name} was cancelled"));
        }
        Ok(Some(exit_code(&client.tasks(name)?, cancelled)))
    }

    /// Cancels the app at the first reason to give up.
    fn handle(&mut self, event: Event) -> Result<()> {
        let wanted = self.gave_up.is_none();
        self.note(event);
        if wanted && self.gave_up.is_some() {
            self.source.client.cancel(&self.source.app)?;
            if matches!(self.gave_up, Some(GaveUp::Signal(SIGINT))) {
                notice(format_args!(
                    "stopping {}; Ctrl-C again to leave it to the server",
                    self.source.app
                ));
            }
        }
        Ok(())
    }

    fn note(&mut self, event: Event) {
        self.open_streams -= usize::from(matches!(event, Event::OutputStopped(_)));
        self.gave_up.get_or_insert(match event {
            Event::OutputStopped(Ok(())) => return,
            Event::OutputStopped(Err(Cut::ReaderGone)) => GaveUp::Signal(SIGPIPE),
            Event::OutputStopped(Err(Cut::Failed(error))) | Event::InputFailed(error) => {
                GaveUp::Failed(error)
            }
            Event::Signal(signal) => GaveUp::Signal(signal),
        });
    }
}
