//! Slurm's patterns for the names of input and output files, and how those files are opened.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;

use super::allocation::Allocation;

/// Slurm's `%a` for a job that is no array.
const NO_INDEX: u64 = 4_294_967_294;
const WIDTH_MAX: usize = 10;

/// The process whose file a pattern names.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    pub job: &'a Allocation,
    /// `None` for the batch script.
    pub step: Option<u32>,
    pub rank: u32,
    /// The node's position in the step, and its name.
    pub node_id: usize,
    pub node: &'a str,
}

impl Subject<'_> {
    /// A backslash anywhere turns all replacements off.
    pub fn expand(&self, pattern: &str) -> String {
        if pattern.contains('\\') {
            let parts: Vec<_> = pattern.split("\\\\").map(|part| part.replace('\\', "")).collect();
            return parts.join("\\");
        }
        let (mut name, mut rest) = (String::new(), pattern);
        while let Some((before, after)) = rest.split_once('%') {
            name.push_str(before);
            let from_letter = after.trim_start_matches(|c: char| c.is_ascii_digit());
            let width = after[..after.len() - from_letter.len()].parse().unwrap_or(0);
            let mut letters = from_letter.chars();
            let value = letters.next().and_then(|letter| self.value(letter, width.min(WIDTH_MAX)));
            name.push_str(value.as_deref().unwrap_or("%"));
            rest = if value.is_some() { letters.as_str() } else { after };
        }
        name + rest
    }

    /// A script's file. With no pattern, it is the default for its output.
    pub fn file(&self, directory: &Path, pattern: Option<&str>) -> PathBuf {
        let default = if self.job.array.is_some() { "slurm-%A_%a.out" } else { "slurm-%j.out" };
        match pattern.unwrap_or(default) {
            none if none.eq_ignore_ascii_case("none") => "/dev/null".into(),
            pattern => directory.join(self.expand(pattern)),
        }
    }

    fn value(&self, letter: char, width: usize) -> Option<String> {
        let Allocation { id, app, array, name, user, .. } = self.job;
        let number = |number: u64| format!("{number:0width$}");
        Some(match (letter, self.step) {
            ('%', _) => "%".into(),
            ('A', _) => number(*app),
            ('a', _) => number(array.as_ref().map_or(NO_INDEX, |element| element.index.into())),
            ('J', Some(step)) => format!("{}.{step}", number(*id)),
            ('J' | 'j', _) => number(*id),
            ('N', _) => self.node.into(),
            ('n', _) => number(self.node_id as u64),
            ('s', Some(step)) => number(step.into()),
            ('s', None) => "batch".into(),
            ('t', _) => number(self.rank.into()),
            ('u', _) => user.clone(),
            ('x', _) => name.clone(),
            _ => return None,
        })
    }

    /// Whether the pattern names another file for another rank or node.
    pub fn varies(&self, pattern: &str) -> bool {
        let other = Self { rank: self.rank + 1, node_id: self.node_id + 1, node: "", ..*self };
        self.expand(pattern) != other.expand(pattern)
    }
}

/// Every write goes to the file's end, even after truncation, since several processes may share it.
pub fn open_output(path: &Path, append: bool) -> io::Result<File> {
    let flags = OFlag::O_APPEND | OFlag::O_NOCTTY;
    File::options().write(true).create(true).truncate(!append).custom_flags(flags.bits()).open(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_are_replaced_once_and_padded() {
        let job = Allocation { id: 14, app: 14, name: "a%j".into(), ..Allocation::default() };
        let batch = Subject { job: &job, step: None, rank: 0, node_id: 0, node: "n1" };
        assert_eq!(
            batch.expand("%J-%s-%N-%a-%3t-%20j-%4x-%q-%%j-%"),
            "14-batch-n1-4294967294-000-0000000014-a%j-%q-%j-%"
        );
        assert_eq!(batch.expand(r"r\-%j\\x"), r"r-%j\x");
        let rank = Subject { step: Some(2), rank: 5, node_id: 1, ..batch };
        assert_eq!(rank.expand("%4J-%s-%t-%n"), "0014.2-2-5-1");
        assert!(rank.varies("%N") && rank.varies("%2t") && !rank.varies("%j-%%t"));
    }
}
