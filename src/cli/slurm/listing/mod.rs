//! Apps as jobs, for `squeue`, `sacct` and `scontrol show job`.

mod amounts;
mod choice;
mod row;
mod state;

use std::collections::{BTreeSet, HashMap};
use std::sync::{LazyLock, Mutex, PoisonError};

use nix::unistd::{Group, User};

pub use self::amounts::Amounts;
pub use self::choice::{Choice, Needs, check_clusters, user_names, words};
pub use self::row::{Exit, Row};
pub use self::state::State;
use super::job::{ANNOTATION, Paths, Summary};
use crate::wire::{ListedApp, TaskRange, TaskState};

/// Which elements of an array share a row for each state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fold {
    Nothing,
    /// Those that wait for their first start.
    Pending,
    /// Those too that were cancelled before it.
    Unstarted,
}

#[derive(Debug)]
pub struct Job {
    pub app: ListedApp,
    /// Empty for an app that neither `sbatch` nor `srun` submitted.
    pub summary: Summary,
    /// Only for those who manage the job, and only if it was asked for.
    pub paths: Option<Paths>,
    /// Each task's index, for an array that `sbatch` made.
    indices: Option<Vec<u32>>,
    /// The only tasks of an array that were asked for.
    chosen: Option<BTreeSet<u32>>,
    /// When it should start, if that was asked for and time limits tell.
    pub expected_start: Option<i64>,
}

impl Job {
    fn new(app: ListedApp) -> Self {
        let json = app.annotations.as_ref().and_then(|all| all.get(ANNOTATION));
        let summary: Summary =
            json.and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
        let argument = app.command.as_ref().and_then(|command| command.last());
        let paths =
            argument.filter(|_| json.is_some()).and_then(|it| serde_json::from_str(it).ok());
        // Anybody can write the annotation, and a wrong one must not make the listing large.
        let array = summary.array.as_ref().filter(|array| array.count() == app.total);
        let indices = array.map(|array| array.iter().collect());
        Self { app, summary, paths, indices, chosen: None, expected_start: None }
    }

    pub fn name(&self) -> &str {
        self.app.title.as_deref().unwrap_or(&self.app.name)
    }

    pub fn partition(&self) -> String {
        super::queues::name(&self.app.partition, &self.app.queue)
    }

    /// Its `--partition`, unless it has been moved since.
    fn typed_partition(&self) -> Option<&str> {
        let (typed, queue) = self.summary.partition.as_ref()?;
        (*queue == self.app.queue).then_some(typed)
    }

    /// Its `--account`, unless it has been moved out of that.
    fn typed_account(&self) -> Option<&str> {
        let covers =
            |name: &&str| super::queues::covers(name, &self.app.partition, &self.app.queue);
        self.summary.account.as_deref().filter(covers)
    }

    /// A job that has left the account that it named has its queue for one.
    pub fn account(&self) -> Option<String> {
        self.summary.account.as_ref().filter(|typed| !typed.is_empty())?;
        Some(self.typed_account().map_or_else(|| self.partition(), String::from))
    }

    pub fn is_array(&self) -> bool {
        !self.app.gang && (self.indices.is_some() || self.app.total > 1)
    }

    pub fn is_batch(&self) -> bool {
        !self.summary.from_srun
    }

    /// The name of the one step that `sacct` shows.
    pub fn step(&self) -> &'static str {
        if self.is_batch() { "batch" } else { "0" }
    }

    /// Whether task 0 runs a script, and the other tasks of its gang only serve that.
    pub fn has_script(&self) -> bool {
        !self.summary.shares.is_empty()
    }

    /// False if only some of its elements were asked for.
    pub fn is_whole(&self) -> bool {
        self.chosen.is_none()
    }

    fn index_of(&self, task: u32) -> u32 {
        self.indices.as_ref().and_then(|all| all.get(task as usize).copied()).unwrap_or(task)
    }

    fn task_of(&self, index: u32) -> Option<u32> {
        match &self.indices {
            Some(all) => all.binary_search(&index).ok().map(|task| task as u32),
            None => Some(index).filter(|&task| self.is_array() && task < self.app.total),
        }
    }

    pub fn rows(&self, fold: Fold) -> Vec<Row<'_>> {
        if !self.is_array() {
            let is_wanted = self.chosen.is_none();
            return Row::new(self, &self.app.tasks, Vec::new())
                .filter(|_| is_wanted)
                .into_iter()
                .collect();
        }
        let (mut rows, mut folded) = (Vec::new(), Vec::<(&TaskRange, Vec<u32>)>::new());
        for range in &self.app.tasks {
            let tasks: Vec<_> = match &self.chosen {
                Some(chosen) => chosen.range(range.numbers()).copied().collect(),
                None => range.numbers().collect(),
            };
            let folds = fold == Fold::Unstarted
                || fold == Fold::Pending && range.state == TaskState::Waiting;
            if !folds || range.starts > 0 {
                let alone = |task| Row::new(self, std::slice::from_ref(range), vec![task]);
                rows.extend(tasks.into_iter().filter_map(alone));
                continue;
            }
            // The last two, so that an app of many different groups takes no quadratic time.
            let is_alike = |first: &TaskRange| {
                first.state == range.state && first.resources == range.resources
            };
            match folded.iter_mut().rev().take(2).find(|(first, _)| is_alike(first)) {
                Some((_, all)) => all.extend(tasks),
                None if tasks.is_empty() => {}
                None => folded.push((range, tasks)),
            }
        }
        let together =
            |(range, tasks)| Row::new(self, std::slice::from_ref(range), tasks).map(Row::folded);
        rows.extend(folded.into_iter().filter_map(together));
        rows
    }

    pub fn has_waiting_tasks(&self) -> bool {
        self.app.tasks.iter().any(|range| range.state == TaskState::Waiting)
    }

    /// The owner's account on this machine.
    pub fn owner(&self) -> Owner {
        static KNOWN: LazyLock<Mutex<HashMap<String, Owner>>> = LazyLock::new(Mutex::default);
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        known.entry(self.app.user.clone()).or_insert_with_key(|name| Owner::named(name)).clone()
    }
}

#[derive(Clone, Debug)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
    pub group: String,
}

impl Owner {
    fn named(name: &str) -> Self {
        const NOBODY: u32 = 65_534;
        let user = User::from_name(name).ok().flatten();
        let group = user.as_ref().and_then(|user| Group::from_gid(user.gid).ok().flatten());
        let (uid, gid) = user.map_or((NOBODY, NOBODY), |it| (it.uid.as_raw(), it.gid.as_raw()));
        Self { uid, gid, group: group.map_or_else(|| "nobody".into(), |group| group.name) }
    }
}
