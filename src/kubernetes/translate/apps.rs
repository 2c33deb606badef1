//! The app and the gang that a pod belongs to.

use std::sync::Arc;

use allotter_actors::model::{AppRequest, Identity, NAMESPACE_TAG, QueuePath};

use super::conditions::{PodCondition, REJECTED};
use super::identity;
use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::objects::{Name, Pod, qualified};
use crate::kubernetes::options::{OTHERS_QUEUE, RECOVERY_QUEUE, system_identity};
use crate::spec::names;

/// A longer app id is cut in the app's name.
const ID_LENGTH_MAX: usize = 128;

/// What the pods of one app have in common. An app never spans namespaces, nor users but in a gang.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AppKey {
    /// `None` for an app of a reserved queue whose pods count towards no namespace's quota.
    namespace: Option<String>,
    id: Option<String>,
    queue: Option<QueuePath>,
    parent_queue: Option<String>,
    owner: Arc<Identity>,
    priority: i32,
    never_preempts: bool,
    /// Set for an app that has only this gang's pods.
    gang: Option<GangKey>,
}

impl AppKey {
    pub fn of(pod: &Pod, cache: &ClusterCache) -> Result<Self, PodCondition> {
        let template = &pod.template;
        let queue = template.scheduling.queue.as_deref().map(names::queue_path);
        // A running pod must not escape its queue's quota by being given an invalid queue name.
        let queue = queue.filter(|path| path.is_ok() || pod.node.is_none());
        let queue = queue.transpose().map_err(|error| {
            PodCondition::new(REJECTED, format!("its queue has no valid name: {}", error.message))
        })?;
        let namespace = cache.namespaces.get(&*template.namespace);
        Ok(Self {
            namespace: Some(template.namespace.clone()),
            id: app_id(pod),
            queue,
            parent_queue: namespace.and_then(|namespace| namespace.parent_queue.clone()),
            owner: identity::owner(pod, cache)?.into(),
            priority: template.priority,
            never_preempts: template.never_preempts,
            gang: None,
        })
    }

    /// The key of the app that holds a running pod in one of the reserved queues.
    pub fn system(pod: &Pod, cache: &ClusterCache) -> Self {
        let queue = if pod.template.is_ours { RECOVERY_QUEUE } else { OTHERS_QUEUE };
        Self {
            namespace: bounding_namespace(pod, cache).map(String::from),
            id: queue.rsplit('.').next().map(String::from),
            queue: Some(QueuePath::new(queue)),
            parent_queue: None,
            owner: system_identity(),
            priority: 0,
            never_preempts: true,
            gang: None,
        }
    }

    pub fn is_system(&self) -> bool {
        self.owner.is_system()
    }

    /// Whether it is a system key from before the pod's namespace gained or lost its quota.
    pub fn is_outdated_for(&self, pod: &Pod, cache: &ClusterCache) -> bool {
        self.is_system() && self.namespace.as_deref() != bounding_namespace(pod, cache)
    }

    pub fn has_id(&self) -> bool {
        self.id.is_some()
    }

    pub fn is_of_gang(&self) -> bool {
        self.gang.is_some()
    }

    pub fn queue(&self) -> Option<&QueuePath> {
        self.queue.as_ref()
    }

    pub fn owner(&self) -> &Arc<Identity> {
        &self.owner
    }

    pub fn for_gang(self, gang: GangKey) -> Self {
        Self { gang: Some(gang), ..self }
    }

    pub fn without_queue(&self) -> Self {
        Self { queue: None, ..self.clone() }
    }

    /// `namespace:id`, in the characters that an app's name may have.
    pub fn name(&self) -> String {
        let id = self.id.as_deref().unwrap_or("autogen").chars().take(ID_LENGTH_MAX);
        let plain = |c: char| if c.is_ascii_alphanumeric() || "-.".contains(c) { c } else { '_' };
        format!(
            "{}:{}",
            self.namespace.as_deref().unwrap_or("kubernetes"),
            id.map(plain).collect::<String>()
        )
    }

    pub fn request(&self, name: Name) -> AppRequest {
        let namespace = self.namespace.clone().map(|name| (NAMESPACE_TAG.into(), name));
        let parent = self.parent_queue.clone().map(|queue| ("namespace.parentqueue".into(), queue));
        AppRequest {
            queue: self.queue.clone(),
            priority: self.priority,
            never_preempts: self.never_preempts,
            tags: namespace.into_iter().chain(parent).collect(),
            ..AppRequest::new(name, Arc::clone(&self.owner), Vec::new())
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum GangKey {
    /// YuniKorn's task groups, by `namespace/app-id`.
    TaskGroups(Name),
    /// A PodGroup, by `namespace/name`.
    PodGroup(Name),
}

impl GangKey {
    pub fn of(pod: &Pod) -> Option<Self> {
        let template = &pod.template;
        if !template.is_ours || pod.is_gated || pod.is_terminating {
            None
        } else if template.task_groups.is_some() || template.scheduling.task_group.is_some() {
            Some(Self::TaskGroups(qualified(&template.namespace, &app_id(pod).unwrap_or_default())))
        } else {
            let group = template.scheduling.pod_group.as_ref()?;
            Some(Self::PodGroup(qualified(&template.namespace, group)))
        }
    }
}

/// The pod's namespace, if that has a quota which the pod counts towards. A quota that cannot be read
/// is taken as one, so that a typing error moves no pod.
fn bounding_namespace<'a>(pod: &'a Pod, cache: &ClusterCache) -> Option<&'a str> {
    let name = pod.template.namespace.as_str();
    let has_none =
        cache.namespaces.get(name)?.quota.as_ref().is_ok_and(|quota| quota.max.is_empty());
    (pod.template.is_ours && !has_none).then_some(name)
}

fn app_id(pod: &Pod) -> Option<String> {
    let scheduling = &pod.template.scheduling;
    let id = scheduling.app.as_ref().or(scheduling.pod_group.as_ref())?;
    let unique = id.strip_suffix("-uniqueautogen").map(|stem| format!("{stem}-{}", pod.uid));
    Some(unique.unwrap_or_else(|| id.clone()))
}
