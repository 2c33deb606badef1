//! Namespaces, priority classes, disruption budgets and admission policies.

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
    pub quota: Result<QuotaAnnotations, String>,
}

/// What a namespace's annotations bound and guarantee.
#[derive(Debug, Default, PartialEq)]
pub struct QuotaAnnotations {
    pub max: Amounts,
    pub guaranteed: Amounts,
    pub max_apps: Option<u32>,
}

#[derive(Debug, PartialEq)]
pub struct PriorityClass {
    pub value: i32,
    pub never_preempts: bool,
    pub allow_preemption: Option<bool>,
}

#[derive(Debug, PartialEq)]
pub struct DisruptionBudget {
    pub selector: Option<Selector>,
    pub allowed: u32,
    /// The names of the pods whose evictions the API server has lately taken off `allowed`.
    pub disrupted: BTreeSet<String>,
}

/// The admission policy that checks what pods say of their user, or its binding.
#[derive(Debug, PartialEq)]
pub struct AdmissionPolicy {
    /// When it was created. `None` if it does not check every pod.
    pub since: Option<Time>,
}

impl Namespace {
    pub fn read(object: DynamicObject) -> Self {
        Self {
            labels: object.labels().clone(),
            parent_queue: annotation(object.annotations(), "parentqueue").cloned(),
            quota: QuotaAnnotations::read(object.annotations()),
        }
    }
}

impl QuotaAnnotations {
    fn read(annotations: &Labels) -> Result<Self, String> {
        let older = |name: &str| {
            let amount = annotation(annotations, &format!("namespace.max.{name}"))?;
            Some((name.to_owned(), Value::from(amount.as_str())))
        };
        let max =
            match read_amounts(annotations, "namespace.quota")? {
                Some(max) => max,
                None => serde_json::from_value(
                    ["cpu", "memory"].into_iter().filter_map(older).collect(),
                )
                .map(amounts)
                .map_err(|error| format!("namespace.max.cpu or namespace.max.memory: {error}"))?,
            };
        let max_apps = annotation(annotations, "namespace.maxApps").map(|text| {
            text.trim().parse().map_err(|_| {
                format!("namespace.maxApps: expected a whole number from 0 to {}", u32::MAX)
            })
        });
        Ok(Self {
            max,
            guaranteed: read_amounts(annotations, "namespace.guaranteed")?.unwrap_or_default(),
            // As in YuniKorn, 0 is no limit.
            max_apps: max_apps.transpose()?.filter(|&max| max > 0),
        })
    }
}

fn read_amounts(annotations: &Labels, name: &str) -> Result<Option<Amounts>, String> {
    let read = annotation(annotations, name).map(|text| serde_json::from_str(text).map(amounts));
    read.transpose().map_err(|error| format!("{name}: {error}"))
}

fn amounts(mut quantities: Quantities) -> Amounts {
    if let Some(cores) = quantities.remove("vcore") {
        quantities.insert("cpu".into(), cores);
    }
    quantities.into_iter().map(round).collect()
}

impl PriorityClass {
    pub fn read(object: DynamicObject) -> Self {
        Self {
            value: field(&object.data["value"]).unwrap_or(0),
            never_preempts: object.data["preemptionPolicy"] == "Never",
            allow_preemption: allows_preemption(object.annotations()),
        }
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
