//! Makes the calls that carry out the scheduler's decisions, and say why a pod waits.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::Client;
use kube::api::{Patch, PatchParams, PostParams};
use kube::core::Request;
use serde_json::{Value, json};

use super::call::{self, send, stamp};
use super::claims;
use crate::kubernetes::devices::{ClaimChange, ClaimWrite};
use crate::kubernetes::objects::{QUEUE_ANNOTATION, SELECTED_NODE, STATED_CONDITION, unqualified};
use crate::kubernetes::state::{Action, Outcome, Write};
use crate::kubernetes::translate::PodCondition;
use crate::kubernetes::volumes::VolumeBinding;
use crate::spec::wording::printable;

/// A write is out of date whenever its object has just changed, and the watch is not far behind.
const PAUSE_AFTER_CONFLICT: Duration = Duration::from_millis(100);

pub fn log(write: &Write) {
    let pod = format!("{}/{}", write.namespace, write.name);
    let line = match &write.action {
        Action::Bind { node, queue, .. } => format!("bind {pod} to {node} in {queue}"),
        Action::Evict { why } => format!("evict {pod}: {why}"),
        Action::BindVolumes(_) => format!("ask for the volumes of {pod}"),
        Action::WriteClaim(ClaimWrite { change: ClaimChange::Deallocate, .. }) => {
            format!("deallocate the resource claim {pod}")
        }
        Action::WriteClaim(_) => format!("allocate or reserve the resource claim {pod}"),
        Action::SetCondition { condition, .. } => {
            format!("leave {pod} waiting: {}: {}", condition.reason, condition.message)
        }
    };
    tracing::info!("dry run: would {}", printable(&line));
}

pub async fn perform(client: &Client, write: &Write) -> Outcome {
    let Err(failure) = call::within_time(make_call(client, write)).await else {
        return Outcome::Done;
    };
    let kind = if matches!(write.action, Action::WriteClaim(_)) { "resource claim" } else { "pod" };
    failure.log(&format!("to the {kind} {}/{}", write.namespace, write.name));
    let message = failure.status().map(|status| status.message.clone()).unwrap_or_default();
    let pause = match write.action {
        Action::Evict { .. }
            if message.to_lowercase().replace(' ', "").contains("disruptionbudget") =>
        {
            return Outcome::Refused(message);
        }
        Action::SetCondition { .. } | Action::WriteClaim(_) if failure.is_outdated() => {
            PAUSE_AFTER_CONFLICT
        }
        _ => failure.pause(),
    };
    tokio::time::sleep(pause).await;
    failure.outcome()
}

async fn make_call(client: &Client, write: &Write) -> kube::Result<()> {
    let Write { namespace, name, uid, action } = write;
    let pods = Request::new(format!("/api/v1/namespaces/{namespace}/pods"));
    let create = |part, body: Value| {
        send(
            client,
            pods.create_subresource(part, name, &PostParams::default(), body.to_string().into()),
        )
    };
    match action {
        Action::Bind { node, queue, stated, .. } => {
            if let Some(stated) = stated {
                let condition = json!({
                    "type": STATED_CONDITION, "status": "True", "reason": "Stated", "message": stated,
                });
                let patch = Patch::Strategic(json!({
                    "metadata": { "uid": uid },
                    "status": { "conditions": [condition] },
                }));
                let call = pods.patch_subresource("status", name, &PatchParams::default(), &patch);
                send(client, call).await?;
            }
            let annotations = json!({ QUEUE_ANNOTATION: queue.as_str() });
            let binding = json!({
                "apiVersion": "v1",
                "kind": "Binding",
                "metadata": { "name": name, "uid": uid, "annotations": annotations },
                "target": { "kind": "Node", "name": node },
            });
            create("binding", binding).await?;
        }
        Action::Evict { .. } => {
            let eviction = json!({
                "apiVersion": "policy/v1",
                "kind": "Eviction",
                "metadata": { "name": name },
                "deleteOptions": { "preconditions": { "uid": uid } },
            });
            create("eviction", eviction).await?;
        }
        Action::BindVolumes(bindings) => {
            for binding in bindings {
                write_volume_binding(client, binding).await?;
            }
        }
        Action::WriteClaim(write) => claims::write(client, write).await?,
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
                condition["lastTransitionTime"] = stamp(Timestamp::now());
            }
            // With the version, it cannot land on a pod that has been bound meanwhile.
            let patch = Patch::Strategic(json!({
                "metadata": { "resourceVersion": version },
                "status": { "conditions": [condition], "nominatedNodeName": nominated },
            }));
            send(client, pods.patch_subresource("status", name, &PatchParams::default(), &patch))
                .await?;
        }
    }
    Ok(())
}

async fn write_volume_binding(client: &Client, binding: &VolumeBinding) -> kube::Result<()> {
    let (VolumeBinding::Existing { claim, .. } | VolumeBinding::New { claim, .. }) = binding;
    let (namespace, claim) = unqualified(claim);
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
    send(client, Request::new(path).patch(name, &PatchParams::default(), &Patch::Merge(patch)))
        .await
}
