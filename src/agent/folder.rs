//! A run's folder: all that an agent and a supervisor share, so that either can do without the other.
//!
//! The supervisor holds two named pipes open during the run. It reads commands from the control
//! pipe. Once the agent that started it has gone, it writes a byte to the notification pipe when
//! there is output. The end of that pipe means that the run has no supervisor any more, so no
//! process id is ever trusted.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt, symlink};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use allotter_actors::model::Usage;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::stat::Mode;
use serde::{Deserialize, Serialize};

use super::cgroup::Cgroup;
use super::final_usage::FinalUsage;
use super::lease::{Lease, uptime};
use super::protocol::{Assignment, REASON_CHARS_MAX};
use super::{Log, Stream};
use crate::spec::{IncidentName, Recipients, SignalName};

const SHORTAGE_PAUSE: Duration = Duration::from_millis(100);

const JOB: &str = "job";
/// Supervisors outlive an upgrade of their agent, so the pipes keep these names on disk.
const CONTROL_PIPE: &str = "leash";
const NOTIFY_PIPE: &str = "bell";
const PEAK: &str = "peak";
/// Every run has these two markers. Each is a hard link to the job, with a space and its text added
/// to its name. That appears atomically, and takes neither a block nor an inode. In format version 1
/// they were symbolic links.
const STARTED: &str = "started";
const ENDED: &str = "ended";
/// The names below are of symbolic links, whose text appears atomically and, if short, needs no
/// block of a full disk.
const PROMOTED: &str = "promoted";
const PAUSES: &str = "pauses";
const REASON: &str = "reason";
const OUTPUT_LENGTHS: &str = "lengths";

/// A folder whose job is larger is not reused.
const REUSED_JOB_BYTES_MAX: u64 = 16 << 10;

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
    /// The account that the agent runs as.
    #[serde(default)]
    pub owner: String,
    pub lease: Option<Lease>,
    pub cgroup: Option<Cgroup>,
    pub gang_folder: Option<PathBuf>,
    /// False if an older agent started the run, whose supervisor ignores [`SupervisorCommand::SignalTo`].
    #[serde(default)]
    pub knows_recipients: bool,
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
    /// A user's signal. One whose id has come before is not sent again.
    Signal {
        id: u64,
        signal: SignalName,
    },
    /// `Signal` with other recipients. An older supervisor would ignore a new field of that, and
    /// signal the wrong processes.
    SignalTo {
        id: u64,
        signal: SignalName,
        to: Recipients,
    },
    /// The time limit that the task's warning goes by, in milliseconds.
    TimeLimit(Option<u64>),
    /// The stop that follows is an eviction.
    WarnAtStop,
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

/// The supervisor's ends of both pipes. Neither blocks.
#[derive(Debug)]
pub(super) struct Pipes {
    pub control_pipe: File,
    pub notify_writer: File,
}

/// A run's supervisor, for measuring but not for signals: its id may be somebody else's by now.
#[derive(Clone, Copy, Debug)]
pub(super) struct SupervisorProcess {
    pub id: u32,
    /// The CPU time of its earlier tasks.
    pub cpu_before: Duration,
}

#[derive(Clone, Debug)]
pub(super) struct RunFolder(pub PathBuf);

impl RunFolder {
    /// Makes the folder, or moves a `spare` one here. Fails if the run has one, so a placement
    /// cannot be started twice.
    pub fn create(&self, job: &RunSpec, spare: Option<RunFolder>) -> io::Result<Pipes> {
        if spare.as_ref().is_none_or(|spare| fs::rename(&spare.0, &self.0).is_err()) {
            if let Some(unmoved) = spare {
                let _ = fs::remove_dir_all(unmoved.0);
            }
            fs::create_dir(&self.0)?;
            for name in [CONTROL_PIPE, NOTIFY_PIPE] {
                nix::unistd::mkfifo(&self.0.join(name), Mode::S_IRUSR | Mode::S_IWUSR)?;
            }
        }
        // A spare's job is all spaces, which may follow JSON. Truncating it would make ext4 write
        // the new one out at once.
        let mut options = File::options();
        options.write(true).create(true).truncate(false);
        options.open(self.0.join(JOB))?.write_all(&serde_json::to_vec(job)?)?;

        let open = |name| without_waiting().read(true).write(true).open(self.0.join(name));
        let mut pipes =
            Pipes { control_pipe: open(CONTROL_PIPE)?, notify_writer: open(NOTIFY_PIPE)? };
        // A pipe keeps the last run's commands while any process has yet to close it.
        let _ = pipes.control_pipe.read_to_end(&mut Vec::new());
        Ok(pipes)
    }

    /// Erases all that is known of a run, and keeps the files that the next needs. Returns false if
    /// the folder is not fit for that: only an end shows that it is whole and has no supervisor.
    pub fn clear(&self) -> io::Result<bool> {
        let job = File::options().write(true).open(self.0.join(JOB))?;
        let length = job.metadata()?.len();
        if length > REUSED_JOB_BYTES_MAX || self.marker(ENDED).is_none() {
            return Ok(false);
        }
        job.write_all_at(&vec![b' '; length as usize], 0)?;
        for entry in fs::read_dir(&self.0)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                fs::remove_dir_all(entry.path())?;
            } else if ![JOB, CONTROL_PIPE, NOTIFY_PIPE]
                .iter()
                .any(|kept| entry.file_name() == *kept)
            {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(true)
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

    /// Records that the supervisor, which calls this, has started the run.
    pub fn note_start(&self, instance: &str, cpu_before: Duration) -> io::Result<()> {
        let text = format!("{instance} {} {}", std::process::id(), cpu_before.as_millis());
        self.add_marker(STARTED, &text)
    }

    /// The instance that it was started under.
    pub fn started(&self) -> Option<String> {
        Some(self.marker(STARTED)?.split(' ').next()?.into())
    }

    pub fn supervisor(&self) -> Option<SupervisorProcess> {
        let text = self.marker(STARTED)?;
        let mut words = text.split(' ').skip(1);
        let id = words.next()?.parse().ok()?;
        // A supervisor from before an upgrade has had no other task, and gives no time.
        let millis = words.next().map_or(Ok(0), str::parse).ok()?;
        Some(SupervisorProcess { id, cpu_before: Duration::from_millis(millis) })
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
        if let Some(FinalUsage { cpu_time, peak, signal }) = final_usage {
            text += &format!(" {} {} {}", cpu_time.as_micros(), peak.cpu, peak.memory);
            text.extend(signal.map(|signal| format!(" {signal}")));
        }
        self.add_marker(ENDED, &text)
    }

    pub fn ending(&self) -> Option<(RunOutcome, Option<FinalUsage>)> {
        let text = self.marker(ENDED)?;
        let (word, final_usage) = text.split_once(' ').unwrap_or((&text, ""));
        let ending = match word {
            EVICTED => RunOutcome::Evicted,
            _ if let Ok(code) = word.parse() => RunOutcome::Exited(code),
            _ if let Ok((incident, code)) = serde_json::from_str(word) => {
                RunOutcome::Incident(incident, code)
            }
            _ => RunOutcome::Lost,
        };
        // Only a run that a signal killed has a fourth number.
        let all = numbers(final_usage).or_else(|| numbers(&format!("{final_usage} 0")));
        let final_usage = all.map(|[micros, cpu, memory, signal]: [i64; 4]| FinalUsage {
            signal: signal.try_into().ok().filter(|&signal| signal > 0),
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

    fn add_marker(&self, name: &str, text: &str) -> io::Result<()> {
        fs::hard_link(self.0.join(JOB), self.0.join(format!("{name} {text}")))
    }

    fn marker(&self, name: &str) -> Option<String> {
        let text = |entry: fs::DirEntry| {
            Some(entry.file_name().to_str()?.strip_prefix(name)?.strip_prefix(' ')?.to_owned())
        };
        self.text_of(name).or_else(|| self.entries()?.flatten().find_map(text))
    }

    /// Waits out a shortage of descriptors or memory, or a run that has ended would seem not to have.
    fn entries(&self) -> Option<fs::ReadDir> {
        loop {
            match fs::read_dir(&self.0).map_err(|error| error.raw_os_error().map(Errno::from_raw)) {
                Err(Some(Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM)) => {
                    std::thread::sleep(SHORTAGE_PAUSE)
                }
                entries => return entries.ok(),
            }
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    fn job(command: &str) -> RunSpec {
        let task = Assignment { command: vec![command.into()], ..Assignment::default() };
        RunSpec { task, ..RunSpec::default() }
    }

    #[test]
    fn a_reused_folder_has_nothing_of_its_last_run() {
        let home = tempfile::tempdir().unwrap();
        let [first, second] = ["1", "2"].map(|name| RunFolder(home.path().join(name)));
        let _still_open = first.create(&job("a long secret"), None).unwrap();
        first.note_start("boot", Duration::ZERO).unwrap();
        first.note_promotion().unwrap();
        let retention = crate::agent::Retention { bytes_max: 80, unread: None };
        first.log(Stream::Stdout).write(0, &[b'x'; 50], retention).unwrap();
        first.send_command(SupervisorCommand::Stop).unwrap();
        assert!(!first.clear().unwrap());
        first.note_end(RunOutcome::Exited(3), None).unwrap();
        assert!(first.clear().unwrap());
        assert_eq!(fs::read_to_string(first.0.join(JOB)).unwrap().trim(), "");

        let mut pipes = second.create(&job("b"), Some(first.clone())).unwrap();
        assert!(!first.0.exists());
        assert_eq!(second.job().unwrap().task.command, ["b"]);
        assert_eq!(fs::read_dir(&second.0).unwrap().count(), 3);
        assert_eq!(pipes.control_pipe.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    }

    #[test]
    fn a_spare_does_not_replace_a_run() {
        let home = tempfile::tempdir().unwrap();
        let [run, spare] = ["1", "spare"].map(|name| RunFolder(home.path().join(name)));
        run.create(&job("a"), None).unwrap();
        spare.create(&job(""), None).unwrap();
        assert_eq!(
            run.create(&job("b"), Some(spare)).unwrap_err().kind(),
            ErrorKind::AlreadyExists
        );
        assert_eq!(run.job().unwrap().task.command, ["a"]);
    }

    #[test]
    fn markers_of_format_version_1_are_read() {
        let home = tempfile::tempdir().unwrap();
        let folder = RunFolder(home.path().into());
        symlink("boot-7 1234", folder.0.join("started")).unwrap();
        symlink("3 1500 2 4096", folder.0.join("ended")).unwrap();
        assert_eq!(folder.started().unwrap(), "boot-7");
        let supervisor = folder.supervisor().unwrap();
        assert_eq!((supervisor.id, supervisor.cpu_before), (1234, Duration::ZERO));
        let usage = FinalUsage {
            signal: None,
            cpu_time: Duration::from_micros(1500),
            peak: Usage { cpu: 2, memory: 4096 },
        };
        assert_eq!(folder.ending(), Some((RunOutcome::Exited(3), Some(usage))));
    }
}
