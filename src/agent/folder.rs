//! A run's folder: all that an agent and a supervisor share, so that either can do without the other.
//!
//! The supervisor holds two named pipes open. It reads commands from the control pipe, and writes a
//! byte to the notification pipe when there is output. The end of that pipe means that the
//! supervisor has gone, so no process id is ever trusted.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use allotter_actors::model::Usage;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::stat::Mode;
use serde::{Deserialize, Serialize};

use super::cgroup::Cgroup;
use super::final_usage::FinalUsage;
use super::lease::{Lease, uptime};
use super::protocol::{Assignment, REASON_CHARS_MAX};
use super::{Log, Stream};
use crate::spec::IncidentName;

const JOB: &str = "job";
/// Supervisors outlive an upgrade of their agent, so the pipes keep these names on disk.
const CONTROL_PIPE: &str = "leash";
const NOTIFY_PIPE: &str = "bell";
const PEAK: &str = "peak";
/// The names below are of symbolic links, whose text appears atomically and, if short, needs no
/// block of a full disk.
const STARTED: &str = "started";
const PROMOTED: &str = "promoted";
const ENDED: &str = "ended";
const PAUSES: &str = "pauses";
const REASON: &str = "reason";
const OUTPUT_LENGTHS: &str = "lengths";

const LOST: &str = "lost";
const EVICTED: &str = "evicted";

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct RunSpec {
    /// The task, with its whole environment.
    pub task: Assignment,
    /// A value that is unique to this run. Its processes have it in their environment, so orphans
    /// can be found.
    pub mark: String,
    pub instance: String,
    pub lease: Option<Lease>,
    pub cgroup: Option<Cgroup>,
    pub gang_folder: Option<PathBuf>,
}

/// What the agent tells a supervisor, as one line of JSON on the control pipe.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum SupervisorCommand {
    Stop,
    /// A stop with hardly any grace.
    Evict,
    /// A stop of a task that may be running elsewhere. If it is paused, it never runs again.
    Revoke,
    Promote,
    Lease(Lease),
    /// The server has this much of the run's stdout and stderr.
    Sent([u64; 2]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RunOutcome {
    Exited(u8),
    Lost,
    Evicted,
    /// A fault of the node, with the exit code that stands unless the task runs again.
    Incident(IncidentName, Option<u8>),
}

impl RunOutcome {
    pub fn exit_code(self) -> Option<u8> {
        match self {
            Self::Exited(code) => Some(code),
            Self::Incident(_, code) => code,
            Self::Lost | Self::Evicted => None,
        }
    }
}

/// The supervisor's ends of both pipes, and the agent's end of the notification pipe.
#[derive(Debug)]
pub(super) struct Pipes {
    pub control_pipe: File,
    pub notify_writer: File,
    pub notify_reader: File,
}

#[derive(Clone, Debug)]
pub(super) struct RunFolder(pub PathBuf);

impl RunFolder {
    /// Fails if it exists, so a placement cannot be started twice.
    pub fn create(&self, job: &RunSpec) -> io::Result<Pipes> {
        fs::create_dir(&self.0)?;
        fs::write(self.0.join(JOB), serde_json::to_vec(job)?)?;
        let pipe = |name, flags: OFlag| {
            let path = self.0.join(name);
            nix::unistd::mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR)?;
            File::options().read(true).write(true).custom_flags(flags.bits()).open(path)
        };
        let (control_pipe, notify_writer) =
            (pipe(CONTROL_PIPE, OFlag::empty())?, pipe(NOTIFY_PIPE, OFlag::O_NONBLOCK)?);
        Ok(Pipes {
            control_pipe,
            notify_writer,
            notify_reader: File::open(self.0.join(NOTIFY_PIPE))?,
        })
    }

    pub fn job(&self) -> io::Result<RunSpec> {
        Ok(serde_json::from_slice(&fs::read(self.0.join(JOB))?)?)
    }

    pub fn log(&self, stream: Stream) -> Log {
        Log(self.0.join(stream.as_str()))
    }

    /// Opens the notification pipe for reading. `None` if the supervisor has gone.
    pub fn listen(&self) -> io::Result<Option<File>> {
        let mut notify_reader = match without_waiting().read(true).open(self.0.join(NOTIFY_PIPE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        if matches!(notify_reader.read(&mut [0]), Ok(0)) {
            return Ok(None);
        }
        fcntl(&notify_reader, FcntlArg::F_SETFL(OFlag::empty()))?;
        Ok(Some(notify_reader))
    }

    /// Fails if the supervisor has gone.
    pub fn send_command(&self, command: SupervisorCommand) -> io::Result<()> {
        let line = serde_json::to_string(&command)? + "\n";
        without_waiting().write(true).open(self.0.join(CONTROL_PIPE))?.write_all(line.as_bytes())
    }

    /// Records that the supervisor, which calls this, has started.
    pub fn note_start(&self, instance: &str) -> io::Result<()> {
        symlink(format!("{instance} {}", std::process::id()), self.0.join(STARTED))
    }

    /// The instance that it was started under.
    pub fn started(&self) -> Option<String> {
        Some(self.text_of(STARTED)?.split(' ').next()?.into())
    }

    /// Good for measuring, but not for signals: the id may be somebody else's by now.
    pub fn supervisor(&self) -> Option<u32> {
        self.text_of(STARTED)?.split_once(' ')?.1.parse().ok()
    }

    pub fn note_promotion(&self) -> io::Result<()> {
        symlink(PROMOTED, self.0.join(PROMOTED))
    }

    pub fn is_on_loan(&self, job: &RunSpec) -> bool {
        job.task.loan_bytes.is_some() && self.text_of(PROMOTED).is_none()
    }

    /// Records the peak of the agent's samples.
    pub fn note_peak(&self, Usage { cpu, memory }: Usage) -> io::Result<()> {
        fs::write(self.0.join(PEAK), format!("{cpu} {memory}"))
    }

    pub fn peak(&self) -> Option<Usage> {
        let [cpu, memory] = numbers(&fs::read_to_string(self.0.join(PEAK)).ok()?)?;
        Some(Usage { cpu, memory })
    }

    pub fn note_end(&self, ending: RunOutcome, final_usage: Option<FinalUsage>) -> io::Result<()> {
        let mut text = match ending {
            RunOutcome::Exited(code) => code.to_string(),
            RunOutcome::Lost => LOST.into(),
            RunOutcome::Evicted => EVICTED.into(),
            RunOutcome::Incident(incident, code) => serde_json::to_string(&(incident, code))?,
        };
        if let Some(FinalUsage { cpu_time, peak }) = final_usage {
            text += &format!(" {} {} {}", cpu_time.as_micros(), peak.cpu, peak.memory);
        }
        symlink(text, self.0.join(ENDED))
    }

    pub fn ending(&self) -> Option<(RunOutcome, Option<FinalUsage>)> {
        let text = self.text_of(ENDED)?;
        let (word, final_usage) = text.split_once(' ').unwrap_or((&text, ""));
        let ending = match word {
            EVICTED => RunOutcome::Evicted,
            _ if let Ok(code) = word.parse() => RunOutcome::Exited(code),
            _ if let Ok((incident, code)) = serde_json::from_str(word) => {
                RunOutcome::Incident(incident, code)
            }
            _ => RunOutcome::Lost,
        };
        let final_usage = numbers(final_usage).map(|[micros, cpu, memory]: [i64; 3]| FinalUsage {
            cpu_time: Duration::from_micros(micros.unsigned_abs()),
            peak: Usage { cpu, memory },
        });
        Some((ending, final_usage))
    }

    /// The length of the pauses that are over, and whether one goes on from now.
    pub fn note_pauses(&self, past: Duration, is_paused: bool) {
        let since = uptime().filter(|_| is_paused).unwrap_or(f64::INFINITY);
        let draft = self.0.join(PAUSES).with_added_extension("new");
        // Without it the task only has less of its time limit left.
        let _ = symlink(format!("{} {since}", past.as_secs_f64()), &draft)
            .and_then(|()| fs::rename(draft, self.0.join(PAUSES)));
    }

    pub fn paused_for(&self) -> Option<Duration> {
        let [past, since]: [f64; 2] = numbers(&self.text_of(PAUSES)?)?;
        Duration::try_from_secs_f64(past + (uptime()? - since).max(0.0)).ok()
    }

    /// Why the task could not be started. Its incident stands without this.
    pub fn note_reason(&self, reason: &str) {
        let _ = symlink(format!("{reason:.REASON_CHARS_MAX$}"), self.0.join(REASON));
    }

    pub fn reason(&self) -> Option<String> {
        self.text_of(REASON)
    }

    /// What the task wrote to each stream, where the disk did not take the last of it.
    pub fn note_output_lengths(&self, [stdout, stderr]: [u64; 2]) {
        let _ = symlink(format!("{stdout} {stderr}"), self.0.join(OUTPUT_LENGTHS));
    }

    pub fn output_lengths(&self) -> Option<[u64; 2]> {
        numbers(&self.text_of(OUTPUT_LENGTHS)?)
    }

    fn text_of(&self, link: &str) -> Option<String> {
        Some(self.0.join(link).read_link().ok()?.to_str()?.to_owned())
    }
}

fn numbers<T: FromStr, const N: usize>(text: &str) -> Option<[T; N]> {
    text.split(' ').map(|word| word.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn without_waiting() -> fs::OpenOptions {
    let mut options = File::options();
    options.custom_flags(OFlag::O_NONBLOCK.bits());
    options
}
