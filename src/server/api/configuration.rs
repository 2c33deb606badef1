//! The configuration in force, and the one way to replace it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use actix_web::http::StatusCode;
use allotter_actors::model::{Command, Fault, ResourceId};
use allotter_actors::{Fork, Scheduler};
use metrics::{counter, describe_counter, describe_gauge, gauge};
use parking_lot::Mutex;
use tokio::sync::{RwLock, RwLockReadGuard, watch};

use super::access::QueueAdmins;
use super::{Certificate, Problem};
use crate::spec::file::read_text;
use crate::spec::wording::printable;
use crate::spec::{Catalog, Settings, differences};
use crate::store::Store;
use crate::wire::Reloaded;

const RELOADS: &str = "allotter_config_reloads_total";
const LAST_TAKEN: &str = "allotter_config_last_reload_successful";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    Call,
    Signal,
    FileChange,
}

#[derive(Debug)]
pub struct Configuration {
    file: Option<PathBuf>,
    scheduler: Scheduler,
    store: Option<Arc<Store>>,
    /// Written only with `in_force` held.
    catalog: RwLock<Catalog>,
    queue_admins: Mutex<Arc<QueueAdmins>>,
    certificate: Option<Arc<Certificate>>,
    /// Held from reading the file to the end, so that an older text never replaces a newer one.
    in_force: Mutex<InForce>,
    reloads: watch::Sender<()>,
    /// Why the file, as it was last read, is not in force.
    refusal: Mutex<Option<Problem>>,
}

#[derive(Debug)]
struct InForce {
    settings: Settings,
    /// See [`Reloaded::already_applied`].
    untold: Vec<String>,
}

impl Configuration {
    pub fn new(
        file: Option<PathBuf>,
        settings: Settings,
        scheduler: Scheduler,
        store: Option<Arc<Store>>,
        certificate: Option<Arc<Certificate>>,
    ) -> Self {
        describe_counter!(RELOADS, "Times that the configuration was read again.");
        describe_gauge!(LAST_TAKEN, "0 if the file was refused when it was last read, or else 1.");
        for result in ["taken", "refused"] {
            counter!(RELOADS, "result" => result).increment(0);
        }
        gauge!(LAST_TAKEN).set(1);
        let catalog = RwLock::new(settings.catalog.clone());
        Self {
            file,
            scheduler,
            store,
            catalog,
            queue_admins: Arc::new(QueueAdmins::new(&settings.scheduler)).into(),
            certificate,
            in_force: Mutex::new(InForce { settings, untold: vec![] }),
            reloads: watch::Sender::new(()),
            refusal: Mutex::default(),
        }
    }

    /// No reload takes effect until the guard is dropped.
    pub(super) async fn hold(&self) -> RwLockReadGuard<'_, Catalog> {
        self.catalog.read().await
    }

    pub async fn catalog(&self) -> Catalog {
        self.hold().await.clone()
    }

    /// As [`Configuration::catalog`], off the threads that serve calls. Resources are only ever added,
    /// so it names all those in what has been copied from the view before.
    pub fn blocking_catalog(&self) -> Catalog {
        self.catalog.blocking_read().clone()
    }

    /// See [`Catalog::discover`]. The resource outlasts reloads.
    pub async fn declare_resource(self: &Arc<Self>, name: &str) -> Option<ResourceId> {
        let (this, name) = (self.clone(), name.to_owned());
        let declare = move || {
            let catalog = &mut this.in_force.lock().settings.catalog;
            let known = catalog.ids().count();
            let id = catalog.discover(&name)?;
            if id.index() == known {
                this.catalog.blocking_write().clone_from(catalog);
            }
            Some(id)
        };
        tokio::task::spawn_blocking(declare).await.ok().flatten()
    }

    /// Changes once the scheduler has taken a configuration that differs.
    pub fn reloads(&self) -> watch::Receiver<()> {
        self.reloads.subscribe()
    }

    /// Why the file is not in force, until a reload takes it.
    pub(super) fn refusal(&self) -> Option<Problem> {
        self.refusal.lock().clone()
    }

    /// Notes that the file was saved empty, which only a reload on request applies.
    pub fn note_empty_file(&self) {
        let help = "if that is meant, apply it with `allotter config reload`";
        *self.refusal.lock() = Some(Problem::invalid("the file is empty").help(help));
    }

    pub(super) fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// A copy of the scheduler, and the settings that it runs under. It blocks.
    pub(super) fn fork(&self) -> Result<(Settings, Fork), Problem> {
        let InForce { settings, .. } = &*self.in_force.lock();
        let fork = pollster::block_on(self.scheduler.fork());
        Ok((settings.clone(), fork.map_err(|fault| Problem::refused(fault, &settings.catalog))?))
    }

    pub(super) fn queue_admins(&self) -> Arc<QueueAdmins> {
        self.queue_admins.lock().clone()
    }

    /// Blocks, and logs the outcome.
    pub fn reload(&self, trigger: Trigger) -> Result<Reloaded, Problem> {
        self.reload_if(trigger, |_| true).expect("no text is passed over")
    }

    /// Does nothing if the text that was read is not `wanted`.
    pub fn reload_if(
        &self,
        trigger: Trigger,
        wanted: impl FnOnce(&str) -> bool,
    ) -> Option<Result<Reloaded, Problem>> {
        let Some(file) = &self.file else {
            let detail = "the server was started without a configuration file";
            tracing::warn!("nothing to reload: {detail}");
            let help = "restart it with `allotter serve --config FILE`";
            return Some(Err(Problem::new(StatusCode::CONFLICT, detail).help(help)));
        };
        let mut in_force = self.in_force.lock();
        let outcome = match read_text(file) {
            Ok(text) if !wanted(&text) => return None,
            Ok(text) => self.apply(&mut in_force, file, &text, trigger),
            Err(error) => Err(Problem::in_file(&error)),
        };
        record(&outcome, trigger);
        *self.refusal.lock() = outcome.as_ref().err().cloned();
        Some(outcome)
    }

    fn apply(
        &self,
        in_force: &mut InForce,
        file: &Path,
        text: &str,
        trigger: Trigger,
    ) -> Result<Reloaded, Problem> {
        let old = &in_force.settings;
        let new = old.reload_from_text(file, text).map_err(|error| Problem::in_file(&error))?;
        let (differences, notes) = (differences(old, &new), new.warnings());
        let renewed = new.server.tls.as_ref().map(Certificate::load).transpose();
        let renewed = renewed.map_err(|error| Problem::in_file(&error))?;
        if new != *old {
            self.change_over(&new)?;
            in_force.settings = new;
            self.reloads.send_replace(());
        }
        if let Some((certificate, renewed)) = self.certificate.as_ref().zip(renewed) {
            certificate.replace(renewed);
        }
        let mut already_applied = Vec::new();
        match (trigger, differences.is_empty()) {
            (Trigger::Call, true) => already_applied = std::mem::take(&mut in_force.untold),
            (Trigger::Call, false) => in_force.untold.clear(),
            (_, true) => {}
            (_, false) => in_force.untold.clone_from(&differences),
        }
        Ok(Reloaded { file: file.to_string_lossy().into(), differences, already_applied, notes })
    }

    /// Switches the scheduler and the catalog together, so that no call sees one under the old
    /// configuration and the other under the new.
    fn change_over(&self, new: &Settings) -> Result<(), Problem> {
        let mut catalog = self.catalog.blocking_write();
        let command = Command::Reload(Box::new(new.scheduler.clone()));
        self.store.iter().for_each(|store| store.learn(&new.catalog));
        // One that is unconfirmed has reached the scheduler, which must not know more names than this.
        if let Err(refusal) = pollster::block_on(self.scheduler.execute(command))
            && refusal.fault != Fault::Unconfirmed
        {
            self.store.iter().for_each(|store| store.learn(&catalog));
            return Err(Problem::refused(refusal.fault, &catalog));
        }
        catalog.clone_from(&new.catalog);
        *self.queue_admins.lock() = Arc::new(QueueAdmins::new(&new.scheduler));
        Ok(())
    }
}

fn record(outcome: &Result<Reloaded, Problem>, trigger: Trigger) {
    counter!(RELOADS, "result" => if outcome.is_ok() { "taken" } else { "refused" }).increment(1);
    gauge!(LAST_TAKEN).set(u8::from(outcome.is_ok()));
    let occasion = match trigger {
        Trigger::Call => "on request",
        Trigger::Signal => "on SIGHUP",
        Trigger::FileChange => "as its file has changed",
    };
    match outcome {
        Ok(Reloaded { differences, notes, .. }) => {
            let changes = if differences.is_empty() { ": nothing differs" } else { "" };
            tracing::info!("reloaded the configuration {occasion}{changes}");
            differences.iter().for_each(|line| tracing::info!("{}", printable(line)));
            notes.iter().for_each(|note| tracing::warn!("{}", printable(note)));
        }
        Err(Problem { detail, help, .. }) => {
            let help = help.as_ref().map(|help| format!("; {help}")).unwrap_or_default();
            let fault = format!("{detail}{help}");
            tracing::error!(
                "refused a reload {occasion}, and changed nothing: {}",
                printable(&fault)
            );
        }
    }
}
