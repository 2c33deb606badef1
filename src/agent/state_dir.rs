//! The agent's folder: who it is, and a folder for each run. The caller keeps it private and locked.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use miette::{IntoDiagnostic, Result, WrapErr, ensure};
use serde::{Deserialize, Serialize};

use super::folder::{RunFolder, RunSpec};
use super::gpus::PinnedGpus;
use super::made_up_id;
use super::protocol::NodeTerms;
use crate::data_dir::private::{self, Versioned};

const IDENTITY_FILE: &str = "agent.json";
const TERMS_FILE: &str = "terms.json";
const GPUS_FILE: &str = "gpus.json";
const RUNS_FOLDER: &str = "runs";

/// Placement numbers mean something only to the server that knows this identity.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Identity {
    pub node: String,
    pub agent: String,
    pub joined: bool,
}

impl Versioned for Identity {
    /// This is the format version of the runs' folders too.
    const VERSION: u32 = 1;
}

impl Versioned for NodeTerms {
    const VERSION: u32 = 1;
}

impl Identity {
    pub fn new(node: String) -> Self {
        Self { node, agent: made_up_id(), joined: false }
    }
}

#[derive(Debug)]
pub(super) struct StateDir {
    path: PathBuf,
    /// Processes that were started under another one are not there any more, or were never ours.
    pub instance: String,
}

impl StateDir {
    pub fn open(path: &Path) -> io::Result<Self> {
        let runs = path.join(RUNS_FOLDER);
        private::create_folder(&runs)?;
        let boot = procfs::sys::kernel::random::boot_id().map_err(io::Error::other)?;
        let instance = format!("{boot}-{}", runs.metadata()?.ino());
        Ok(Self { path: path.into(), instance })
    }

    /// A node keeps its name when the machine's changes, unless it is given another.
    pub fn identity(&self, name: Option<String>) -> Result<Identity> {
        let path = self.path.join(IDENTITY_FILE);
        let known = path.exists().then(|| private::load::<Identity>(&path)).transpose()?;
        let is_idle = self.runs().into_diagnostic()?.is_empty();
        if let Some(known) = known.filter(|known| known.joined || name.is_some()) {
            if name.as_ref().is_none_or(|name| *name == known.node) {
                return Ok(known);
            }
            ensure!(
                is_idle,
                help = "keep that name, or give this node its own --data-dir",
                "it holds tasks of the node {:?}",
                known.node
            );
        }
        let host = || nix::unistd::gethostname().map(|name| name.to_string_lossy().into_owned());
        let identity = Identity::new(name.map_or_else(host, Ok).into_diagnostic()?);
        self.save(&identity)?;
        Ok(identity)
    }

    pub fn save(&self, identity: &Identity) -> Result<()> {
        self.write(IDENTITY_FILE, identity)
    }

    /// The server's last. It sends them with every answer, so a damaged file is passed over.
    pub fn terms(&self) -> Option<NodeTerms> {
        private::load(&self.path.join(TERMS_FILE)).ok()
    }

    pub fn save_terms(&self, terms: &NodeTerms) -> Result<()> {
        self.write(TERMS_FILE, terms)
    }

    /// Without the file, the tasks' indices are taken for what they are now.
    pub fn pinned_gpus(&self) -> PinnedGpus {
        private::load(&self.path.join(GPUS_FILE)).unwrap_or_default()
    }

    pub fn save_pinned_gpus(&self, pinned: &PinnedGpus) -> Result<()> {
        self.write(GPUS_FILE, pinned)
    }

    fn write(&self, file: &str, contents: &impl Versioned) -> Result<()> {
        let path = self.path.join(file);
        let saved = private::save(&path, contents).into_diagnostic();
        saved.wrap_err_with(|| format!("cannot write {}", path.display()))
    }

    pub fn run(&self, placement: u64) -> RunFolder {
        RunFolder(self.path.join(RUNS_FOLDER).join(placement.to_string()))
    }

    pub fn runs(&self) -> io::Result<Vec<u64>> {
        let entries: Vec<_> =
            fs::read_dir(self.path.join(RUNS_FOLDER))?.collect::<Result<_, _>>()?;
        Ok(entries.iter().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
    }

    /// The specs of the runs that have started since the machine did, and have not ended.
    pub fn jobs(&self) -> impl Iterator<Item = RunSpec> {
        let folders = self.runs().unwrap_or_default().into_iter().map(|key| self.run(key));
        let live = folders.filter(|folder| folder.ending().is_none());
        live.filter_map(|folder| folder.job().ok()).filter(|job| job.instance == self.instance)
    }

    pub fn remove(&self, placement: u64) {
        let RunFolder(path) = self.run(placement);
        match fs::remove_dir_all(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                tracing::warn!("cannot delete {}: {error}", path.display());
            }
            _ => {}
        }
    }
}
