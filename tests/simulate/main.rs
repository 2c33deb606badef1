//! `allotter simulate`, run as users run it.

#[path = "../common/mod.rs"]
mod common;
mod merging;
mod overcommit;
mod progress;
mod report;
mod sacct;
mod saved;
mod scenarios;
mod swf;
mod traces;

use std::path::Path;

use serde_json::Value;

use self::common::{Run, folder_with, run_in};

/// Runs in a directory that holds only `files`.
fn simulate(files: &[(&str, impl AsRef<[u8]>)], arguments: &str) -> Run {
    simulate_in(folder_with(files).path(), arguments)
}

fn simulate_in(directory: &Path, arguments: &str) -> Run {
    run_in(directory, ["simulate"].into_iter().chain(arguments.split_whitespace()))
}

impl Run {
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).expect(&self.stderr)
    }

    /// Each decision of this kind, as its app and its time.
    fn decisions(&self, kind: &str) -> Vec<String> {
        let json = self.json();
        let decisions =
            json["decisions"].as_array().unwrap().iter().filter(|one| one["kind"] == kind);
        decisions
            .map(|one| format!("{}@{}", one["app"].as_str().unwrap(), one["at"].as_f64().unwrap()))
            .collect()
    }

    #[track_caller]
    fn assert_fails_saying(&self, wanted: &[&str]) {
        assert_eq!(self.code, Some(1), "{}", self.stderr);
        for wanted in wanted {
            assert!(self.stderr.contains(wanted), "{:?} does not say {wanted:?}", self.stderr);
        }
    }
}
