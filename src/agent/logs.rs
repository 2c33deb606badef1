//! Where tasks' output and gangs' peers files are kept. Paths are made of ids, so no user's text
//! ever becomes one.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use allotter_actors::model::{AppId, TaskId};
use serde::Deserialize;
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Stream {
    #[default]
    Stdout,
    Stderr,
}

impl Stream {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }
}

#[derive(Clone, Debug)]
pub struct LogStore {
    root: Arc<Path>,
}

impl LogStore {
    /// Empties `root`: app ids start again with the server, so old logs would pass for new ones.
    pub fn empty(root: PathBuf) -> io::Result<Self> {
        remove_if_present(&root)?;
        Ok(Self { root: root.into() })
    }

    pub fn path(&self, app: AppId, task: TaskId, stream: Stream) -> PathBuf {
        self.folder(app).join(format!("{task}.{}", stream.as_str()))
    }

    pub(super) fn append(&self, app: AppId, task: TaskId, stream: Stream) -> io::Result<File> {
        self.create_folder(app)?;
        File::options().create(true).append(true).mode(0o600).open(self.path(app, task, stream))
    }

    pub(super) fn peers_path(&self, app: AppId) -> PathBuf {
        self.folder(app).join("peers")
    }

    /// A reader sees the old text or the new, whole.
    pub(super) fn write_peers(&self, app: AppId, text: &str) -> io::Result<()> {
        self.create_folder(app)?;
        let path = self.peers_path(app);
        let draft = path.with_added_extension("new");
        fs::write(&draft, text)?;
        fs::rename(draft, path)
    }

    pub(super) fn delete(&self, app: AppId) {
        let folder = self.folder(app);
        tokio::task::spawn_blocking(move || {
            if let Err(error) = remove_if_present(&folder) {
                tracing::warn!("cannot delete {}: {error}", folder.display());
            }
        });
    }

    fn create_folder(&self, app: AppId) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.folder(app))
    }

    fn folder(&self, app: AppId) -> PathBuf {
        self.root.join(app.0.to_string())
    }
}

fn remove_if_present(folder: &Path) -> io::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}
