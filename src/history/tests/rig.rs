//! A scheduler with a store and a history, in virtual time, and the decision log that it has made.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::Engine;
use allotter_actors::model::*;
use tempfile::TempDir;

use crate::history::{Follower, Reader, Samples};
use crate::spec::{Document, Settings};
use crate::store::{Store, Writer};

pub const HOUR: Duration = Duration::from_secs(3600);
pub const DAY: Duration = Duration::from_secs(86_400);

const CONFIG: &str = "
scheduler.ended_apps_kept = 3
resources.seat.kind = 'count'
[[queue]]
name = 'root.a'
guaranteed = { cpu = 4 }
[[queue]]
name = 'root.b'
guaranteed = { cpu = 4 }
[[queue]]
name = 'root.c'
";

/// A run, as the decision log has it.
#[derive(Debug)]
pub struct Logged {
    pub allocation: Arc<Allocation>,
    pub start: Time,
    pub end: Option<(Time, Cause)>,
}

pub struct Rig {
    pub folder: TempDir,
    pub settings: Settings,
    pub now: Time,
    pub samples: Arc<Samples>,
    pub log: BTreeMap<Seq, Logged>,
    server: Option<(Engine, Writer, Follower)>,
}

/// Midnight, at the start of 2027.
pub fn start() -> Time {
    Time::ZERO + Duration::from_secs(1_798_761_600)
}

pub fn settings() -> Settings {
    Settings::from_table(Document::new("config", CONFIG).root().unwrap()).unwrap()
}

pub fn cpus(count: i64) -> Resources {
    Resources::ZERO.with(ResourceId::CPU, count * 1000)
}

pub fn node(name: &str, capacity: Resources) -> Command {
    Command::AddNodes(vec![NodeRequest {
        name: name.into(),
        partition: PartitionConfig::DEFAULT_NAME.into(),
        capacity: capacity.with(ResourceId::SLOTS, UNLIMITED),
        labels: BTreeMap::new(),
        runs_commands: false,
        overcommit: true,
    }])
}

pub fn app(name: &str, user: &str, queue: &str, groups: Vec<TaskGroup>) -> AppRequest {
    let owner = Arc::new(Identity { user: user.into(), groups: Vec::new() });
    AppRequest { queue: Some(QueuePath::new(queue)), ..AppRequest::new(name.into(), owner, groups) }
}

pub fn end(app: &str, task: u32, outcome: Outcome, peak: Option<Usage>) -> Command {
    let (app, task) = (app.into(), TaskId(task));
    Command::Report(vec![TaskEnd {
        app,
        task,
        placement: None,
        outcome,
        exit_code: None,
        observed: peak.map(Into::into),
    }])
}

impl Rig {
    pub fn new() -> Self {
        let (folder, settings) = (TempDir::new().unwrap(), settings());
        let (samples, log) = Default::default();
        let mut rig = Self { folder, settings, now: start(), samples, log, server: None };
        rig.restart();
        rig
    }

    /// With the node `n`, and the app `x` of the user `u` running one task of two cpus.
    pub fn with_a_task() -> Self {
        let mut rig = Self::new();
        rig.execute(node("n", cpus(8)));
        rig.submit("x", 2);
        rig
    }

    pub fn submit(&mut self, name: &str, cpu: i64) {
        self.execute(Command::Submit(vec![app(
            name,
            "u",
            "a",
            vec![TaskGroup::new(1, cpus(cpu))],
        )]));
    }

    /// As after a crash: the history gets no last write.
    pub fn stop(&mut self) {
        (self.server, self.samples) = (None, Arc::default());
    }

    pub fn restart(&mut self) {
        self.stop();
        let (writer, records) = Store::open(self.folder.path(), &self.settings.catalog).unwrap();
        crate::history::backup::restore(&writer.store()).unwrap();
        let follower = Follower::of_store(writer.store(), self.samples.clone(), self.now);
        let (config, records) = (self.settings.scheduler.clone(), records.into_iter().flatten());
        let (engine, _) = Engine::recover(config, records, self.now).unwrap();
        self.server = Some((engine, writer, follower));
        self.settle();
    }

    pub fn store(&self) -> Arc<Store> {
        self.server.as_ref().unwrap().1.store()
    }

    pub fn follower(&mut self) -> &mut Follower {
        &mut self.server.as_mut().unwrap().2
    }

    pub fn pass(&mut self, span: Duration) {
        self.now = self.now + span;
    }

    /// A refused command changes nothing.
    pub fn execute(&mut self, command: Command) {
        let (engine, ..) = self.server.as_mut().unwrap();
        engine.advance(self.now);
        let _ = engine.execute(command);
        self.settle();
    }

    /// Catches up first.
    pub fn reader(&mut self) -> Reader {
        let now = self.now;
        self.follower().catch_up(now).unwrap();
        Reader::open(self.folder.path(), now).unwrap()
    }

    fn settle(&mut self) {
        let (engine, writer, _) = self.server.as_mut().unwrap();
        engine.settle();
        let events = engine.take_events();
        writer.commit_at(&events, self.now);
        for event in events {
            let Event::Decision(Decision { seq, at, kind }) = event else { continue };
            match kind {
                DecisionKind::Placed(allocation) => {
                    self.log.insert(seq, Logged { allocation, start: at, end: None });
                }
                DecisionKind::Released { placement, cause, .. } => {
                    self.log.get_mut(&placement).unwrap().end = Some((at, cause));
                }
                _ => {}
            }
        }
    }
}

/// The rows of a query of one column, as text.
pub fn select(reader: &Reader, query: &str) -> Vec<String> {
    let mut statement = reader.connection().prepare(query).unwrap();
    statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}
