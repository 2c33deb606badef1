//! Starts the scheduler from the store, and has it commit there.

use std::sync::Arc;
use std::time::Duration;

use allotter_actors::Scheduler;
use allotter_actors::model::{Command, Event, ManagedTasks, Time};
use allotter_actors::recovery::RecoveryError;
use miette::{IntoDiagnostic, Result, WrapErr, miette};
use tokio::signal::unix::{SignalKind, signal};

use crate::data_dir::DataDir;
use crate::history::{self, Follower};
use crate::server::dispatch::Assignments;
use crate::server::view::View;
use crate::spec::{Settings, wording};
use crate::store::Store;

const EXPIRY_INTERVAL: Duration = Duration::from_secs(60);

/// Every batch is on disk before the view and the assignments get it, and nobody is answered before
/// they have. They have the whole stored state when this returns. The follower is the history's, if
/// one is to be kept.
pub async fn start_scheduler(
    data_dir: &DataDir,
    settings: &Settings,
    view: &Arc<View>,
    assignments: &Arc<Assignments>,
) -> Result<(Scheduler, Arc<Store>, Option<Follower>)> {
    // Caught for good, so that a limit on file sizes fails a write and does not end the process.
    drop(signal(SignalKind::from_raw(nix::libc::SIGXFSZ)).into_diagnostic()?);
    let refusal = || format!("cannot start from the data in {}", data_dir.path().display());
    let (mut writer, records) =
        Store::open(data_dir.path(), &settings.catalog).wrap_err_with(refusal)?;
    let store = writer.store();
    history::backup::restore(&store).wrap_err_with(refusal)?;
    let follower = settings
        .server
        .history
        .then(|| Follower::of_store(store.clone(), view.run_samples(), view.started_at));
    let restore = |recovered_events| {
        assignments.commit(recovered_events, |recovered_events| view.restore(recovered_events))
    };
    let (view, assignments) = (view.clone(), assignments.clone());
    let commit = move |batch: Vec<Event>| {
        writer.commit(&batch);
        assignments.commit(batch, |batch| view.apply(batch));
    };
    let (config, records) = (settings.scheduler.clone(), records.into_iter().flatten());
    let scheduler = Scheduler::recover(config, records, restore, commit);
    let scheduler = scheduler.map_err(explain).wrap_err_with(refusal)?.heeding(store.clone());
    // Answered after the first commit, which brings the queues' totals.
    scheduler.blockers(Vec::new()).await;
    for app in store.apps_without_environment() {
        tracing::error!("cancelling `{app}`, since its environment is lost");
        let cancel = Command::Cancel { app: app.clone(), managed: ManagedTasks::ReleaseNow };
        scheduler.execute(cancel).await.map_err(|refusal| {
            miette!("cannot cancel `{app}`: {}", wording::refusal(&refusal, &settings.catalog))
        })?;
    }
    actix_web::rt::spawn(expire_environments_for_ever(store.clone()));
    Ok((scheduler, store, follower))
}

/// Expires environments by the wall clock, which goes on while the machine is suspended.
async fn expire_environments_for_ever(store: Arc<Store>) {
    loop {
        let store = store.clone();
        let erase = move || store.erase_expired_environments(Time::wall_clock());
        if let Ok(Err(error)) = tokio::task::spawn_blocking(erase).await {
            tracing::warn!("cannot erase ended apps' environments, and will try again: {error}");
        }
        tokio::time::sleep(EXPIRY_INTERVAL).await;
    }
}

fn explain(error: RecoveryError) -> miette::Report {
    let help = match error {
        RecoveryError::PartitionInUse(_) => {
            "declare it until its apps have ended and its nodes are removed"
        }
        RecoveryError::Contradiction(_) => {
            "this is a fault in Allotter: keep the directory, and restore a backup"
        }
    };
    miette!(help = help, "{error}")
}
