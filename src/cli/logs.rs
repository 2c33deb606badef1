//! `allotter logs`, and the relaying of output that `run` shares with it.

use std::io::{self, ErrorKind, Read};
use std::process::ExitCode;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use miette::{Report, Result, ensure};

use super::console::notice;
use super::follow;
use super::reader::Reader;
use super::sink::{Sink, Style};
use crate::client::{Client, Error, Reading, Target};
use crate::spec::wording::quoted;
use crate::wire::{Stream, TaskNumber};

const BUFFER_BYTES: usize = 64 << 10;

/// The pause between tries while the server is down. Tasks outlast any outage, so whoever follows
/// one does too.
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The app's name or id
    app: String,
    /// Only this task, counted from 0 [default: every task]
    #[arg(long, value_name = "N")]
    task: Option<u32>,
    /// Keep printing until the tasks end. Several are followed at once, with their numbers before their lines
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    pub(super) target: Target,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut client = Client::connect(&args.target)?;
    // A server that has never answered is not waited for.
    let app = super::selection::find(&client, &args.app)?;
    client.pin(&args.app, &app);
    let client = Arc::new(client);
    let tasks = match args.task {
        Some(task) => vec![TaskNumber(task)],
        None => tasks_to_show(&client, &args)?,
    };
    let (app, task) = (args.app, TaskNumber(0));
    let source = Source { client, app, task, reader: None, style: Style::Exact };
    let shown = match tasks[..] {
        [task] if args.follow => source.for_task(task).follow_to_end(),
        [task] => source.for_task(task).show(),
        _ if args.follow => follow::all_tasks(&Source { style: Style::Labelled, ..source }),
        _ => tasks.iter().try_for_each(|&task| {
            notice(format_args!("task {}", task.0));
            source.for_task(task).show()
        }),
    };
    match shown {
        Ok(()) | Err(Cut::ReaderGone) => Ok(ExitCode::SUCCESS),
        Err(Cut::Failed(error)) => Err(error),
    }
}

fn tasks_to_show(client: &Client, args: &Args) -> Result<Vec<TaskNumber>> {
    let mut tasks = client.tasks(&args.app)?;
    tasks.retain(|task| task.has_command);
    ensure!(
        !tasks.is_empty(),
        "{} has no task with a command, so it has no logs",
        quoted(&args.app)
    );
    tasks.retain(|task| args.follow || task.starts > 0);
    if tasks.is_empty() {
        notice(format_args!("no task of {} has started", args.app));
    }
    Ok(tasks.into_iter().map(|task| task.task).collect())
}

/// Why output stopped before its end.
#[derive(Debug)]
pub(super) enum Cut {
    /// Whoever read our own stdout or stderr has closed it.
    ReaderGone,
    Failed(Report),
}

/// A task whose stdout and stderr go to ours.
#[derive(Clone, Debug)]
pub(super) struct Source {
    pub client: Arc<Client>,
    pub app: String,
    pub task: TaskNumber,
    /// Reports how far the output has been read, if the task is attached to this process.
    pub reader: Option<Arc<Reader>>,
    pub style: Style,
}

impl Source {
    /// Another task of the same app.
    pub fn for_task(&self, task: TaskNumber) -> Self {
        let reader = self.reader.as_ref().map(|reader| reader.for_task(task));
        Self { task, reader, ..self.clone() }
    }

    /// For a task that has ended, whose streams need no threads.
    pub fn follow_in_turn(&self) -> Result<(), Cut> {
        Stream::BOTH.into_iter().try_for_each(|stream| self.relay(stream, true))
    }

    /// Relays in the background, and sends one message for each of the streams when it stops.
    pub fn follow<T: From<Result<(), Cut>> + Send + 'static>(&self, stopped: &mpsc::Sender<T>) {
        for stream in Stream::BOTH {
            let (source, stopped) = (self.clone(), stopped.clone());
            std::thread::spawn(move || drop(stopped.send(source.relay(stream, true).into())));
        }
    }

    fn follow_to_end(&self) -> Result<(), Cut> {
        let (sender, stopped) = mpsc::channel::<Result<(), Cut>>();
        self.follow(&sender);
        stopped.iter().take(Stream::BOTH.len()).collect()
    }

    fn show(&self) -> Result<(), Cut> {
        Stream::BOTH.into_iter().try_for_each(|stream| self.relay(stream, false))
    }

    fn relay(&self, stream: Stream, follow: bool) -> Result<(), Cut> {
        let reading = match (follow, &self.reader) {
            (false, _) => Reading::Once,
            (true, None) => Reading::Follow,
            (true, Some(_)) => Reading::Attached,
        };
        let (mut offset, mut sink) = (0, Sink::new(self.task, stream, self.style));
        loop {
            let failure = match self.client.log(&self.app, self.task, stream, offset, reading) {
                Ok(log) => {
                    let note_copied = |bytes| {
                        offset += bytes;
                        if let Some(reader) = &self.reader {
                            reader.advance(stream, offset);
                        }
                    };
                    let Err(error) = copy_promptly(log, &mut sink, note_copied)? else {
                        return sink.finish().map_err(cannot_write);
                    };
                    cut_short(error)
                }
                Err(error @ Error::NoAnswer { .. }) => Cut::Failed(error.into()),
                Err(error) => return Err(Cut::Failed(error.into())),
            };
            if !follow {
                return Err(failure);
            }
            std::thread::sleep(RETRY_PAUSE);
            if let Some(Ok(next)) = self.reader.as_ref().map(|reader| reader.resume(stream)) {
                offset = next;
            }
        }
    }
}

fn cut_short(error: io::Error) -> Cut {
    Cut::Failed(Report::from_err(error).wrap_err("the task's output was cut short"))
}

fn cannot_write(error: io::Error) -> Cut {
    if error.kind() == ErrorKind::BrokenPipe { Cut::ReaderGone } else { cut_short(error) }
}

/// Unlike `io::copy`, this does not hold back an unfinished line. The inner error is the reader's.
fn copy_promptly(
    mut from: impl Read,
    to: &mut Sink,
    mut note_copied: impl FnMut(u64),
) -> Result<io::Result<()>, Cut> {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        let length = match from.read(&mut buffer) {
            end @ (Ok(0) | Err(_)) => return Ok(end.map(drop)),
            Ok(length) => length,
        };
        to.write(&buffer[..length]).map_err(cannot_write)?;
        note_copied(length as u64);
    }
}
