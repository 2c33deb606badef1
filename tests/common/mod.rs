//! Runs the program to its end in a folder of files, for the suites that need no server.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    /// On one line, however the terminal's width wrapped it.
    pub stderr: String,
}

pub fn folder_with(files: &[(&str, impl AsRef<[u8]>)]) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| fs::write(directory.path().join(name), text).unwrap());
    directory
}

pub fn run_in<'a>(directory: &Path, arguments: impl Iterator<Item = &'a str>) -> Run {
    let mut command = Command::new(env!("CARGO_BIN_EXE_allotter"));
    let output =
        command.current_dir(directory).env("NO_COLOR", "1").args(arguments).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    let words: Vec<_> =
        stderr.split_whitespace().filter(|word| !["│", "|"].contains(word)).collect();
    Run {
        code: output.status.code(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: words.join(" "),
    }
}
