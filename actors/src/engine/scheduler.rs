//! The [`Engine`] on a thread of its own, in wall-clock time.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crossbeam::channel::{self, Sender};
use tokio::sync::oneshot;

use super::committer::{Answer, Committer, Step};
use super::inbox::Inbox;
use super::intake::Intake;
use super::queries::WaitsQuery;
use super::storage::{Storage, await_answer};
use super::{BlockersQuery, ByPartition, Engine, ExplainQuery, Fork, MetersQuery, Query};
use crate::audit::AuditError;
use crate::model::{
    Blocker, Command, Config, Event, Explanation, Fault, NominatedTask, ReachedLimit, Reading,
    Receipt, Refusal, Standing, TaskId, Time, Wait,
};
use crate::recovery::{Record, RecoveryError};
use crate::registry::{Footprint, NEW_ACTOR_SIZE, Registry};

/// A step takes calls up to the size of this many new apps. They pass through several actors in
/// turn, and more would leave the processor's cache between one and the next.
const NEW_APPS_PER_STEP: usize = 4000;

/// A step spans all partitions, so where there are several it is kept to about a millisecond. This
/// bounds each one's input and its round, and the events that wait to be committed.
const SHARED_STEP_SIZE: usize = 512;

/// An engine with nothing else to do commits a step of up to this many events itself.
const EVENTS_COMMITTED_HERE_MAX: usize = 128;

/// The work of a query between two steps, in reads of a node. It takes well under a millisecond.
const READS_PER_SLICE: usize = 4000;

/// The handle through which every source of work reaches the scheduler. The scheduler stops when
/// the last clone is dropped.
///
/// Commands are taken in the order in which they came, but those for different partitions may pass
/// each other.
#[derive(Clone, Debug)]
pub struct Scheduler {
    calls: Sender<Call>,
    /// Calls that only report measured use, which are gathered so as to wake the scheduler less often.
    samples: Sender<Call>,
    storage: Option<Arc<dyn Storage>>,
}

type Outcomes = Vec<Result<Receipt, Refusal>>;

type Question = Box<dyn FnOnce(&mut Engine) -> Answer + Send>;

enum Call {
    /// Commands run before the step.
    Commands(Vec<Command>, oneshot::Sender<Outcomes>),
    /// A query runs after the step, and so sees the answered commands. With one partition, it sees
    /// all that came earlier.
    Query(Question),
}

impl Scheduler {
    /// `commit` gets the events of all the steps that wait, in order. A call is answered only after
    /// its events have been committed. It must not wait for the scheduler, whose thread may run it.
    pub fn start(config: Config, commit: impl FnMut(Vec<Event>) + Send + 'static) -> Self {
        Self::recover(config, [], drop, commit).expect("recovery from no records cannot fail")
    }

    /// As [`Scheduler::start`], from stored records. See [`Engine::recover`], whose replayed events
    /// `recall` gets before this returns and before anything is committed.
    pub fn recover(
        config: Config,
        records: impl IntoIterator<Item = Record> + Send + 'static,
        recall: impl FnOnce(Vec<Event>),
        commit: impl FnMut(Vec<Event>) + Send + 'static,
    ) -> Result<Self, RecoveryError> {
        let ((calls, urgent), (samples, sampled)) = (channel::unbounded(), channel::unbounded());
        let inbox = Inbox::new(urgent, sampled);
        let (committer, commit_thread) = Committer::new(commit);
        let (recovered, recovery) = channel::bounded(1);
        spawn_or_abort("scheduler", move || {
            match Engine::recover(config, records, Time::wall_clock()) {
                Ok((engine, replayed)) => {
                    recovered.send(Ok(replayed)).expect("the caller waits");
                    schedule(engine, inbox, committer);
                }
                Err(error) => recovered.send(Err(error)).expect("the caller waits"),
            }
        });
        recall(recovery.recv().expect("a panic aborts")?);
        spawn_or_abort("commit", move || commit_thread.run());
        Ok(Self { calls, samples, storage: None })
    }

    /// Makes this handle and its clones refuse what the storage could not take.
    pub fn heeding(self, storage: Arc<dyn Storage>) -> Self {
        Self { storage: Some(storage), ..self }
    }

    /// Queues the command at once, whether or not the future is polled. Callers bound how many
    /// they have in flight.
    pub fn execute(
        &self,
        command: Command,
    ) -> impl Future<Output = Result<Receipt, Refusal>> + use<> {
        let channel =
            if matches!(command, Command::Measure(_)) { &self.samples } else { &self.calls };
        let answer = self.run_commands(channel, vec![command]);
        async {
            let mut outcomes = answer.await.map_err(|fault| fault.at(0))?;
            outcomes.pop().expect("each command has an outcome")
        }
    }

    /// As [`Scheduler::execute`] for each in turn, with no round between them. The answer comes after
    /// the events of that round have been committed.
    pub fn execute_together(
        &self,
        commands: Vec<Command>,
    ) -> impl Future<Output = Result<Vec<Result<Receipt, Refusal>>, Fault>> + use<> {
        self.run_commands(&self.calls, commands)
    }

    /// See [`Engine::task_blockers`].
    pub fn task_blockers(
        &self,
        tasks: Vec<(Arc<str>, TaskId)>,
    ) -> impl Future<Output = Vec<Option<Blocker>>> + use<> {
        let count = tasks.len();
        let answer = self.query(Box::new(move |engine| engine.task_blockers(&tasks)));
        async move { answer.await.unwrap_or_else(|_| vec![None; count]) }
    }

    /// See [`Engine::nominated_tasks`].
    pub fn nominated_tasks(&self) -> impl Future<Output = Vec<NominatedTask>> + use<> {
        let answer = self.query(Box::new(Engine::nominated_tasks));
        async { answer.await.unwrap_or_default() }
    }

    /// As [`Engine::standings`], while scheduling goes on.
    pub fn standings(&self) -> impl Future<Output = Result<ByPartition<Standing>, Fault>> + use<> {
        self.in_slices(MetersQuery::standings())
    }

    /// By partition, the limits that are reached, in no order. One may come more than once.
    pub fn reached_limits(
        &self,
    ) -> impl Future<Output = Result<ByPartition<ReachedLimit>, Fault>> + use<> {
        self.in_slices(MetersQuery::reached_limits())
    }

    /// As [`Engine::readings`], while scheduling goes on.
    pub fn readings(&self) -> impl Future<Output = Result<ByPartition<Reading>, Fault>> + use<> {
        self.in_slices(MetersQuery::readings())
    }

    /// As [`Engine::blockers`], while scheduling goes on.
    pub fn blockers(
        &self,
        apps: Vec<Arc<str>>,
    ) -> impl Future<Output = Vec<Option<Blocker>>> + use<> {
        let count = apps.len();
        let answer = self.in_slices(BlockersQuery::of_apps(apps));
        async move { answer.await.unwrap_or_else(|_| vec![None; count]) }
    }

    /// As [`Scheduler::blockers`], with whether each app is behind another.
    pub fn waits(&self, apps: Vec<Arc<str>>) -> impl Future<Output = Vec<Option<Wait>>> + use<> {
        let count = apps.len();
        let answer = self.in_slices(WaitsQuery(BlockersQuery::of_apps(apps)));
        async move { answer.await.unwrap_or_else(|_| vec![None; count]) }
    }

    /// As [`Engine::explain`], while scheduling goes on.
    pub fn explain(&self, app: Arc<str>) -> impl Future<Output = Option<Explanation>> + use<> {
        let answer = self.in_slices(ExplainQuery::new(app));
        async { answer.await.ok().flatten() }
    }

    /// As [`Scheduler::explain`], for the request that the task waits in.
    pub fn explain_task(
        &self,
        app: Arc<str>,
        task: TaskId,
    ) -> impl Future<Output = Option<Explanation>> + use<> {
        let answer = self.in_slices(ExplainQuery::of_task(app, task));
        async { answer.await.ok().flatten() }
    }

    /// See [`Engine::fork`].
    pub fn fork(&self) -> impl Future<Output = Result<Fork, Fault>> + use<> {
        self.query(Box::new(|engine| engine.fork()))
    }

    /// See [`Engine::audit`].
    pub fn audit(&self) -> impl Future<Output = Result<(), AuditError>> + use<> {
        let answer = self.query(Box::new(Engine::audit));
        async {
            answer.await.unwrap_or_else(|_| {
                Err(AuditError("the scheduler has stopped, or waits for the disk".into()))
            })
        }
    }

    /// Each slice is a call of its own, so commands that come meanwhile wait for one slice at most.
    fn in_slices<Q: Query>(
        &self,
        mut query: Q,
    ) -> impl Future<Output = Result<Q::Answer, Fault>> + use<Q> {
        let scheduler = self.clone();
        async move {
            loop {
                let slice = move |engine: &mut Engine| query.resume(engine, READS_PER_SLICE);
                match scheduler.query(Box::new(slice)).await? {
                    ControlFlow::Break(answer) => return Ok(answer),
                    ControlFlow::Continue(rest) => query = rest,
                }
            }
        }
    }

    pub(super) fn query<T: Send + 'static>(
        &self,
        ask: Box<dyn FnOnce(&mut Engine) -> T + Send>,
    ) -> impl Future<Output = Result<T, Fault>> + use<T> {
        let (reply, answer) = oneshot::channel();
        let query = Call::Query(Box::new(|engine| answer_with(reply, ask(engine))));
        self.call(&self.calls, query, answer)
    }

    fn run_commands(
        &self,
        channel: &Sender<Call>,
        commands: Vec<Command>,
    ) -> impl Future<Output = Result<Outcomes, Fault>> + use<> {
        let adds_work = |command: &Command| {
            matches!(
                command,
                Command::AddNodes(_)
                    | Command::Submit(_)
                    | Command::AddTasks(_)
                    | Command::Rerun(_)
            )
        };
        let disk_full = commands.iter().any(adds_work)
            && self.storage.as_ref().is_some_and(|storage| !storage.has_room());
        let (reply, answer) = oneshot::channel();
        let answer =
            (!disk_full).then(|| self.call(channel, Call::Commands(commands, reply), answer));
        async { answer.ok_or(Fault::DiskFull)?.await }
    }

    fn call<T>(
        &self,
        channel: &Sender<Call>,
        call: Call,
        answer: oneshot::Receiver<T>,
    ) -> impl Future<Output = Result<T, Fault>> + use<T> {
        let stalled = self.storage.as_ref().map(|storage| storage.stalled());
        let refused = stalled.as_ref().is_some_and(|stalled| *stalled.borrow());
        if !refused {
            // This fails only if the scheduler has stopped, which the answer then says.
            let _ = channel.send(call);
        }
        async move { if refused { Err(Fault::DiskFull) } else { await_answer(answer, stalled).await } }
    }
}

fn answer_with<T: Send + 'static>(reply: oneshot::Sender<T>, value: T) -> Answer {
    // This fails only if the caller has gone.
    Box::new(|| drop(reply.send(value)))
}

fn schedule(mut engine: Engine, mut inbox: Inbox<Call>, mut committer: Committer) {
    committer.send(Step { events: engine.take_events(), answers: Vec::new() });
    let (mut intake, mut queries) = (Intake::new(), VecDeque::new());
    while !intake.is_empty()
        || !queries.is_empty()
        || inbox.wait(engine.next_alarm().map(|alarm| alarm.since(Time::wall_clock())))
    {
        let is_shared = engine.registry.has_several_partitions();
        if is_shared {
            committer.catch_up(SHARED_STEP_SIZE);
        }
        let mut calls = Vec::new();
        for call in inbox.take() {
            match footprint(&engine.registry, &call) {
                Some(footprint) => intake.push(footprint, call),
                None => calls.push(call),
            }
        }
        let limit = if is_shared { SHARED_STEP_SIZE } else { NEW_APPS_PER_STEP * NEW_ACTOR_SIZE };
        calls.extend(intake.take(limit));
        let (mut step, asked) = take_step(&mut engine, calls, is_shared);
        queries.extend(asked);
        if !queries.is_empty() && !step.answers.is_empty() {
            // The commands are committed while the query runs.
            committer.send(std::mem::take(&mut step));
        }
        // One in a step, so that many callers together delay a command no more than one does.
        step.answers.extend(queries.pop_front().map(|query| query(&mut engine)));
        let is_idle =
            intake.is_empty() && queries.is_empty() && inbox.is_empty() && !engine.has_work();
        if is_idle && step.events.len() <= EVENTS_COMMITTED_HERE_MAX {
            committer.commit_here(step);
        } else {
            committer.send(step);
        }
    }
}

/// `None` for a call that goes into the next step whatever else waits.
fn footprint(registry: &Registry, call: &Call) -> Option<Footprint> {
    match call {
        Call::Commands(commands, _) if matches!(commands[..], [] | [Command::Measure(_)]) => None,
        Call::Commands(commands, _) => Some(registry.footprint(commands)),
        Call::Query(_) if registry.has_several_partitions() => None,
        Call::Query(_) => Some(Footprint { partition: None, size: 0 }),
    }
}

/// Also returns the queries among the calls, which have yet to run.
fn take_step(engine: &mut Engine, calls: Vec<Call>, is_shared: bool) -> (Step, Vec<Question>) {
    engine.advance(Time::wall_clock());
    let (mut answers, mut queries) = (Vec::new(), Vec::new());
    for call in calls {
        match call {
            Call::Commands(commands, reply) => {
                let outcomes = commands.into_iter().map(|command| engine.execute(command));
                answers.push(answer_with(reply, outcomes.collect()));
            }
            Call::Query(query) => queries.push(query),
        }
    }
    if is_shared {
        // A round that overlapped the input would leave another partition's new tasks for the next step.
        engine.run_step(SHARED_STEP_SIZE, false);
    } else {
        engine.step();
    }
    (Step { events: engine.take_events(), answers }, queries)
}

/// Aborts the process if the thread panics.
/// A server that had lost one of these threads would take work and never place it.
fn spawn_or_abort(name: &str, work: impl FnOnce() + Send + 'static) {
    let guarded = || {
        if catch_unwind(AssertUnwindSafe(work)).is_err() {
            std::process::abort();
        }
    };
    std::thread::Builder::new().name(name.into()).spawn(guarded).expect("a new thread");
}
