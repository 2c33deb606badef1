//! One line of a listing: a job, an element of an array, or elements that have never started.

use std::collections::HashSet;
use std::fmt;

use super::super::allocation::{Allocation, Element};
use super::super::display::now;
use super::super::hostlist;
use super::super::ids::{Indices, element_id};
use super::super::job::Paths;
use super::super::patterns::Subject;
use super::{Amounts, Job, State, state};
use crate::wire::{AppState, RunRecord, TaskRange, TaskState};

/// What Slurm gives as the signal of a job that ran out of memory.
const OUT_OF_MEMORY_SIGNAL: i32 = 125;

/// What Slurm puts for `%a` in the files of elements that share a row.
const NO_INDEX: u32 = u32::MAX - 1;

#[derive(Debug)]
pub struct Row<'a> {
    pub job: &'a Job,
    /// All of a gang's, and otherwise one.
    tasks: &'a [TaskRange],
    /// The one of them that gives the row its state and its exit code.
    deciding: &'a TaskRange,
    /// The numbers of the array's tasks that it stands for. Empty for any other job.
    elements: Vec<u32>,
    /// Whether other elements in the same state would share it.
    is_folded: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Exit {
    pub code: i32,
    pub signal: i32,
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.code, self.signal)
    }
}

fn cause(task: &TaskRange) -> Option<&str> {
    task.run.as_ref()?.cause.as_deref()
}

fn holds_resources(task: &TaskRange) -> bool {
    matches!(task.state, TaskState::Running | TaskState::Stopping)
}

/// A script decides for its job, unless it was evicted: the loss of another task may have broken the gang.
fn deciding<'a>(job: &Job, tasks: &'a [TaskRange]) -> Option<&'a TaskRange> {
    let first = tasks.first()?;
    let has_ended = !holds_resources(first) && first.state != TaskState::Waiting;
    if job.has_script() && !(has_ended && cause(first) == Some("evicted")) {
        return Some(first);
    }
    tasks.iter().min_by_key(|task| match (task.state, cause(task)) {
        (TaskState::Running, _) if !job.has_script() => 0,
        (TaskState::Stopping | TaskState::Waiting, _) if !job.has_script() => 1,
        (TaskState::Failed, Some("node-lost")) => 2,
        (TaskState::Failed, Some("evicted")) => 4,
        (TaskState::Failed, _) => 3,
        (TaskState::Finished, _) if job.app.state == AppState::Finished => 5,
        (TaskState::Cancelled, _) => 6,
        _ => 7,
    })
}

impl<'a> Row<'a> {
    /// An app with no task has no row.
    pub(super) fn new(job: &'a Job, tasks: &'a [TaskRange], elements: Vec<u32>) -> Option<Self> {
        Some(Self { job, tasks, deciding: deciding(job, tasks)?, elements, is_folded: false })
    }

    pub(super) fn folded(self) -> Self {
        Self { is_folded: true, ..self }
    }

    /// Whether it stands for what is left of an array, rather than for one element.
    fn is_rest_of_array(&self) -> bool {
        let is_throttled = self.job.app.max_running.is_some() && self.state() == State::Pending;
        self.elements.len() > 1 || self.is_folded && self.job.is_whole() && is_throttled
    }

    /// `42`, `42_7` or `42_[3-9%2]`.
    pub fn id(&self) -> String {
        match (self.indices(), self.is_rest_of_array()) {
            (None, _) => self.job.app.id.to_string(),
            (Some(index), false) => format!("{}_{index}", self.job.app.id),
            (Some(indices), true) => format!("{}_[{indices}]", self.job.app.id),
        }
    }

    /// What `SLURM_JOB_ID` is. Several elements together have their array's.
    pub fn number(&self) -> u64 {
        match self.elements[..] {
            [task] => element_id(self.job.app.id, task),
            _ => self.job.app.id,
        }
    }

    /// `7` or `3-9%2`, for an array.
    pub fn indices(&self) -> Option<String> {
        let indices: Vec<_> = self.elements.iter().map(|&task| self.job.index_of(task)).collect();
        match (&indices[..], self.job.app.max_running) {
            ([], _) => None,
            ([index], _) if !self.is_rest_of_array() => Some(index.to_string()),
            (_, Some(max)) => Some(format!("{}%{max}", Indices::without_step(&indices))),
            (_, None) => Some(Indices::without_step(&indices).to_string()),
        }
    }

    /// The numbers of the array's tasks that it stands for.
    pub fn elements(&self) -> &[u32] {
        &self.elements
    }

    pub fn first_index(&self) -> Option<u32> {
        self.elements.first().map(|&task| self.job.index_of(task))
    }

    /// As `sacct` has it. A job that is being stopped runs on, unless it is sure never to run again.
    pub fn state(&self) -> State {
        match (self.deciding.state, cause(self.deciding)) {
            (TaskState::Waiting, _) => State::Pending,
            (TaskState::Stopping, Some("cancelled")) | (TaskState::Cancelled, _) => {
                State::Cancelled
            }
            (TaskState::Running | TaskState::Stopping, _) => State::Running,
            (TaskState::Finished, _) => State::Completed,
            (TaskState::Failed, Some("time-limit")) => State::Timeout,
            (TaskState::Failed, Some("node-lost")) => State::NodeFail,
            (TaskState::Failed, Some("evicted")) => State::Preempted,
            (TaskState::Failed, _) if self.run().is_some_and(|run| run.out_of_memory) => {
                State::OutOfMemory
            }
            (TaskState::Failed, _) => State::Failed,
        }
    }

    /// As `squeue` and `scontrol` have it.
    pub fn queue_state(&self) -> State {
        let is_over = !matches!(self.deciding.state, TaskState::Waiting | TaskState::Running);
        if is_over && self.tasks.iter().any(holds_resources) {
            State::Completing
        } else {
            self.state()
        }
    }

    pub fn reason(&self) -> &'static str {
        let app = &self.job.app;
        match self.state() {
            State::Pending if app.suspended => "JobHeldUser",
            State::Pending => app.blocker.as_ref().map_or("None", state::reason),
            State::Cancelled if app.broken_dependency => "DependencyNeverSatisfied",
            State::Failed if self.exit().signal > 0 => "JobLaunchFailure",
            State::Failed => "NonZeroExitCode",
            State::Timeout => "TimeLimit",
            State::NodeFail => "NodeDown",
            State::OutOfMemory => "OutOfMemory",
            _ => "None",
        }
    }

    /// How the script ended.
    pub fn exit(&self) -> Exit {
        let code = self.run().and_then(|run| run.exit_code).unwrap_or(0);
        match self.state() {
            State::OutOfMemory => Exit { code: 0, signal: OUT_OF_MEMORY_SIGNAL },
            _ if let Some(signal) = self.run().and_then(|run| run.signal) => {
                Exit { code: 0, signal: signal.into() }
            }
            _ => Exit { code, signal: 0 },
        }
    }

    pub fn run(&self) -> Option<&'a RunRecord> {
        self.deciding.run.as_ref()
    }

    /// None while the job waits, although the rest of a gang may still be stopping then.
    pub fn runs(&self) -> impl Iterator<Item = &'a RunRecord> + use<'a> {
        let tasks = if self.run().is_some() { self.tasks } else { &[] };
        tasks.iter().filter_map(|task| task.run.as_ref())
    }

    /// The script's is the first.
    pub fn nodes(&self) -> Vec<&'a str> {
        let mut seen = HashSet::new();
        self.runs().map(|run| run.node.as_str()).filter(|&node| seen.insert(node)).collect()
    }

    /// Empty if it has not started.
    pub fn node_list(&self) -> String {
        hostlist::compress(&self.nodes())
    }

    pub fn submitted(&self) -> i64 {
        self.job.app.submitted_at as i64
    }

    /// Its submission or its `--begin`, unless it is held or awaits a dependency.
    pub fn eligible(&self) -> Option<i64> {
        let is_withheld =
            matches!(self.reason(), "JobHeldUser" | "Dependency" | "DependencyNeverSatisfied");
        (!is_withheld).then(|| self.submitted().max(self.job.app.start_after.unwrap_or(0.0) as i64))
    }

    pub fn start(&self) -> Option<i64> {
        self.run().map(|run| run.started_at as i64)
    }

    /// Nothing tells when single tasks that waited were cancelled, so they end with their app.
    pub fn end(&self) -> Option<i64> {
        let end = self.run().map_or(self.job.app.ended_at, |run| run.ended_at);
        end.map(|end| end as i64)
    }

    /// As [`Row::start`], or else when it should start or was cancelled.
    pub fn planned_start(&self) -> Option<i64> {
        let expected = self.job.expected_start.or(self.eligible().filter(|&at| at > now()));
        let expected = expected.filter(|_| self.state() == State::Pending);
        self.start().or(self.end()).or(expected)
    }

    /// As [`Row::end`], or else when it reaches its time limit.
    pub fn planned_end(&self) -> Option<i64> {
        self.end().or_else(|| Some(self.planned_start()? + self.time_limit()?))
    }

    pub fn elapsed(&self) -> i64 {
        self.start().map_or(0, |start| (self.end().unwrap_or_else(now) - start).max(0))
    }

    pub fn waited(&self) -> i64 {
        (self.start().or(self.end()).unwrap_or_else(now) - self.submitted()).max(0)
    }

    pub fn time_limit(&self) -> Option<i64> {
        self.job.app.time_limit.map(|limit| limit.ceil() as i64)
    }

    pub fn restarts(&self) -> u32 {
        self.deciding.starts.saturating_sub(self.run().is_some().into())
    }

    pub fn priority(&self) -> i64 {
        self.job.app.priority.into()
    }

    /// What its first node has or is to get.
    pub fn on_first_node(&self) -> Amounts {
        self.of_task(&self.tasks[0])
    }

    /// What it has or is to get in all. For several elements, each.
    pub fn amounts(&self) -> Amounts {
        let count = |task: &TaskRange| if self.job.is_array() { 1 } else { task.count };
        let sum = Amounts::sum(self.tasks.iter().map(|task| (self.of_task(task), count(task))));
        let may_share_nodes = !self.job.has_script() && self.run().is_some();
        if may_share_nodes { Amounts { nodes: self.nodes().len() as i64, ..sum } } else { sum }
    }

    /// An exclusive job gets more, and so does one whose request the configuration fills in or rounds.
    pub fn requested(&self) -> Amounts {
        let (granted, shares) = (self.amounts(), self.job.summary.shares.iter());
        match Amounts::sum(shares.map(|share| (Amounts::of_share(share), share.nodes))) {
            Amounts { nodes: 0, .. } => granted,
            asked @ Amounts { mebibytes: 0, .. } => {
                Amounts { mebibytes: granted.mebibytes, ..asked }
            }
            asked => asked,
        }
    }

    /// Slurm's tasks.
    pub fn ranks(&self) -> u64 {
        let shares = self.job.summary.shares.iter();
        match shares
            .map(|it| u64::from(it.nodes) * u64::from(it.ranks))
            .fold(0, u64::saturating_add)
        {
            0 if self.job.is_array() => 1,
            0 => self.job.app.total.into(),
            ranks => ranks,
        }
    }

    pub fn cpus_per_rank(&self) -> i64 {
        match self.job.summary.cpus_per_task {
            Some(cpus) => cpus.into(),
            None if self.job.has_script() => 1,
            None => self.on_first_node().cpus,
        }
    }

    /// The dependencies as they were typed, while the job may still wait for them.
    pub fn dependency(&self) -> Option<String> {
        let app = &self.job.app;
        let is_open = self.state() == State::Pending && self.eligible().is_none();
        let mark = if app.broken_dependency { "failed" } else { "unfulfilled" };
        let parts: Vec<_> = match &self.job.summary.dependency {
            _ if !is_open && !app.broken_dependency => return None,
            Some(typed) => typed.split(',').flat_map(one_for_each_job).collect(),
            None => app.after.iter().map(ToString::to_string).collect(),
        };
        let parts: Vec<_> = parts.iter().map(|part| format!("{part}({mark})")).collect();
        (!parts.is_empty()).then(|| parts.join(","))
    }

    pub fn command(&self) -> Option<String> {
        match &self.job.paths {
            Some(paths) => paths.command.clone(),
            None => self.job.app.command.as_ref()?.first().cloned(),
        }
    }

    pub fn directory(&self) -> Option<String> {
        Some(self.job.paths.as_ref()?.directory.display().to_string())
    }

    pub fn stdin(&self) -> Option<String> {
        self.file(|paths| paths.input.as_deref().or(Some("/dev/null")))
    }

    pub fn stdout(&self) -> Option<String> {
        self.file(|paths| paths.output.as_deref())
    }

    pub fn stderr(&self) -> Option<String> {
        self.file(|paths| paths.error.as_deref().or(paths.output.as_deref()))
    }

    fn file(&self, pattern: impl Fn(&Paths) -> Option<&str>) -> Option<String> {
        let paths = self.job.paths.as_ref().filter(|_| self.job.is_batch())?;
        let element = |first| {
            let index = if self.is_rest_of_array() { NO_INDEX } else { first };
            Element { index, of: Indices::of(&[index]) }
        };
        let job = Allocation {
            id: self.number(),
            app: self.job.app.id,
            array: self.first_index().map(element),
            name: self.job.name().into(),
            user: self.job.app.user.clone(),
            ..Allocation::default()
        };
        let node = self.nodes().first().copied().unwrap_or("%N");
        let script = Subject { job: &job, step: None, rank: 0, node_id: 0, node };
        Some(script.file(&paths.directory, pattern(paths)).display().to_string())
    }

    fn of_task(&self, task: &TaskRange) -> Amounts {
        Amounts::of_task(task.resources.as_ref().unwrap_or(&self.job.app.resources))
    }
}

/// `afterok:1:2` as `afterok:1` and `afterok:2`. Anybody can write the annotation, and repeating a
/// kind of any length would take quadratic space.
fn one_for_each_job(dependency: &str) -> Vec<String> {
    match dependency.split_once(':') {
        Some((kind @ ("after" | "afterany" | "afterok" | "afternotok"), jobs)) => {
            jobs.split(':').map(|job| format!("{kind}:{job}")).collect()
        }
        _ => vec![dependency.into()],
    }
}
