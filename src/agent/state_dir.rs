//! The agent's folder: who it is, and a folder for each run. The caller keeps it private and locked.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use miette::{IntoDiagnostic, Result, WrapErr, ensure};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::folder::{Pipes, RunFolder, RunSpec};
use super::gpus::PinnedGpus;
use super::made_up_id;
use super::protocol::NodeTerms;
use crate::data_dir;
use crate::data_dir::private::{self, Versioned};

const IDENTITY_FILE: &str = "agent.json";
const TERMS_FILE: &str = "terms.json";
const GPUS_FILE: &str = "gpus.json";
const RUNS_FOLDER: &str = "runs";
const SPARES_FOLDER: &str = "spare";

/// The folders of so many runs are kept for later ones. Making and deleting their files would cost
/// as much as a short task does.
const SPARES_MAX: usize = 512;

/// Placement numbers mean something only to the server that knows this identity.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Identity {
    pub node: String,
    pub agent: String,
    pub joined: bool,
}

impl Versioned for Identity {
    /// This is the format version of the runs' folders too.
    const VERSION: u32 = 2;
}

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
struct IdentityOfVersion1(Identity);

impl Versioned for IdentityOfVersion1 {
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
    spares: Mutex<Vec<RunFolder>>,
}

impl StateDir {
    pub fn open(path: &Path) -> io::Result<Self> {
        let runs = path.join(RUNS_FOLDER);
        private::create_folder(&runs)?;
        // An agent may have died before it had cleared one of them.
        data_dir::delete_folder(&path.join(SPARES_FOLDER));
        // Without it, folders are deleted instead.
        let _ = private::create_folder(&path.join(SPARES_FOLDER));
        let boot = procfs::sys::kernel::random::boot_id().map_err(io::Error::other)?;
        let instance = format!("{boot}-{}", runs.metadata()?.ino());
        Ok(Self { path: path.into(), instance, spares: Mutex::default() })
    }

    /// A node keeps its name when the machine's changes, unless it is given another.
    pub fn identity(&self, name: Option<String>) -> Result<Identity> {
        let path = self.path.join(IDENTITY_FILE);
        if let Ok(IdentityOfVersion1(known)) = private::load(&path) {
            // An earlier program would overlook the ends of this one's runs, and must refuse them.
            self.save(&known)?;
        }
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

    pub fn create_run(&self, job: &RunSpec) -> io::Result<Pipes> {
        let spare = self.spares.lock().pop();
        self.run(job.task.placement).create(job, spare)
    }

    pub fn remove(&self, placement: u64) {
        let RunFolder(path) = self.run(placement);
        let spare = RunFolder(self.path.join(SPARES_FOLDER).join(made_up_id()));
        let is_wanted = self.spares.lock().len() < SPARES_MAX;
        if !is_wanted || fs::rename(&path, &spare.0).is_err() {
            data_dir::delete_folder(&path);
        } else if spare.clear().unwrap_or(false) {
            self.spares.lock().push(spare);
        } else {
            data_dir::delete_folder(&spare.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_identity_of_format_version_1_is_kept_and_then_refused_by_that_version() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(IDENTITY_FILE);
        fs::write(&path, r#"{"version":1,"node":"n","agent":"a","joined":true}"#).unwrap();
        let identity = StateDir::open(folder.path()).unwrap().identity(None).unwrap();
        assert_eq!((&*identity.node, &*identity.agent, identity.joined), ("n", "a", true));
        assert!(private::load::<IdentityOfVersion1>(&path).is_err());
    }
}
