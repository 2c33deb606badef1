//! The runs that the agent has, from their start until the server has taken their end.

mod loans;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use allotter_actors::model::Usage;
use nix::unistd::Pid;
use parking_lot::{Condvar, Mutex};
use signal_hook::consts::{SIGHUP, SIGINT, SIGKILL, SIGTERM};

use super::cgroup::Cgroup;
use super::folder::{Pipes, RunFolder, RunOutcome, RunSpec, SupervisorCommand};
use super::gang::Peers;
use super::launch::CANNOT_START;
use super::lease::Lease;
use super::program::{SUPERVISE, own_program};
use super::retries::{RETRY_PAUSE_MAX, RETRY_PAUSE_MIN};
use super::state_dir::StateDir;
use super::supervisor::{SIGNALLED, exit_code};
use super::tree;
use crate::spec::IncidentName;

/// How many notifications are read, and handled as one, at a time.
const RINGS_AT_ONCE: usize = 4096;

#[derive(Debug)]
pub(super) struct Runs {
    pub home: StateDir,
    pub table: Mutex<Table>,
    /// Signalled when `table.news` gains a run.
    pub changed: Condvar,
    /// Signalled when an opportunistic run is added.
    pub lent: Condvar,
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
}

#[derive(Clone, Debug, Default)]
pub(super) struct Run {
    /// The id of a gang member's app, and the gang's peers file.
    pub gang: Option<(u64, Arc<Peers>)>,
    /// Where each stream starts in the task's log, and how much of it the server has.
    pub log_offsets: [u64; 2],
    pub sent: [u64; 2],
    pub is_attached: bool,
    /// Whether the server refused some of each stream's last bytes, since its reader is behind.
    pub is_held_back: [bool; 2],
    pub held_back_pause: Duration,
    /// Whether the task may be running elsewhere, in which case its lease is not renewed.
    pub is_revoked: bool,
    pub cgroup: Option<Cgroup>,
    pub peak: Option<Usage>,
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
        let runs = Arc::new(Self { home, table: Mutex::default(), changed, lent });
        let mut gangs = BTreeMap::new();
        for placement in runs.home.runs()? {
            let folder = runs.home.run(placement);
            let (notify_reader, started) = (folder.listen()?, folder.started());
            if notify_reader.is_none() && started.is_none() && folder.ending().is_none() {
                // The server will order it again.
                runs.home.remove(placement);
                continue;
            }
            let mut job = folder.job().unwrap_or_default();
            let is_ours = job.instance == runs.home.instance;
            let gang = job.gang_folder.take().filter(|_| is_ours).map(|folder| {
                let peers = gangs.entry(folder.clone());
                peers.or_insert_with(|| Arc::new(Peers::adopt(folder))).clone()
            });
            runs.enter(placement, &job, gang);
            runs.resume(placement, &job);
            let runs = runs.clone();
            thread::Builder::new()
                .spawn(move || runs.watch(placement, &job, notify_reader, None))?;
        }
        Ok(runs)
    }

    pub fn start(self: &Arc<Self>, job: RunSpec, gang: Option<Arc<Peers>>) {
        let (placement, runs) = (job.task.placement, self.clone());
        self.enter(placement, &job, gang);
        let folder = self.home.run(placement);
        let started =
            folder.create(&job).and_then(|Pipes { control_pipe, notify_writer, notify_reader }| {
                thread::Builder::new().spawn(move || {
                    match spawn_supervisor(&folder, control_pipe, notify_writer) {
                        Ok(child) => runs.watch(placement, &job, Some(notify_reader), Some(child)),
                        Err(error) => runs.fail(placement, &error),
                    }
                })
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
        let run =
            Run { gang, log_offsets, cgroup, is_opportunistic, is_attached, ..Run::default() };
        self.table.lock().runs.insert(placement, run);
        if is_opportunistic {
            self.lent.notify_all();
        }
    }

    fn watch(
        &self,
        placement: u64,
        job: &RunSpec,
        notify_reader: Option<File>,
        child: Option<Child>,
    ) {
        if child.is_none() {
            self.note(placement, |_| {});
        }
        if let Some(mut notify_reader) = notify_reader {
            while !matches!(notify_reader.read(&mut [0; RINGS_AT_ONCE]), Ok(0)) {
                self.note(placement, |_| {});
            }
        }
        let folder = self.home.run(placement);
        if let Some((ending, final_usage)) = folder.ending() {
            final_usage.into_iter().for_each(|final_usage| self.settle(placement, final_usage));
            self.end(placement, ending, None);
            return drop(child.map(|mut child| child.wait()));
        }
        let was_started = folder.started().is_some_and(|under| under == self.home.instance);
        if was_started {
            let session = child.as_ref().map(|child| Pid::from_raw(child.id() as i32));
            tree::kill_orphans(&job.mark, job.cgroup.as_ref(), session);
            job.cgroup.iter().for_each(|cgroup| cgroup.remove());
        }
        let died = Some("the task's supervisor has died".into());
        let shut_down = RunOutcome::Incident(IncidentName::Shutdown, None);
        match child.and_then(|mut child| child.wait().ok()) {
            // It handles these from its first moments on.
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

fn spawn_supervisor(
    folder: &RunFolder,
    control_pipe: File,
    notify_writer: File,
) -> io::Result<Child> {
    let mut command = own_program(SUPERVISE);
    command
        .current_dir(&folder.0)
        .stdin(control_pipe)
        .stdout(notify_writer)
        .stderr(Stdio::null())
        .spawn()
}
