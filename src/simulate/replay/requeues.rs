//! Finds the tasks that were requeued after they had ended, of which the history has only the next run.

use std::borrow::Cow;
use std::collections::HashMap;

use allotter_actors::model::{AttemptCounts, Cause};

use super::rows;
use crate::spec::wording;
use crate::wire::workload::{AppRow, Workload};

/// A run that ended its task, and yet was followed by another, counts as requeued where it stopped.
pub fn marked(workload: &Workload) -> Cow<'_, Workload> {
    let mut marked = Cow::Borrowed(workload);
    for (position, app) in workload.apps.iter().enumerate() {
        for run in undone_ends(app) {
            let cause = wording::cause(Cause::Requeued).into();
            marked.to_mut().apps[position].runs[run].cause = Some(cause);
        }
    }
    marked
}

/// Positions in the app's runs.
fn undone_ends(app: &AppRow) -> Vec<usize> {
    let policy = app.policy.map(rows::retry_policy).unwrap_or_default();
    let (mut counts, mut ends, mut undone) = (HashMap::new(), HashMap::new(), Vec::new());
    for (position, run) in app.runs.iter().enumerate() {
        undone.extend(ends.remove(&run.task));
        let Some(cause) = rows::cause(run) else { continue };
        let earlier: &mut AttemptCounts = counts.entry(run.task).or_default();
        let all = earlier.plus(AttemptCounts::of(cause, rows::incident(run)));
        if cause == Cause::Finished || policy.is_used_up(all) {
            ends.insert(run.task, position);
        } else {
            *earlier = all;
        }
    }
    undone
}
