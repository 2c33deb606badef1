//! A run's folder: all that an agent and a supervisor share, so that either can do without the other.
//!
//! The supervisor holds two named pipes open. It takes orders from the leash, and rings the bell
//! when there is output. The bell's end means that it has gone, so no process id is ever trusted.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::PathBuf;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::stat::Mode;
use serde::{Deserialize, Serialize};

use super::cgroup::Cgroup;
use super::lease::Lease;
use super::{Assignment, Log, Stream};

const JOB: &str = "job";
const LEASH: &str = "leash";
const BELL: &str = "bell";
/// These two are links, whose text appears whole and needs no block of a full disk.
const STARTED: &str = "started";
const ENDED: &str = "ended";

const LOST: &str = "lost";

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Job {
    /// With its whole environment.
    pub task: Assignment,
    /// Of this run alone. Its processes have it in their environment.
    pub mark: String,
    pub instance: String,
    pub lease: Option<Lease>,
    pub cgroup: Option<Cgroup>,
    pub gang_folder: Option<PathBuf>,
}

/// A line on the leash.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Tug {
    Stop,
    Lease(Lease),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Exited(u8),
    Lost,
}

/// The supervisor's ends of the pipes, and the agent's end of the bell.
#[derive(Debug)]
pub(super) struct Pipes {
    pub leash: File,
    pub ringer: File,
    pub bell: File,
}

#[derive(Clone, Debug)]
pub(super) struct Folder(pub PathBuf);

impl Folder {
    /// Fails if it exists, so a placement cannot be started twice.
    pub fn create(&self, job: &Job) -> io::Result<Pipes> {
        fs::create_dir(&self.0)?;
        fs::write(self.0.join(JOB), serde_json::to_vec(job)?)?;
        let pipe = |name, flags: OFlag| {
            let path = self.0.join(name);
            nix::unistd::mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR)?;
            File::options().read(true).write(true).custom_flags(flags.bits()).open(path)
        };
        let (leash, ringer) = (pipe(LEASH, OFlag::empty())?, pipe(BELL, OFlag::O_NONBLOCK)?);
        Ok(Pipes { leash, ringer, bell: File::open(self.0.join(BELL))? })
    }

    pub fn job(&self) -> io::Result<Job> {
        Ok(serde_json::from_slice(&fs::read(self.0.join(JOB))?)?)
    }

    pub fn log(&self, stream: Stream) -> Log {
        Log(self.0.join(stream.as_str()))
    }

    /// The bell, unless the supervisor has gone.
    pub fn listen(&self) -> io::Result<Option<File>> {
        let mut bell = match without_waiting().read(true).open(self.0.join(BELL)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        if matches!(bell.read(&mut [0]), Ok(0)) {
            return Ok(None);
        }
        fcntl(&bell, FcntlArg::F_SETFL(OFlag::empty()))?;
        Ok(Some(bell))
    }

    /// Fails if the supervisor has gone.
    pub fn tug(&self, tug: Tug) -> io::Result<()> {
        let line = serde_json::to_string(&tug)? + "\n";
        without_waiting().write(true).open(self.0.join(LEASH))?.write_all(line.as_bytes())
    }

    pub fn note_start(&self, instance: &str) -> io::Result<()> {
        symlink(instance, self.0.join(STARTED))
    }

    /// The instance that it was started under.
    pub fn started(&self) -> Option<String> {
        self.text_of(STARTED)
    }

    pub fn note_end(&self, ending: Ending) -> io::Result<()> {
        let text = match ending {
            Ending::Exited(code) => code.to_string(),
            Ending::Lost => LOST.into(),
        };
        symlink(text, self.0.join(ENDED))
    }

    pub fn ending(&self) -> Option<Ending> {
        self.text_of(ENDED).map(|text| text.parse().map_or(Ending::Lost, Ending::Exited))
    }

    fn text_of(&self, link: &str) -> Option<String> {
        Some(self.0.join(link).read_link().ok()?.to_str()?.to_owned())
    }
}

fn without_waiting() -> fs::OpenOptions {
    let mut options = File::options();
    options.custom_flags(OFlag::O_NONBLOCK.bits());
    options
}
