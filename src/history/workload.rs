//! Reads all that a replay of a range of time needs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use allotter_actors::model::Time;
use rusqlite::{Row, params};
use serde::de::DeserializeOwned;

use super::amounts::Amounts;
use super::{Error, Reader, nanos};
use crate::spec::BaseUnits;
use crate::wire::workload::{
    AppRow, DependencyRow, NodeChangeRow, NodeRow, PolicyRow, RunRow, SuspensionRow, TaskGroupRow,
    Workload,
};

/// The apps, groups of tasks, runs and changes of nodes in one answer, which is made in memory.
const ROWS_MAX: usize = 5_000_000;

impl Reader {
    /// The range is cut to the time that the history covers.
    pub fn workload(&self, range: Range<Time>, schedules_pods: bool) -> Result<Workload, Error> {
        let to = nanos(range.end.min(self.now()));
        let from = nanos(range.start.max(self.begins_at())).min(to);
        let mut query = Query { reader: self, rows: 0 };
        let (nodes, mut apps) = (query.node_changes(from..to)?, query.apps(from..to)?);
        query.add_groups_and_runs(&mut apps)?;
        query.add_eligibility(&mut apps)?;
        Ok(Workload {
            from: from.unsigned_abs(),
            to: to.unsigned_abs(),
            now: nanos(self.now()).unsigned_abs(),
            schedules_pods,
            restarts: query.restarts(from..to)?,
            nodes,
            apps: apps.into_values().collect(),
        })
    }
}

struct Query<'a> {
    reader: &'a Reader,
    rows: usize,
}

impl Query<'_> {
    /// `keep` says whether it kept the row.
    fn each(
        &mut self,
        select: &str,
        Range { start, end }: Range<i64>,
        mut keep: impl FnMut(&Row) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        let mut select = self.reader.connection().prepare(select)?;
        let mut rows = select.query(params![start, end])?;
        while let Some(row) = rows.next()? {
            self.rows += usize::from(keep(row)?);
            if self.rows > ROWS_MAX {
                return Err(Error::TooManyRows(ROWS_MAX));
            }
        }
        Ok(())
    }

    fn node_changes(&mut self, range: Range<i64>) -> Result<Vec<NodeChangeRow>, Error> {
        let select = "SELECT cpu, memory, gpu, other, at, name, removed, partition, labels,
                runs_commands, overcommit, drained,
            (SELECT json_group_array(json_array(begins_at, ends_at) ORDER BY begins_at, ends_at)
                FROM maintenance_windows WHERE node_change = id)
            FROM node_changes WHERE at < max(?1, ?2) ORDER BY id";
        let (from, mut at_start, mut changes) =
            (range.start.unsigned_abs(), HashMap::new(), Vec::new());
        let mut position = 0;
        self.each(select, range, |row| {
            let node = || {
                Ok::<_, Error>(NodeRow {
                    capacity: amounts(row)?,
                    partition: row.get(7)?,
                    labels: json(row, 8)?,
                    runs_commands: row.get(9)?,
                    overcommit: row.get(10)?,
                    drained: row.get(11)?,
                    maintenance: json(row, 12)?,
                })
            };
            let node = (!row.get::<_, bool>(6)?).then(node).transpose()?;
            let change = NodeChangeRow { at: whole(row, 4)?, name: row.get(5)?, node };
            position += 1;
            if change.at >= from {
                changes.push(change);
                return Ok(true);
            }
            // The order in which nodes joined breaks ties among them.
            let joined = at_start.remove(&change.name).map(|(joined, _)| joined);
            if change.node.is_some() {
                at_start
                    .insert(change.name.clone(), (joined.unwrap_or((change.at, position)), change));
            }
            Ok(false)
        })?;
        let at_start = BTreeMap::from_iter(at_start.into_values()).into_iter();
        Ok(at_start
            .map(|((at, _), change)| NodeChangeRow { at, ..change })
            .chain(changes)
            .collect())
    }

    fn restarts(&mut self, range: Range<i64>) -> Result<Vec<u64>, Error> {
        let mut restarts = Vec::new();
        self.each(
            "SELECT at FROM server_starts WHERE at > ? AND at < ? ORDER BY at",
            range,
            |row| {
                restarts.push(whole(row, 0)?);
                Ok(true)
            },
        )?;
        Ok(restarts)
    }

    fn apps(&mut self, range: Range<i64>) -> Result<BTreeMap<i64, AppRow>, Error> {
        let select = "SELECT id, name, user, groups, partition, queue, asked_queue, priority, gang, open,
                never_preempts, time_limit, delay, tags, submitted_at, closed_at, cancelled_at, ended_at, outcome,
            id IN (SELECT app FROM exclusive_apps)
            FROM apps WHERE (ended_at >= ?1 OR ended_at IS NULL) AND submitted_at < ?2";
        let mut apps = BTreeMap::new();
        self.each(select, range, |row| {
            let app = AppRow {
                name: row.get(1)?,
                user: row.get(2)?,
                groups: json(row, 3)?,
                partition: row.get(4)?,
                queue: row.get(5)?,
                asked_queue: row.get(6)?,
                priority: row.get(7)?,
                gang: row.get(8)?,
                open: row.get(9)?,
                exclusive: row.get(19)?,
                never_preempts: row.get(10)?,
                time_limit: optional(row, 11)?,
                delay: row.get(12)?,
                tags: json(row, 13)?,
                submitted_at: whole(row, 14)?,
                closed_at: optional(row, 15)?,
                cancelled_at: optional(row, 16)?,
                ended_at: optional(row, 17)?,
                outcome: row.get(18)?,
                policy: None,
                after: Vec::new(),
                start_after: None,
                suspensions: Vec::new(),
                task_groups: Vec::new(),
                runs: Vec::new(),
            };
            apps.insert(row.get(0)?, app);
            Ok(true)
        })?;
        Ok(apps)
    }

    fn add_groups_and_runs(&mut self, apps: &mut BTreeMap<i64, AppRow>) -> Result<(), Error> {
        let Some((&first, &last)) = apps.keys().next().zip(apps.keys().next_back()) else {
            return Ok(());
        };
        let select = "SELECT cpu, memory, gpu, other, app, count, min, added_at, has_command,
                preemptible, opportunistic, constraints, first_task
            FROM task_groups WHERE app BETWEEN ? AND ? ORDER BY app, first_task";
        let mut first_tasks = BTreeMap::<i64, Vec<u32>>::new();
        self.each(select, first..last, |row| {
            let Some(app) = apps.get_mut(&row.get(4)?) else { return Ok(false) };
            first_tasks.entry(row.get(4)?).or_default().push(row.get(12)?);
            app.task_groups.push(TaskGroupRow {
                resources: amounts(row)?,
                count: row.get(5)?,
                min: row.get(6)?,
                added_at: optional(row, 7)?,
                has_command: row.get(8)?,
                preemptible: row.get(9)?,
                opportunistic: row.get(10)?,
                constraints: row.get(11)?,
            });
            Ok(true)
        })?;
        // Runs have no index by app, but start within their app's life.
        let earliest = apps.values().map(|app| app.submitted_at as i64).min().unwrap_or(0);
        let ends = apps.values().map(|app| app.ended_at.map_or(i64::MAX, |at| at as i64));
        let select =
            "SELECT app, id, task, node, opportunistic, started_at, promoted_at, stopping_at,
                ended_at, cause, coalesce(CAST(mean_cpu AS INTEGER), peak_cpu),
                coalesce(CAST(mean_memory AS INTEGER), peak_memory),
                coalesce(incident IN ('node-fault', 'no-account', 'no-program'), 0)
            FROM runs WHERE started_at BETWEEN ? AND ? ORDER BY started_at, id";
        self.each(select, earliest..ends.max().unwrap_or(0), |row| {
            let Some(app) = apps.get_mut(&row.get(0)?) else { return Ok(false) };
            app.runs.push(RunRow {
                id: whole(row, 1)?,
                task: row.get(2)?,
                node: row.get(3)?,
                opportunistic: row.get(4)?,
                started_at: whole(row, 5)?,
                promoted_at: optional(row, 6)?,
                stopping_at: optional(row, 7)?,
                ended_at: optional(row, 8)?,
                cause: row.get(9)?,
                used_cpu: row.get(10)?,
                used_memory: row.get(11)?,
                never_started: row.get(12)?,
            });
            Ok(true)
        })?;
        for (id, app) in apps {
            close_gaps(app, &first_tasks.remove(id).unwrap_or_default());
        }
        Ok(())
    }

    fn add_eligibility(&mut self, apps: &mut BTreeMap<i64, AppRow>) -> Result<(), Error> {
        let ids: Vec<i64> = apps.keys().copied().collect();
        let Some((&first, &last)) = ids.first().zip(ids.last()) else { return Ok(()) };
        let select = "SELECT app, max_running, retries, retry_delay, rerun, crash_limit
            FROM app_policies WHERE app BETWEEN ? AND ?";
        self.each(select, first..last, |row| {
            let Some(app) = apps.get_mut(&row.get(0)?) else { return Ok(false) };
            app.policy = Some(PolicyRow {
                max_running: row.get(1)?,
                retries: row.get(2)?,
                retry_delay: whole(row, 3)?,
                rerun: row.get(4)?,
                crash_limit: row.get(5)?,
            });
            // It is a part of its app, which has been counted.
            Ok(false)
        })?;
        self.each(
            "SELECT app, at FROM start_times WHERE app BETWEEN ? AND ?",
            first..last,
            |row| {
                let Some(app) = apps.get_mut(&row.get(0)?) else { return Ok(false) };
                app.start_after = Some(whole(row, 1)?);
                Ok(false)
            },
        )?;
        let select = "SELECT app, awaited_app, json_quote(condition) FROM dependencies
            WHERE app BETWEEN ? AND ? ORDER BY app, position";
        self.each(select, first..last, |row| {
            let awaited = ids.binary_search(&row.get(1)?).ok();
            let Some((app, awaited)) = apps.get_mut(&row.get(0)?).zip(awaited) else {
                return Ok(false);
            };
            app.after.push(DependencyRow { app: awaited, on: json(row, 2)? });
            Ok(true)
        })?;
        let select =
            "SELECT app, at, suspended FROM suspensions WHERE app BETWEEN ? AND ? ORDER BY app, at";
        self.each(select, first..last, |row| {
            let Some(app) = apps.get_mut(&row.get(0)?) else { return Ok(false) };
            app.suspensions.push(SuspensionRow { at: whole(row, 1)?, suspended: row.get(2)? });
            Ok(true)
        })
    }
}

/// A rerun of some tasks keeps their numbers, but a workload numbers an app's tasks from 0 through its
/// groups. `first_tasks` are the groups' real first numbers.
fn close_gaps(app: &mut AppRow, first_tasks: &[u32]) {
    let ran: BTreeSet<u32> = app.runs.iter().map(|run| run.task).collect();
    let (mut numbers, mut next) = (BTreeMap::new(), 0);
    for (position, (group, &first)) in app.task_groups.iter().zip(first_tasks).enumerate() {
        let own = ran.range(first..first_tasks.get(position + 1).copied().unwrap_or(u32::MAX));
        if first != next || own.clone().next_back().is_some_and(|last| last - first >= group.count)
        {
            numbers.extend(own.copied().zip(next..));
        }
        next += group.count;
    }
    for run in &mut app.runs {
        run.task = numbers.get(&run.task).copied().unwrap_or(run.task);
    }
}

/// Reads the first four columns.
fn amounts(row: &Row) -> Result<BaseUnits, Error> {
    let amounts =
        Amounts { cpu: row.get(0)?, memory: row.get(1)?, gpu: row.get(2)?, other: row.get(3)? };
    let mut by_name = BaseUnits::new();
    amounts.each(|name, amount| _ = by_name.insert(name.into(), amount))?;
    Ok(by_name)
}

/// An empty list or map is stored as NULL.
fn json<T: DeserializeOwned + Default>(row: &Row, column: usize) -> Result<T, Error> {
    let text: Option<String> = row.get(column)?;
    Ok(text.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default())
}

fn whole(row: &Row, column: usize) -> rusqlite::Result<u64> {
    row.get(column).map(i64::unsigned_abs)
}

fn optional(row: &Row, column: usize) -> rusqlite::Result<Option<u64>> {
    Ok(row.get::<_, Option<i64>>(column)?.map(i64::unsigned_abs))
}
