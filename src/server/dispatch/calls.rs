//! An agent's heartbeats and reports.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{
    Allocation, AppId, Command, Launch, NodeRequest, Pause, ResourceId, Stdin, TaskId,
};
use tokio::time::{Instant, sleep_until};

use super::assignments::Placed;
use super::logs::Destination;
use super::{AgentError, AgentNode, Agents, Origin, Presence};
use crate::agent::protocol::{Assignment, End, Heartbeat, NodeReport, Orders, Output, Taken};
use crate::spec::WindowSize;
use crate::spec::output_pattern::Placeholders;
use crate::wire::Stream;

/// The most tasks that one answer to a heartbeat starts. The agent asks again at once.
const STARTS_MAX: usize = 64;

/// How soon an agent that is clearing up is to call again.
const CLEARING_HOLD: Duration = Duration::from_millis(50);

const AGENT_IS_TOO_OLD: &str = "echo 'this node has an older agent, which gives no input and writes no output files' >&2; exit 126";

const AGENT_IGNORES_TO: &str = "echo 'this node has an older agent, which would send the warning to the wrong processes' >&2; exit 126";

impl Agents {
    /// `request` is the node that the heartbeat describes.
    pub async fn heartbeat(
        &self,
        beat: Heartbeat,
        request: NodeRequest,
        origin: Origin,
    ) -> Result<Orders, AgentError> {
        let (name, agent_node) = (&request.name, self.hear(&beat, &request, origin).await?);
        self.assignments.hear(name, &beat);
        let listed: BTreeSet<_> = beat.running.iter().chain(&beat.stopping).copied().collect();
        let mut changes = self.assignments.changes(name).ok_or(AgentError::UnknownAgent)?;
        let mut stopping = self.stopping.subscribe();
        if !beat.wait {
            // It has been restarted or reconnected, as after a repair.
            self.clear_faults(name).await;
        }
        self.note_health(name, &beat.health).await;
        let is_open = self.open_if_clear(name, &agent_node, &beat, &listed).await;
        beat.sample.iter().for_each(|sample| self.measure_unless_busy(name, &agent_node, sample));
        let hold = if is_open { self.hold() } else { CLEARING_HOLD };
        let sample_due = beat.sample_due_ms.map_or(hold, Duration::from_millis);
        let until = Instant::now() + hold.min(sample_due);
        let timeout_ms = || {
            agent_node.agent_state.lock().granted.unwrap_or(self.settings.node_timeout).as_millis()
                as u64
        };
        let mut orders = loop {
            let orders = self.orders(name, &beat, &listed, is_open);
            let Orders { start, stop, promote, rosters, signals, .. } = &orders;
            let has_news = start.len() + stop.len() + promote.len() + rosters.len() > 0
                || signals.send.len() + signals.time_limits_ms.len() > 0
                || origin == Origin::Remote && beat.timeout_ms.is_some_and(|ms| ms != timeout_ms());
            if !beat.wait || has_news {
                break orders;
            }
            tokio::select! {
                Ok(()) = changes.changed() => {}
                Ok(()) = stopping.changed() => {}
                () = sleep_until(until) => break orders,
            }
        };
        if !agent_node.agent_state.lock().is_from(&beat) {
            return Err(AgentError::Taken);
        }
        orders.timeout_ms = (origin == Origin::Remote).then(timeout_ms);
        orders.terms = self.terms(name);
        Ok(orders)
    }

    /// A node takes tasks only once nothing runs there that the scheduler does not know of. Time
    /// limits then count again, so the scheduler first hears of the tasks that ended or were paused.
    async fn open_if_clear(
        &self,
        name: &Arc<str>,
        agent_node: &AgentNode,
        beat: &Heartbeat,
        listed: &BTreeSet<u64>,
    ) -> bool {
        let presence = || agent_node.agent_state.lock().presence;
        if presence() == Presence::Connected && beat.paused_ms.is_empty() {
            return true;
        }
        let _guard = match agent_node.update_lock.try_lock() {
            Ok(guard) => guard,
            Err(_) if beat.paused_ms.is_empty() => return false,
            Err(_) => agent_node.update_lock.lock().await,
        };
        let tasks = self.assignments.tasks(name);
        let pause = |(placement, &ms): (&u64, &u64)| {
            let Allocation { app, task, .. } = &*tasks.get(placement)?.allocation;
            Some(Pause { app: app.id, task: *task, length: Duration::from_millis(ms) })
        };
        let pauses: Vec<_> = beat.paused_ms.iter().filter_map(pause).collect();
        if !pauses.is_empty() {
            let _ = self.execute(Command::ExtendTimeLimits { node: name.clone(), pauses }).await;
        }
        if presence() == Presence::Silent
            && !beat.has_ends_to_report
            && listed.iter().all(|placement| tasks.contains_key(placement))
            && self
                .execute(Command::SuspendNode { node: name.clone(), suspended: false })
                .await
                .is_ok()
        {
            agent_node.agent_state.lock().presence = Presence::Connected;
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
        let tasks = self.assignments.tasks(node);
        let stopping: BTreeSet<_> = beat.stopping.iter().collect();
        let to_stop =
            tasks.iter().filter(|(key, task)| task.is_stopping && !stopping.contains(key));
        // On an open node, such a run has ended and been reported since the heartbeat was sent.
        let unknown_runs = beat.running.iter().filter(|key| !is_open && !tasks.contains_key(key));
        let stop: Vec<_> = to_stop.map(|(key, _)| key).chain(unknown_runs).copied().collect();
        let signals = self.signal_orders(node, beat, &tasks, &stop);
        let revoke = listed.iter().filter(|key| !tasks.contains_key(key)).copied().collect();

        let is_guaranteed =
            |key: &&u64| tasks.get(key).is_some_and(|task| !task.allocation.is_opportunistic());
        let promote = beat.opportunistic.iter().filter(is_guaranteed).copied().collect();

        let to_start = tasks
            .iter()
            .filter(|(key, task)| is_open && !task.is_stopping && !listed.contains(key));
        let assign = |(&placement, task): (_, &Placed)| self.assignment(placement, task);
        let mut start: Vec<_> = to_start.filter_map(assign).take(STARTS_MAX).collect();
        // An agent of 0.1.0 would run these with their input or output silently lost.
        for task in start.iter_mut().filter(|_| beat.signals.is_none()) {
            if task.stdin || task.output.is_some() || task.error.is_some() {
                task.command = ["sh", "-c", AGENT_IS_TOO_OLD].map(String::from).into();
            }
        }
        if !beat.signals.as_ref().is_some_and(|state| state.knows_recipients) {
            let names_recipients =
                |task: &&mut Assignment| task.warning.is_some_and(|one| !one.to.is_default());
            for task in start.iter_mut().filter(names_recipients) {
                task.command = ["sh", "-c", AGENT_IGNORES_TO].map(String::from).into();
            }
        }

        let here = tasks.values().map(|task| task.allocation.app.id.0);
        let mut known: BTreeMap<_, _> =
            here.filter_map(|app| Some((app, Some(*beat.rosters.get(&app)?)))).collect();
        known.extend(start.iter().map(|task| (task.app_id, None)));
        let rosters = known.into_iter().filter_map(|(app, version)| {
            self.assignments.roster(AppId(app)).filter(|roster| Some(roster.version) != version)
        });
        Orders {
            rosters: rosters.collect(),
            start,
            stop,
            revoke,
            promote,
            signals,
            ..Orders::default()
        }
    }

    fn assignment(&self, placement: u64, placed: &Placed) -> Option<Assignment> {
        let Allocation { app, task, attempt, shape, devices, loan, .. } = &*placed.allocation;
        let launch = self.launch(app.id, *task)?;
        let Launch { command, directory, environment, output, error, umask, attached, stdin } =
            Launch::clone(&launch);
        let stdin = if *task == Stdin::TASK { stdin } else { Stdin::Null };
        let rendezvous =
            if app.request.gang { Some(self.assignments.rendezvous(app.id)?) } else { None };
        let placeholders = Placeholders { app_id: app.number, app_name: app.name(), task: task.0 };
        let path_of = |pattern: Option<String>| placeholders.expand(&pattern?).ok();
        let gpus = devices.iter().filter(|device| device.resource == ResourceId::GPU);
        Some(Assignment {
            placement,
            app_id: app.id.0,
            app: app.name().to_string(),
            app_number: app.number,
            partition: app.request.partition.to_string(),
            queue: app.queue.to_string(),
            task: task.0,
            attempt: *attempt,
            user: app.request.owner.user.clone(),
            token: Some(self.credentials().issue(placement, app)),
            command,
            directory,
            environment: Arc::unwrap_or_clone(environment.variables()?),
            output: path_of(output),
            error: path_of(error),
            umask,
            millicores: shape.demand.resources()[ResourceId::CPU],
            memory_bytes: shape.demand.resources()[ResourceId::MEMORY],
            loan_bytes: loan.as_ref().map(|loan| loan.memory),
            gpus: gpus.map(|device| device.number.into()).collect(),
            stop_grace_ms: self.stop_grace(app).as_millis() as u64,
            warning: self.warning_terms(placed),
            log_bytes_max: self.logs.bytes_max,
            attached,
            stdin: stdin != Stdin::Null,
            terminal: match stdin {
                Stdin::Terminal { rows, columns } => Some(WindowSize { rows, columns }),
                Stdin::Null | Stdin::Pipe => None,
            },
            rendezvous,
            log_offsets: Stream::BOTH.map(|stream| self.logs.log(app.id, *task, stream).length()),
        })
    }

    pub fn launch(&self, app: AppId, task: TaskId) -> Option<Arc<Launch>> {
        self.view.read().apps.get(app)?.group(task)?.launch.clone()
    }

    /// What is not about a task that holds resources on this node is passed over.
    pub async fn report(&self, node: &str, report: NodeReport) -> Result<Taken, AgentError> {
        let agent_node = self.agent_node(node).ok_or(AgentError::UnknownAgent)?;
        let _guard = agent_node.update_lock.lock().await;
        if !agent_node.agent_state.lock().is_of(&report.agent) {
            return Err(AgentError::UnknownAgent);
        }
        if let Some(sample) = &report.sample {
            self.measure(node, sample).await;
        }
        let (tasks, logs) = (self.assignments.tasks(node), self.logs.clone());
        let end = |end: &End| Some(self.end(end, tasks.get(&end.placement)?));
        let ends: Vec<_> = report.ends.iter().filter_map(end).collect();
        let has_failed_starts = report.ends.iter().any(|end| end.reason.is_some());

        let mut lengths = Vec::new();
        if !report.output.is_empty() {
            let destination = |output: &Output| {
                let Allocation { app, task, .. } = &*tasks.get(&output.placement)?.allocation;
                let is_attached = self.launch(app.id, *task)?.attached;
                let owner = app.request.owner.user.clone();
                Some(Destination { app: app.id, owner, task: *task, is_attached })
            };
            let outputs = report.output.into_iter().map(|output| (destination(&output), output));
            let outputs: Vec<_> = outputs.collect();
            let write = move |(to, output): &(Option<_>, _)| {
                to.as_ref().map(|to| logs.write(to, output)).transpose()
            };
            let write_all = move || outputs.iter().map(write).collect::<io::Result<_>>();
            lengths = tokio::task::spawn_blocking(write_all).await.map_err(io::Error::from)??;
        }
        // Or the commit of the ends would have to copy them.
        drop(tasks);
        if !ends.is_empty() {
            self.execute(Command::Report(ends)).await?;
            if has_failed_starts {
                self.reopen_due_nodes().await;
            }
        }
        Ok(Taken { lengths })
    }
}
