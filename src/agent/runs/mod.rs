//! The runs that the agent has, from their start until the server has taken their end.

mod loans;
mod signals;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use allotter_actors::model::Usage;
use crossbeam::channel::{self, Receiver, Sender};
use parking_lot::{Condvar, Mutex};
use signal_hook::consts::{SIGHUP, SIGINT, SIGKILL, SIGTERM};

use self::signals::WarningLimit;
use super::cgroup::Cgroup;
use super::folder::{Pipes, RunOutcome, RunSpec, SupervisorCommand};
use super::gang::Peers;
use super::handover::{self, Finish, Supervisor};
use super::launch::CANNOT_START;
use super::lease::Lease;
use super::protocol::Rendezvous;
use super::retries::{RETRY_PAUSE_MAX, RETRY_PAUSE_MIN};
use super::state_dir::StateDir;
use super::supervisor::{SIGNALLED, exit_code};
use super::tree;
use crate::spec::IncidentName;

/// How long a supervisor is kept for another run.
const IDLE_MAX: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub(super) struct Runs {
    pub home: StateDir,
    /// Written only while the runs are adopted.
    pub has_adopted_a_live_run: AtomicBool,
    pub table: Mutex<Table>,
    /// Signalled when `table.news` gains a run.
    pub changed: Condvar,
    /// Signalled when an opportunistic run is added.
    pub lent: Condvar,
    /// Has no capacity, so it takes a run only while the thread of an idle supervisor waits for one.
    to_idle: (Sender<NewRun>, Receiver<NewRun>),
}

/// A run that has a folder, and no supervisor yet.
#[derive(Debug)]
struct NewRun {
    job: RunSpec,
    pipes: Pipes,
}

#[derive(Debug, Default)]
pub(super) struct Table {
    /// The runs, by placement.
    pub runs: BTreeMap<u64, Run>,
    /// The placements of the runs that may have something to report.
    pub news: BTreeSet<u64>,
    /// Runs with output that the server could not take yet, and when to offer it again.
    pub held_back: BTreeMap<u64, Instant>,
    /// The CPU time of the runs that have ended since the last sample.
    pub departed: BTreeMap<u64, Duration>,
    /// The ids of the signals in the last answer that their supervisors have.
    pub signals_sent: Vec<u64>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Run {
    /// The id of a gang member's app, and the gang's peers file.
    pub gang: Option<(u64, Arc<Peers>)>,
    /// Where each stream starts in the task's log, and how much of it the server has.
    pub log_offsets: [u64; 2],
    pub sent: [u64; 2],
    pub is_attached: bool,
    /// Whether it takes input, which no thread fetches yet.
    pub needs_input_relay: bool,
    pub rendezvous: Option<Rendezvous>,
    /// Whether the server refused some of each stream's last bytes, since its reader is behind.
    pub is_held_back: [bool; 2],
    pub held_back_pause: Duration,
    /// Whether the task may be running elsewhere, in which case its lease is not renewed.
    pub is_revoked: bool,
    pub cgroup: Option<Cgroup>,
    /// `None` until the server has given it to this agent, since an earlier one may have changed it.
    pub warning_limit: Option<WarningLimit>,
    /// Whether its supervisor is too old to choose a signal's recipients.
    pub ignores_recipients: bool,
    pub peak: Option<Usage>,
    pub final_usage: Option<super::final_usage::FinalUsage>,
    pub is_opportunistic: bool,
    pub is_stopping: bool,
    /// Whether this agent evicted it. It is then stopping too.
    pub is_evicted: bool,
    pub ending: Option<RunOutcome>,
    /// The last line of its stderr, for when no supervisor could write one.
    pub remark: Option<String>,
}

impl Runs {
    /// Takes over what an earlier agent left.
    pub fn adopt(home: StateDir) -> io::Result<Arc<Self>> {
        let (changed, lent) = Default::default();
        let runs = Arc::new(Self {
            home,
            table: Mutex::default(),
            changed,
            lent,
            to_idle: channel::bounded(0),
            has_adopted_a_live_run: AtomicBool::new(false),
        });
        let mut gangs = BTreeMap::new();
        for placement in runs.home.runs()? {
            let folder = runs.home.run(placement);
            let (notify_reader, started) = (folder.listen()?, folder.started());
            if notify_reader.is_none() && started.is_none() && folder.ending().is_none() {
                // The server will order it again.
                runs.home.remove(placement);
                continue;
            }
            // After a power failure, a reused folder may still have the job of its last run.
            let job = folder.job().ok().filter(|job| job.task.placement == placement);
            let mut job = job.unwrap_or_default();
            let is_ours = job.instance == runs.home.instance;
            let gang = job.gang_folder.take().filter(|_| is_ours).map(|folder| {
                let peers = gangs.entry(folder.clone());
                peers.or_insert_with(|| Arc::new(Peers::adopt(folder))).clone()
            });
            runs.has_adopted_a_live_run.fetch_or(notify_reader.is_some(), Ordering::Relaxed);
            runs.enter(placement, &job, gang);
            runs.resume(placement, &job);
            let runs = runs.clone();
            thread::Builder::new()
                .spawn(move || runs.watch_adopted(placement, &job, notify_reader))?;
        }
        Ok(runs)
    }

    pub fn start(self: &Arc<Self>, job: RunSpec, gang: Option<Arc<Peers>>) {
        let (placement, runs) = (job.task.placement, self.clone());
        self.enter(placement, &job, gang);
        let started = self.home.create_run(&job).and_then(|pipes| {
            if let Err(untaken) = self.to_idle.0.try_send(NewRun { job, pipes }) {
                thread::Builder::new().spawn(move || runs.keep_supervisor(untaken.into_inner()))?;
            }
            Ok(())
        });
        if let Err(error) = started {
            self.fail(placement, &error);
        }
    }

    /// Tells a run to stop. One that never started is reported as lost.
    pub fn stop(&self, placement: u64) {
        let mut table = self.table.lock();
        let Some(run) = table.runs.get_mut(&placement) else {
            drop(table);
            return self.end(placement, RunOutcome::Lost, None);
        };
        run.is_stopping = run.ending.is_some()
            || self.home.run(placement).send_command(SupervisorCommand::Stop).is_ok();
        if !run.is_stopping {
            // The server will order it again at once.
            drop(table);
            thread::sleep(RETRY_PAUSE_MIN);
        }
    }

    pub fn revoke(&self, placement: u64) {
        if let Some(run) = self.table.lock().runs.get_mut(&placement) {
            run.is_revoked = true;
            // It may have ended since.
            let _ = self.home.run(placement).send_command(SupervisorCommand::Revoke);
        }
    }

    pub fn renew(&self, lease: Lease) {
        for placement in self.live(|run| !run.is_revoked) {
            // It may have ended since.
            let _ = self.home.run(placement).send_command(SupervisorCommand::Lease(lease));
        }
    }

    /// Returns when all have gone. Nobody is told of their ends.
    pub fn abandon(&self) {
        while let live = self.live(|_| true)
            && !live.is_empty()
        {
            for placement in live {
                self.revoke(placement);
                self.stop(placement);
            }
            self.changed.wait_for(&mut self.table.lock(), RETRY_PAUSE_MAX);
        }
        let Table { runs, .. } = std::mem::take(&mut *self.table.lock());
        runs.into_keys().for_each(|placement| self.home.remove(placement));
    }

    fn live(&self, is_wanted: impl Fn(&Run) -> bool) -> Vec<u64> {
        let table = self.table.lock();
        let live = table.runs.iter().filter(|(_, run)| run.ending.is_none() && is_wanted(run));
        live.map(|(&placement, _)| placement).collect()
    }

    fn enter(&self, placement: u64, job: &RunSpec, gang: Option<Arc<Peers>>) {
        let gang = gang.map(|peers| (job.task.app_id, peers));
        let (log_offsets, cgroup) = (job.task.log_offsets, job.cgroup.clone());
        let is_opportunistic = self.home.run(placement).is_on_loan(job);
        let is_attached = job.task.attached;
        let run = Run {
            gang,
            log_offsets,
            cgroup,
            is_opportunistic,
            is_attached,
            ignores_recipients: !job.knows_recipients,
            needs_input_relay: job.task.stdin,
            rendezvous: job.task.rendezvous.clone(),
            ..Run::default()
        };
        self.table.lock().runs.insert(placement, run);
        if is_opportunistic {
            self.lent.notify_all();
        }
    }

    /// Gives one supervisor this run, and then others for as long as they keep coming.
    fn keep_supervisor(&self, first: NewRun) {
        let mut idle = self.watch_new(first, None);
        while let Some(supervisor) = idle {
            let Ok(next) = self.to_idle.1.recv_timeout(IDLE_MAX) else {
                supervisor.wait();
                return;
            };
            idle = self.watch_new(next, Some(supervisor));
        }
    }

    /// Returns the run's supervisor if that can take another.
    fn watch_new(
        &self,
        NewRun { job, pipes }: NewRun,
        idle: Option<Supervisor>,
    ) -> Option<Supervisor> {
        let placement = job.task.placement;
        let supervisor = match Supervisor::for_run(idle, &self.home.run(placement), pipes) {
            Ok(supervisor) => supervisor,
            Err(error) => {
                self.fail(placement, &error);
                return None;
            }
        };
        let finish = supervisor.follow(|| self.note(placement, |_| {}));
        if !self.end_as_noted(placement) {
            self.end_unsupervised(placement, &job, Some(supervisor));
        } else if finish == Finish::Ready {
            return Some(supervisor);
        } else {
            supervisor.wait();
        }
        None
    }

    fn watch_adopted(&self, placement: u64, job: &RunSpec, notify_reader: Option<File>) {
        self.note(placement, |_| {});
        if let Some(notify_reader) = notify_reader {
            handover::follow(notify_reader, || self.note(placement, |_| {}));
        }
        if !self.end_as_noted(placement) {
            self.end_unsupervised(placement, job, None);
        }
    }

    /// Returns false if the supervisor has noted no end.
    fn end_as_noted(&self, placement: u64) -> bool {
        let Some((ending, final_usage)) = self.home.run(placement).ending() else { return false };
        if let Some(final_usage) = final_usage {
            self.settle(placement, final_usage);
        }
        self.end(placement, ending, None);
        true
    }

    /// Clears up after a supervisor that has gone without noting the run's end.
    fn end_unsupervised(&self, placement: u64, job: &RunSpec, supervisor: Option<Supervisor>) {
        let folder = self.home.run(placement);
        let was_started = folder.started().is_some_and(|under| under == self.home.instance);
        if was_started {
            let session = supervisor.as_ref().map(Supervisor::id);
            tree::kill_orphans(&job.mark, job.cgroup.as_ref(), session);
            job.cgroup.iter().for_each(|cgroup| cgroup.remove());
        }
        let died = Some("the task's supervisor has died".into());
        let shut_down = RunOutcome::Incident(IncidentName::Shutdown, None);
        match supervisor.and_then(Supervisor::wait) {
            // These end it only before it has taken the run.
            Some(status) if matches!(status.signal(), Some(SIGINT | SIGTERM | SIGHUP)) => {
                self.end(placement, shut_down, None);
            }
            Some(status) if was_started => {
                self.end(placement, RunOutcome::Exited(exit_code(status)), died)
            }
            Some(status) => {
                self.fail(
                    placement,
                    &io::Error::other(format!("its supervisor ended with {status}")),
                );
            }
            None if was_started => {
                self.end(placement, RunOutcome::Exited(SIGNALLED + SIGKILL as u8), died);
            }
            None if folder.started().is_some() => self.end(placement, shut_down, None),
            None => self.end(placement, RunOutcome::Lost, None),
        }
    }

    pub fn fail(&self, placement: u64, error: &io::Error) {
        tracing::error!(placement, "cannot start a task: {error}");
        let remark = format!("the node cannot start the task: {error}");
        self.end(
            placement,
            RunOutcome::Incident(IncidentName::NodeFault, Some(CANNOT_START)),
            Some(remark),
        );
    }

    pub fn end(&self, placement: u64, ending: RunOutcome, remark: Option<String>) {
        self.note(placement, |run| (run.ending, run.remark) = (Some(ending), remark));
    }

    fn note(&self, placement: u64, change: impl FnOnce(&mut Run)) {
        let mut table = self.table.lock();
        change(table.runs.entry(placement).or_default());
        table.news.insert(placement);
        self.changed.notify_all();
    }
}
