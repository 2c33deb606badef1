//! From blobs to records, under a configuration whose resources may have changed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{
    self, App, AppId, Availability, Device, Devices, Eviction, Incident, MaintenanceWindow,
    NodeRequest, Observed, QueueId, QueuePath, Seq, TaskId, Time,
};
use allotter_actors::recovery::{Placement, Record};

use super::{
    AttemptCounts, AttemptRef, Delta, EndExtra, Entry, Name, NodeExtra, Numbering, PlacedExtra,
};
use crate::spec::Catalog;
use crate::store::Error;

/// Reads blobs in their order. A resource that the catalog lacks is left out of the records, which
/// is right only if [`Decoder::finish`] finds that nothing has it any longer.
#[derive(Debug)]
pub struct Decoder<'a> {
    catalog: &'a Catalog,
    /// The present nodes and the live apps that have such a resource, each with one of them.
    nodes: BTreeMap<Name, Name>,
    apps: BTreeMap<AppId, Name>,
}

impl<'a> Decoder<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        Self { catalog, nodes: BTreeMap::new(), apps: BTreeMap::new() }
    }

    pub fn read(&mut self, blob: &[u8]) -> Result<Vec<Record>, Error> {
        let (declared, mut rest) = postcard::take_from_bytes(blob)?;
        let numbering = Numbering::new(declared, self.catalog);
        let mut reading = Reading { numbering, seq: 0, nanos: 0 };
        let mut records = Vec::new();
        while !rest.is_empty() {
            let entry;
            (entry, rest) = postcard::take_from_bytes(rest)?;
            let record = reading.record(entry);
            self.note(&record, reading.numbering.missed.take());
            records.push(record);
        }
        records.shrink_to_fit();
        Ok(records)
    }

    pub fn finish(mut self) -> Result<(), Error> {
        let node =
            self.nodes.pop_first().map(|(node, resource)| (format!("the node `{node}`"), resource));
        let app = self
            .apps
            .pop_first()
            .map(|(_, resource)| ("an app that has not ended".into(), resource));
        node.or(app)
            .map_or(Ok(()), |(holder, resource)| Err(Error::ResourceInUse { resource, holder }))
    }

    fn note(&mut self, record: &Record, missed: Option<Name>) {
        match (record, missed) {
            (Record::Node { node, .. }, Some(resource)) => {
                self.nodes.insert(node.name.clone(), resource)
            }
            (Record::Node { node, .. }, None) => self.nodes.remove(&node.name),
            (Record::NodeRemoved(name), _) => self.nodes.remove(name),
            (Record::App(app), Some(resource)) => self.apps.insert(app.id, resource),
            (Record::Tasks { app, .. }, Some(resource)) => self.apps.insert(*app, resource),
            (Record::Ended { app, .. }, _) => self.apps.remove(app),
            _ => None,
        };
    }
}

/// The state within one blob.
struct Reading {
    numbering: Numbering,
    seq: u64,
    nanos: u64,
}

impl Reading {
    fn time(&mut self, at: Delta) -> Time {
        self.nanos = self.nanos.wrapping_add_signed(at);
        Time::ZERO + Duration::from_nanos(self.nanos)
    }

    fn run(&mut self, AttemptRef { seq, at, app, task }: AttemptRef) -> (Seq, Time, AppId, TaskId) {
        self.seq = self.seq.wrapping_add_signed(seq);
        (Seq(self.seq), self.time(at), AppId(app), TaskId(task))
    }

    fn record(&mut self, entry: Entry) -> Record {
        match entry {
            Entry::Node { name, partition, capacity, extras } => {
                let capacity = self.numbering.each(capacity);
                let (mut labels, mut runs_commands) = Default::default();
                let mut availability = Availability::default();
                let mut overcommit = true;
                for extra in extras {
                    match extra {
                        NodeExtra::Labels(all) => labels = all,
                        NodeExtra::RunsCommands => runs_commands = true,
                        NodeExtra::Drained => availability.drain = Some(Arc::default()),
                        NodeExtra::DrainReason(reason) => availability.drain = Some(reason),
                        NodeExtra::FailedCheck(output) => availability.failed_check = Some(output),
                        NodeExtra::Window { from, until, reason } => {
                            let (from, until) = (Time::ZERO + from, Time::ZERO + until);
                            availability.windows.push(MaintenanceWindow { from, until, reason });
                        }
                        NodeExtra::NoOvercommit => overcommit = false,
                    }
                }
                let node =
                    NodeRequest { name, partition, capacity, labels, runs_commands, overcommit };
                Record::Node { node: Box::new(node), availability: Arc::new(availability) }
            }
            Entry::NodeRemoved(name) => Record::NodeRemoved(name),
            Entry::Queue { partition, queue } => {
                Record::Queue { partition, config: queue.read(&mut self.numbering) }
            }
            Entry::QueueRemoved { partition, path } => {
                Record::QueueRemoved { partition, queue: QueuePath::new(&path) }
            }
            Entry::Meter { partition, subject, at, totals } => {
                let totals = totals.into_iter().filter_map(|total| total.read(&mut self.numbering));
                let (name, totals) = (subject.read(), totals.collect());
                Record::Meter {
                    partition,
                    reading: model::Reading { name, at: self.time(at), totals },
                }
            }
            Entry::App { id, at, queue, request } => {
                self.record(Entry::AppAgain { id, number: AppId(id).number(), at, queue, request })
            }
            Entry::AppAgain { id, number, at, queue, request } => Record::App(Arc::new(App {
                id: AppId(id),
                number,
                request: request.read(&mut self.numbering),
                queue: QueuePath::new(&queue),
                queue_id: QueueId::ROOT,
                submitted_at: self.time(at),
            })),
            Entry::Tasks { app, at, group } => {
                let group = Box::new(group.read(&mut self.numbering));
                Record::Tasks { app: AppId(app), at: self.time(at), group }
            }
            Entry::Closed(app) => Record::Closed(AppId(app)),
            Entry::Cancelled(app) => Record::Cancelled(AppId(app)),
            Entry::Suspended { app, at, suspended } => {
                Record::Suspended { app: AppId(app), at: self.time(at), suspended }
            }
            Entry::Dependency { app, at, position, state } => Record::Dependency {
                app: AppId(app),
                at: self.time(at),
                position,
                state: state.into(),
            },
            Entry::TaskCancelled { app, task } => {
                Record::TaskCancelled { app: AppId(app), task: TaskId(task) }
            }
            Entry::Updated { app, terms } => {
                Record::Updated { app: AppId(app), terms: Box::new(terms.into()) }
            }
            Entry::Rerun { app, earlier, tasks } => {
                let tasks = tasks.into_iter().map(Into::into).collect();
                Record::Rerun { app: AppId(app), earlier: AppId(earlier), tasks }
            }
            Entry::Ended { app, at, outcome } => {
                Record::Ended { app: AppId(app), at: self.time(at), outcome: outcome.into() }
            }
            Entry::Forgotten(app) => Record::Forgotten(AppId(app)),
            Entry::Placed { run, node, extras } => {
                let (seq, at, app, task) = self.run(run);
                let (mut devices, mut locality, mut loan) = (Devices::new(), None, None);
                let mut whole_node = None;
                for extra in extras {
                    match extra {
                        PlacedExtra::Device { resource, number } => devices.extend(
                            self.numbering.id(resource).map(|resource| Device { resource, number }),
                        ),
                        PlacedExtra::Locality(tier) => locality = Some(tier.into()),
                        PlacedExtra::Loan(room) => loan = Some(room.into()),
                        PlacedExtra::WholeNode(given) => {
                            whole_node = Some(Box::new(self.numbering.each(given)))
                        }
                    }
                }
                // The kinds may have changed places.
                devices.sort_unstable();
                Record::Placed(Placement {
                    seq,
                    at,
                    app,
                    task,
                    node,
                    devices,
                    locality,
                    loan,
                    whole_node,
                })
            }
            Entry::Promoted(run) => {
                let (seq, at, app, task) = self.run(run);
                Record::Promoted { seq, at, app, task }
            }
            Entry::Stopping { run, cause, extras } => {
                let (seq, at, app, task) = self.run(run);
                let End { eviction, .. } = End::read(extras, &mut self.numbering);
                Record::Stopping {
                    seq,
                    at,
                    app,
                    task,
                    cause: cause.into(),
                    eviction: eviction.map(Arc::new),
                }
            }
            Entry::Released { run, cause, extras } => {
                let (seq, at, app, task) = self.run(run);
                let End { exit_code, observed, incident, .. } =
                    End::read(extras, &mut self.numbering);
                Record::Released {
                    seq,
                    at,
                    app,
                    task,
                    cause: cause.into(),
                    exit_code,
                    observed,
                    incident,
                }
            }
            Entry::EarlierAttempts { app, task, at, attempts, evicted } => {
                let ends = AttemptCounts(0, evicted, 0);
                self.record(Entry::CountedAttempts { app, task, at, attempts, ends })
            }
            Entry::CountedAttempts { app, task, at, attempts, ends } => {
                self.record(Entry::RequeuedAttempts { app, task, at, attempts, ends, requeued: 0 })
            }
            Entry::TaskRequeued { app, task, at } => {
                Record::TaskRequeued { app: AppId(app), task: TaskId(task), at: self.time(at) }
            }
            Entry::RequeuedAttempts { app, task, at, attempts, ends, requeued } => {
                let AttemptCounts(failed, evicted, crashed) = ends;
                Record::EarlierAttempts {
                    app: AppId(app),
                    task: TaskId(task),
                    at: self.time(at),
                    attempts,
                    ends: model::AttemptCounts { failed, evicted, crashed, requeued },
                }
            }
            Entry::Counters { decisions, apps } => {
                Record::Counters { decisions: Seq(decisions), apps }
            }
            Entry::Clock(at) => Record::Clock(self.time(at)),
        }
    }
}

struct End {
    exit_code: Option<i32>,
    incident: Option<Incident>,
    observed: Option<Observed>,
    eviction: Option<Eviction>,
}

impl End {
    fn read(extras: Vec<EndExtra>, numbering: &mut Numbering) -> Self {
        let (mut incident, mut exit_code, mut eviction) = (None, None, None);
        let mut observed = None::<Observed>;
        for extra in extras {
            match extra {
                EndExtra::ExitCode(code) => exit_code = Some(code),
                EndExtra::Incident(stored) => incident = Some(stored.into()),
                EndExtra::Peak(most) => observed.get_or_insert_default().peak = most.into(),
                EndExtra::CpuTime(time) => observed.get_or_insert_default().cpu_time = Some(time),
                EndExtra::Signal(signal) => observed.get_or_insert_default().signal = Some(signal),
                EndExtra::Pressure { resource, peak } => {
                    let peak = peak.into();
                    eviction = numbering
                        .id(resource)
                        .map(|resource| Eviction::Pressure { resource, peak });
                }
                EndExtra::Recalled { app } => eviction = Some(Eviction::Recalled { app }),
                EndExtra::ForGuarantee { app, queue } => {
                    eviction = Some(Eviction::Guarantee { app, queue: QueuePath::new(&queue) });
                }
                EndExtra::ForMinimum { app } => eviction = Some(Eviction::Minimum { app }),
                EndExtra::ForPriority { app, priority } => {
                    eviction = Some(Eviction::Priority { app, priority })
                }
                EndExtra::GangBroken { task, cause } => {
                    eviction =
                        Some(Eviction::GangBroken { task: TaskId(task), cause: cause.into() });
                }
            }
        }
        Self { exit_code, observed, incident, eviction }
    }
}
