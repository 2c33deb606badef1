//! Which agent has each node, in a small file apiece. A restarted server could not otherwise tell
//! an agent that has not yet started a task from another that knows nothing of it.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use miette::{IntoDiagnostic, Result, WrapErr};
use serde::{Deserialize, Serialize};

use super::restart_lease::RestartLeases;
use crate::data_dir::private::{self, Versioned};
use crate::spec::hash;

const FOLDER: &str = "agents";
const RESTART_LEASES_FILE: &str = "restart-leases.json";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub node: String,
    pub agent: String,
    /// The timeout that the node's leases are based on. `None` for the server's own node.
    pub timeout: Option<Duration>,
    /// The node's resources as the agent gave them. An operator's own amounts hold until these
    /// change.
    pub resources: BTreeMap<String, String>,
}

impl Versioned for Entry {
    const VERSION: u32 = 1;
}

#[derive(Debug)]
pub(super) struct AgentRegistry(PathBuf);

impl AgentRegistry {
    pub fn open(data_dir: &Path) -> Result<Self> {
        let folder = data_dir.join(FOLDER);
        let created = private::create_folder(&folder).into_diagnostic();
        created.wrap_err_with(|| format!("cannot create {}", folder.display()))?;
        Ok(Self(folder))
    }

    pub fn load(&self, node: &str) -> Result<Option<Entry>> {
        let path = self.path(node);
        path.exists().then(|| private::load(&path)).transpose()
    }

    pub async fn save(&self, entry: Entry) -> io::Result<()> {
        let path = self.path(&entry.node);
        tokio::task::spawn_blocking(move || private::save(&path, &entry)).await?
    }

    /// An entry counts for nothing without its node, so one that stays does no harm.
    pub fn remove(&self, node: &str) {
        let _ = std::fs::remove_file(self.path(node));
    }

    pub fn restart_leases(&self) -> Result<RestartLeases> {
        let path = self.0.join(RESTART_LEASES_FILE);
        if self.has_restart_leases() { private::load(&path) } else { Ok(RestartLeases::default()) }
    }

    pub fn has_restart_leases(&self) -> bool {
        self.0.join(RESTART_LEASES_FILE).exists()
    }

    pub fn save_restart_leases(&self, leases: &RestartLeases) -> io::Result<()> {
        private::save(&self.0.join(RESTART_LEASES_FILE), leases)
    }

    /// A file that stays only makes the next server wait longer for a node.
    pub fn remove_restart_leases(&self) {
        let _ = std::fs::remove_file(self.0.join(RESTART_LEASES_FILE));
    }

    fn path(&self, node: &str) -> PathBuf {
        self.0.join(hash::sha256(node))
    }
}
