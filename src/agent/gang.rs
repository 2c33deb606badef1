//! What a gang's members are told of each other.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use allotter_actors::model::TaskId;

const RANK: &str = "ALLOTTER_RANK";
const SIZE: &str = "ALLOTTER_GANG_SIZE";
const MIN: &str = "ALLOTTER_GANG_MIN";
const PEERS: &str = "ALLOTTER_PEERS";
const PEERS_FILE: &str = "ALLOTTER_PEERS_FILE";

/// A task that a member submits must not inherit these.
pub(super) const VARIABLES: [&str; 5] = [RANK, SIZE, MIN, PEERS, PEERS_FILE];

/// Linux starts no process that has a variable of over 128 KiB, counting its name, `=` and NUL.
/// A longer list is left out, since part of one would pass for the whole.
const PEERS_BYTES_MAX: usize = (128 << 10) - PEERS.len() - 2;

#[derive(Clone, Debug)]
pub struct Roster {
    /// Elastic members included, so that every rank is below it.
    pub size: u32,
    pub min: u32,
    /// Of the members that run and have not been told to stop. A member's rank is its task number.
    pub nodes: BTreeMap<TaskId, Arc<str>>,
}

impl Roster {
    pub(super) fn environment(&self, member: TaskId, file: &Path) -> Vec<(String, String)> {
        let variables = [
            (RANK, Some(member.to_string())),
            (SIZE, Some(self.size.to_string())),
            (MIN, Some(self.min.to_string())),
            (PEERS, self.peers()),
            (PEERS_FILE, file.to_str().map(str::to_owned)),
        ];
        variables.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
    }

    /// The text of the peers file.
    pub(super) fn lines(&self) -> String {
        self.nodes.iter().map(|(rank, node)| format!("{rank} {node}\n")).collect()
    }

    /// One entry for each rank, which is empty where that member does not run.
    fn peers(&self) -> Option<String> {
        let commas = self.size.saturating_sub(1) as usize;
        let names: usize = self.nodes.values().map(|node| node.len()).sum();
        let node = |rank| self.nodes.get(&TaskId(rank)).map_or("", |node| &**node);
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
            min: 1,
            nodes: [(TaskId(0), "n".into())].into(),
        };
        assert_eq!(roster(PEERS_BYTES_MAX + 1).peers(), None);
        let longest = roster(PEERS_BYTES_MAX).peers().unwrap();
        assert_eq!(longest.len(), PEERS_BYTES_MAX);
        assert!(std::process::Command::new("true").env(PEERS, longest).status().unwrap().success());
    }
}
