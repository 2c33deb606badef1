//! The app that a pod belongs to.

use std::sync::Arc;

use allotter_actors::model::{AppRequest, Identity, NAMESPACE_TAG, QueuePath, SHORT_QUEUE_TAG};

use super::conditions::{PodCondition, REJECTED};
use super::gangs::GangKey;
use super::identity;
use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::objects::{CRITICAL_PRIORITY, Name, Pod};
use crate::kubernetes::options::{OTHERS_QUEUE, RECOVERY_QUEUE, system_identity};
use crate::spec::names;

/// A longer app id is cut in the app's name.
const ID_LENGTH_MAX: usize = 128;

/// The queue of a PodGroup that names none.
const VOLCANO_DEFAULT_QUEUE: &str = "default";

/// What the pods of one app have in common. An app never spans namespaces, nor users but in a gang.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AppKey {
    /// `None` for an app of a reserved queue whose pods count towards no namespace's quota.
    namespace: Option<String>,
    id: Option<String>,
    queue: Option<QueuePath>,
    /// The queue is named as Volcano does, by the last part of its path.
    is_short_name: bool,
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
        let terms = cache.pod_group_of(template).map(|group| &group.terms);
        let named = template.scheduling.queue.as_deref();
        let of_group = terms.and_then(|terms| terms.queue.as_deref());
        let mut of_volcano = of_group.into_iter().chain(template.grouping.volcano_queue.as_deref());
        let short_name = of_volcano.find(|&name| name != VOLCANO_DEFAULT_QUEUE && named.is_none());
        let queue = named.or(short_name).map(names::queue_path);
        // A running pod must not escape its queue's quota by being given an invalid queue name.
        let queue = queue.filter(|path| path.is_ok() || pod.node.is_none());
        let queue = queue.transpose().map_err(|error| {
            PodCondition::new(REJECTED, format!("its queue has no valid name: {}", error.message))
        })?;
        let namespace = cache.namespaces.get(&*template.namespace);
        // Admission does not check a PodGroup's class, so the system's are not to be had by it.
        let class = terms.and_then(|it| cache.priority_classes.get(it.priority_class.as_deref()?));
        let class = class.filter(|class| class.value < CRITICAL_PRIORITY);
        let of_workload = || Some(GangKey::of_workload(template, cache)?.own_name().to_owned());
        Ok(Self {
            namespace: Some(template.namespace.clone()),
            id: pod.app_id().or_else(of_workload),
            queue,
            is_short_name: short_name.is_some(),
            parent_queue: namespace.and_then(|namespace| namespace.parent_queue.clone()),
            owner: identity::owner(pod, cache)?.into(),
            priority: class.map_or(template.priority, |class| class.value),
            never_preempts: template.never_preempts || class.is_some_and(|it| it.never_preempts),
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
            is_short_name: false,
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
        Self { queue: None, is_short_name: false, ..self.clone() }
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
        let short = self.is_short_name.then(|| (SHORT_QUEUE_TAG.into(), "true".into()));
        AppRequest {
            queue: self.queue.clone(),
            priority: self.priority,
            never_preempts: self.never_preempts,
            tags: namespace.into_iter().chain(parent).chain(short).collect(),
            ..AppRequest::new(name, Arc::clone(&self.owner), Vec::new())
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
