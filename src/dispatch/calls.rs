//! An agent's two calls.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{
    Allocation, AppId, Command, Launch, NodeRequest, Outcome, ResourceId, Seq, TaskEnd,
};
use tokio::time::{Instant, timeout_at};

use super::board::Placed;
use super::{Agents, Member, Origin, Presence, Rebuff};
use crate::agent::Stream;
use crate::agent::protocol::{Assignment, End, Heartbeat, NodeReport, Orders, Output, Taken};

/// In one answer. The agent asks again at once.
const STARTS_MAX: usize = 64;

/// How soon an agent that is clearing up is to call again.
const CLEARING_HOLD: Duration = Duration::from_millis(50);

impl Agents {
    /// `request` is the node that the heartbeat describes.
    pub async fn heartbeat(
        &self,
        beat: Heartbeat,
        request: NodeRequest,
        origin: Origin,
    ) -> Result<Orders, Rebuff> {
        let (name, member) = (&request.name, self.hear(&beat, &request, origin).await?);
        let listed: BTreeSet<_> = beat.running.iter().chain(&beat.stopping).copied().collect();
        let mut changes = self.board.changes(name).ok_or(Rebuff::Disowned)?;
        let is_open = self.open_if_clear(name, &member, &listed).await;
        beat.sample.iter().for_each(|sample| self.measure_unless_busy(name, &member, sample));
        let hold = if is_open { self.hold() } else { CLEARING_HOLD };
        let sample_due = beat.sample_due_ms.map_or(hold, Duration::from_millis);
        let until = Instant::now() + hold.min(sample_due);
        let mut orders = loop {
            let orders = self.orders(name, &beat, &listed, is_open);
            let Orders { start, stop, promote, rosters, .. } = &orders;
            let waits = beat.wait && start.len() + stop.len() + promote.len() + rosters.len() == 0;
            if !waits || !matches!(timeout_at(until, changes.changed()).await, Ok(Ok(()))) {
                break orders;
            }
        };
        if !member.standing.lock().is_from(&beat) {
            return Err(Rebuff::Taken);
        }
        let timeout = self.settings.node_timeout.as_millis() as u64;
        orders.timeout_ms = (origin == Origin::Remote).then_some(timeout);
        orders.terms = self.terms(name);
        Ok(orders)
    }

    /// A node takes tasks only once nothing runs there that the scheduler does not know of.
    async fn open_if_clear(
        &self,
        name: &Arc<str>,
        member: &Member,
        listed: &BTreeSet<u64>,
    ) -> bool {
        let presence = || member.standing.lock().presence;
        if presence() == Presence::Connected {
            return true;
        }
        let Ok(_turn) = member.turn.try_lock() else { return false };
        let tasks = self.board.tasks(name);
        if presence() == Presence::Silent
            && listed.iter().all(|placement| tasks.contains_key(placement))
            && self
                .execute(Command::SuspendNode { node: name.clone(), suspended: false })
                .await
                .is_ok()
        {
            member.standing.lock().presence = Presence::Connected;
            tracing::info!("the node {name:?} is connected");
        }
        presence() == Presence::Connected
    }

    fn orders(
        &self,
        node: &str,
        beat: &Heartbeat,
        listed: &BTreeSet<u64>,
        is_open: bool,
    ) -> Orders {
        let tasks = self.board.tasks(node);
        let stopping: BTreeSet<_> = beat.stopping.iter().collect();
        let to_stop =
            tasks.iter().filter(|(key, task)| task.is_stopping && !stopping.contains(key));
        // On an open node, such a run has ended and been reported since the heartbeat was sent.
        let strays = beat.running.iter().filter(|key| !is_open && !tasks.contains_key(key));
        let stop = to_stop.map(|(key, _)| key).chain(strays).copied().collect();

        let is_guaranteed =
            |key: &&u64| tasks.get(key).is_some_and(|task| !task.allocation.is_opportunistic());
        let promote = beat.opportunistic.iter().filter(is_guaranteed).copied().collect();

        let to_start = tasks
            .iter()
            .filter(|(key, task)| is_open && !task.is_stopping && !listed.contains(key));
        let assign =
            |(&placement, task): (_, &Placed)| self.assignment(placement, &task.allocation);
        let start: Vec<_> = to_start.filter_map(assign).take(STARTS_MAX).collect();

        let here = tasks.values().map(|task| task.allocation.app.id.0);
        let mut known: BTreeMap<_, _> =
            here.filter_map(|app| Some((app, Some(*beat.rosters.get(&app)?)))).collect();
        known.extend(start.iter().map(|task| (task.app_id, None)));
        let rosters = known.into_iter().filter_map(|(app, version)| {
            self.board.roster(AppId(app)).filter(|roster| Some(roster.version) != version)
        });
        Orders { rosters: rosters.collect(), start, stop, promote, ..Orders::default() }
    }

    fn assignment(&self, placement: u64, placed: &Allocation) -> Option<Assignment> {
        let Allocation { app, task, shape, devices, loan, .. } = placed;
        let launch = self.view.read().apps.get(app.id)?.group(*task)?.launch.clone()?;
        let Launch { command, directory, environment, umask } = Launch::clone(&launch);
        let gpus = devices.iter().filter(|device| device.resource == ResourceId::GPU);
        Some(Assignment {
            placement,
            app_id: app.id.0,
            app: app.name().to_string(),
            task: task.0,
            user: app.request.owner.user.clone(),
            command,
            directory,
            environment: Arc::unwrap_or_clone(environment.variables()?),
            umask,
            millicores: shape.demand.resources()[ResourceId::CPU],
            memory_bytes: shape.demand.resources()[ResourceId::MEMORY],
            loan_bytes: loan.as_ref().map(|loan| loan.memory),
            gpus: gpus.map(|device| device.number.into()).collect(),
            stop_grace_ms: self.settings.stop_grace.as_millis() as u64,
            log_bytes_max: self.logs.bytes_max,
            log_offsets: Stream::BOTH.map(|stream| self.logs.log(app.id, *task, stream).length()),
        })
    }

    /// What is not about a task that holds room on this node is passed over.
    pub async fn report(&self, node: &str, report: NodeReport) -> Result<Taken, Rebuff> {
        let member = self.member(node).ok_or(Rebuff::Disowned)?;
        let _turn = member.turn.lock().await;
        if !member.standing.lock().is_of(&report.agent) {
            return Err(Rebuff::Disowned);
        }
        if let Some(sample) = &report.sample {
            self.measure(node, sample).await;
        }
        let (tasks, logs) = (self.board.tasks(node), self.logs.clone());
        let end = |&End { placement, exit_code, evicted, peak }: &End| {
            let outcome = match exit_code {
                _ if evicted => Outcome::Evicted,
                None => Outcome::Lost,
                Some(0) => Outcome::Finished,
                Some(_) => Outcome::Failed,
            };
            let end = task_end(placement, tasks.get(&placement)?, outcome, exit_code);
            Some(TaskEnd { peak: peak.map(Into::into), ..end })
        };
        let ends: Vec<_> = report.ends.iter().filter_map(end).collect();

        let mut lengths = Vec::new();
        if !report.output.is_empty() {
            let write = move |output: &Output| {
                let Some(placed) = tasks.get(&output.placement) else { return Ok(None) };
                let Allocation { app, task, .. } = &*placed.allocation;
                logs.write((app.id, &app.request.owner.user), *task, output).map(Some)
            };
            let write_all = move || report.output.iter().map(write).collect::<io::Result<_>>();
            lengths = tokio::task::spawn_blocking(write_all).await.map_err(io::Error::from)??;
        }
        if !ends.is_empty() {
            self.execute(Command::Report(ends)).await?;
        }
        Ok(Taken { lengths })
    }
}

pub(super) fn task_end(
    placement: u64,
    task: &Placed,
    outcome: Outcome,
    code: Option<u8>,
) -> TaskEnd {
    let Allocation { app, task, .. } = &*task.allocation;
    let (placement, exit_code) = (Some(Seq(placement)), code.map(i32::from));
    TaskEnd { app: app.name().clone(), task: *task, placement, outcome, exit_code, peak: None }
}
