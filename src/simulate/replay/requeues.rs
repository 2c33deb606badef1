//! Finds the tasks that were requeued after they had ended, of which the history has only the next run.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use allotter_actors::model::{AttemptCounts, Cause};

use super::rows;
use crate::spec::wording;
use crate::wire::workload::{AppRow, RunRow, Workload};

/// A run that ended its task, and yet was followed by another, counts as requeued where it stopped. A gang
/// is requeued whole, so not if its other tasks went on: the replay would cut those short.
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
    let requeued = requeued_runs(app);
    let worked_on = |run: &RunRow| {
        let next = |end| Some((end, *requeued.range(end + 1..).next()?.1));
        run.ended_at.and_then(next).is_some_and(|(end, start)| start <= end)
    };
    for (position, run) in app.runs.iter().enumerate() {
        undone.extend(ends.remove(&run.task));
        let Some(cause) = rows::cause(run) else { continue };
        let earlier: &mut AttemptCounts = counts.entry(run.task).or_default();
        let all = earlier.plus(AttemptCounts::of(cause, rows::incident(run)));
        if cause != Cause::Finished && !policy.is_used_up(all) {
            *earlier = all;
        } else if !(app.gang
            && (cause == Cause::Finished || cause == Cause::Failed && worked_on(run)))
        {
            ends.insert(run.task, position);
        }
    }
    undone
}

/// For each requeue of a gang, when it came and when the first of the runs that it stopped had started.
fn requeued_runs(app: &AppRow) -> BTreeMap<u64, u64> {
    let mut starts = BTreeMap::new();
    for run in app.runs.iter().filter(|run| app.gang && rows::cause(run) == Some(Cause::Requeued)) {
        if let Some(at) = run.stopping_at {
            starts.entry(at).or_insert(run.started_at);
        }
    }
    starts
}
