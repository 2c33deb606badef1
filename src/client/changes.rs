//! The calls that change apps after their submission.

use ureq::http::Method;

use super::{Client, Result};
use crate::wire::{
    AppRecord, ChangedApp, Changes, List, RequeueRequest, Rerun, RerunRecord, TaskRecord,
};

impl Client {
    pub fn change_apps(&self, changes: &Changes) -> Result<Vec<ChangedApp>> {
        self.post("/v1/changes", changes).map(|list: List<_>| list.items)
    }

    pub fn cancel_task(&self, app: &str, task: u32) -> Result<TaskRecord> {
        self.call(Method::DELETE, &format!("{}/tasks/{task}", self.app_path(app)))
    }

    pub fn requeue(&self, app: &str, request: &RequeueRequest) -> Result<AppRecord> {
        self.post(&format!("{}/requeue", self.app_path(app)), request)
    }

    pub fn rerun(&self, app: &str, rerun: &Rerun) -> Result<RerunRecord> {
        self.post(&format!("{}/rerun", self.app_path(app)), rerun)
    }
}
