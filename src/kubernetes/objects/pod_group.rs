//! The PodGroups of the coscheduling plug-in and of Volcano.

use std::collections::BTreeMap;

use allotter_actors::model::RESOURCES_MAX;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::Deserialize;
use serde_json::Value;

use super::amounts::{Amounts, Quantities, rounded};
use super::grouping::unread;
use super::{TopologyRequest, field};

/// The fields of either kind that bear on a gang or a topology, and are not read.
const UNREAD_FIELDS: [&str; 3] = ["networkTopology", "subGroupPolicy", "scheduleTimeoutSeconds"];

const ROLES_MAX: usize = 256;

#[derive(Debug, PartialEq)]
pub struct PodGroup {
    pub uid: String,
    pub terms: PodGroupTerms,
    pub status: GroupStatus,
}

#[derive(Debug, PartialEq)]
pub struct PodGroupTerms {
    pub minimum: Result<Minimum, String>,
    /// The last part of a queue's path.
    pub queue: Option<String>,
    pub priority_class: Option<String>,
    pub topology: TopologyRequest,
    /// See [`Grouping::ignored`](super::Grouping::ignored).
    pub ignored: Vec<String>,
}

/// What a gang needs before any of its pods is bound.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Minimum {
    pub members: u32,
    /// How many of the members must have each role.
    pub roles: BTreeMap<String, u32>,
    /// What the pods ask for together, with those that are made only once the first ones run.
    pub resources: Amounts,
}

/// The status of a Volcano PodGroup.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct GroupStatus {
    pub phase: String,
    pub running: u32,
    pub succeeded: u32,
    pub failed: u32,
    pub conditions: Vec<GroupCondition>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct GroupCondition {
    pub r#type: String,
    pub reason: String,
    pub message: String,
}

impl PodGroup {
    pub fn read(object: DynamicObject) -> Self {
        let spec = &object.data["spec"];
        let text = |name| field::<String>(&spec[name]).filter(|value| !value.is_empty());
        let mut ignored = unread(object.annotations().keys());
        for name in UNREAD_FIELDS.into_iter().filter(|&name| !spec[name].is_null()) {
            ignored.push(format!("Allotter does not read the {name} of its PodGroup"));
        }
        let terms = PodGroupTerms {
            minimum: Minimum::read(spec),
            queue: text("queue"),
            priority_class: text("priorityClassName"),
            topology: TopologyRequest::read(object.annotations()),
            ignored,
        };
        let status = field(&object.data["status"]).unwrap_or_default();
        Self { uid: object.uid().unwrap_or_default(), terms, status }
    }
}

impl Minimum {
    pub fn of(members: u32) -> Self {
        Self { members, ..Self::default() }
    }

    fn read(spec: &Value) -> Result<Self, String> {
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Raw {
            min_member: Option<u32>,
            min_task_member: Option<BTreeMap<String, u32>>,
            min_resources: Option<Quantities>,
        }
        let raw: Option<Raw> = serde_path_to_error::deserialize(spec).map_err(|e| e.to_string())?;
        let raw = raw.unwrap_or_default();
        let members = raw.min_member.unwrap_or(0);
        let mut roles = raw.min_task_member.unwrap_or_default();
        // Volcano also leaves the roles out then.
        if roles.values().map(|&min| u64::from(min)).sum::<u64>() > u64::from(members) {
            roles.clear();
        }
        let resources = rounded(requests_in(raw.min_resources.unwrap_or_default()));
        roles.retain(|_, min| *min > 0);
        if resources.len() > RESOURCES_MAX || roles.len() > ROLES_MAX {
            return Err(format!(
                "it lists more than {RESOURCES_MAX} resources or {ROLES_MAX} roles"
            ));
        }
        Ok(Self { members, roles, resources })
    }
}

/// Volcano's own controllers write `minResources` with the keys of a ResourceQuota.
fn requests_in(quantities: Quantities) -> Quantities {
    let mut requests = Quantities::new();
    for (key, amount) in quantities {
        if !key.starts_with("limits.") && !key.starts_with("count/") {
            let name = key.strip_prefix("requests.").unwrap_or(&key);
            let known = requests.entry(name.into()).or_default();
            *known = amount.max(*known);
        }
    }
    requests
}
