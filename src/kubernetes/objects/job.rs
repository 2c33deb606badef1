//! Jobs and JobSets, of which only the size of their gang and a Job's deadline are kept.

use std::time::Duration;

use allotter_actors::model::{Labels, Time};
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::Deserialize;

use super::grouping::{GANG_ANNOTATION, JobSetPart, gang_size, unread};
use super::{DELAY_ANNOTATION, RawObject, TopologyRequest, field, opportunistic, seconds, time};
use crate::spec::GANG_TASKS_MAX;
use crate::spec::wording::quoted;

/// Volcano reads a Job's minimum from this.
const VOLCANO_ANNOTATION: &str = "scheduling.volcano.sh/group-min-member";

const EXCLUSIVE_ANNOTATION: &str = "alpha.jobset.sigs.k8s.io/exclusive-topology";

/// No other controller is known to enforce a Job's deadline.
const JOB_CONTROLLER: &str = "kubernetes.io/job-controller";

#[derive(Debug, PartialEq)]
pub struct Job {
    pub uid: String,
    pub terms: JobTerms,
    /// How many pods it runs at once when it begins.
    pub width: u32,
    /// How many it runs at once now, which is fewer near its end.
    pub width_left: u32,
    pub job_set: Option<JobSetPart>,
    pub deadline: Option<JobDeadline>,
}

/// A Job's `activeDeadlineSeconds`, after which its controller deletes its pods.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct JobDeadline {
    pub length: Duration,
    /// `None` until the controller has recorded the Job's start, or its resumption.
    pub since: Option<Time>,
}

#[derive(Debug, PartialEq)]
pub struct JobSet {
    pub terms: JobTerms,
    pub parts: Vec<ReplicatedJob>,
    /// Whether some of its Jobs are made only once others run, so that they cannot start together.
    pub is_ordered: bool,
}

#[derive(Debug, PartialEq)]
pub struct ReplicatedJob {
    pub name: String,
    pub replicas: u32,
    /// How many pods each of its Jobs runs at once.
    pub width: u32,
}

/// What the annotations of a Job or a JobSet ask for.
#[derive(Debug, PartialEq)]
pub struct JobTerms {
    pub gang: Result<Option<GangSize>, String>,
    pub topology: TopologyRequest,
    /// See [`Grouping::ignored`](super::Grouping::ignored).
    pub ignored: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GangSize {
    /// All the pods that run at once.
    All,
    AtLeast(u32),
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    active_deadline_seconds: Option<i64>,
    suspend: Option<bool>,
    managed_by: Option<String>,
    parallelism: Option<u32>,
    completions: Option<u32>,
    template: Template,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Template {
    metadata: Option<TemplateMetadata>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct TemplateMetadata {
    annotations: Labels,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    succeeded: u32,
    /// Such as `1,3-5`. These are not run again.
    failed_indexes: String,
    start_time: Option<meta::Time>,
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

impl Job {
    pub fn read(RawObject { metadata, spec, status }: RawObject<Spec, Status>) -> Self {
        let annotations = metadata.annotations.unwrap_or_default();
        let of_pods = spec.template.metadata.as_ref().map(|it| &it.annotations);
        let asked = [GANG_ANNOTATION, VOLCANO_ANNOTATION].map(|key| (key, annotations.get(key)));
        let by_template = (GANG_ANNOTATION, of_pods.and_then(|it| it.get(GANG_ANNOTATION)));
        let mut asked = asked.into_iter().chain([by_template]);
        let mut terms = JobTerms {
            gang: gang(asked.find_map(|(key, text)| Some((key, text?)))),
            topology: TopologyRequest::read(&annotations),
            ignored: unread(annotations.keys().filter(|key| *key != VOLCANO_ANNOTATION)),
        };
        for key in [DELAY_ANNOTATION, opportunistic::ANNOTATION] {
            if annotations.contains_key(key) && of_pods.is_none_or(|it| !it.contains_key(key)) {
                terms
                    .ignored
                    .push(format!("{key} has no effect on a Job: put it in the pod template"));
            }
        }
        let done = status.succeeded.saturating_add(count_indexes(&status.failed_indexes));
        let (labels, namespace) = (metadata.labels.unwrap_or_default(), metadata.namespace);
        Self {
            uid: metadata.uid.unwrap_or_default(),
            terms,
            width: spec.width_after(0),
            width_left: spec.width_after(done),
            job_set: JobSetPart::read(&labels, &namespace.unwrap_or_default()),
            deadline: spec.deadline(&status),
        }
    }
}

impl Spec {
    fn deadline(&self, status: &Status) -> Option<JobDeadline> {
        let is_enforced = self.suspend != Some(true)
            && self.managed_by.as_ref().is_none_or(|name| name == JOB_CONTROLLER);
        let length = seconds(self.active_deadline_seconds.filter(|_| is_enforced)?);
        // Until the controller has seen a resumption, `startTime` may be that of the last run.
        let was_suspended =
            status.conditions.iter().any(|it| it.r#type == "Suspended" && it.status == "True");
        let start = status.start_time.as_ref().filter(|_| !was_suspended);
        Some(JobDeadline { length, since: start.map(|start| time(Some(start))) })
    }

    /// A Job with no `completions` replaces no pod that has succeeded.
    fn width_after(&self, done: u32) -> u32 {
        let parallelism = self.parallelism.unwrap_or(1);
        parallelism.min(self.completions.unwrap_or(parallelism).saturating_sub(done))
    }
}

impl JobSet {
    pub fn read(object: DynamicObject) -> Self {
        let (annotations, spec) = (object.annotations(), &object.data["spec"]);
        let mut terms = JobTerms {
            gang: gang(annotations.get(GANG_ANNOTATION).map(|text| (GANG_ANNOTATION, text))),
            topology: TopologyRequest::read(annotations),
            ignored: unread(annotations.keys()),
        };
        let mut is_ordered = spec["startupPolicy"]["startupPolicyOrder"] == "InOrder";
        let mut is_exclusive = annotations.contains_key(EXCLUSIVE_ANNOTATION);
        let mut parts = Vec::new();
        for part in spec["replicatedJobs"].as_array().into_iter().flatten() {
            is_ordered |= part["dependsOn"].as_array().is_some_and(|others| !others.is_empty());
            is_exclusive |=
                !part["template"]["metadata"]["annotations"][EXCLUSIVE_ANNOTATION].is_null();
            parts.push(ReplicatedJob {
                name: field(&part["name"]).unwrap_or_default(),
                replicas: field(&part["replicas"]).unwrap_or(1),
                width: field::<Spec>(&part["template"]["spec"]).unwrap_or_default().width_after(0),
            });
        }
        if is_exclusive && terms.gang != Ok(None) {
            terms.gang = Ok(None);
            let why = "each Job gets its other pods only once its first has a node";
            terms
                .ignored
                .push(format!("its JobSet is no gang: with {EXCLUSIVE_ANNOTATION}, {why}"));
        }
        Self { terms, parts, is_ordered }
    }
}

impl GangSize {
    /// The minimum of a workload that runs `width` pods at once.
    pub fn of(self, width: u32) -> u32 {
        match self {
            Self::All => width,
            Self::AtLeast(min) => min.min(width),
        }
    }
}

fn gang(annotation: Option<(&str, &String)>) -> Result<Option<GangSize>, String> {
    let Some((key, text)) = annotation else { return Ok(None) };
    match text.trim().to_ascii_lowercase().as_str() {
        "true" => Ok(Some(GangSize::All)),
        "false" | "" => Ok(None),
        number => gang_size(number).map(|min| Some(GangSize::AtLeast(min))).ok_or_else(|| {
            let wanted = format!("true, false or a number up to {GANG_TASKS_MAX}");
            format!("{key} is {}, and not {wanted}", quoted(text))
        }),
    }
}

fn count_indexes(list: &str) -> u32 {
    let count = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)?.checked_add(1)
    };
    list.split(',').filter_map(count).fold(0, u32::saturating_add)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn widths(spec: serde_json::Value, status: serde_json::Value) -> (u32, u32) {
        let raw = json!({ "metadata": {}, "spec": spec, "status": status });
        let job = Job::read(serde_json::from_value(raw).unwrap());
        (job.width, job.width_left)
    }

    #[test]
    fn a_deadline_counts_from_the_last_resumption_and_only_where_it_is_enforced() {
        let read = |more: (&str, serde_json::Value), suspended: &str| {
            let spec = json!({ "activeDeadlineSeconds": 60, more.0: more.1 });
            let conditions = json!([{ "type": "Suspended", "status": suspended }]);
            let status = json!({ "startTime": "1970-01-01T00:00:10Z", "conditions": conditions });
            let raw = json!({ "metadata": {}, "spec": spec, "status": status });
            Job::read(serde_json::from_value(raw).unwrap()).deadline
        };
        let counted = |since| Some(JobDeadline { length: seconds(60), since });
        assert_eq!(read(("suspend", json!(true)), "False"), None);
        assert_eq!(read(("suspend", json!(false)), "True"), counted(None));
        assert_eq!(
            read(("suspend", json!(false)), "False"),
            counted(Some(Time::ZERO + seconds(10)))
        );
        assert_eq!(read(("managedBy", json!("example.com/other")), "False"), None);
    }

    #[test]
    fn a_job_runs_fewer_pods_at_once_near_its_end() {
        let indexed = json!({ "parallelism": 4, "completions": 10 });
        assert_eq!(widths(indexed.clone(), json!({ "succeeded": 4 })), (4, 4));
        assert_eq!(widths(indexed.clone(), json!({ "succeeded": 8 })), (4, 2));
        assert_eq!(widths(indexed, json!({ "succeeded": 3, "failedIndexes": "1,3-5" })), (4, 3));
        assert_eq!(widths(json!({ "parallelism": 4 }), json!({ "succeeded": 1 })), (4, 3));
        assert_eq!(widths(json!({ "parallelism": 4, "completions": 2 }), json!({})), (2, 2));
    }
}
