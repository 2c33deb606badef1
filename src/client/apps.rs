//! The calls that choose among apps, and that keep to one app although its name may pass on.

use std::time::Duration;

use ureq::http::Method;

use super::{Client, Result, path_of};
use crate::spec::AppSpec;
use crate::wire::{AppFilter, AppRecord, List, TaskRecord, TaskState};

/// How long the server holds one call of [`Client::await_end`]. Proxies often allow a minute.
const HELD_FOR: Duration = Duration::from_secs(30);

impl Client {
    /// From now on, this client takes `name` to mean this very app, even once a newer app has that name.
    pub fn pin(&mut self, name: &str, app: &AppRecord) {
        self.pinned = Some((name.into(), app.reference()));
    }

    pub(super) fn app_path(&self, app: &str) -> String {
        let pinned = self.pinned.as_ref().filter(|(name, _)| name == app);
        path_of("apps", pinned.map_or(app, |(_, reference)| reference.as_str()))
    }

    /// Unlike [`Client::submit`], this runs an app again if an identical one has ended.
    pub fn submit_anew(&self, apps: &[AppSpec]) -> Result<Vec<AppRecord>> {
        self.post(&with_new_key("/v1/apps"), apps).map(|list: List<_>| list.items)
    }

    pub fn apps(&self, filter: &AppFilter) -> Result<Vec<AppRecord>> {
        self.filtered_pages("/v1/apps", &filter.query())
    }

    /// The tasks that are in any of the states, or all if none is given.
    pub fn tasks_in(&self, app: &str, states: &[TaskState]) -> Result<Vec<TaskRecord>> {
        self.filtered_pages(&format!("{}/tasks", self.app_path(app)), &state_filter(states))
    }

    /// The first page of [`Client::tasks_in`].
    pub fn first_tasks(
        &self,
        app: &str,
        states: &[TaskState],
        limit: usize,
    ) -> Result<Vec<TaskRecord>> {
        let path = format!("{}/tasks?limit={limit}{}", self.app_path(app), state_filter(states));
        self.call(Method::GET, &path).map(|list: List<_>| list.items)
    }

    pub fn task(&self, app: &str, task: u32) -> Result<Option<TaskRecord>> {
        let path = format!("{}/tasks?limit=1&cursor={task}", self.app_path(app));
        self.call(Method::GET, &path).map(|mut list: List<_>| list.items.pop())
    }

    /// Returns when the app has ended, or else after about half a minute.
    pub fn await_end(&self, app: &str) -> Result<AppRecord> {
        let path = format!("{}/wait?timeout={}", self.app_path(app), HELD_FOR.as_secs());
        self.get_within(HELD_FOR * 2, &path)
    }
}

pub(super) fn with_new_key(path: &str) -> String {
    format!("{path}?key={:016x}", rand::random::<u64>())
}

fn state_filter(states: &[TaskState]) -> String {
    let names: Vec<_> = states.iter().map(|state| state.as_str()).collect();
    if names.is_empty() { String::new() } else { format!("&state={}", names.join(",")) }
}
