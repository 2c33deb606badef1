//! What a reader has to say about the lines of a trace that it did not take as they were.

use std::collections::BTreeMap;
use std::time::Duration;

use miette::{Report, miette};

use crate::spec::wording::counted;

/// How many lines each remark is about.
#[derive(Default)]
pub struct Remarks(BTreeMap<&'static str, u64>);

impl Remarks {
    pub fn note(&mut self, remark: &'static str) {
        *self.0.entry(remark).or_default() += 1;
    }

    pub fn note_time_limit(&mut self, run: Duration, limit: Option<Duration>) {
        match limit {
            None => self.note("no time asked, so the job has no time limit"),
            Some(limit) if run > limit => {
                self.note("the job ran past the time asked, and is stopped there")
            }
            Some(_) => {}
        }
    }

    pub fn into_notices(self) -> Vec<String> {
        let notice = |(remark, lines)| format!("{}: {remark}", counted(lines, "line"));
        self.0.into_iter().map(notice).collect()
    }

    pub fn nothing_to_replay(self, file: &str) -> Report {
        let notes: String =
            self.into_notices().iter().map(|notice| format!("; {notice}")).collect();
        miette!("{file} has no job to replay{notes}")
    }
}
