//! Makes the calls that write Events, the status of PodGroups, and hints for autoscalers.

use allotter_actors::model::Time;
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::core::Request;
use serde_json::{Map, Value, json};

use super::call::{self, send, stamp};
use crate::kubernetes::objects::unqualified;
use crate::kubernetes::objects::{GroupCondition, GroupStatus};
use crate::kubernetes::state::{EventKind, Notice, Outcome, PlaceholderAction, PodEvent};
use crate::kubernetes::translate::conditions::UNSCHEDULABLE;

/// A dry run has logged the other Events as the writes that they report.
pub fn log(notice: &Notice) {
    if let Notice::Event(PodEvent { namespace, name, kind: EventKind::Ignored, message, .. }) =
        notice
    {
        tracing::info!("dry run: would warn {namespace}/{name}: {message}");
    }
}

pub async fn perform(client: &Client, notice: &Notice) -> Outcome {
    let Err(failure) = call::within_time(make_call(client, notice)).await else {
        return Outcome::Done;
    };
    let subject = match notice {
        Notice::Event(PodEvent { namespace, name, .. }) => {
            format!("an Event for {namespace}/{name}")
        }
        Notice::GroupStatus { group, .. } => format!("the status of the PodGroup {group}"),
        Notice::AnnotateNode { node, .. } => format!("the annotations of the node {node}"),
        Notice::Placeholder { namespace, name, .. } => {
            format!("the placeholder pod {namespace}/{name}")
        }
    };
    failure.log(&subject);
    // The pacer leaves a pause for each object, so only an overloaded server needs one here.
    if !failure.is_outdated() && !matches!(failure.outcome(), Outcome::Refused(_)) {
        tokio::time::sleep(failure.pause()).await;
    }
    failure.outcome()
}

async fn make_call(client: &Client, notice: &Notice) -> kube::Result<()> {
    let merge = |path: String, name: &str, patch: Value| {
        send(client, Request::new(path).patch(name, &PatchParams::default(), &Patch::Merge(patch)))
    };
    match notice {
        Notice::Event(event) => {
            let events = Request::new(format!("/api/v1/namespaces/{}/events", event.namespace));
            send(
                client,
                events.create(&PostParams::default(), event_body(event).to_string().into()),
            )
            .await
        }
        Notice::GroupStatus { group, uid, status } => {
            let (namespace, name) = unqualified(group);
            let path =
                format!("/apis/scheduling.volcano.sh/v1beta1/namespaces/{namespace}/podgroups");
            merge(path, name, json!({ "metadata": { "uid": uid }, "status": status_body(status) }))
                .await
        }
        Notice::AnnotateNode { node, annotations } => {
            let annotations: Map<_, _> =
                annotations.iter().map(|(key, value)| (key.clone(), json!(value))).collect();
            merge(
                "/api/v1/nodes".into(),
                node,
                json!({ "metadata": { "annotations": annotations } }),
            )
            .await
        }
        Notice::Placeholder { namespace, name, action } => {
            let pods = Request::new(format!("/api/v1/namespaces/{namespace}/pods"));
            let PlaceholderAction::Show { new, node } = action else {
                return send(client, pods.delete(name, &DeleteParams::default())).await;
            };
            if let Some(pod) = new {
                let mut manifest = pod.manifest.clone();
                manifest["metadata"]["name"] = json!(name);
                send(client, pods.create(&PostParams::default(), manifest.to_string().into()))
                    .await?;
            }
            let condition = json!({
                "type": "PodScheduled", "status": "False", "reason": UNSCHEDULABLE,
                "message": "it stands for a member of a gang that does not exist yet",
                "lastTransitionTime": stamp(Timestamp::now()),
            });
            let status =
                json!({ "status": { "conditions": [condition], "nominatedNodeName": node } });
            let patch = Patch::Strategic(status);
            send(client, pods.patch_subresource("status", name, &PatchParams::default(), &patch))
                .await
        }
    }
}

fn event_body(PodEvent { namespace, name, uid, kind, message, time }: &PodEvent) -> Value {
    let (severity, reason) = match kind {
        EventKind::Scheduled => ("Normal", "Scheduled"),
        EventKind::Preempted => ("Normal", "Preempted"),
        EventKind::FailedScheduling => ("Warning", "FailedScheduling"),
        EventKind::Ignored => ("Warning", "SchedulingRequestIgnored"),
    };
    let own_name =
        format!("{uid}.{:x}.{}", time.since(Time::ZERO).as_nanos(), reason.to_lowercase());
    let time = stamp(Timestamp::UNIX_EPOCH + (time.since(Time::ZERO)));
    json!({
        "apiVersion": "v1",
        "kind": "Event",
        // A call that is repeated thus makes no second Event.
        "metadata": { "name": own_name },
        "involvedObject": {
            "apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": uid,
        },
        "type": severity,
        "reason": reason,
        "message": message,
        "source": { "component": "allotter" },
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    })
}

fn status_body(
    GroupStatus { phase, running, succeeded, failed, conditions }: &GroupStatus,
) -> Value {
    let condition = |GroupCondition { r#type: kind, reason, message }: &GroupCondition| {
        let now = stamp(Timestamp::now());
        json!({ "type": kind, "status": "True", "reason": reason, "message": message, "lastTransitionTime": now })
    };
    let conditions: Vec<_> = conditions.iter().map(condition).collect();
    json!({
        "phase": phase, "running": running, "succeeded": succeeded, "failed": failed,
        "conditions": conditions,
    })
}
