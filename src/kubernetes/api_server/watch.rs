//! Lists and watches each kind of object, and passes on what is kept of it.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt::Debug;
use std::time::Duration;

use futures_util::StreamExt;
use kube::api::{ApiResource, GroupVersionKind, ObjectMeta};
use kube::core::DynamicResourceScope;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use miette::Report;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc::Sender;

use super::watch_health::{
    DEVICE_CLASSES, JOB_SETS, POD_GROUPS, RESOURCE_CLAIMS, RESOURCE_SLICES, VOLCANO_GROUPS,
    WatchHealth, is_not_installed,
};
use crate::kubernetes::host::FailingWatches;
use crate::kubernetes::interner::Interner;
use crate::kubernetes::objects::{
    AdmissionPolicy, Attachment, Change, Claim, CsiDriver, CsiNode, DeviceClass, DeviceUpdate,
    DisruptionBudget, Job, JobSet, Name, Namespace, Node, Pod, PodGroup, PriorityClass, RawObject,
    ResourceClaim, ResourceSlice, StorageCapacity, StorageClass, StorageUpdate, Update, Volume,
    qualified,
};
use crate::kubernetes::options::Options;

/// The wait after a failure doubles from the first to the second.
const PAUSE_MIN: Duration = Duration::from_millis(200);
const PAUSE_MAX: Duration = Duration::from_secs(5);

const PODS: &str = "pods";
const NODES: &str = "nodes";

#[derive(Debug)]
pub enum WatchEvent {
    /// What is known of this kind is out of date until it is `Listed`.
    Listing(&'static str),
    Listed(&'static str, Update),
    Changed(Update),
    /// A kind has been out of reach for too long, and another replica may do better.
    Unreadable(Report),
}

struct Watches<'a, I> {
    client: &'a Client,
    options: &'a Options,
    failing: &'a FailingWatches,
    inputs: &'a Sender<I>,
    started: HashSet<&'static str>,
}

/// Starts a watch of each kind. Returns the kinds, each of which is yet to be listed.
pub fn start<I: From<WatchEvent> + Send + 'static>(
    client: &Client,
    options: &Options,
    failing: &FailingWatches,
    inputs: &Sender<I>,
) -> HashSet<&'static str> {
    let mut all = Watches { client, options, failing, inputs, started: HashSet::new() };
    let (mut interner, names) = (Interner::default(), options.scheduler_names.clone());
    // Finished pods are watched too, since those that have succeeded count towards their gangs.
    all.add(("", "v1", PODS), "", move |pod| Pod::read(pod, &names, &mut interner), Update::Pods);
    all.add(("", "v1", NODES), "", Node::read, Update::Nodes);
    all.add(("", "v1", "namespaces"), "", Namespace::read, Update::Namespaces);
    all.add(("", "v1", "persistentvolumeclaims"), "", Claim::read, |it| {
        Update::Storage(StorageUpdate::Claims(it))
    });
    all.add(("", "v1", "persistentvolumes"), "", Volume::read, |it| {
        Update::Storage(StorageUpdate::Volumes(it))
    });
    all.add(("policy", "v1", "poddisruptionbudgets"), "", DisruptionBudget::read, Update::Budgets);
    let priorities = ("scheduling.k8s.io", "v1", "priorityclasses");
    all.add(priorities, "", PriorityClass::read, Update::PriorityClasses);
    all.add(("scheduling.x-k8s.io", "v1alpha1", POD_GROUPS), "", PodGroup::read, Update::PodGroups);
    let volcano = ("scheduling.volcano.sh", "v1beta1", VOLCANO_GROUPS);
    all.add(volcano, "", PodGroup::read, Update::VolcanoGroups);
    all.add(("batch", "v1", "jobs"), "", Job::read, Update::Jobs);
    all.add(("jobset.x-k8s.io", "v1alpha2", JOB_SETS), "", JobSet::read, Update::JobSets);
    let storage = |plural| ("storage.k8s.io", "v1", plural);
    all.add(storage("storageclasses"), "", StorageClass::read, |it| {
        Update::Storage(StorageUpdate::StorageClasses(it))
    });
    all.add(storage("csidrivers"), "", CsiDriver::read, |it| {
        Update::Storage(StorageUpdate::Drivers(it))
    });
    all.add(storage("csistoragecapacities"), "", StorageCapacity::read, |it| {
        Update::Storage(StorageUpdate::Capacities(it))
    });
    all.add(storage("csinodes"), "", CsiNode::read, |it| {
        Update::Storage(StorageUpdate::CsiNodes(it))
    });
    all.add(storage("volumeattachments"), "", Attachment::read, |it| {
        Update::Storage(StorageUpdate::Attachments(it))
    });
    let resource = |plural| ("resource.k8s.io", "v1", plural);
    let (mut descriptions, mut specs) = (Interner::default(), Interner::default());
    let read_slice = move |slice| ResourceSlice::read(slice, &mut descriptions);
    all.add(resource(RESOURCE_SLICES), "", read_slice, |it| {
        Update::Devices(DeviceUpdate::Slices(it))
    });
    all.add(resource(DEVICE_CLASSES), "", DeviceClass::read, |it| {
        Update::Devices(DeviceUpdate::Classes(it))
    });
    let read_claim = move |claim| ResourceClaim::read(claim, &mut specs);
    all.add(resource(RESOURCE_CLAIMS), "", read_claim, |it| {
        Update::Devices(DeviceUpdate::Claims(it))
    });
    if options.trust_user_annotation {
        let admission = |plural| ("admissionregistration.k8s.io", "v1", plural);
        let ours = &format!("metadata.name={}", AdmissionPolicy::NAME);
        let (policies, bindings) = (
            admission("validatingadmissionpolicies"),
            admission("validatingadmissionpolicybindings"),
        );
        all.add(policies, ours, AdmissionPolicy::read_policy, Update::Policies);
        all.add(bindings, ours, AdmissionPolicy::read_binding, Update::PolicyBindings);
    }
    all.started
}

impl<I: From<WatchEvent> + Send + 'static> Watches<'_, I> {
    /// `plural` has the group after a dot where two kinds would have the same.
    fn add<K, T: Send + 'static>(
        &mut self,
        (group, version, plural): (&str, &str, &'static str),
        fields: &str,
        mut read: impl FnMut(K) -> T + Send + 'static,
        update: fn(Change<T>) -> Update,
    ) where
        K: Resource<DynamicType = ApiResource> + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let (path, _) = plural.split_once('.').unwrap_or((plural, ""));
        let resource =
            ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, path), path);
        let field_selector = (!fields.is_empty()).then(|| fields.to_owned());
        let config = watcher::Config { field_selector, ..watcher::Config::default() };
        let mut events =
            watcher(Api::<K>::all_with(self.client.clone(), &resource), config).boxed();
        let inputs = self.inputs.clone();
        let (failing, options) = (self.failing.clone(), self.options);
        let mut health = WatchHealth::new(plural, failing, options.lease_duration);
        self.started.insert(plural);
        tokio::spawn(async move {
            let (mut listed, mut pause) = (Vec::new(), Duration::ZERO);
            let one = |name, object: Option<T>| {
                WatchEvent::Changed(update(Change::One(name, object.map(Box::new))))
            };
            loop {
                let event = match health.next(&mut events).await {
                    Ok(event) => event,
                    Err(report) => {
                        return drop(inputs.send(WatchEvent::Unreadable(report).into()).await);
                    }
                };
                let failed = event.is_err();
                let input = match event {
                    Ok(Event::Init) => {
                        listed.clear();
                        [PODS, NODES, RESOURCE_CLAIMS]
                            .contains(&plural)
                            .then_some(WatchEvent::Listing(plural))
                    }
                    Ok(Event::InitApply(object)) => {
                        listed.push((name_of(&object, plural), read(object)));
                        None
                    }
                    Ok(Event::InitDone) => {
                        pause = Duration::ZERO;
                        Some(WatchEvent::Listed(
                            plural,
                            update(Change::All(std::mem::take(&mut listed))),
                        ))
                    }
                    Ok(Event::Apply(object)) => {
                        pause = Duration::ZERO;
                        Some(one(name_of(&object, plural), Some(read(object))))
                    }
                    Ok(Event::Delete(object)) => Some(one(name_of(&object, plural), None)),
                    Err(error) if is_not_installed(plural, &error) => {
                        Some(WatchEvent::Listed(plural, update(Change::All(Vec::new()))))
                    }
                    Err(error) => {
                        tracing::warn!("cannot watch {plural}, and will try again: {error}");
                        None
                    }
                };
                if let Some(input) = input
                    && inputs.send(input.into()).await.is_err()
                {
                    return;
                }
                if failed {
                    pause = (2 * pause).clamp(PAUSE_MIN, PAUSE_MAX);
                    tokio::time::sleep(pause).await;
                }
            }
        });
    }
}

fn name_of(object: &impl Resource, plural: &str) -> Name {
    match &object.meta().namespace {
        _ if plural == PODS => object.meta().uid.as_deref().unwrap_or_default().into(),
        Some(namespace) => qualified(namespace, &object.name_any()),
        None => object.name_any().into(),
    }
}

impl<Spec, Status> Resource for RawObject<Spec, Status> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
