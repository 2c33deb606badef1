//! Where the server keeps tasks' output. Paths are made of ids, so no user's text ever becomes one.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use allotter_actors::model::{AppId, Stdin, TaskId};
use nix::sys::statvfs::statvfs;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use super::readers::Readers;
use super::usage::LogUsage;
use crate::agent::protocol::Output;
use crate::agent::{Log, Retention, is_disk_full};
use crate::data_dir::{self, private};
use crate::wire::Stream;

/// All logs together may take their disk's size divided by this, since the store needs the disk
/// too.
const DISK_PART: u64 = 4;

/// Logs that an attached reader waits for are cut only past this many times that bound.
const BEING_READ_FACTOR: u64 = 2;

/// A cut frees this part of that bound as well, so that not every write needs one.
const SLACK_PART: u64 = 64;

/// A log that has been cut still takes a block, so this much of each is not counted.
const BLOCK_BYTES: u64 = 4096;

#[derive(Debug)]
pub struct LogStore {
    root: PathBuf,
    /// The most that is kept of each stream of a task.
    pub(super) bytes_max: u64,
    total_max: u64,
    usage: Mutex<LogUsage>,
    readers: Mutex<Readers>,
    /// Shared by the nodes' writes, since each has logs of its own. Held alone to weigh or cut any.
    writing: RwLock<()>,
    /// Sends folders to a thread that deletes them, so that no commit waits for that.
    unwanted: mpsc::Sender<PathBuf>,
}

/// The task that some output is of.
#[derive(Debug)]
pub(super) struct Destination {
    pub app: AppId,
    pub owner: String,
    pub task: TaskId,
    pub is_attached: bool,
}

/// An attached reader's connection. While it is open, the reader counts as present, and its app's
/// logs outlast the app.
#[derive(Debug)]
pub struct Connection {
    store: Arc<LogStore>,
    app: AppId,
    written: watch::Receiver<()>,
}

impl Connection {
    /// Returns when the app's first task has written more.
    pub async fn await_output(&mut self) {
        // The sender lasts as long as any connection.
        let _ = self.written.changed().await;
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.store.readers.lock().disconnect(self.app) {
            self.store.discard(self.app);
        }
    }
}

impl LogStore {
    pub fn open(root: PathBuf, bytes_max: u64) -> io::Result<Arc<Self>> {
        let disk = statvfs(root.parent().unwrap_or(&root))?;
        // Some file systems give their size as 0.
        let size = Some(disk.blocks().saturating_mul(disk.fragment_size())).filter(|&n| n > 0);
        Self::bounded(root, bytes_max, size.unwrap_or(u64::MAX) / DISK_PART)
    }

    fn bounded(root: PathBuf, bytes_max: u64, total_max: u64) -> io::Result<Arc<Self>> {
        let (unwanted, folders) = mpsc::channel::<PathBuf>();
        thread::Builder::new()
            .spawn(|| folders.into_iter().for_each(|one| data_dir::delete_folder(&one)))?;
        let (usage, readers, writing) = Default::default();
        Ok(Arc::new(Self { root, bytes_max, total_max, usage, readers, writing, unwanted }))
    }

    pub fn log(&self, app: AppId, task: TaskId, stream: Stream) -> Log {
        Log(self.folder(app).join(format!("{task}.{}", stream.as_str())))
    }

    /// How far an attached task may be ahead of its reader.
    pub fn window(&self) -> u64 {
        Retention::window(self.bytes_max)
    }

    /// The reader of an attached task has passed on the stream up to `offset`.
    pub fn acknowledge(&self, app: AppId, task: TaskId, stream: Stream, offset: u64) {
        self.readers.lock().acknowledge(app, task, stream, offset);
    }

    pub fn connect(self: &Arc<Self>, app: AppId) -> Connection {
        let written = self.readers.lock().connect(app);
        Connection { store: self.clone(), app, written }
    }

    /// Whether the reader of an attached task counts as gone.
    pub(super) fn has_lost_reader(&self, app: AppId, task: TaskId) -> bool {
        self.readers.lock().offset(app, task, Stream::Stdout).is_none()
    }

    /// Returns the log's new length, which is short of the output's end if that must wait.
    pub(super) fn write(&self, to: &Destination, output: &Output) -> io::Result<u64> {
        let Destination { app, task, .. } = *to;
        let unread = to.is_attached.then(|| self.readers.lock().offset(app, task, output.stream));
        let retention = Retention { bytes_max: self.bytes_max, unread: unread.flatten() };
        let limit =
            retention.unread.filter(|_| output.can_wait).map(|at| at.saturating_add(self.window()));
        let remaining = limit.map_or(u64::MAX, |limit| limit.saturating_sub(output.offset));
        let bytes = &output.bytes[..remaining.min(output.bytes.len() as u64) as usize];

        self.free_space()?;
        let _shared = self.writing.read();
        self.usage.lock().enter(app, &to.owner);
        private::create_folder(&self.folder(app))?;
        let log = self.log(app, task, output.stream);
        let before = weight(&log);
        let length = log.write(output.offset, bytes, retention);
        if let (Err(error), Some(unread)) = (&length, retention.unread)
            && is_disk_full(error)
        {
            // The disk may be full of what the reader has had. The agent sends the rest again.
            log.cut_before(unread)?;
        }
        let after = weight(&log);
        self.usage.lock().change(app, |bytes| (bytes + after).saturating_sub(before));
        if to.is_attached && task == Stdin::TASK {
            self.readers.lock().wake(app);
        }
        length
    }

    /// Gives an app's logs to its rerun, which adds to them. A restart repeats this, in case a crash
    /// came between the commit and the renaming.
    pub(super) fn pass_on(&self, earlier: AppId, rerun: AppId) {
        let _alone = self.writing.write();
        match fs::rename(self.folder(earlier), self.folder(rerun)) {
            Ok(()) => self.usage.lock().pass_on(earlier, rerun),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => tracing::warn!("cannot keep the logs of an app that runs again: {error}"),
        }
    }

    pub(super) fn forget(&self, app: AppId) {
        if self.readers.lock().forget(app) {
            self.discard(app);
        }
    }

    fn discard(&self, app: AppId) {
        if self.usage.lock().remove(app) {
            let _ = self.unwanted.send(self.folder(app));
        }
    }

    /// Deletes what a crash left behind, before a new store could give its ids to other apps. The
    /// rest is weighed in the background, since there may be millions of files.
    pub(super) fn adopt(
        self: &Arc<Self>,
        owner_of: impl Fn(AppId) -> Option<String>,
    ) -> io::Result<JoinHandle<()>> {
        let mut known = Vec::new();
        for app in numbers_in(&self.root).into_iter().map(AppId) {
            match owner_of(app) {
                Some(owner) => {
                    self.usage.lock().enter(app, &owner);
                    known.push(app);
                }
                None => data_dir::delete_folder(&self.folder(app)),
            }
        }
        let store = self.clone();
        thread::Builder::new().spawn(move || known.into_iter().for_each(|app| store.weigh(app)))
    }

    fn weigh(&self, app: AppId) {
        let _alone = self.writing.write();
        let bytes = self.logs_of(app).map(|log| weight(&log)).sum();
        self.usage.lock().change(app, |_| bytes);
    }

    fn free_space(&self) -> io::Result<()> {
        let is_over = || self.usage.lock().total() > self.total_max;
        let Some(_alone) = is_over().then(|| self.writing.write()).filter(|_| is_over()) else {
            return Ok(());
        };
        let cuts = {
            let (readers, usage) = (self.readers.lock(), self.usage.lock());
            let spares = usage.total() <= self.total_max.saturating_mul(BEING_READ_FACTOR);
            let is_spared = |app| spares && readers.is_being_read(app);
            usage.cuts(self.total_max - self.total_max / SLACK_PART, is_spared)
        };
        for (app, mut owed) in cuts {
            let weighed = self.logs_of(app).map(|log| (weight(&log), log));
            let mut heavy = weighed.filter(|&(weight, _)| weight > 0);
            while owed > 0 {
                let Some((weight, log)) = heavy.next() else {
                    // Somebody else has deleted the rest.
                    self.usage.lock().change(app, |_| 0);
                    break;
                };
                log.cut()?;
                self.usage.lock().change(app, |bytes| bytes.saturating_sub(weight));
                owed = owed.saturating_sub(weight);
            }
        }
        Ok(())
    }

    /// The logs of an app, in order of task.
    fn logs_of(&self, app: AppId) -> impl Iterator<Item = Log> {
        let tasks = numbers_in(&self.folder(app)).into_iter().map(|task| TaskId(task as u32));
        tasks.flat_map(move |task| Stream::BOTH.map(|stream| self.log(app, task, stream)))
    }

    fn folder(&self, app: AppId) -> PathBuf {
        self.root.join(app.0.to_string())
    }
}

fn weight(log: &Log) -> u64 {
    log.kept().saturating_sub(BLOCK_BYTES)
}

/// The numbers that the names in the folder start with.
fn numbers_in(folder: &Path) -> BTreeSet<u64> {
    let names = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name());
    names.filter_map(|name| name.to_str()?.split('.').next()?.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const LENGTH: u64 = BLOCK_BYTES + 1000;

    fn owner(app: AppId) -> &'static str {
        if app.0 == 0 { "quiet" } else { "loud" }
    }

    fn write(store: &LogStore, app: u64, offset: u64) -> u64 {
        let (app, bytes) = (AppId(app), vec![b'x'; LENGTH as usize]);
        let output =
            Output { placement: 1, stream: Stream::Stdout, offset, bytes, can_wait: false };
        let to = Destination { app, owner: owner(app).into(), task: TaskId(0), is_attached: false };
        store.write(&to, &output).unwrap()
    }

    #[test]
    fn past_the_bound_the_oldest_logs_of_whoever_has_most_are_cut_also_after_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let open = || LogStore::bounded(folder.path().into(), 1 << 20, 3500).unwrap();
        let store = open();
        let log = |app| store.log(AppId(app), TaskId(0), Stream::Stdout);
        let whole = || (0..7).filter(|&app| log(app).kept() == LENGTH).collect::<Vec<_>>();
        (0..6).for_each(|app| assert_eq!(write(&store, app, 0), LENGTH));
        assert_eq!(whole(), [0, 3, 4, 5]);

        let restarted = open();
        restarted.adopt(|app| Some(owner(app).into())).unwrap().join().unwrap();
        write(&restarted, 6, 0);
        assert_eq!(whole(), [0, 4, 5, 6]);

        assert_eq!((log(1).kept(), log(1).length()), (0, LENGTH));
        restarted.forget(AppId(6));
        assert_eq!(write(&restarted, 1, LENGTH), 2 * LENGTH);
        assert_eq!(log(1).read(0, 1).unwrap(), Some((LENGTH, b"x".into())));
        assert_eq!(log(4).kept(), LENGTH);
    }
}
