//! `allotter simulate`, run as users run it.

mod overcommit;
mod report;
mod saved;
mod scenarios;
mod swf;
mod traces;

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

struct Run {
    code: Option<i32>,
    stdout: String,
    /// On one line, however the terminal's width wrapped it.
    stderr: String,
}

/// Runs in a directory that holds only `files`.
fn simulate(files: &[(&str, impl AsRef<[u8]>)], arguments: &str) -> Run {
    simulate_in(folder_with(files).path(), arguments)
}

fn folder_with(files: &[(&str, impl AsRef<[u8]>)]) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| fs::write(directory.path().join(name), text).unwrap());
    directory
}

fn simulate_in(directory: &Path, arguments: &str) -> Run {
    let mut command = Command::new(env!("CARGO_BIN_EXE_allotter"));
    command
        .current_dir(directory)
        .env("NO_COLOR", "1")
        .arg("simulate")
        .args(arguments.split_whitespace());
    let output = command.output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    let words: Vec<_> =
        stderr.split_whitespace().filter(|word| !["│", "|"].contains(word)).collect();
    Run {
        code: output.status.code(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: words.join(" "),
    }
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
