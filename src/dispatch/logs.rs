//! Where the server keeps tasks' output. Paths are made of ids, so no user's text ever becomes one.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use allotter_actors::model::{AppId, TaskId};
use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use crate::agent::protocol::Output;
use crate::agent::{Log, Stream};
use crate::private;

#[derive(Debug)]
pub struct LogStore {
    root: PathBuf,
    /// Of each stream of a task.
    pub(super) bytes_max: u64,
    have_files: Mutex<FxHashSet<AppId>>,
    /// To a thread that deletes folders, so that no commit waits for that.
    unwanted: mpsc::Sender<PathBuf>,
}

impl LogStore {
    pub fn open(root: PathBuf, bytes_max: u64) -> io::Result<Arc<Self>> {
        let names =
            fs::read_dir(&root).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let have_files = names.filter_map(|name| name.to_str()?.parse().ok().map(AppId)).collect();
        let (unwanted, folders) = mpsc::channel::<PathBuf>();
        std::thread::Builder::new().spawn(|| folders.into_iter().for_each(|one| delete(&one)))?;
        Ok(Arc::new(Self { root, bytes_max, have_files: Mutex::new(have_files), unwanted }))
    }

    pub fn log(&self, app: AppId, task: TaskId, stream: Stream) -> Log {
        Log(self.folder(app).join(format!("{task}.{}", stream.as_str())))
    }

    /// Returns the log's new length.
    pub(super) fn write(&self, app: AppId, task: TaskId, output: &Output) -> io::Result<u64> {
        self.have_files.lock().insert(app);
        private::create_folder(&self.folder(app))?;
        self.log(app, task, output.stream).write(output.offset, &output.bytes, self.bytes_max)
    }

    pub(super) fn forget(&self, app: AppId) {
        if self.have_files.lock().remove(&app) {
            let _ = self.unwanted.send(self.folder(app));
        }
    }

    /// Deletes what a crash left behind, before a new store could give its ids to other apps.
    pub(super) fn sweep(&self, is_known: impl Fn(AppId) -> bool) {
        let apps = self.have_files.lock().clone();
        for app in apps.into_iter().filter(|&app| !is_known(app)) {
            self.have_files.lock().remove(&app);
            delete(&self.folder(app));
        }
    }

    fn folder(&self, app: AppId) -> PathBuf {
        self.root.join(app.0.to_string())
    }
}

fn delete(folder: &Path) {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            tracing::warn!("cannot delete {}: {error}", folder.display());
        }
        _ => {}
    }
}
