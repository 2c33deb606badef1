//! A decision as the simulator prints it and the server streams it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use allotter_actors::model::{
    Allocation, Cause, Decision, DecisionKind, Eviction, Incident, ResourceId, Seq,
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
    /// For `stopping` and `released`: `finished`, `failed`, `evicted`, `cancelled`, `time-limit` or
    /// `node-lost`.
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
    /// For `app`, which has this higher priority in the same queue.
    Priority { app: String, priority: i32 },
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

impl DecisionRecord {
    pub fn new(decision: &Decision, catalog: &Catalog) -> Self {
        let record = match &decision.kind {
            DecisionKind::Placed(allocation) => Self::placed(allocation, catalog),
            DecisionKind::Promoted(allocation) => Self::about("promoted", allocation),
            DecisionKind::Stopping { allocation, placement, cause, eviction } => {
                Self::about("stopping", allocation).ending(*placement, *cause, eviction.as_deref())
            }
            DecisionKind::Released {
                allocation,
                placement,
                cause,
                disposition: _,
                exit_code,
                peak,
                incident,
                eviction,
            } => Self {
                peak: peak.as_deref().map(|&peak| catalog.usage_amounts(peak)),
                exit_code: *exit_code,
                incident: incident.map(Into::into),
                ..Self::about("released", allocation).ending(
                    *placement,
                    *cause,
                    eviction.as_deref(),
                )
            },
            DecisionKind::Rejected { app, reason } => Self {
                kind: "rejected".into(),
                app: app.clone(),
                reason: Some(reason.clone()),
                ..Self::default()
            },
        };
        Self { seq: decision.seq.0, at: decision.at.as_secs_f64(), ..record }
    }

    fn placed(allocation: &Allocation, catalog: &Catalog) -> Self {
        // Every task takes one slot, so it goes unsaid.
        let resources = allocation.shape.demand.resources().with(ResourceId::SLOTS, 0);
        let mut devices = BTreeMap::<_, Vec<_>>::new();
        for device in &allocation.devices {
            devices.entry(catalog.name(device.resource).clone()).or_default().push(device.number);
        }
        Self {
            opportunistic: Some(allocation.is_opportunistic()),
            resources: Some(catalog.amounts(&resources)),
            devices: Some(devices),
            locality: allocation.locality.map(wording::locality),
            ..Self::about("placed", allocation)
        }
    }

    fn ending(self, placement: Seq, cause: Cause, eviction: Option<&Eviction>) -> Self {
        Self {
            placement: Some(placement.0),
            cause: Some(wording::cause(cause).into()),
            eviction: eviction.map(EvictionRecord::from),
            reason: eviction.map(wording::eviction),
            ..self
        }
    }

    fn about(kind: &'static str, allocation: &Allocation) -> Self {
        Self {
            kind: kind.into(),
            app: allocation.app.name().clone(),
            task: Some(allocation.task.to_string()),
            node: Some(allocation.node.name.clone()),
            ..Self::default()
        }
    }
}
