//! The gang that a pod describes in its annotations.

use std::time::Duration;

use allotter_actors::model::Labels;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::amounts::{Quantities, rounded};
use super::marks::annotation;
use super::terms::{Affinity, SpreadTerm, Toleration};
use super::{Traits, Wants};
use crate::spec::GANG_TASKS_MAX;
use crate::spec::wording::quoted;

const TIMEOUT_DEFAULT: Duration = Duration::from_secs(900);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TaskGroups {
    pub groups: Vec<Group>,
    /// How long room is kept for members that do not come, and a soft gang waits to start whole.
    pub timeout: Duration,
    pub is_hard: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Group {
    pub name: String,
    pub min: u32,
    /// Of a pod that would stand in for a member.
    pub traits: Traits,
}

/// With its keys in lower case, since YuniKorn takes them in any.
#[derive(Deserialize)]
struct Written {
    name: String,
    minmember: u32,
    minresource: Quantities,
    labels: Option<Labels>,
    nodeselector: Option<Labels>,
    affinity: Option<Affinity>,
    tolerations: Option<Vec<Toleration>>,
    topologyspreadconstraints: Option<Vec<SpreadTerm>>,
}

impl TaskGroups {
    pub fn read(annotations: &Labels, namespace: &str) -> Option<Result<Self, String>> {
        let text = annotation(annotations, "task-groups")?;
        let parameters = annotation(annotations, "schedulingPolicyParameters");
        let parameter = |name: &str| {
            parameters?.split_whitespace().find_map(|one| one.strip_prefix(name)?.strip_prefix('='))
        };
        let seconds = parameter("placeholderTimeoutInSeconds").and_then(|text| text.parse().ok());
        let timeout = seconds.filter(|&s| s > 0).map_or(TIMEOUT_DEFAULT, Duration::from_secs);
        let is_hard = parameter("gangSchedulingStyle") == Some("Hard");
        Some(match groups(text, namespace) {
            Ok(groups) => Ok(Self { groups, timeout, is_hard }),
            Err(fault) => Err(format!("its task-groups annotation cannot be used: {fault}")),
        })
    }
}

fn groups(text: &str, namespace: &str) -> Result<Vec<Group>, String> {
    let listed: Vec<Map<String, Value>> = serde_json::from_str(text).map_err(|e| e.to_string())?;
    let (mut groups, mut members) = (Vec::<Group>::new(), 0);
    for fields in listed {
        let fields = fields.into_iter().map(|(key, value)| (key.to_lowercase(), value));
        let written: Written = serde_path_to_error::deserialize(Value::Object(fields.collect()))
            .map_err(|error| error.to_string())?;
        members += u64::from(written.minmember);
        if written.minmember == 0 {
            return Err(format!("the minMember of {} is 0", quoted(&written.name)));
        } else if members > GANG_TASKS_MAX {
            return Err(format!("a gang has at most {GANG_TASKS_MAX} members"));
        } else if groups.iter().any(|group| group.name == written.name) {
            return Err(format!("two groups are called {}", quoted(&written.name)));
        }
        let traits = Traits {
            namespace: namespace.into(),
            labels: written.labels.unwrap_or_default(),
            request: rounded(written.minresource),
            wants: Wants {
                node_selector: written.nodeselector.unwrap_or_default(),
                affinity: written.affinity.unwrap_or_default(),
                tolerations: written.tolerations.unwrap_or_default(),
                spread: written.topologyspreadconstraints.unwrap_or_default(),
            },
            ..Traits::default()
        };
        groups.push(Group { name: written.name, min: written.minmember, traits });
    }
    Ok(groups)
}
