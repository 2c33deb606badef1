//! Namespaces, priority classes, disruption budgets, PodGroups and admission policies.

use std::collections::BTreeSet;

use allotter_actors::model::{Labels, Selector, Time};
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::Value;

use super::amounts::{Amounts, Quantities, round};
use super::metadata::{allows_preemption, annotation};
use super::terms::LabelSelector;
use super::{Pod, field, time};

#[derive(Debug, PartialEq)]
pub struct Namespace {
    pub labels: Labels,
    pub parent_queue: Option<String>,
    pub quota: Result<Amounts, String>,
    /// Whether its annotations set what only the configuration can.
    pub has_ignored_annotations: bool,
}

#[derive(Debug, PartialEq)]
pub struct PriorityClass {
    pub allow_preemption: Option<bool>,
}

#[derive(Debug, PartialEq)]
pub struct DisruptionBudget {
    pub selector: Option<Selector>,
    pub allowed: u32,
    /// The names of the pods whose evictions the API server has lately taken off `allowed`.
    pub disrupted: BTreeSet<String>,
}

#[derive(Debug, PartialEq)]
pub struct PodGroup {
    pub min: u32,
}

/// The admission policy that checks what pods say of their user, or its binding.
#[derive(Debug, PartialEq)]
pub struct AdmissionPolicy {
    /// When it was created. `None` if it does not check every pod.
    pub since: Option<Time>,
}

impl Namespace {
    pub fn read(object: DynamicObject) -> Self {
        let has = |name| annotation(object.annotations(), &format!("namespace.{name}")).is_some();
        Self {
            labels: object.labels().clone(),
            parent_queue: annotation(object.annotations(), "parentqueue").cloned(),
            quota: quota(object.annotations()).map_err(|error| error.to_string()),
            has_ignored_annotations: has("guaranteed") || has("maxApps"),
        }
    }
}

fn quota(annotations: &Labels) -> serde_json::Result<Amounts> {
    let older = |name: &str| {
        let amount = annotation(annotations, &format!("namespace.max.{name}"))?;
        Some((name.to_owned(), Value::from(amount.as_str())))
    };
    let mut limits: Quantities = match annotation(annotations, "namespace.quota") {
        Some(text) => serde_json::from_str(text)?,
        None => serde_json::from_value(["cpu", "memory"].into_iter().filter_map(older).collect())?,
    };
    if let Some(cores) = limits.remove("vcore") {
        limits.insert("cpu".into(), cores);
    }
    Ok(limits.into_iter().map(round).collect())
}

impl PriorityClass {
    pub fn read(object: DynamicObject) -> Self {
        Self { allow_preemption: allows_preemption(object.annotations()) }
    }
}

impl DisruptionBudget {
    pub fn selects(&self, pod: &Pod) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.template.labels))
    }

    pub fn read(DynamicObject { data, .. }: DynamicObject) -> Self {
        let disrupted = data["status"]["disruptedPods"].as_object();
        Self {
            selector: field(&data["spec"]["selector"]).as_ref().map(LabelSelector::selector),
            allowed: field(&data["status"]["disruptionsAllowed"]).unwrap_or(0),
            disrupted: disrupted.into_iter().flat_map(|pods| pods.keys().cloned()).collect(),
        }
    }
}

impl PodGroup {
    pub fn read(object: DynamicObject) -> Self {
        Self { min: field(&object.data["spec"]["minMember"]).unwrap_or(0) }
    }
}

impl AdmissionPolicy {
    pub const NAME: &str = "allotter-user-info";

    pub fn read_policy(object: DynamicObject) -> Self {
        Self { since: Some(time(object.metadata.creation_timestamp.as_ref())) }
    }

    pub fn read_binding(object: DynamicObject) -> Self {
        let spec = &object.data["spec"];
        let actions: Vec<&str> = field(&spec["validationActions"]).unwrap_or_default();
        // A pod that the binding exempts could claim to be any user.
        let narrows = |key| match &spec["matchResources"][key] {
            Value::Object(selector) => !selector.is_empty(),
            Value::Array(rules) => !rules.is_empty(),
            _ => false,
        };
        let filters =
            ["namespaceSelector", "objectSelector", "resourceRules", "excludeResourceRules"];
        let denies = !filters.into_iter().any(narrows)
            && spec["policyName"] == Self::NAME
            && actions.contains(&"Deny");
        Self { since: Self::read_policy(object).since.filter(|_| denies) }
    }
}
