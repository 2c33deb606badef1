//! A decision as the simulator prints it and the server streams it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use allotter_actors::model::{Allocation, Cause, Decision, DecisionKind, ResourceId};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{BaseUnits, Catalog, wording};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DecisionRecord {
    /// Its place in the log, counted from 1.
    pub seq: u64,
    /// Seconds since the Unix epoch or, in a simulation, since the start.
    pub at: f64,
    /// `placed`, `stopping`, `released` or `rejected`. Skip any other kind.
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
    /// For `placed`: whether the task runs in room that is allocated to others.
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
    /// For `stopping` and `released`: the `seq` of the decision that placed this run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement: Option<u64>,
    /// For `stopping` and `released`: `finished`, `failed`, `cancelled` or `node-lost`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub cause: Option<Cow<'static, str>>,
    /// For `released`, where it was reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// For `rejected`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl DecisionRecord {
    pub fn new(decision: &Decision, catalog: &Catalog) -> Self {
        let named = |cause: &Cause| Some(wording::cause(*cause).into());
        let record = match &decision.kind {
            DecisionKind::Placed(allocation) => Self::placed(allocation, catalog),
            DecisionKind::Stopping { allocation, placement, cause } => Self {
                placement: Some(placement.0),
                cause: named(cause),
                ..Self::about("stopping", allocation)
            },
            DecisionKind::Released { allocation, placement, cause, exit_code } => Self {
                placement: Some(placement.0),
                cause: named(cause),
                exit_code: *exit_code,
                ..Self::about("released", allocation)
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
            opportunistic: Some(false),
            resources: Some(catalog.amounts(&resources)),
            devices: Some(devices),
            ..Self::about("placed", allocation)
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
