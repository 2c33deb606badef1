//! Copies the tasks of many apps, a slice at a time, with identical tasks that have no run as one range.

use std::sync::Arc;

use allotter_actors::model::{App, AppId, AppRequest, AppStatus, TaskId, Time};

use super::walks::SLICE;
use super::{AppEntry, AppSummary, Apps, LastRun, Progress, TaskSummary, View};

/// A page takes no further app once its annotations, dependencies and commands have this many bytes.
const PAGE_BYTES: usize = 4 << 20;
/// The JSON around one annotation, dependency or argument, at most.
const ITEM_BYTES: usize = 32;

/// Where a page starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    /// An app's number if the selection has numbers, and otherwise its [`AppId`].
    pub app: u64,
    pub task: u32,
}

#[derive(Debug)]
pub struct Selection<Wanted> {
    /// The only apps to look at, in order.
    pub numbers: Option<Vec<u64>>,
    pub wanted: Wanted,
    /// The only task to list. Neither this nor the next field splits a gang.
    pub task: Option<u32>,
    /// Leaves out the tasks that ended earlier.
    pub since: Time,
    /// Whether the apps' commands are listed, and so take room.
    pub commands: bool,
}

#[derive(Debug)]
pub struct Listed {
    pub app: Arc<App>,
    pub status: AppStatus,
    pub is_suspended: bool,
    pub has_broken_dependency: bool,
    pub ended_at: Option<Time>,
    /// Whether an earlier page has looked at its first tasks.
    pub is_continued: bool,
    pub ranges: Vec<ListedRange>,
}

#[derive(Debug)]
pub struct ListedRange {
    pub first: TaskSummary,
    pub count: u32,
    pub last_run: Option<LastRun>,
}

impl ListedRange {
    fn absorb(&mut self, next: &Self) -> bool {
        let is_alike = matches!(
            (&self.first.progress, &next.first.progress),
            (Progress::Waiting { .. }, Progress::Waiting { .. })
                | (Progress::Dropped, Progress::Dropped)
        );
        let continues = is_alike
            && self.last_run.is_none()
            && next.last_run.is_none()
            && self.first.id.0 + self.count == next.first.id.0
            && self.first.starts == next.first.starts
            && self.first.shape.id == next.first.shape.id;
        if continues {
            self.count += next.count;
        }
        continues
    }
}

impl View {
    /// A page with at most `limit` ranges, in which an app with none counts as one, and where the next starts.
    pub fn listing(
        &self,
        selection: &Selection<impl Fn(&AppSummary) -> bool>,
        from: Cursor,
        limit: usize,
    ) -> (Vec<Listed>, Option<Cursor>) {
        let mut page = Filling { apps: Vec::new(), room: limit, bytes: 0 };
        let mut next = Some(from);
        while let Some(from) = next.filter(|_| !page.is_full()) {
            next = page.add_slice(&self.read().apps, selection, from);
        }
        (page.apps, next)
    }
}

/// A page that is being made.
struct Filling {
    apps: Vec<Listed>,
    room: usize,
    bytes: usize,
}

impl Filling {
    fn is_full(&self) -> bool {
        self.room == 0 || self.bytes >= PAGE_BYTES
    }

    /// Returns where the rest starts.
    fn add_slice(
        &mut self,
        apps: &Apps,
        selection: &Selection<impl Fn(&AppSummary) -> bool>,
        from: Cursor,
    ) -> Option<Cursor> {
        let entries: Box<dyn Iterator<Item = (u64, &AppEntry)>> = match &selection.numbers {
            Some(numbers) => {
                let rest = numbers.iter().filter(|&&number| number >= from.app);
                Box::new(rest.filter_map(|&number| Some((number, apps.numbered(number)?))))
            }
            None => {
                Box::new(apps.starting_at(AppId(from.app)).map(|it| (it.summary().app.id.0, it)))
            }
        };
        let mut reads = 0;
        for (app, entry) in entries {
            let task = if app == from.app { from.task } else { 0 };
            if reads >= SLICE || self.is_full() {
                return Some(Cursor { app, task });
            }
            reads += 1;
            // An app whose first tasks are listed is listed to its end, whatever its state is by now.
            if (task > 0 || (selection.wanted)(entry.summary()))
                && let Some(task) = self.add_tasks(entry, selection, task, &mut reads)
            {
                return Some(Cursor { app, task });
            }
        }
        None
    }

    /// Reads up to a slice of tasks, however many `reads` there have been, so that a small app is of
    /// one instant. Returns the first task that is left.
    fn add_tasks<Wanted>(
        &mut self,
        entry: &AppEntry,
        selection: &Selection<Wanted>,
        from: u32,
        reads: &mut usize,
    ) -> Option<u32> {
        let summary = entry.summary();
        let (only, since) = match summary.app.request.gang {
            true => (None, Time::ZERO),
            false => (selection.task, selection.since),
        };
        let end = summary.status.total().min(only.map_or(u32::MAX, |it| it.saturating_add(1)));
        let is_new = self.apps.last().is_none_or(|last| last.app.number != summary.app.number);
        if is_new || from == 0 {
            self.apps.push(Listed::of(entry, from > 0));
            self.room -= 1;
            if from == 0 {
                self.bytes += bytes_of(&summary.app.request, selection.commands);
            }
        }
        let ranges = &mut self.apps.last_mut()?.ranges;
        let (mut next, reads_max) = (from.max(only.unwrap_or(0)), *reads + SLICE);
        while next < end {
            if *reads >= reads_max || self.room == 0 && !ranges.is_empty() {
                return Some(next);
            }
            *reads += 1;
            let mut range = entry.range_at(TaskId(next))?;
            range.count = range.count.min(end - next);
            next += range.count;
            let is_old = range.last_run.as_ref().is_some_and(|run| run.until < since);
            if !is_old && !ranges.last_mut().is_some_and(|last| last.absorb(&range)) {
                self.room -= usize::from(!ranges.is_empty());
                ranges.push(range);
            }
        }
        None
    }
}

/// The size of the keys that may be long, which only an app's first entry has.
fn bytes_of(request: &AppRequest, commands: bool) -> usize {
    let annotations = request.annotations.iter().flat_map(|all| all.iter());
    let launch = request.groups.first().and_then(|group| group.launch.as_deref());
    let command = launch.filter(|_| commands).into_iter().flat_map(|launch| &launch.command);
    let lengths = annotations.map(|(name, text)| name.len() + text.len());
    let lengths = lengths.chain(request.after.iter().map(|dependency| dependency.app.len()));
    lengths.chain(command.map(String::len)).map(|length| length + ITEM_BYTES).sum()
}

impl Listed {
    fn of(entry: &AppEntry, is_continued: bool) -> Self {
        let summary = entry.summary();
        Self {
            app: summary.app.clone(),
            status: summary.status,
            is_suspended: summary.is_suspended,
            has_broken_dependency: summary.broken_dependency.is_some(),
            ended_at: summary.ended_at,
            is_continued,
            ranges: Vec::new(),
        }
    }
}
