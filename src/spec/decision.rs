//! A decision as the simulator prints it and the server streams it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{
    Allocation, Cause, Decision, DecisionKind, Eviction, Incident, ResourceId, Seq, Time, Usage,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{BaseUnits, Catalog, wording};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DecisionRecord {
    /// Its place in the log, counted from 1.
    pub seq: u64,
    /// Seconds since the Unix epoch or, in a simulation, since the start.
    pub at: f64,
    /// `placed`, `promoted`, `stopping`, `released` or `rejected`. Skip any other kind.
    #[schema(value_type = String)]
    pub kind: Cow<'static, str>,
    #[schema(value_type = String)]
    pub app: Arc<str>,
    /// Unique in its app.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub node: Option<Arc<str>>,
    /// For `placed`: whether the task runs in capacity that is allocated to others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub opportunistic: Option<bool>,
    /// For `placed`: millicores, bytes, thousandths of a device and whole counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<BTreeMap<String, i64>>)]
    pub resources: Option<BaseUnits>,
    /// For `placed`: the numbers of the node's devices that the task has, by resource.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<BTreeMap<String, Vec<u32>>>)]
    pub devices: Option<BTreeMap<Arc<str>, Vec<u8>>>,
    /// For `placed`, if the task has a preference: `node`, `rack` or `anywhere` under `prefer`, and
    /// `tier-1`, `tier-2`, ... under `delay_or`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub locality: Option<String>,
    /// For `stopping` and `released`: the `seq` of the decision that placed this run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement: Option<u64>,
    /// For `stopping` and `released`: `finished`, `failed`, `evicted`, `cancelled`, `time-limit`,
    /// `node-lost` or `requeued`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub cause: Option<Cow<'static, str>>,
    /// For `released`, where it was reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// For `released`, where it was reported: the most cpu and memory that the run used.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<BTreeMap<String, i64>>)]
    pub peak: Option<BaseUnits>,
    /// For the cause `evicted`: for whom and why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eviction: Option<EvictionRecord>,
    /// For `released`: what befell the run on its node, where the cause does not tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub incident: Option<IncidentName>,
    /// For `rejected`, and for the cause `evicted`: why, as a sentence.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "why", rename_all = "kebab-case")]
pub enum EvictionRecord {
    /// For `app`, which the guarantee of `queue` entitles to the capacity.
    Guarantee { app: String, queue: String },
    /// For `app`, which has this higher priority, in the same queue or one that shares priorities with it.
    Priority { app: String, priority: i32 },
    /// It was elastic, and gave way to the minimum of `app`, a gang of the same queue and priority.
    Minimum { app: String },
    /// Its gang fell below its minimum when `task` stopped for this cause.
    GangBroken { task: String, cause: String },
    /// It was opportunistic, and its node ran short of `resource`: `cpu` or `memory`.
    Pressure { resource: String },
    /// It was opportunistic, and kept `app` from a quota or, by a rule, from a node.
    Recalled { app: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum IncidentName {
    /// The machine shut down under the task.
    Shutdown,
    /// The node could start no task.
    NodeFault,
    /// The node could not run the task as its user.
    NoAccount,
    /// The node could not enter the task's directory or run its program.
    NoProgram,
    /// The kernel killed one of the task's processes.
    OutOfMemory,
}

impl From<Incident> for IncidentName {
    fn from(incident: Incident) -> Self {
        match incident {
            Incident::Shutdown => Self::Shutdown,
            Incident::NodeFault => Self::NodeFault,
            Incident::NoAccount => Self::NoAccount,
            Incident::NoProgram => Self::NoProgram,
            Incident::OutOfMemory => Self::OutOfMemory,
        }
    }
}

impl From<IncidentName> for Incident {
    fn from(name: IncidentName) -> Self {
        match name {
            IncidentName::Shutdown => Self::Shutdown,
            IncidentName::NodeFault => Self::NodeFault,
            IncidentName::NoAccount => Self::NoAccount,
            IncidentName::NoProgram => Self::NoProgram,
            IncidentName::OutOfMemory => Self::OutOfMemory,
        }
    }
}

impl From<&Eviction> for EvictionRecord {
    fn from(eviction: &Eviction) -> Self {
        match eviction {
            Eviction::Guarantee { app, queue } => {
                Self::Guarantee { app: app.to_string(), queue: queue.to_string() }
            }
            Eviction::Minimum { app } => Self::Minimum { app: app.to_string() },
            Eviction::Priority { app, priority } => {
                Self::Priority { app: app.to_string(), priority: *priority }
            }
            Eviction::GangBroken { task, cause } => {
                Self::GangBroken { task: task.to_string(), cause: wording::cause(*cause).into() }
            }
            Eviction::Pressure { resource, .. } => {
                Self::Pressure { resource: wording::measured(*resource).into() }
            }
            Eviction::Recalled { app } => Self::Recalled { app: app.to_string() },
        }
    }
}

/// What the record of a decision says, but for its number and its eviction. It refers to no app, node
/// or shape, and is small when encoded, so millions can be kept.
#[derive(Debug, Serialize, Deserialize)]
pub struct DecisionFacts<'a> {
    /// Since the epoch.
    at: Duration,
    app: &'a str,
    #[serde(borrow)]
    kind: KindFacts<'a>,
}

#[derive(Debug, Serialize, Deserialize)]
enum KindFacts<'a> {
    Placed {
        #[serde(borrow)]
        run: Run<'a>,
        opportunistic: bool,
        /// Each amount, and then each device's number, after the number of its resource.
        resources: Vec<(usize, i64)>,
        devices: Vec<(usize, u8)>,
        locality: Option<String>,
    },
    Promoted(#[serde(borrow)] Run<'a>),
    Stopping(#[serde(borrow)] Ending<'a>),
    Released {
        #[serde(borrow)]
        ending: Ending<'a>,
        exit_code: Option<i32>,
        /// The cpu and the memory.
        peak: Option<[i64; 2]>,
        incident: Option<IncidentName>,
    },
    Rejected {
        reason: &'a str,
    },
}

#[derive(Debug, Serialize, Deserialize)]
struct Run<'a> {
    task: u32,
    node: &'a str,
}

#[derive(Debug, Serialize, Deserialize)]
struct Ending<'a> {
    #[serde(borrow)]
    run: Run<'a>,
    placement: u64,
    cause: &'a str,
}

impl<'a> DecisionFacts<'a> {
    /// The facts, and the eviction that they leave out.
    pub fn of(decision: &'a Decision) -> (Self, Option<&'a Arc<Eviction>>) {
        let (app, kind, eviction) = match &decision.kind {
            DecisionKind::Placed(allocation) => {
                (allocation.app.name(), KindFacts::placed(allocation), None)
            }
            DecisionKind::Promoted(allocation) => {
                (allocation.app.name(), KindFacts::Promoted(Run::of(allocation)), None)
            }
            DecisionKind::Stopping { allocation, placement, cause, eviction } => {
                let ending = Ending::of(allocation, *placement, *cause);
                (allocation.app.name(), KindFacts::Stopping(ending), eviction.as_ref())
            }
            DecisionKind::Released {
                allocation,
                placement,
                cause,
                disposition: _,
                exit_code,
                observed,
                incident,
                eviction,
            } => {
                let released = KindFacts::Released {
                    ending: Ending::of(allocation, *placement, *cause),
                    exit_code: *exit_code,
                    peak: observed.as_deref().map(|it| [it.peak.cpu, it.peak.memory]),
                    incident: incident.map(Into::into),
                };
                (allocation.app.name(), released, eviction.as_ref())
            }
            DecisionKind::Rejected { app, reason } => (app, KindFacts::Rejected { reason }, None),
        };
        (Self { at: decision.at.since(Time::ZERO), app, kind }, eviction)
    }

    pub fn record(
        self,
        seq: Seq,
        eviction: Option<&Eviction>,
        catalog: &Catalog,
    ) -> DecisionRecord {
        let name = |number| {
            catalog.name(ResourceId::new(number).expect("a resource had this number")).clone()
        };
        let record = match self.kind {
            KindFacts::Placed { run, opportunistic, resources, devices, locality } => {
                let named = |(resource, amount)| (name(resource), amount);
                let mut by_resource = BTreeMap::<_, Vec<_>>::new();
                for (resource, number) in devices {
                    by_resource.entry(name(resource)).or_default().push(number);
                }
                DecisionRecord {
                    opportunistic: Some(opportunistic),
                    resources: Some(resources.into_iter().map(named).collect()),
                    devices: Some(by_resource),
                    locality,
                    ..run.record("placed")
                }
            }
            KindFacts::Promoted(run) => run.record("promoted"),
            KindFacts::Stopping(ending) => ending.record("stopping", eviction),
            KindFacts::Released { ending, exit_code, peak, incident } => DecisionRecord {
                peak: peak.map(|[cpu, memory]| catalog.usage_amounts(Usage { cpu, memory })),
                exit_code,
                incident,
                ..ending.record("released", eviction)
            },
            KindFacts::Rejected { reason } => DecisionRecord {
                kind: "rejected".into(),
                reason: Some(reason.into()),
                ..DecisionRecord::default()
            },
        };
        DecisionRecord { seq: seq.0, at: self.at.as_secs_f64(), app: self.app.into(), ..record }
    }
}

impl<'a> KindFacts<'a> {
    fn placed(allocation: &'a Allocation) -> Self {
        // Every task takes one slot, so it goes unsaid.
        let amounts = allocation.shape.demand.amounts().filter(|&(id, _)| id != ResourceId::SLOTS);
        let devices = allocation.devices.iter();
        Self::Placed {
            run: Run::of(allocation),
            opportunistic: allocation.is_opportunistic(),
            resources: amounts.map(|(id, amount)| (id.index(), amount)).collect(),
            devices: devices.map(|device| (device.resource.index(), device.number)).collect(),
            locality: allocation.locality.map(wording::locality),
        }
    }
}

impl<'a> Run<'a> {
    fn of(allocation: &'a Allocation) -> Self {
        Self { task: allocation.task.0, node: &allocation.node.name }
    }

    fn record(self, kind: &'static str) -> DecisionRecord {
        DecisionRecord {
            kind: kind.into(),
            task: Some(self.task.to_string()),
            node: Some(self.node.into()),
            ..DecisionRecord::default()
        }
    }
}

impl<'a> Ending<'a> {
    fn of(allocation: &'a Allocation, placement: Seq, cause: Cause) -> Self {
        Self { run: Run::of(allocation), placement: placement.0, cause: wording::cause(cause) }
    }

    fn record(self, kind: &'static str, eviction: Option<&Eviction>) -> DecisionRecord {
        DecisionRecord {
            placement: Some(self.placement),
            cause: Some(self.cause.to_owned().into()),
            eviction: eviction.map(EvictionRecord::from),
            reason: eviction.map(wording::eviction),
            ..self.run.record(kind)
        }
    }
}

impl DecisionRecord {
    pub fn new(decision: &Decision, catalog: &Catalog) -> Self {
        let (facts, eviction) = DecisionFacts::of(decision);
        facts.record(decision.seq, eviction.map(Arc::as_ref), catalog)
    }
}
