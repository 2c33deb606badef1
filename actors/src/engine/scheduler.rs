//! The [`Engine`] on a thread of its own, in wall-clock time.

use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crossbeam::channel::{self, Receiver, Sender};
use tokio::sync::oneshot;

use super::inbox::Inbox;
use super::storage::{Storage, await_answer};
use super::{BlockersQuery, Engine, ExplainQuery, Fork, Query};
use crate::audit::AuditError;
use crate::model::{
    Blocker, Command, Config, Event, Explanation, Fault, NominatedTask, Receipt, Refusal, TaskId,
    Time,
};
use crate::recovery::{Record, RecoveryError};

/// A step takes no further call once it has so many new apps. They pass through several actors
/// in turn, and more would leave the processor's cache between one and the next.
const NEW_APPS_PER_STEP: usize = 4000;

/// Steps that may wait for the commit thread. The engine then waits too, which bounds memory.
const UNCOMMITTED_STEPS_MAX: usize = 64;

/// The work of a query between two steps, in reads of a node. It takes well under a millisecond.
const READS_PER_SLICE: usize = 4000;

const COMMIT_THREAD_LIVES: &str = "the commit thread outlives the scheduler's";

/// The handle through which every source of work reaches the scheduler. The scheduler stops when
/// the last clone is dropped.
#[derive(Clone, Debug)]
pub struct Scheduler {
    calls: Sender<Call>,
    /// Calls that only report measured use, which are gathered so as to wake the scheduler less often.
    samples: Sender<Call>,
    storage: Option<Arc<dyn Storage>>,
}

/// Held back until the step that it tells of has been committed.
type Answer = Box<dyn FnOnce() + Send>;

type Question = Box<dyn FnOnce(&mut Engine) -> Answer + Send>;

enum Call {
    /// Runs before the step.
    Command(Question),
    /// Runs after it, and so sees the commands that came earlier.
    Query(Question),
}

struct Step {
    events: Vec<Event>,
    answers: Vec<Answer>,
}

impl Scheduler {
    /// `commit` runs on its own thread, on the events of all the steps that wait, in order. A call is
    /// answered only after its events have been committed. It must not wait for the scheduler.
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
        let (steps, uncommitted) = channel::bounded(UNCOMMITTED_STEPS_MAX);
        let (recovered, recovery) = channel::bounded(1);
        spawn_or_abort("scheduler", move || {
            match Engine::recover(config, records, Time::wall_clock()) {
                Ok((engine, replayed)) => {
                    recovered.send(Ok(replayed)).expect("the caller waits");
                    schedule(engine, inbox, &steps);
                }
                Err(error) => recovered.send(Err(error)).expect("the caller waits"),
            }
        });
        recall(recovery.recv().expect("a panic aborts")?);
        spawn_or_abort("commit", move || commit_steps(&uncommitted, commit));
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
        let adds_work =
            matches!(command, Command::AddNodes(_) | Command::Submit(_) | Command::AddTasks(_));
        let disk_full =
            adds_work && self.storage.as_ref().is_some_and(|storage| !storage.has_room());
        let channel =
            if matches!(command, Command::Measure(_)) { &self.samples } else { &self.calls };
        let answer = (!disk_full).then(|| {
            self.call_on(channel, Call::Command, Box::new(|engine| engine.execute(command)))
        });
        async {
            let answer = answer.ok_or(Fault::DiskFull.at(0))?;
            answer.await.unwrap_or_else(|fault| Err(fault.at(0)))
        }
    }

    /// As [`Scheduler::execute`] for each in turn, with no round between them. The answer comes after
    /// the events of that round have been committed.
    pub fn execute_together(
        &self,
        commands: Vec<Command>,
    ) -> impl Future<Output = Result<Vec<Result<Receipt, Refusal>>, Fault>> + use<> {
        self.call(
            Call::Command,
            Box::new(|engine| commands.into_iter().map(|one| engine.execute(one)).collect()),
        )
    }

    /// See [`Engine::task_blockers`].
    pub fn task_blockers(
        &self,
        tasks: Vec<(Arc<str>, TaskId)>,
    ) -> impl Future<Output = Vec<Option<Blocker>>> + use<> {
        let count = tasks.len();
        let answer = self.call(Call::Query, Box::new(move |engine| engine.task_blockers(&tasks)));
        async move { answer.await.unwrap_or_else(|_| vec![None; count]) }
    }

    /// See [`Engine::nominated_tasks`].
    pub fn nominated_tasks(&self) -> impl Future<Output = Vec<NominatedTask>> + use<> {
        let answer = self.call(Call::Query, Box::new(Engine::nominated_tasks));
        async { answer.await.unwrap_or_default() }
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

    /// As [`Engine::explain`], while scheduling goes on.
    pub fn explain(&self, app: Arc<str>) -> impl Future<Output = Option<Explanation>> + use<> {
        let answer = self.in_slices(ExplainQuery::new(app));
        async { answer.await.ok().flatten() }
    }

    /// See [`Engine::fork`].
    pub fn fork(&self) -> impl Future<Output = Result<Fork, Fault>> + use<> {
        self.call(Call::Query, Box::new(|engine| engine.fork()))
    }

    /// See [`Engine::audit`].
    pub fn audit(&self) -> impl Future<Output = Result<(), AuditError>> + use<> {
        let answer = self.call(Call::Query, Box::new(Engine::audit));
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
                match scheduler.call(Call::Query, Box::new(slice)).await? {
                    ControlFlow::Break(answer) => return Ok(answer),
                    ControlFlow::Continue(rest) => query = rest,
                }
            }
        }
    }

    fn call<T: Send + 'static>(
        &self,
        kind: fn(Question) -> Call,
        ask: Box<dyn FnOnce(&mut Engine) -> T + Send>,
    ) -> impl Future<Output = Result<T, Fault>> + use<T> {
        self.call_on(&self.calls, kind, ask)
    }

    fn call_on<T: Send + 'static>(
        &self,
        channel: &Sender<Call>,
        kind: fn(Question) -> Call,
        ask: Box<dyn FnOnce(&mut Engine) -> T + Send>,
    ) -> impl Future<Output = Result<T, Fault>> + use<T> {
        let stalled = self.storage.as_ref().map(|storage| storage.stalled());
        let refused = stalled.as_ref().is_some_and(|stalled| *stalled.borrow());
        let (reply, answer) = oneshot::channel();
        if !refused {
            // Either send fails only if the other side has gone, and then nobody needs it.
            let _ = channel.send(kind(Box::new(|engine| {
                let value = ask(engine);
                Box::new(|| drop(reply.send(value)))
            })));
        }
        async move { if refused { Err(Fault::DiskFull) } else { await_answer(answer, stalled).await } }
    }
}

fn schedule(mut engine: Engine, mut inbox: Inbox<Call>, steps: &Sender<Step>) {
    steps
        .send(Step { events: engine.take_events(), answers: Vec::new() })
        .expect(COMMIT_THREAD_LIVES);
    while inbox.wait(engine.next_alarm().map(|alarm| alarm.since(Time::wall_clock()))) {
        engine.advance(Time::wall_clock());
        let (mut answers, mut queries) = (Vec::new(), Vec::new());
        for call in inbox.take() {
            match call {
                Call::Command(command) => answers.push(command(&mut engine)),
                Call::Query(query) => queries.push(query),
            }
            if engine.registry.staged.new_apps.len() >= NEW_APPS_PER_STEP {
                break;
            }
        }
        engine.step();
        if !answers.is_empty() && !queries.is_empty() {
            // The commands are committed while the queries run.
            let step = Step { events: engine.take_events(), answers: std::mem::take(&mut answers) };
            steps.send(step).expect(COMMIT_THREAD_LIVES);
        }
        answers.extend(queries.into_iter().map(|query| query(&mut engine)));
        let step = Step { events: engine.take_events(), answers };
        steps.send(step).expect(COMMIT_THREAD_LIVES);
    }
}

fn commit_steps(uncommitted: &Receiver<Step>, mut commit: impl FnMut(Vec<Event>)) {
    for Step { mut events, mut answers } in uncommitted {
        // Steps that came during the last commit share the next, and so its wait for the disk.
        for mut later in uncommitted.try_iter().take(uncommitted.len()) {
            events.append(&mut later.events);
            answers.append(&mut later.answers);
        }
        if !events.is_empty() {
            commit(events);
        }
        for answer in answers {
            answer();
        }
    }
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
