//! Writes a recorder's changes as rows.

use std::collections::BTreeMap;

use allotter_actors::model::{
    AppOutcome, AppRequest, AppTerms, Cause, Eviction, Incident, NodeRequest, Time,
};
use rusqlite::{CachedStatement, Connection, params};

use super::Error;
use super::amounts::{Amounts, json};
use super::daily::DailyUsage;
use super::database::{nanos, time};
use super::hours::Holding;
use super::progress::Progress;
use super::recorder::{AppChange, End, NewGroup, NodeChange, Recorder, Run, TaskKey};
use super::samples::Mean;
use crate::spec::wording;
use crate::store::json::{write_constraints, write_delay};

/// The caller has begun a transaction. The recorder is left as it was, so a failure can be repeated.
pub(super) fn write(
    connection: &Connection,
    recorder: &Recorder,
    progress: &Progress,
) -> Result<(), Error> {
    let changes = recorder.changes();
    let mut apps = AppStatements::prepare(connection)?;
    for (&app, change) in &changes.apps {
        apps.write(progress.app_id(app), change)?;
        super::eligibility::write(connection, progress, progress.app_id(app), change)?;
    }
    for (at, change) in &changes.nodes {
        write_node_change(connection, *at, change)?;
    }
    let ended = changes.ended.iter().map(|(key, run, end)| (*key, run, Some(end)));
    let running = recorder.changed_running().map(|(key, run)| (key, run, None));
    let mut runs: Vec<_> = ended.chain(running).collect();
    // SQLite appends fastest in the order of the key.
    runs.sort_by_key(|(_, run, _)| run.placement);
    let (mut upsert, mut daily) = (connection.prepare_cached(UPSERT_RUN)?, DailyUsage::new());
    for (key, run, end) in runs {
        let mean = write_run(&mut upsert, progress, key, run, end)?;
        if let Some(end) = end {
            daily.add(&Holding {
                app: progress.app_id(key.0),
                amounts: Amounts::clone(&run.amounts),
                during: run.started_at..end.at,
                is_lost: end.cause == Cause::Evicted,
                mean,
            });
        }
    }
    daily.write(connection)
}

const UPSERT_RUN: &str = "INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12,
        ?13, ?14, ?15, ?16, ?17, ?18, ?19, ?20, ?21, ?22, ?23, ?24)
    ON CONFLICT (id) DO UPDATE SET promoted_at = ?12, stopping_at = ?13, ended_at = ?14, cause = ?15,
        exit_code = ?16, incident = ?17, eviction = ?18, evicted_for = ?19, peak_cpu = ?20,
        peak_memory = ?21, mean_cpu = ?22, mean_memory = ?23, sampled_seconds = ?24";

/// Returns the mean use that it wrote.
fn write_run(
    upsert: &mut CachedStatement,
    progress: &Progress,
    (app, task): TaskKey,
    run: &Run,
    end: Option<&End>,
) -> rusqlite::Result<Option<Mean>> {
    let (Amounts { cpu, memory, gpu, other }, details) = (&*run.amounts, run.details.as_deref());
    let sampled = details.map(|details| details.sampled).unwrap_or_default();
    let mean = match end {
        Some(end) => sampled.mean_at_end(time(end.at).since(time(run.started_at)), end.peak),
        None => sampled.mean(),
    };
    let eviction = details.and_then(|details| details.eviction.as_deref()).map(eviction);
    let peak = end.and_then(|end| end.peak);
    upsert.execute(params![
        progress.run_id(run.placement),
        progress.app_id(app),
        task.0,
        run.attempt,
        run.node,
        cpu,
        memory,
        gpu,
        other,
        run.opportunistic,
        run.started_at,
        details.and_then(|details| details.promoted_at),
        details.and_then(|details| details.stopping_at),
        end.map(|end| end.at),
        end.map(|end| wording::cause(end.cause)),
        end.and_then(|end| end.exit_code),
        end.and_then(|end| end.incident).map(incident),
        eviction.map(|(why, _)| why),
        eviction.and_then(|(_, app)| app),
        peak.map(|peak| peak.cpu),
        peak.map(|peak| peak.memory),
        mean.map(|mean| mean.cpu),
        mean.map(|mean| mean.memory),
        (sampled.seconds > 0.0).then_some(sampled.seconds),
    ])?;
    Ok(mean)
}

struct AppStatements<'a> {
    insert: CachedStatement<'a>,
    update: CachedStatement<'a>,
    set_terms: CachedStatement<'a>,
    insert_group: CachedStatement<'a>,
    insert_exclusive: CachedStatement<'a>,
}

impl<'a> AppStatements<'a> {
    fn prepare(connection: &'a Connection) -> rusqlite::Result<Self> {
        Ok(Self {
            insert: connection.prepare_cached(
                "INSERT INTO apps VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            )?,
            update: connection.prepare_cached(
                "UPDATE apps SET closed_at = coalesce(closed_at, ?),
                    cancelled_at = coalesce(cancelled_at, ?), ended_at = ?, outcome = ? WHERE id = ?",
            )?,
            insert_exclusive: connection.prepare_cached("INSERT INTO exclusive_apps VALUES (?)")?,
            set_terms: connection.prepare_cached(
                "UPDATE apps SET asked_queue = iif(queue = ?1, asked_queue, ?1), queue = ?1,
                    priority = ?2, time_limit = ?3 WHERE id = ?4",
            )?,
            insert_group: connection.prepare_cached(
                "INSERT INTO task_groups VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            )?,
        })
    }

    fn write(&mut self, id: i64, change: &AppChange) -> rusqlite::Result<()> {
        let AppChange { accepted, groups, terms, closed_at, cancelled_at, ended, .. } = change;
        let (ended_at, outcome) = ended.map(|(at, how)| (at, outcome(how))).unzip();
        if let Some((app, submitted_at)) = accepted {
            let AppRequest {
                name,
                partition,
                queue: asked_queue,
                owner,
                priority,
                open,
                gang,
                exclusive,
                never_preempts,
                time_limit,
                has_default_time_limit: _,
                delay,
                stop_grace: _,
                warn: _,
                tags,
                after: _,
                suspended: _,
                start_after: _,
                max_running: _,
                retry: _,
                groups: _,
                title: _,
                annotations: _,
                submission_key: _,
            } = &app.request;
            self.insert.execute(params![
                id,
                name,
                owner.user,
                (!owner.groups.is_empty()).then(|| json(&owner.groups)),
                partition,
                app.queue.as_str(),
                asked_queue.as_ref().map(|queue| queue.as_str()),
                priority,
                gang,
                open,
                never_preempts,
                time_limit.map(|limit| nanos(Time::ZERO + limit)),
                delay.as_ref().map(write_delay),
                json_unless_empty(tags),
                submitted_at,
                closed_at,
                cancelled_at,
                ended_at,
                outcome,
            ])?;
            if *exclusive {
                self.insert_exclusive.execute([id])?;
            }
        } else if closed_at.or(*cancelled_at).or(ended_at).is_some() {
            self.update.execute(params![closed_at, cancelled_at, ended_at, outcome, id])?;
        }
        if let Some(AppTerms { priority, queue, time_limit, .. }) = terms.as_deref() {
            let time_limit = time_limit.map(|limit| nanos(Time::ZERO + limit));
            self.set_terms.execute(params![queue.as_str(), priority, time_limit, id])?;
        }
        for NewGroup { first_task, added_at, amounts, group } in groups {
            self.insert_group.execute(params![
                id,
                first_task,
                group.count,
                group.min,
                added_at,
                amounts.cpu,
                amounts.memory,
                amounts.gpu,
                amounts.other,
                group.launch.is_some(),
                group.preemptible,
                group.opportunistic,
                group.constraints.as_deref().map(write_constraints),
            ])?;
        }
        Ok(())
    }
}

fn write_node_change(
    connection: &Connection,
    at: i64,
    change: &NodeChange,
) -> rusqlite::Result<usize> {
    match change {
        NodeChange::Changed {
            node,
            capacity: Amounts { cpu, memory, gpu, other },
            availability,
        } => {
            let NodeRequest { name, partition, labels, runs_commands, overcommit, .. } = &**node;
            let labels = json_unless_empty(labels);
            connection
                .prepare_cached(
                    "INSERT INTO node_changes VALUES (NULL, ?, ?, 0, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                )?
                .execute(params![
                    at,
                    name,
                    partition,
                    cpu,
                    memory,
                    gpu,
                    other,
                    labels,
                    runs_commands,
                    overcommit,
                    availability.is_drained()
                ])?;
            let change = connection.last_insert_rowid();
            let mut insert =
                connection.prepare_cached("INSERT INTO maintenance_windows VALUES (?, ?, ?)")?;
            availability
                .windows
                .iter()
                .map(|window| insert.execute([change, nanos(window.from), nanos(window.until)]))
                .sum()
        }
        NodeChange::Removed(name) => connection
            .prepare_cached("INSERT INTO node_changes (at, name, removed) VALUES (?, ?, 1)")?
            .execute(params![at, name]),
    }
}

fn json_unless_empty(map: &BTreeMap<String, String>) -> Option<String> {
    (!map.is_empty()).then(|| json(map))
}

fn outcome(outcome: AppOutcome) -> &'static str {
    match outcome {
        AppOutcome::Finished => "finished",
        AppOutcome::Failed => "failed",
        AppOutcome::Cancelled => "cancelled",
    }
}

fn incident(incident: Incident) -> &'static str {
    match incident {
        Incident::Shutdown => "shutdown",
        Incident::NodeFault => "node-fault",
        Incident::NoAccount => "no-account",
        Incident::NoProgram => "no-program",
        Incident::OutOfMemory => "out-of-memory",
    }
}

/// Why, and for which app.
fn eviction(eviction: &Eviction) -> (&'static str, Option<&str>) {
    match eviction {
        Eviction::Guarantee { app, .. } => ("guarantee", Some(app)),
        Eviction::Priority { app, .. } => ("priority", Some(app)),
        Eviction::GangBroken { .. } => ("gang-broken", None),
        Eviction::Pressure { .. } => ("pressure", None),
        Eviction::Minimum { app } => ("minimum", Some(app)),
        Eviction::Recalled { app } => ("recalled", Some(app)),
    }
}
