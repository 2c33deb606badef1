//! The gang that a pod describes in its annotations.

use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::Labels;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::amounts::{Quantities, rounded};
use super::metadata::annotation;
use super::terms::{Affinity, SpreadTerm, Toleration};
use super::{PodConstraints, PodTemplate};
use crate::spec::GANG_TASKS_MAX;
use crate::spec::wording::quoted;

/// How long a gang keeps room for members that do not come, unless it says otherwise.
pub const PLACEHOLDER_TIMEOUT: Duration = Duration::from_secs(900);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TaskGroups {
    pub groups: Vec<TaskGroup>,
    /// How long placeholders wait for their pods, and a soft gang waits to start whole.
    pub timeout: Duration,
    pub is_hard: bool,
    /// See [`Grouping::ignored`](super::Grouping::ignored).
    pub ignored: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TaskGroup {
    pub name: String,
    pub min: u32,
    /// The template of the group's placeholders.
    pub template: Arc<PodTemplate>,
}

/// A group as the annotation has it, with its keys in lower case: YuniKorn takes them in any case.
#[derive(Deserialize)]
struct RawTaskGroup {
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
        let (mut timeout, mut is_hard, mut ignored) = (PLACEHOLDER_TIMEOUT, false, Vec::new());
        let parameters = annotation(annotations, "schedulingPolicyParameters");
        for parameter in parameters.iter().flat_map(|all| all.split_whitespace()) {
            match parameter.split_once('=') {
                Some(("gangSchedulingStyle", style @ ("Hard" | "Soft"))) => {
                    is_hard = style == "Hard"
                }
                Some(("placeholderTimeoutInSeconds", seconds))
                    if let Ok(seconds @ 1..) = seconds.parse() =>
                {
                    timeout = Duration::from_secs(seconds);
                }
                _ => ignored.push(format!(
                    "the scheduling policy parameter {} is not understood",
                    quoted(parameter)
                )),
            }
        }
        Some(match groups(text, namespace) {
            Ok(groups) => Ok(Self { groups, timeout, is_hard, ignored }),
            Err(fault) => Err(format!("its task-groups annotation cannot be used: {fault}")),
        })
    }
}

fn groups(text: &str, namespace: &str) -> Result<Vec<TaskGroup>, String> {
    let listed: Vec<Map<String, Value>> = serde_json::from_str(text).map_err(|e| e.to_string())?;
    let (mut groups, mut members) = (Vec::<TaskGroup>::new(), 0);
    for fields in listed {
        let fields = fields.into_iter().map(|(key, value)| (key.to_lowercase(), value));
        let raw: RawTaskGroup = serde_path_to_error::deserialize(Value::Object(fields.collect()))
            .map_err(|error| error.to_string())?;
        members += u64::from(raw.minmember);
        if raw.minmember == 0 {
            return Err(format!("the minMember of {} is 0", quoted(&raw.name)));
        } else if members > GANG_TASKS_MAX {
            return Err(format!("a gang has at most {GANG_TASKS_MAX} members"));
        } else if groups.iter().any(|group| group.name == raw.name) {
            return Err(format!("two groups are called {}", quoted(&raw.name)));
        }
        let template = PodTemplate {
            namespace: namespace.into(),
            is_ours: true,
            labels: raw.labels.unwrap_or_default(),
            request: rounded(raw.minresource),
            constraints: PodConstraints {
                node_selector: raw.nodeselector.unwrap_or_default(),
                affinity: raw.affinity.unwrap_or_default(),
                tolerations: raw.tolerations.unwrap_or_default(),
                spread: raw.topologyspreadconstraints.unwrap_or_default(),
            },
            ..PodTemplate::default()
        };
        groups.push(TaskGroup { name: raw.name, min: raw.minmember, template: template.into() });
    }
    Ok(groups)
}
