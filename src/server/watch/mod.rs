//! Reloads the configuration when its file has changed and is whole.
//!
//! The path is polled, and followed anew each time. That sees a file that is renamed over it, a
//! link that is swapped anywhere on the way to it, and a change made on another machine.

#[cfg_attr(not(target_os = "linux"), path = "writers_unknown.rs")]
mod writers;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::writers::Writers;
use crate::server::api::{Configuration, Trigger};

const LOOK_EVERY: Duration = Duration::from_millis(250);

/// How long the file must stay as it is before it is read.
const QUIET: Duration = Duration::from_secs(1);

/// Differs whenever the path leads to other contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Stamp {
    file: (u64, u64),
    length: u64,
    changed: (i64, i64),
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let found = path.metadata().ok().filter(|found| found.is_file())?;
        let changed = (found.ctime(), found.ctime_nsec());
        Some(Self { file: (found.dev(), found.ino()), length: found.len(), changed })
    }
}

#[derive(Debug)]
pub struct Watch {
    path: PathBuf,
    writers: Writers,
    stamp: Option<Stamp>,
    /// When the stamp last changed, until that change has been dealt with.
    changed_at: Option<Instant>,
    /// Whether the log says already that this change waits for its writer.
    told: bool,
}

impl Watch {
    /// Call it before the file is first read, so that no change falls in between.
    pub fn new(path: PathBuf) -> Self {
        let (writers, stamp) = (Writers::of(&path), Stamp::of(&path));
        Self { path, writers, stamp, changed_at: None, told: false }
    }

    pub fn spawn(mut self, configuration: Arc<Configuration>) -> std::io::Result<()> {
        let watch = move || {
            loop {
                std::thread::sleep(LOOK_EVERY);
                self.look(&configuration);
            }
        };
        std::thread::Builder::new().name("watch".into()).spawn(watch).map(drop)
    }

    fn look(&mut self, configuration: &Configuration) {
        let (stamp, being_written) = (Stamp::of(&self.path), self.writers.any(&self.path));
        if stamp != self.stamp {
            (self.stamp, self.changed_at, self.told) = (stamp, Some(Instant::now()), false);
        }
        if self.changed_at.is_none_or(|changed| changed.elapsed() < QUIET) {
            return;
        }
        if being_written {
            if !std::mem::replace(&mut self.told, true) {
                tracing::info!("{:?} will be reloaded when its writer has closed it", self.path);
            }
            return;
        }
        self.changed_at = None;
        // The log has the outcome.
        let is_whole = |text: &str| self.is_whole(text, configuration);
        let _ = configuration.reload_if(Trigger::FileChange, is_whole);
    }

    fn is_whole(&self, text: &str, configuration: &Configuration) -> bool {
        if Stamp::of(&self.path) != self.stamp {
            return false;
        }
        // It is a valid configuration, but far more often the work of a generator that failed.
        let empty = text.trim().is_empty();
        if empty {
            tracing::warn!("{:?} is empty; only `allotter config reload` applies that", self.path);
            configuration.note_empty_file();
        }
        !empty
    }
}
