//! Follows all of an app's tasks at once. A task takes threads and connections only while it runs.

use std::collections::HashSet;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::logs::{Cut, Source};
use crate::client::Error;
use crate::wire::{Stream, TaskRecord, TaskState};

/// Each takes two of the streams that the server allows a user. Further tasks wait their turn.
const FOLLOWED_MAX: u64 = 1024;

/// The descriptors that are left for all but the followed streams.
const OTHER_FILES: u64 = 64;

/// While tasks have yet to start, they are listed soon after anything happens, and ever less often
/// while nothing does.
const LIST_AFTER_MIN: Duration = Duration::from_millis(20);
const LIST_AFTER_MAX: Duration = Duration::from_millis(500);

/// The pause is at least this many times what a listing took, which grows with the app.
const LISTINGS_IN_PAUSE: u32 = 4;

/// Returns when every task has ended and its output has been passed on. `first` stands for them all.
pub(super) fn all_tasks(first: &Source) -> Result<(), Cut> {
    let (sender, stopped) = mpsc::channel::<Result<(), Cut>>();
    let (mut seen, mut open_streams, mut pause) = (HashSet::new(), 0, LIST_AFTER_MIN);
    let streams_max = streams_max();
    loop {
        let asked_at = Instant::now();
        let (tasks, mut has_more) = match first.client.tasks(&first.app) {
            Ok(tasks) => (tasks, false),
            Err(Error::NoAnswer { .. }) => (Vec::new(), true),
            Err(error) => return Err(Cut::Failed(error.into())),
        };
        let listing_time = asked_at.elapsed();
        for record in tasks.iter().filter(|record| record.has_command) {
            if seen.contains(&record.task.0) {
                continue;
            }
            if has_ended(record) {
                if record.starts > 0 {
                    first.for_task(record.task).follow_in_turn()?;
                }
            } else if record.starts > 0 && open_streams + Stream::BOTH.len() <= streams_max {
                first.for_task(record.task).follow(&sender);
                open_streams += Stream::BOTH.len();
            } else {
                has_more = true;
                continue;
            }
            seen.insert(record.task.0);
            pause = LIST_AFTER_MIN;
        }
        if !has_more {
            return stopped.iter().take(open_streams).collect();
        }
        std::thread::sleep(pause.max(listing_time * LISTINGS_IN_PAUSE));
        pause = LIST_AFTER_MAX.min(pause * 2);
        for result in stopped.try_iter() {
            result?;
            (open_streams, pause) = (open_streams - 1, LIST_AFTER_MIN);
        }
    }
}

fn has_ended(record: &TaskRecord) -> bool {
    matches!(record.state, TaskState::Finished | TaskState::Failed | TaskState::Cancelled)
}

/// Raises the limit on open files as far as is needed and allowed.
fn streams_max() -> usize {
    let wanted = FOLLOWED_MAX * Stream::BOTH.len() as u64 + OTHER_FILES;
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or_default();
    let raised = soft.max(wanted.min(hard));
    let files = setrlimit(Resource::RLIMIT_NOFILE, raised, hard).map_or(soft, |()| raised);
    (files.min(wanted).saturating_sub(OTHER_FILES) as usize).max(Stream::BOTH.len())
}
