//! The objects that bear on whose a pod is, and on whether it may start or be evicted.

use allotter_actors::model::{Labels, Selector, Time};
use kube::ResourceExt;
use kube::api::DynamicObject;

use super::marks::{allows_preemption, annotation};
use super::terms::LabelSelector;
use super::{part, time};

#[derive(Debug, PartialEq)]
pub struct Namespace {
    pub labels: Labels,
    pub parent_queue: Option<String>,
    /// Whether its annotations set limits, which only the configuration can.
    pub sets_limits: bool,
}

#[derive(Debug, PartialEq)]
pub struct PriorityClass {
    pub allow_preemption: Option<bool>,
}

/// A PodDisruptionBudget.
#[derive(Debug, PartialEq)]
pub struct Budget {
    pub selector: Option<Selector>,
    pub allowed: u32,
    /// Evictions that have been decided since `allowed` was read.
    pub spent: u32,
}

#[derive(Debug, PartialEq)]
pub struct PodGroup {
    pub min: u32,
}

/// The admission policy that checks what pods say of their user, or its binding.
#[derive(Debug, PartialEq)]
pub struct Guard {
    /// `None` if it refuses nothing.
    pub since: Option<Time>,
}

impl Namespace {
    pub fn read(object: DynamicObject) -> Self {
        let has = |name| annotation(object.annotations(), &format!("namespace.{name}")).is_some();
        Self {
            labels: object.labels().clone(),
            parent_queue: annotation(object.annotations(), "parentqueue").cloned(),
            sets_limits: ["quota", "guaranteed", "maxApps", "max.cpu", "max.memory"]
                .into_iter()
                .any(has),
        }
    }
}

impl PriorityClass {
    pub fn read(object: DynamicObject) -> Self {
        Self { allow_preemption: allows_preemption(object.annotations()) }
    }
}

impl Budget {
    pub fn read(DynamicObject { data, .. }: DynamicObject) -> Self {
        Self {
            selector: part(&data["spec"]["selector"]).as_ref().map(LabelSelector::selector),
            allowed: part(&data["status"]["disruptionsAllowed"]).unwrap_or(0),
            spent: 0,
        }
    }
}

impl PodGroup {
    pub fn read(object: DynamicObject) -> Self {
        Self { min: part(&object.data["spec"]["minMember"]).unwrap_or(0) }
    }
}

impl Guard {
    pub const NAME: &str = "allotter-user-info";

    pub fn read_policy(object: DynamicObject) -> Self {
        Self { since: Some(time(object.metadata.creation_timestamp.as_ref())) }
    }

    pub fn read_binding(object: DynamicObject) -> Self {
        let spec = &object.data["spec"];
        let actions: Vec<&str> = part(&spec["validationActions"]).unwrap_or_default();
        let denies = spec["policyName"] == Self::NAME && actions.contains(&"Deny");
        Self { since: Self::read_policy(object).since.filter(|_| denies) }
    }
}
