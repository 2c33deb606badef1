//! Imports files, and runs scenarios on the result.

use serde_json::Value;

pub use crate::common::Run;
use crate::common::{folder_with, run_in};

/// Each file is a name and a text.
pub fn import(files: &[(&str, &str)]) -> Run {
    import_with(files, &[])
}

pub fn import_with(files: &[(&str, &str)], flags: &[&str]) -> Run {
    allotter(files, &[&["config", "import"], flags].concat())
}

/// The files' names are the last arguments.
fn allotter(files: &[(&str, &str)], arguments: &[&str]) -> Run {
    let names = files.iter().map(|file| file.0);
    run_in(folder_with(files).path(), arguments.iter().copied().chain(names))
}

impl Run {
    #[track_caller]
    pub fn toml(&self) -> &str {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        &self.stdout
    }

    /// The import worked, and its result has each of these texts.
    #[track_caller]
    pub fn assert_writes(&self, wanted: &[&str]) {
        for wanted in wanted {
            assert!(self.toml().contains(wanted), "no {wanted:?} in:\n{}", self.stdout);
        }
    }

    #[track_caller]
    pub fn assert_says(&self, wanted: &[&str]) {
        for wanted in wanted {
            assert!(self.stderr.contains(wanted), "{:?} does not say {wanted:?}", self.stderr);
        }
    }

    #[track_caller]
    pub fn assert_fails_saying(&self, wanted: &[&str]) {
        assert_eq!((self.code, self.stdout.as_str()), (Some(1), ""), "{}", self.stderr);
        self.assert_says(wanted);
    }

    /// `scenario` has the keys `node`, `app` and `expect`, and goes above the imported tables.
    #[track_caller]
    pub fn assert_behaves(&self, scenario: &str) {
        let text = format!("{scenario}\n{}", self.toml());
        let run = allotter(&[("scenario.toml", &text)], &["simulate", "-o", "json"]);
        assert_eq!(run.code, Some(0), "{}\n{text}", run.stderr);
        let report: Value = serde_json::from_str(&run.stdout).unwrap();
        assert!(report["summary"]["expectations"]["met"].as_u64() > Some(0), "nothing is expected");
    }
}
