//! Writes ResourceClaims.
//!
//! The API server compares a claim's opaque parameters byte by byte, and any write in JSON formats them anew, which it
//! refuses as a change. So a claim that has some is read and written back in protobuf. There, a message that is
//! appended to another is merged into it, and the claim's own bytes need not be understood.

use futures_util::AsyncReadExt;
use http::header::{ACCEPT, CONTENT_TYPE};
use kube::Client;
use kube::api::{Patch, PatchParams};
use kube::core::Request;
use kube::core::request::Error as RequestError;
use prost::Message;
use serde_json::{Value, json};

use super::call::send;
use crate::kubernetes::devices::{ClaimChange, ClaimWrite, Consumer};
use crate::kubernetes::objects::{CLAIM_FINALIZER, unqualified};

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

/// It comes before the envelope of each object in protobuf.
const MAGIC: &[u8] = b"k8s\0";

/// The `resource` of a pod in `reservedFor`.
const PODS: &str = "pods";

pub async fn write(client: &Client, write: &ClaimWrite) -> kube::Result<()> {
    let ClaimWrite { claim, version, change, has_parameters } = write;
    let (namespace, name) = unqualified(claim);
    let claims =
        Request::new(format!("/apis/resource.k8s.io/v1/namespaces/{namespace}/resourceclaims"));
    let path = format!("{}/{name}", claims.url_path);
    let metadata =
        |finalizers| Some(Metadata { resource_version: version.to_string(), finalizers });
    let params = PatchParams::default();
    let status = match change {
        ClaimChange::AddFinalizer if *has_parameters => {
            let addition =
                Addition { metadata: metadata(vec![CLAIM_FINALIZER.into()]), status: None };
            return append(client, &path, "", &addition).await;
        }
        ClaimChange::AddFinalizer => {
            let metadata = json!({ "resourceVersion": version, "finalizers": [CLAIM_FINALIZER] });
            let patch = Patch::Strategic(json!({ "metadata": metadata }));
            return send(client, claims.patch(name, &params, &patch)).await;
        }
        ClaimChange::Reserve { allocation: None, pods } if *has_parameters => {
            let status = Some(Status { reserved_for: pods.iter().map(Reference::to).collect() });
            let addition = Addition { metadata: metadata(Vec::new()), status };
            return append(client, &path, "/status", &addition).await;
        }
        ClaimChange::Reserve { allocation, pods } => {
            let entry =
                |pod: &Consumer| json!({ "resource": PODS, "name": pod.name, "uid": pod.uid });
            let mut status = json!({ "reservedFor": pods.iter().map(entry).collect::<Value>() });
            if let Some(allocation) = allocation {
                status["allocation"] = allocation.clone();
            }
            status
        }
        ClaimChange::Deallocate => {
            json!({ "allocation": null, "reservedFor": null, "devices": null })
        }
    };
    let patch = json!({ "metadata": { "resourceVersion": version }, "status": status });
    send(client, claims.patch_subresource("status", name, &params, &Patch::Strategic(patch))).await
}

/// The addition names the version that the write is for, so it fails if a later one was read.
async fn append(
    client: &Client,
    path: &str,
    subresource: &str,
    addition: &Addition,
) -> kube::Result<()> {
    let read = http::Request::get(path).header(ACCEPT, PROTOBUF).body(Vec::new());
    let mut stream = Box::pin(client.request_stream(read.map_err(kube::Error::HttpError)?).await?);
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).await.map_err(kube::Error::ReadEvents)?;
    let envelope = Envelope::decode(bytes.strip_prefix(MAGIC).unwrap_or(&bytes));
    let mut envelope = envelope.map_err(|error| kube::Error::Service(error.into()))?;
    envelope.raw.extend(addition.encode_to_vec());
    let body = [MAGIC, &envelope.encode_to_vec()].concat();
    let update = http::Request::put(format!("{path}{subresource}"))
        .header(CONTENT_TYPE, PROTOBUF)
        .body(body);
    send(client, update.map_err(RequestError::BuildRequest)).await
}

/// Kubernetes' `runtime.Unknown`.
#[derive(Message)]
struct Envelope {
    #[prost(bytes, tag = 1)]
    type_meta: Vec<u8>,
    #[prost(bytes, tag = 2)]
    raw: Vec<u8>,
}

/// The fields of a ResourceClaim that are added to.
#[derive(Message)]
struct Addition {
    #[prost(message, tag = 1)]
    metadata: Option<Metadata>,
    #[prost(message, tag = 3)]
    status: Option<Status>,
}

#[derive(Message)]
struct Metadata {
    #[prost(string, tag = 6)]
    resource_version: String,
    #[prost(string, repeated, tag = 14)]
    finalizers: Vec<String>,
}

#[derive(Message)]
struct Status {
    #[prost(message, repeated, tag = 2)]
    reserved_for: Vec<Reference>,
}

#[derive(Message)]
struct Reference {
    #[prost(string, tag = 3)]
    resource: String,
    #[prost(string, tag = 4)]
    name: String,
    #[prost(string, tag = 5)]
    uid: String,
}

impl Reference {
    fn to(pod: &Consumer) -> Self {
        Self { resource: PODS.into(), name: pod.name.to_string(), uid: pod.uid.to_string() }
    }
}
