//! Checks expectations, audits the scheduler, and explains what waits.

use std::sync::Arc;

use super::{OUR_FAULT, Simulation};
use crate::simulate::expect::{Expectation, Mismatch};
use crate::simulate::summary::AppReason;
use crate::spec::{FieldError, wording};

/// A missed expectation explains this many of its waiting apps.
const EXPLAINED_APPS_MAX: usize = 5;

impl Simulation {
    pub(super) fn judge(&mut self, expectation: &Expectation) {
        self.note_activity();
        let misses = expectation.misses(&self.cluster, &self.settings.catalog);
        self.expectations_met += u64::from(misses.is_empty());
        self.expectations_missed += u64::from(!misses.is_empty());
        for Mismatch { path, message, apps } in misses {
            let message = format!("at {}, {message}", self.clock());
            let help = self.explain(&apps);
            let error = FieldError { help, ..FieldError::new(message) };
            self.failures.push(error.within(path).within(&expectation.path));
        }
        self.audit();
    }

    /// Why the first few of these apps wait, or were rejected.
    fn explain(&mut self, apps: &[Arc<str>]) -> Option<String> {
        let waits = self.why_waiting(apps, EXPLAINED_APPS_MAX);
        let waits = waits.iter().map(|wait| format!("`{}` waits: {}", wait.app, wait.reason));
        let rejections = (self.cluster.rejections.iter())
            .filter(|(app, _)| apps.binary_search(app).is_ok())
            .map(|(app, reason)| format!("{} was rejected: {reason}", wording::quoted(app)));
        let lines: Vec<_> = waits.chain(rejections.take(EXPLAINED_APPS_MAX)).collect();
        (!lines.is_empty()).then(|| lines.join("\n"))
    }

    /// The first `count` of these apps that wait.
    pub(super) fn why_waiting<'a>(
        &mut self,
        apps: impl IntoIterator<Item = &'a Arc<str>>,
        count: usize,
    ) -> Vec<AppReason> {
        let waits = |name: &&Arc<str>| self.cluster.app(name).is_some_and(|app| app.waiting() > 0);
        let names: Vec<_> = apps.into_iter().filter(waits).take(count).cloned().collect();
        // One question for each app, because an answer about many leaves out the census of nodes.
        let explain = |app: Arc<str>| {
            let blocker = self.engine.blockers(std::slice::from_ref(&app)).pop().flatten();
            let reason = blocker.map(|blocker| wording::blocker(&blocker, &self.settings.catalog));
            AppReason { app, reason: reason.unwrap_or_else(|| "its turn has not come".into()) }
        };
        names.into_iter().map(explain).collect()
    }

    pub(super) fn audit(&mut self) {
        if let Err(fault) = self.engine.audit() {
            let error = FieldError::new(format!("at {}, the audit failed: {fault}", self.clock()));
            self.failures.push(error.with_help(OUR_FAULT));
        }
    }
}
