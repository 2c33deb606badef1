//! A small blocking client of the HTTP API. One `Client` may be shared between threads.

mod apps;
mod changes;
mod error;
pub mod kubeconfig;
mod listing;
mod login;
mod target;
mod transport;

use std::io::Read;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use ureq::http::Method;

pub use error::Error;
pub use login::{Login, Logins};
pub use target::{Given, Target};
pub use transport::Client;

use crate::spec::{AppSpec, CallOffSpec, DrainSpec, NodeSpec, UndrainSpec};
use crate::wire::preview::Preview;
use crate::wire::workload::Workload;
use crate::wire::{
    AddedNodes, AddedTasks, AppRecord, By, CallerRecord, ConfigTrial, CreatedToken, DecisionPage,
    Holder, INPUT_HOLD, InputOffer, InputReceipt, List, LogPosition, LogWindow, NodeRecord,
    PAGE_ITEMS_MAX, PodWhy, ProfileRecord, QueueRecord, Reloaded, Report, Reported, ResourceRecord,
    SignalRequest, Signalled, Stream, SubmissionTrial, TaskAddition, TaskNumber, TaskRecord,
    TokenRecord, UsageReport, WhyRecord,
};

pub type Result<T> = std::result::Result<T, Error>;

/// How a log is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// Up to the log's present end.
    Once,
    /// Until its task has ended.
    Follow,
    /// As `Follow`, by the reader that an attached task waits for.
    Attached,
}

impl Client {
    pub fn add_nodes(&self, nodes: &[NodeSpec]) -> Result<AddedNodes> {
        self.post("/v1/nodes", nodes)
    }

    /// Answers as [`Client::add_nodes`] would, and adds none.
    pub fn check_nodes(&self, nodes: &[NodeSpec]) -> Result<AddedNodes> {
        self.post("/v1/nodes?dry_run=true", nodes)
    }

    pub fn submit(&self, apps: &[AppSpec]) -> Result<Vec<AppRecord>> {
        self.post("/v1/apps", apps).map(|list: List<_>| list.items)
    }

    pub fn add_tasks(&self, tasks: &[TaskAddition]) -> Result<Vec<AddedTasks>> {
        self.post("/v1/tasks", tasks).map(|list: List<_>| list.items)
    }

    pub fn report(&self, ends: &[Report]) -> Result<Reported> {
        self.post("/v1/reports", ends)
    }

    /// `T` is `spec::DecisionRecord`, or any type with fewer of its fields.
    pub fn decisions<T: DeserializeOwned>(&self, after: u64) -> Result<DecisionPage<T>> {
        self.call(Method::GET, &format!("/v1/decisions?after={after}"))
    }

    pub fn app(&self, name: &str) -> Result<AppRecord> {
        self.call(Method::GET, &self.app_path(name))
    }

    pub fn caller(&self) -> Result<CallerRecord> {
        self.call(Method::GET, "/v1/caller")
    }

    pub fn why(&self, app: &str) -> Result<WhyRecord> {
        self.call(Method::GET, &format!("{}/why", self.app_path(app)))
    }

    pub fn why_pod(&self, namespace: &str, pod: &str) -> Result<PodWhy> {
        let pod = utf8_percent_encode(pod, NON_ALPHANUMERIC);
        self.call(Method::GET, &format!("{}/{pod}/why", path_of("pods", namespace)))
    }

    /// The dates are as people type them.
    pub fn usage(&self, by: By, from: Option<&str>, to: Option<&str>) -> Result<UsageReport> {
        self.call(Method::GET, &with_dates(format!("/v1/usage?by={}", by.as_str()), from, to))
    }

    pub fn workload(&self, from: Option<&str>, to: Option<&str>) -> Result<Workload> {
        self.call(Method::GET, &with_dates("/v1/history?".into(), from, to))
    }

    pub fn reload(&self) -> Result<Reloaded> {
        self.call(Method::POST, "/v1/config/reload")
    }

    pub fn plan(&self, trial: &ConfigTrial) -> Result<Preview> {
        self.post("/v1/previews/config", trial)
    }

    pub fn dry_run(&self, trial: &SubmissionTrial) -> Result<Preview> {
        self.post(&apps::with_new_key("/v1/previews/submission"), trial)
    }

    pub fn cancel(&self, app: &str) -> Result<AppRecord> {
        self.call(Method::DELETE, &self.app_path(app))
    }

    pub fn drain(&self, spec: &DrainSpec) -> Result<Vec<NodeRecord>> {
        self.post("/v1/drain", spec).map(|list: List<_>| list.items)
    }

    pub fn undrain(&self, spec: &UndrainSpec) -> Result<Vec<NodeRecord>> {
        self.post("/v1/undrain", spec).map(|list: List<_>| list.items)
    }

    pub fn call_off(&self, spec: &CallOffSpec) -> Result<Vec<NodeRecord>> {
        self.post("/v1/maintenance/call-off", spec).map(|list: List<_>| list.items)
    }

    pub fn remove_node(&self, node: &str) -> Result<NodeRecord> {
        self.call(Method::DELETE, &path_of("nodes", node))
    }

    pub fn node(&self, name: &str) -> Result<NodeRecord> {
        self.call(Method::GET, &path_of("nodes", name))
    }

    pub fn log(
        &self,
        app: &str,
        task: TaskNumber,
        stream: Stream,
        offset: u64,
        reading: Reading,
    ) -> Result<impl Read + Send + use<>> {
        let (app, task, stream) = (self.app_path(app), task.0, stream.as_str());
        let mode = match reading {
            Reading::Once => "",
            Reading::Follow => "&follow=true",
            Reading::Attached => "&follow=true&attached=true",
        };
        self.send(
            Method::GET,
            &format!("{app}/logs?task={task}&stream={stream}&offset={offset}{mode}"),
            &[],
        )
    }

    pub fn write_input(&self, app: &str, offer: &InputOffer) -> Result<InputReceipt> {
        self.post_within(3 * INPUT_HOLD, &format!("{}/input", self.app_path(app)), offer)
    }

    pub fn signal(&self, app: &str, request: &SignalRequest) -> Result<Signalled> {
        self.post(&format!("{}/signal", self.app_path(app)), request)
    }

    pub fn acknowledge_log(&self, app: &str, position: &LogPosition) -> Result<LogWindow> {
        self.post(&format!("{}/logs/position", self.app_path(app)), position)
    }

    pub fn tasks(&self, app: &str) -> Result<Vec<TaskRecord>> {
        self.all_pages(&format!("{}/tasks", self.app_path(app)))
    }

    pub fn nodes(&self) -> Result<Vec<NodeRecord>> {
        self.all_pages("/v1/nodes")
    }

    /// The first page of [`Client::nodes`].
    pub fn first_nodes(&self, limit: usize) -> Result<Vec<NodeRecord>> {
        self.call(Method::GET, &format!("/v1/nodes?limit={limit}")).map(|list: List<_>| list.items)
    }

    pub fn queues(&self) -> Result<Vec<QueueRecord>> {
        self.all_pages("/v1/queues")
    }

    pub fn profiles(&self) -> Result<Vec<ProfileRecord>> {
        self.all_pages("/v1/profiles")
    }

    pub fn resources(&self) -> Result<Vec<ResourceRecord>> {
        self.all_pages("/v1/resources")
    }

    pub fn create_token(&self, holder: &Holder) -> Result<CreatedToken> {
        self.post("/v1/tokens", holder)
    }

    pub fn tokens(&self) -> Result<Vec<TokenRecord>> {
        self.all_pages("/v1/tokens")
    }

    pub fn revoke_token(&self, id: &str) -> Result<TokenRecord> {
        self.call(Method::DELETE, &path_of("tokens", id))
    }

    fn all_pages<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        self.filtered_pages(path, "")
    }

    /// `filters` has `&key=value` for each.
    fn filtered_pages<T: DeserializeOwned>(&self, path: &str, filters: &str) -> Result<Vec<T>> {
        let (mut items, mut next) = (Vec::new(), Some(String::new()));
        while let Some(cursor) = next {
            let cursor = utf8_percent_encode(&cursor, NON_ALPHANUMERIC);
            let page: List<T> = self.call(
                Method::GET,
                &format!("{path}?limit={PAGE_ITEMS_MAX}&cursor={cursor}{filters}"),
            )?;
            items.extend(page.items);
            next = page.next;
        }
        Ok(items)
    }
}

fn with_dates(mut path: String, from: Option<&str>, to: Option<&str>) -> String {
    for (key, date) in [("from", from), ("to", to)] {
        path.extend(
            date.map(|date| format!("&{key}={}", utf8_percent_encode(date, NON_ALPHANUMERIC))),
        );
    }
    path
}

fn path_of(list: &str, name: &str) -> String {
    format!("/v1/{list}/{}", utf8_percent_encode(name, NON_ALPHANUMERIC))
}
