//! The filters that `squeue` and `sacct` share, and the calls that fetch the jobs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use miette::{Result, miette};
use nix::unistd::{Uid, User};

use super::super::ids::{JobId, Part};
use super::super::job::CLUSTER_NAME;
use super::super::queues::Filter;
use super::{Job, Row};
use crate::client::Client;
use crate::spec::names;
use crate::spec::wording::quoted;
use crate::wire::{BlockerKind, ListedApp, ListingFilter, QueueRecord};

/// The server takes no longer list of users. A longer filter is applied here alone.
const FILTER_BYTES_MAX: usize = 1024;

/// A filter that is `None` was not given. An empty one lets no job pass.
#[derive(Debug, Default)]
pub struct Choice {
    pub ids: Option<Vec<JobId>>,
    pub users: Option<Vec<String>>,
    pub names: Option<Vec<String>>,
    pub partitions: Option<Vec<String>>,
    /// Whether `partitions` also takes the jobs that were submitted with one of them and went elsewhere.
    pub takes_typed_partition: bool,
    pub accounts: Option<Vec<String>>,
    pub nodes: Option<Vec<String>>,
    /// Leaves out the apps that have ended.
    pub only_live: bool,
    /// Leaves out the jobs that the caller may not change.
    pub only_managed: bool,
    /// Leaves out what ended before this.
    pub since: Option<i64>,
    /// Leaves out what was submitted after this.
    pub until: Option<i64>,
}

/// What a field needs that costs the server more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    Nothing,
    Blockers,
    Commands,
}

/// The items of an option's list, if it was given.
pub fn words(list: Option<&str>) -> Option<Vec<String>> {
    Some(list?.split(',').filter(|word| !word.is_empty()).map(String::from).collect())
}

/// As [`words`], with the name in place of each user id of this machine.
pub fn user_names(list: Option<&str>) -> Option<Vec<String>> {
    let named = |word: &str| Some(User::from_uid(Uid::from_raw(word.parse().ok()?)).ok()??.name);
    Some(words(list)?.into_iter().map(|word| named(&word).unwrap_or(word)).collect())
}

pub fn check_clusters(list: Option<&str>) -> Result<()> {
    let is_other = |name: &String| !["all", "-1", CLUSTER_NAME].contains(&name.as_str());
    match words(list).into_iter().flatten().find(is_other) {
        Some(name) => Err(miette!(
            help = format!("the only cluster is `{CLUSTER_NAME}`"),
            "--clusters: no cluster is called {}",
            quoted(&name)
        )),
        None => Ok(()),
    }
}

fn allows(wanted: &Option<Vec<String>>, matches: impl Fn(&str) -> bool) -> bool {
    wanted.as_ref().is_none_or(|wanted| wanted.iter().any(|one| matches(one)))
}

impl Choice {
    /// The jobs that pass all filters but `nodes`, by id.
    pub fn fetch(&self, client: &Client, needs: &[Needs]) -> Result<Vec<Job>> {
        let short = |list: String| (1..=FILTER_BYTES_MAX).contains(&list.len()).then_some(list);
        let is_title = |name: &String| names::title(name).is_ok();
        let titles = self.names.as_ref().filter(|names| names.iter().all(is_title));
        let users = self.users.as_ref().filter(|all| all.iter().all(|it| !it.trim().is_empty()));
        let filter = ListingFilter {
            user: users.and_then(|users| short(users.join(","))),
            titles: titles.and_then(|titles| short(titles.join("\n"))),
            state: self.only_live.then(|| "waiting,running,idle,stopping".into()),
            managed: self.only_managed,
            since: self.since.map(|at| at.max(0) as f64),
            until: self.until.map(|at| at.max(0) as f64 + 1.0),
            blockers: needs.contains(&Needs::Blockers),
            commands: needs.contains(&Needs::Commands),
            ..ListingFilter::default()
        };
        let mut jobs = match &self.ids {
            Some(ids) => by_ids(client, ids, filter)?,
            None => client.listing(&filter)?.into_iter().map(Job::new).collect(),
        };
        let names_queues = self.partitions.is_some() || self.accounts.is_some();
        self.retain(&mut jobs, &if names_queues { client.queues()? } else { Vec::new() });
        put_in_line(&mut jobs);
        Ok(jobs)
    }

    pub fn is_on_the_nodes(&self, row: &Row<'_>) -> bool {
        allows(&self.nodes, |node| row.runs().any(|run| run.node == node))
    }

    fn retain(&self, jobs: &mut Vec<Job>, queues: &[QueueRecord]) {
        let [partitions, accounts] = [&self.partitions, &self.accounts]
            .map(|words| Some(Filter::new(words.as_ref()?.iter().map(String::as_str), queues)));
        jobs.retain(|job| {
            let takes = |filter: &Option<Filter<'_>>| {
                filter.as_ref().is_none_or(|it| it.takes(&job.app.partition, &job.app.queue))
            };
            let typed = job.typed_partition().filter(|_| self.takes_typed_partition);
            allows(&self.users, |user| user == job.app.user)
                && allows(&self.names, |name| name == job.name())
                && (takes(&partitions) || allows(&self.partitions, |name| typed == Some(name)))
                && (takes(&accounts)
                    || allows(&self.accounts, |name| job.typed_account() == Some(name)))
        });
    }
}

fn by_ids(client: &Client, ids: &[JobId], filter: ListingFilter) -> Result<Vec<Job>> {
    let mut parts = BTreeMap::<_, Vec<_>>::new();
    // No app has the id 0.
    for id in ids.iter().filter(|id| id.app > 0) {
        parts.entry(id.app).or_default().push(&id.part);
    }
    let apps: Vec<_> = parts.keys().copied().collect();
    let fetch = |task| -> Result<Vec<_>> {
        let found = client.listing_of(&apps, &ListingFilter { task, ..filter.clone() })?;
        let job = |app| {
            let job = Job::new(app);
            Job { chosen: chosen(&job, &parts[&job.app.id]), ..job }
        };
        Ok(found.into_iter().map(job).collect())
    };
    match ids {
        // One element of a large array costs two small calls, of which the first tells its task.
        [JobId { part: Part::Elements(indices), .. }] if indices.count() == 1 => {
            let first = fetch(Some(0))?;
            match first.first().and_then(|job| job.chosen.as_ref()?.first().copied()) {
                Some(task @ 1..) => fetch(Some(task)),
                _ => Ok(first),
            }
        }
        [JobId { part: Part::Task(task), .. }] => fetch(Some(*task)),
        _ => fetch(None),
    }
}

/// `None` stands for the whole job.
fn chosen(job: &Job, parts: &[&Part]) -> Option<BTreeSet<u32>> {
    let mut tasks = BTreeSet::new();
    for part in parts {
        match part {
            Part::Whole => return None,
            Part::Task(task) => tasks.extend([task]),
            Part::Elements(indices) => {
                tasks.extend(indices.iter().filter_map(|it| job.task_of(it)))
            }
        }
    }
    Some(tasks)
}

/// Slurm says of only the first job in each partition that it waits for resources.
fn put_in_line(jobs: &mut [Job]) {
    let mut in_line: Vec<_> = jobs.iter_mut().map(|job| &mut job.app).collect();
    in_line.retain(|app| {
        app.blocker.as_ref().is_some_and(|it| it.kind == BlockerKind::NoRoom && !it.behind)
    });
    in_line.sort_by_key(|app| Reverse(app.priority));
    let mut queues = HashSet::new();
    for ListedApp { partition, queue, blocker, .. } in in_line {
        if let Some(blocker) = blocker {
            blocker.behind = !queues.insert((partition, queue));
        }
    }
}
