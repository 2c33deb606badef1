//! What a gang's members are told of each other.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use super::protocol::Roster;

pub(super) const RANK: &str = "ALLOTTER_RANK";
const SIZE: &str = "ALLOTTER_GANG_SIZE";
const MIN: &str = "ALLOTTER_GANG_MIN";
const PEERS: &str = "ALLOTTER_PEERS";
const PEERS_FILE: &str = "ALLOTTER_PEERS_FILE";

/// A task that a member submits must not inherit these.
pub(super) const VARIABLES: [&str; 5] = [RANK, SIZE, MIN, PEERS, PEERS_FILE];

/// Linux starts no process that has a variable of over 128 KiB, counting its name, `=` and NUL.
/// A longer list is left out, since part of one would pass for the whole.
const PEERS_BYTES_MAX: usize = (128 << 10) - PEERS.len() - 2;

/// A gang's peers file, which goes when this is dropped. It is in a temporary folder, since the
/// members may not enter the agent's own.
#[derive(Debug)]
pub(super) struct Peers {
    pub folder: PathBuf,
    version: AtomicU64,
}

impl Peers {
    pub fn create() -> io::Result<Self> {
        let folder = tempfile::TempDir::with_prefix("allotter-gang-")?;
        fs::set_permissions(&folder, Permissions::from_mode(0o711))?;
        Ok(Self::adopt(folder.keep()))
    }

    pub fn adopt(folder: PathBuf) -> Self {
        Self { folder, version: AtomicU64::new(0) }
    }

    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Relaxed)
    }

    /// A reader sees the old text or the new, whole. A version is tried only once.
    pub fn publish(&self, roster: &Roster) -> io::Result<()> {
        if self.version.swap(roster.version, Ordering::Relaxed) == roster.version {
            return Ok(());
        }
        self.check_owner()?;
        let draft = self.file().with_added_extension("new");
        fs::write(&draft, roster.lines())?;
        fs::set_permissions(&draft, Permissions::from_mode(0o644))?;
        fs::rename(draft, self.file())
    }

    /// Fails unless the folder is still ours: if a cleaner has removed it, anybody may have taken
    /// its name.
    fn check_owner(&self) -> io::Result<()> {
        let is_ours = self.folder.symlink_metadata()?.uid() == nix::unistd::geteuid().as_raw();
        is_ours.then_some(()).ok_or_else(|| io::ErrorKind::PermissionDenied.into())
    }

    fn file(&self) -> PathBuf {
        self.folder.join("peers")
    }
}

impl Drop for Peers {
    fn drop(&mut self) {
        let _ = self.check_owner().and_then(|()| fs::remove_dir_all(&self.folder));
    }
}

impl Roster {
    pub(super) fn environment(&self, member: u32, peers: &Peers) -> Vec<(String, String)> {
        let variables = [
            (RANK, Some(member.to_string())),
            (SIZE, Some(self.size.to_string())),
            (MIN, Some(self.min.to_string())),
            (PEERS, self.peers()),
            (PEERS_FILE, peers.file().to_str().map(str::to_owned)),
        ];
        variables.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
    }

    /// The text of the peers file.
    fn lines(&self) -> String {
        self.nodes.iter().map(|(rank, node)| format!("{rank} {node}\n")).collect()
    }

    /// One entry for each rank, which is empty where that member does not run.
    fn peers(&self) -> Option<String> {
        let commas = self.size.saturating_sub(1) as usize;
        let names: usize = self.nodes.values().map(|node| node.len()).sum();
        let node = |rank| self.nodes.get(&rank).map_or("", |node| &**node);
        (commas + names <= PEERS_BYTES_MAX)
            .then(|| (0..self.size).map(node).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_list_that_is_given_still_lets_a_process_start() {
        let roster = |size: usize| Roster {
            size: size as u32,
            nodes: [(0, "n".into())].into(),
            ..Roster::default()
        };
        assert_eq!(roster(PEERS_BYTES_MAX + 1).peers(), None);
        let longest = roster(PEERS_BYTES_MAX).peers().unwrap();
        assert_eq!(longest.len(), PEERS_BYTES_MAX);
        assert!(std::process::Command::new("true").env(PEERS, longest).status().unwrap().success());
    }
}
