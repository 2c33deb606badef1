//! Makes the calls that change the cluster.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::Client;
use kube::api::{Patch, PatchParams, PostParams};
use kube::core::Request;
use serde_json::{Value, json};

use crate::kubernetes::objects::{QUEUE_ANNOTATION, SELECTED_NODE};
use crate::kubernetes::state::{Action, Outcome, Write};
use crate::kubernetes::translate::PodCondition;
use crate::kubernetes::volumes::VolumeBinding;
use crate::spec::wording::printable;

/// A call that takes longer may or may not have had its effect.
const CALL_TIME_MAX: Duration = Duration::from_secs(30);

/// A call that failed keeps its place among those in flight for so long, or for as long as the
/// server asks. That spares a server that is overloaded or down.
const PAUSE: Duration = Duration::from_secs(1);

/// A status is out of date whenever its pod has just changed, and the watch is not far behind.
const PAUSE_AFTER_CONFLICT: Duration = Duration::from_millis(100);

pub fn log(write: &Write) {
    let pod = format!("{}/{}", write.namespace, write.name);
    let line = match &write.action {
        Action::Bind { node, queue, .. } => format!("bind {pod} to {node} in {queue}"),
        Action::Evict { why } => format!("evict {pod}: {why}"),
        Action::BindVolumes(_) => format!("ask for the volumes of {pod}"),
        Action::SetCondition { condition, .. } => {
            format!("leave {pod} waiting: {}: {}", condition.reason, condition.message)
        }
    };
    tracing::info!("dry run: would {}", printable(&line));
}

pub async fn perform(client: &Client, write: &Write) -> Outcome {
    let answer = tokio::time::timeout(CALL_TIME_MAX, call(client, write)).await;
    let error = match answer.unwrap_or_else(|late| Err(kube::Error::Service(late.into()))) {
        Ok(()) => return Outcome::Done,
        Err(error) => error,
    };
    let status = if let kube::Error::Api(status) = &error { Some(status) } else { None };
    let code = status.map(|status| status.code);
    let is_eviction = matches!(write.action, Action::Evict { .. });
    let is_for_budget = status.is_some_and(|status| {
        is_eviction && status.message.to_lowercase().replace(' ', "").contains("disruptionbudget")
    });
    let is_outdated = matches!(code, Some(404 | 409));
    if !is_outdated {
        let Write { namespace, name, .. } = write;
        let error = error.to_string();
        tracing::warn!("a write for {namespace}/{name} failed: {}", printable(&error));
    }
    let asked = status.and_then(|status| status.details.as_ref()).map(|it| it.retry_after_seconds);
    let pause = match write.action {
        _ if is_for_budget => Duration::ZERO,
        Action::SetCondition { .. } if is_outdated => PAUSE_AFTER_CONFLICT,
        _ => Duration::from_secs(asked.unwrap_or(0).into()).clamp(PAUSE, CALL_TIME_MAX),
    };
    tokio::time::sleep(pause).await;
    match status {
        Some(status) if is_for_budget || matches!(status.code, 400 | 403 | 422) => {
            Outcome::Refused(status.message.clone())
        }
        _ if code == Some(429) => Outcome::Throttled,
        _ => Outcome::Unknown,
    }
}

async fn call(client: &Client, write: &Write) -> kube::Result<()> {
    let Write { namespace, name, uid, action } = write;
    let pods = Request::new(format!("/api/v1/namespaces/{namespace}/pods"));
    let create = |part, body: Value| {
        let request = pods.create_subresource(part, name, &PostParams::default(), bytes(&body));
        async { client.request_text(request.map_err(kube::Error::BuildRequest)?).await }
    };
    match action {
        Action::Bind { node, queue, .. } => {
            let annotations = json!({ QUEUE_ANNOTATION: queue.as_str() });
            let binding = json!({
                "apiVersion": "v1",
                "kind": "Binding",
                "metadata": { "name": name, "uid": uid, "annotations": annotations },
                "target": { "kind": "Node", "name": node },
            });
            create("binding", binding).await?;
        }
        Action::Evict { why } => {
            let eviction = json!({
                "apiVersion": "policy/v1",
                "kind": "Eviction",
                "metadata": { "name": name },
                "deleteOptions": { "preconditions": { "uid": uid } },
            });
            create("eviction", eviction).await?;
            write_event(client, write, ("Normal", "Preempted"), why).await;
        }
        Action::BindVolumes(bindings) => {
            for binding in bindings {
                write_volume_binding(client, binding).await?;
            }
        }
        Action::SetCondition {
            version,
            condition: PodCondition { reason, message },
            nominated,
            is_first,
        } => {
            let mut condition = json!({
                "type": "PodScheduled", "status": "False", "reason": reason, "message": message,
            });
            if *is_first {
                condition["lastTransitionTime"] = now();
            }
            // With the version, it cannot land on a pod that has been bound meanwhile.
            let patch = Patch::Strategic(json!({
                "metadata": { "resourceVersion": version },
                "status": { "conditions": [condition], "nominatedNodeName": nominated },
            }));
            let request = pods.patch_subresource("status", name, &PatchParams::default(), &patch);
            client.request_text(request.map_err(kube::Error::BuildRequest)?).await?;
            write_event(client, write, ("Warning", "FailedScheduling"), message).await;
        }
    }
    Ok(())
}

async fn write_volume_binding(client: &Client, binding: &VolumeBinding) -> kube::Result<()> {
    let (VolumeBinding::Existing { claim, .. } | VolumeBinding::New { claim, .. }) = binding;
    let (namespace, claim) = claim.split_once('/').expect("a claim's name has its namespace");
    let (path, name, patch) = match binding {
        VolumeBinding::Existing { volume, version, claim_uid, .. } => {
            let annotations = json!({ "pv.kubernetes.io/bound-by-controller": "yes" });
            let patch = json!({
                "metadata": { "resourceVersion": version, "annotations": annotations },
                "spec": { "claimRef": {
                    "apiVersion": "v1", "kind": "PersistentVolumeClaim",
                    "namespace": namespace, "name": claim, "uid": claim_uid,
                } },
            });
            ("/api/v1/persistentvolumes".into(), &**volume, patch)
        }
        VolumeBinding::New { version, node, .. } => {
            let annotations = json!({ SELECTED_NODE: node });
            let patch =
                json!({ "metadata": { "resourceVersion": version, "annotations": annotations } });
            (format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims"), claim, patch)
        }
    };
    let request = Request::new(path).patch(name, &PatchParams::default(), &Patch::Merge(patch));
    client.request_text(request.map_err(kube::Error::BuildRequest)?).await.map(drop)
}

/// A failure is only logged, since the write that the Event reports must not be repeated for it.
async fn write_event(client: &Client, write: &Write, (kind, reason): (&str, &str), message: &str) {
    let Write { namespace, name, uid, .. } = write;
    let event = json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": { "generateName": format!("{name}-") },
        "involvedObject": {
            "apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": uid,
        },
        "type": kind,
        "reason": reason,
        "message": message,
        "source": { "component": "allotter" },
        "firstTimestamp": now(),
        "lastTimestamp": now(),
        "count": 1,
    });
    let events = Request::new(format!("/api/v1/namespaces/{namespace}/events"));
    if let Ok(request) = events.create(&PostParams::default(), bytes(&event))
        && let Err(error) = client.request_text(request).await
    {
        tracing::warn!("cannot write an Event for {namespace}/{name}: {error}");
    }
}

fn bytes(body: &Value) -> Vec<u8> {
    body.to_string().into_bytes()
}

fn now() -> Value {
    format!("{:.0}", Timestamp::now()).into()
}
