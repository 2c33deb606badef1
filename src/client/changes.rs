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

    /// Reads the app first, so that a call that has to be repeated cannot stop the next run.
    pub fn requeue(&self, app: &str, request: &RequeueRequest) -> Result<AppRecord> {
        let app: AppRecord = self.call(Method::GET, &self.app_path(app))?;
        let (path, up_to) = (self.app_path(&app.reference()), app.last_placed.unwrap_or(0));
        self.post(&format!("{path}/requeue?up_to={up_to}"), request)
    }

    pub fn rerun(&self, app: &str, rerun: &Rerun) -> Result<RerunRecord> {
        self.post(&format!("{}/rerun", self.app_path(app)), rerun)
    }
}
