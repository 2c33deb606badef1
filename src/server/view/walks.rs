//! Reads of many things of one kind. They let go of the lock between slices, so commits go on, and
//! the result is not of one instant.

use std::cmp::Reverse;
use std::sync::Arc;

use allotter_actors::model::{App, AppId, TaskId, TaskOutcome};

use super::{AppEntry, AppSummary, NodeEntry, Page, Progress, State, TaskSummary, View};

/// Apps, nodes, queues or tasks that are looked at under one hold of the lock. A node's tasks go together.
pub(super) const SLICE: usize = 512;

#[derive(Debug)]
pub struct RunningTask {
    pub app: Arc<App>,
    pub task: TaskSummary,
}

impl View {
    pub fn page_of_apps(
        &self,
        from: u64,
        limit: usize,
        wanted: impl Fn(&AppSummary) -> bool,
    ) -> Page<AppSummary> {
        self.page(from, limit, |state, from, limit| Some(state.apps.page(from, limit, &wanted)))
    }

    pub fn page_of_nodes(&self, from: u64, limit: usize) -> Page<NodeEntry> {
        self.page(from, limit, |state, from, limit| Some(state.nodes.page(from, limit)))
    }

    /// The page is the last if the app is forgotten meanwhile.
    pub fn page_of_tasks(
        &self,
        app: AppId,
        from: u64,
        limit: usize,
        wanted: impl Fn(&TaskSummary) -> bool,
    ) -> Page<TaskSummary> {
        self.page(from, limit, |state, from, limit| {
            let mut page = state.apps.get(app)?.tasks(from, limit);
            page.items.retain(&wanted);
            Some(page)
        })
    }

    /// The task that failed first, of those that have not run again since.
    pub fn first_failure(&self, app: AppId) -> Option<TaskId> {
        let mut first = None;
        self.in_slices(|state, from| {
            let page = state.apps.get(app)?.tasks(from, SLICE);
            let failures = page.items.iter().filter_map(|task| match task.progress {
                Progress::Ended { outcome: TaskOutcome::Failed, until, .. } => {
                    Some((until, task.id))
                }
                _ => None,
            });
            first = failures.chain(first).min();
            page.next
        });
        first.map(|(_, task)| task)
    }

    /// Joins pages of at most one slice each.
    pub(super) fn page<T>(
        &self,
        from: u64,
        limit: usize,
        part: impl Fn(&State, u64, usize) -> Option<Page<T>>,
    ) -> Page<T> {
        let mut page = Page { items: Vec::new(), next: Some(from) };
        while let Some(from) = page.next.filter(|_| page.items.len() < limit) {
            let more = part(&self.read(), from, SLICE.min(limit - page.items.len()));
            page.next = more.as_ref().and_then(|more| more.next);
            page.items.extend(more.into_iter().flat_map(|more| more.items));
        }
        page
    }

    /// Visits every app, oldest first. `visit` runs under the lock.
    pub fn each_app(&self, mut visit: impl FnMut(&AppEntry)) {
        self.in_slices(|state, from| {
            let mut apps = state.apps.starting_at(AppId(from));
            apps.by_ref().take(SLICE).for_each(&mut visit);
            apps.next().map(|entry| entry.summary().app.id.0)
        });
    }

    /// Visits every node, in order of joining. `visit` runs under the lock.
    pub fn each_node(&self, mut visit: impl FnMut(&NodeEntry)) {
        self.in_slices(|state, from| {
            let mut nodes = state.nodes.starting_at(from);
            nodes.by_ref().take(SLICE).for_each(|(_, entry, _)| visit(entry));
            nodes.next().map(|(key, ..)| key)
        });
    }

    /// The partition's nodes, each with those of its tasks whose app is `wanted`.
    pub fn nodes_with_runs(
        &self,
        partition: &str,
        wanted: impl Fn(&App) -> bool,
    ) -> Vec<(NodeEntry, Vec<RunningTask>)> {
        let mut found = Vec::new();
        self.in_slices(|state, from| {
            let mut seen = 0;
            for (key, entry, runs) in state.nodes.starting_at(from) {
                if seen >= SLICE {
                    return Some(key);
                }
                seen += 1;
                if *entry.node.partition == *partition {
                    seen += runs.len();
                    let runs = runs.values().filter_map(|&(app, task)| {
                        let entry = state.apps.get(app)?;
                        let app = Some(&entry.summary().app).filter(|app| wanted(app))?;
                        Some(RunningTask { app: app.clone(), task: entry.task(task)? })
                    });
                    found.push((entry.clone(), runs.collect()));
                }
            }
            None
        });
        found
    }

    /// The `wanted` apps with most tasks on the node, and how many each has there.
    pub fn apps_on(
        &self,
        node: &str,
        limit: usize,
        wanted: impl Fn(&App) -> bool,
    ) -> Vec<(Arc<App>, u32)> {
        let mut ids = self.read().nodes.apps_of_runs(node);
        ids.sort_unstable();
        let mut counted: Vec<_> =
            ids.chunk_by(AppId::eq).map(|runs| (runs[0], runs.len() as u32)).collect();
        counted.sort_by_key(|&(_, tasks)| Reverse(tasks));
        let state = self.read();
        let app = |(id, tasks)| Some((state.apps.get(id)?.summary().app.clone(), tasks));
        counted.into_iter().filter_map(app).filter(|(app, _)| wanted(app)).take(limit).collect()
    }

    /// The first of an app's tasks that wait.
    pub fn waiting_tasks(&self, app: AppId, limit: usize) -> Vec<TaskSummary> {
        let mut found = Vec::new();
        self.in_slices(|state, from| {
            let entry = state.apps.get(app)?;
            let mut candidates = entry.maybe_waiting(u32::try_from(from).ok()?);
            let tasks = candidates.by_ref().take(SLICE).filter_map(|task| entry.task(task));
            found.extend(tasks.filter(TaskSummary::waits).take(limit - found.len()));
            candidates.next().filter(|_| found.len() < limit).map(|task| task.0.into())
        });
        found
    }

    /// `slice` gets the key to start at, and returns that of the rest.
    fn in_slices(&self, mut slice: impl FnMut(&State, u64) -> Option<u64>) {
        let mut next = Some(0);
        while let Some(from) = next {
            next = slice(&self.read(), from);
        }
    }
}
