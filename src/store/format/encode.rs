//! From records to a blob.

use std::sync::Arc;

use allotter_actors::model::{
    App, AppId, Availability, Eviction, NodeRequest, Reading, Seq, TaskId, Time,
};
use allotter_actors::recovery::{Placement, Record};
use serde::Serialize;

use super::apps::{Group, Request};
use super::meters::{Subject, Total};
use super::queues::Queue;
use super::{
    AttemptCounts, AttemptRef, BUILT_IN, Declared, Delta, EndExtra, Entry, NodeExtra, PlacedExtra,
    amounts, convert, number, present,
};
use crate::spec::Catalog;

#[derive(Debug)]
pub struct Encoder {
    blob: Vec<u8>,
    seq: u64,
    nanos: u64,
}

impl Encoder {
    /// Takes records until they run out or the blob has `bytes`. `None` if there was none.
    pub fn blob(
        catalog: &Catalog,
        records: impl Iterator<Item = Record>,
        bytes: usize,
    ) -> Option<Vec<u8>> {
        let mut records = records.peekable();
        records.peek()?;
        let describe = |id| (catalog.name(id).clone(), catalog.kind(id).into());
        let declared: Declared = catalog.ids().skip(BUILT_IN.len()).map(describe).collect();
        let mut encoder = Self { blob: Vec::new(), seq: 0, nanos: 0 };
        encoder.write(&declared);
        for record in records {
            let entry = encoder.entry(record);
            encoder.write(&entry);
            if encoder.blob.len() >= bytes {
                break;
            }
        }
        Some(encoder.blob)
    }

    fn write(&mut self, value: &impl Serialize) {
        postcard::to_io(value, &mut self.blob).expect("a vector takes any bytes");
    }

    fn time(&mut self, at: Time) -> Delta {
        delta(&mut self.nanos, at.since(Time::ZERO).as_nanos() as u64)
    }

    fn run(&mut self, seq: Seq, at: Time, app: AppId, task: TaskId) -> AttemptRef {
        AttemptRef { seq: delta(&mut self.seq, seq.0), at: self.time(at), app: app.0, task: task.0 }
    }

    fn entry(&mut self, record: Record) -> Entry {
        match record {
            Record::Node { node, availability } => {
                let NodeRequest { name, partition, capacity, labels, runs_commands, overcommit } =
                    *node;
                let Availability { drain, failed_check, windows } =
                    Arc::unwrap_or_clone(availability);
                let mut extras = present([
                    (!labels.is_empty()).then_some(NodeExtra::Labels(labels)),
                    runs_commands.then_some(NodeExtra::RunsCommands),
                    drain.is_some().then_some(NodeExtra::Drained),
                    (!overcommit).then_some(NodeExtra::NoOvercommit),
                    drain.filter(|reason| !reason.is_empty()).map(NodeExtra::DrainReason),
                    failed_check.map(NodeExtra::FailedCheck),
                ]);
                extras.extend(windows.into_iter().map(|window| NodeExtra::Window {
                    from: window.from.since(Time::ZERO),
                    until: window.until.since(Time::ZERO),
                    reason: window.reason,
                }));
                Entry::Node { name, partition, capacity: amounts(&capacity), extras }
            }
            Record::NodeRemoved(name) => Entry::NodeRemoved(name),
            Record::Queue { partition, config } => {
                Entry::Queue { partition, queue: Queue::new(&config) }
            }
            Record::QueueRemoved { partition, queue } => {
                Entry::QueueRemoved { partition, path: queue.to_string() }
            }
            Record::Meter { partition, reading: Reading { name, at, totals } } => Entry::Meter {
                partition,
                subject: Subject::new(name.as_deref()),
                at: self.time(at),
                totals: totals.iter().map(Total::new).collect(),
            },
            Record::App(app) => {
                let App { id, number, request, queue, queue_id: _, submitted_at } = &*app;
                let (at, request) = (self.time(*submitted_at), Request::new(request));
                let queue = queue.to_string();
                if app.is_rerun() {
                    Entry::AppAgain { id: id.0, number: *number, at, queue, request }
                } else {
                    Entry::App { id: id.0, at, queue, request }
                }
            }
            Record::Tasks { app, at, group } => {
                Entry::Tasks { app: app.0, at: self.time(at), group: Group::new(&group) }
            }
            Record::Closed(app) => Entry::Closed(app.0),
            Record::Cancelled(app) => Entry::Cancelled(app.0),
            Record::Suspended { app, at, suspended } => {
                Entry::Suspended { app: app.0, at: self.time(at), suspended }
            }
            Record::Dependency { app, at, position, state } => {
                Entry::Dependency { app: app.0, at: self.time(at), position, state: state.into() }
            }
            Record::TaskCancelled { app, task } => {
                Entry::TaskCancelled { app: app.0, task: task.0 }
            }
            Record::Updated { app, terms } => Entry::Updated { app: app.0, terms: (*terms).into() },
            Record::Rerun { app, earlier, tasks } => {
                Entry::Rerun { app: app.0, earlier: earlier.0, tasks: convert(tasks.to_vec()) }
            }
            Record::Ended { app, at, outcome } => {
                Entry::Ended { app: app.0, at: self.time(at), outcome: outcome.into() }
            }
            Record::Forgotten(app) => Entry::Forgotten(app.0),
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
            }) => {
                let devices = devices.into_iter().map(|device| PlacedExtra::Device {
                    resource: number(device.resource),
                    number: device.number,
                });
                let locality = locality.map(|locality| PlacedExtra::Locality(locality.into()));
                let loan = loan.map(|loan| PlacedExtra::Loan(loan.into()));
                let whole_node = whole_node.map(|given| PlacedExtra::WholeNode(amounts(&given)));
                let extras = devices.chain(locality).chain(loan).chain(whole_node).collect();
                Entry::Placed { run: self.run(seq, at, app, task), node, extras }
            }
            Record::Promoted { seq, at, app, task } => {
                Entry::Promoted(self.run(seq, at, app, task))
            }
            Record::Stopping { seq, at, app, task, cause, eviction } => {
                let extras = present([eviction.as_deref().cloned().map(write_eviction)]);
                Entry::Stopping { run: self.run(seq, at, app, task), cause: cause.into(), extras }
            }
            Record::Released { seq, at, app, task, cause, exit_code, observed, incident } => {
                let peak = observed.map(|it| EndExtra::Peak(it.peak.into()));
                let cpu_time = observed.and_then(|it| it.cpu_time).map(EndExtra::CpuTime);
                let signal = observed.and_then(|it| it.signal).map(EndExtra::Signal);
                let incident = incident.map(|incident| EndExtra::Incident(incident.into()));
                let extras =
                    present([exit_code.map(EndExtra::ExitCode), peak, incident, cpu_time, signal]);
                Entry::Released { run: self.run(seq, at, app, task), cause: cause.into(), extras }
            }
            Record::EarlierAttempts { app, task, at, attempts, ends } => {
                let (app, task, at, requeued) = (app.0, task.0, self.time(at), ends.requeued);
                let ends = AttemptCounts(ends.failed, ends.evicted, ends.crashed);
                match requeued {
                    0 => Entry::CountedAttempts { app, task, at, attempts, ends },
                    _ => Entry::RequeuedAttempts { app, task, at, attempts, ends, requeued },
                }
            }
            Record::TaskRequeued { app, task, at } => {
                Entry::TaskRequeued { app: app.0, task: task.0, at: self.time(at) }
            }
            Record::Counters { decisions, apps } => {
                Entry::Counters { decisions: decisions.0, apps }
            }
            Record::Clock(at) => Entry::Clock(self.time(at)),
        }
    }
}

fn delta(last: &mut u64, new: u64) -> Delta {
    new.wrapping_sub(std::mem::replace(last, new)).cast_signed()
}

fn write_eviction(eviction: Eviction) -> EndExtra {
    match eviction {
        Eviction::Guarantee { app, queue } => {
            EndExtra::ForGuarantee { app, queue: queue.to_string() }
        }
        Eviction::Minimum { app } => EndExtra::ForMinimum { app },
        Eviction::Priority { app, priority } => EndExtra::ForPriority { app, priority },
        Eviction::Pressure { resource, peak } => {
            EndExtra::Pressure { resource: number(resource), peak: peak.into() }
        }
        Eviction::Recalled { app } => EndExtra::Recalled { app },
        Eviction::GangBroken { task, cause } => {
            EndExtra::GangBroken { task: task.0, cause: cause.into() }
        }
    }
}
