//! One partition's queues: those that are declared, those that placement rules have created, and
//! those that drain.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use slab::Slab;

use crate::messages::PartitionChange;
use crate::model::{
    Event, Identity, PartitionConfig, PlacementRule, QueueConfig, QueueId, QueueOrigin, QueuePath,
    QueueSource, Quota,
};
use crate::policy::placement::may_submit;

#[derive(Clone, Debug)]
pub(crate) struct QueueHierarchy {
    partition: Arc<str>,
    pub(super) rules: Vec<PlacementRule>,
    entries: Slab<Entry>,
    by_path: HashMap<QueuePath, QueueId>,
    /// Declared leaves by the last part of their path, or `None` where several share it.
    by_short_name: HashMap<String, Option<QueuePath>>,
    namespace_guarantees: BTreeMap<Arc<str>, Quota>,
    /// The same, by the queues that the rules create for those namespaces.
    guarantees_by_path: HashMap<QueuePath, Quota>,
    /// How many queues placement rules have created.
    pub(super) created: usize,
    /// Changes not yet taken, each as the Partition is told and as readers are.
    changes: Vec<(PartitionChange, Event)>,
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub config: Arc<QueueConfig>,
    pub origin: QueueOrigin,
    parent: Option<QueueId>,
    children: usize,
    /// Children that do not drain.
    open_children: usize,
    /// Apps of this very queue that have not ended.
    apps: usize,
    /// Whether the namespace that has the queue's name has had an app here since the queue was last idle.
    has_namesake_app: bool,
}

impl Entry {
    pub fn is_parent(&self) -> bool {
        self.open_children > 0 || self.config.template.is_some() || self.parent.is_none()
    }

    pub fn takes_apps(&self) -> bool {
        !self.is_parent() && self.origin != QueueOrigin::Draining
    }

    pub fn takes_children(&self) -> bool {
        self.is_parent() && self.origin == QueueOrigin::Declared
    }
}

impl QueueHierarchy {
    pub fn new(partition: Arc<str>) -> Self {
        let (rules, entries, by_path, by_short_name, created, changes) = Default::default();
        let (namespace_guarantees, guarantees_by_path) = Default::default();
        Self {
            partition,
            rules,
            entries,
            by_path,
            by_short_name,
            namespace_guarantees,
            guarantees_by_path,
            created,
            changes,
        }
    }

    pub fn partition(&self) -> &Arc<str> {
        &self.partition
    }

    /// The caller takes them after each call that may add, change or remove a queue.
    pub fn take_changes(&mut self) -> impl Iterator<Item = (PartitionChange, Event)> {
        self.changes.drain(..)
    }

    /// Makes the queues match a configuration, keeping those that are still in use.
    pub fn configure(&mut self, config: &PartitionConfig) {
        self.rules = config.placement().to_vec();
        self.guarantees_by_path.clear();
        for (namespace, guaranteed) in &self.namespace_guarantees {
            let paths = self.rules.iter().filter_map(|rule| rule.queue_for_namespace(namespace));
            self.guarantees_by_path.extend(paths.map(|path| (path, guaranteed.clone())));
        }
        let mut others: HashMap<_, _> = self.by_path.clone();
        for queue in config.queues() {
            others.remove(&queue.path);
            self.set(Arc::new(queue.clone()), QueueOrigin::Declared);
        }
        let mut others: Vec<_> = others.into_iter().collect();
        others.sort();
        let (created, dropped): (Vec<_>, Vec<_>) =
            others.iter().partition(|&&(_, id)| self.stays_as_created(id));
        for &(_, id) in dropped {
            self.set(Arc::clone(&self.entry(id).config), QueueOrigin::Draining);
        }
        for (path, id) in created {
            let parent = self.entry(self.entry(*id).parent.expect("root is declared"));
            if parent.origin == QueueOrigin::Declared
                && (parent.config.template.is_some() || parent.open_children > 1)
            {
                self.set(self.child_config(parent, path.clone()), QueueOrigin::Created);
            } else {
                self.set(Arc::clone(&self.entry(*id).config), QueueOrigin::Draining);
            }
        }
        for (path, _) in others.iter().rev() {
            if let Some(id) = self.find(path) {
                self.prune(id);
            }
        }
        self.by_short_name.clear();
        for QueueConfig { path, .. } in config.queues() {
            if self.entry(self.by_path[path]).takes_apps() {
                let leaf = self.by_short_name.entry(path.last_part().into());
                leaf.and_modify(|leaf| *leaf = None).or_insert_with(|| Some(path.clone()));
            }
        }
    }

    /// For a queue that the configuration does not declare. A namespace whose declared queue is removed goes on
    /// in the one that a rule creates for it: draining would refuse its pods until the last had ended.
    fn stays_as_created(&self, id: QueueId) -> bool {
        let Entry { config, origin, has_namesake_app, .. } = self.entry(id);
        let creates_it = |rule: &PlacementRule| {
            rule.queue_for_namespace(config.path.last_part()).as_ref() == Some(&config.path)
        };
        *origin == QueueOrigin::Created || *has_namesake_app && self.rules.iter().any(creates_it)
    }

    /// A guarantee that lists nothing gives the namespace's queues their template's again. Returns the
    /// queues that have changed.
    pub fn set_namespace_guarantee(
        &mut self,
        namespace: &Arc<str>,
        guaranteed: &Quota,
    ) -> Vec<QueueId> {
        let paths = self.rules.iter().filter_map(|rule| rule.queue_for_namespace(namespace));
        let paths: Vec<_> = paths.collect();
        if *guaranteed == Quota::default() {
            self.namespace_guarantees.remove(namespace);
            for path in &paths {
                self.guarantees_by_path.remove(path);
            }
        } else {
            self.namespace_guarantees.insert(Arc::clone(namespace), guaranteed.clone());
            self.guarantees_by_path
                .extend(paths.iter().map(|path| (path.clone(), guaranteed.clone())));
        }
        let mut changed = Vec::new();
        for path in paths {
            if let Some(entry) = self.find(&path).map(|id| self.entry(id))
                && let (QueueOrigin::Created, Some(parent)) = (entry.origin, entry.parent)
                && let config = self.child_config(self.entry(parent), path)
                && config != entry.config
            {
                changed.push(self.set(config, QueueOrigin::Created));
            }
        }
        changed
    }

    /// What a queue that is created under the parent would be like.
    pub(super) fn child_config(&self, parent: &Entry, path: QueuePath) -> Arc<QueueConfig> {
        let mut config = match &parent.config.template {
            Some(template) => QueueConfig { path, template: None, ..QueueConfig::clone(template) },
            None => QueueConfig::new(path),
        };
        if let Some(guaranteed) = self.guarantees_by_path.get(&config.path) {
            config.guaranteed.clone_from(guaranteed);
        }
        Arc::new(config)
    }

    /// `root.NAME` stands for the only declared leaf whose last part is `NAME`, unless it exists itself.
    pub(super) fn expand_short_name(&self, path: QueuePath) -> QueuePath {
        let name = path.as_str().strip_prefix("root.").filter(|_| self.find(&path).is_none());
        name.and_then(|name| self.by_short_name.get(name)?.clone()).unwrap_or(path)
    }

    /// Adds a queue under its parent, or changes it.
    pub fn set(&mut self, config: Arc<QueueConfig>, origin: QueueOrigin) -> QueueId {
        let parent = config.path.parent().map(|path| self.by_path[&path]);
        let id = self.find(&config.path).unwrap_or_else(|| {
            let entry = Entry {
                config: Arc::clone(&config),
                origin,
                parent,
                children: 0,
                open_children: 0,
                apps: 0,
                has_namesake_app: false,
            };
            let id = QueueId(self.entries.insert(entry) as u32);
            self.by_path.insert(config.path.clone(), id);
            self.count(id, 1);
            id
        });
        self.count(id, -1);
        let entry = &mut self.entries[id.index()];
        (entry.config, entry.origin) = (Arc::clone(&config), origin);
        self.count(id, 1);
        let change = PartitionChange::Queue { id, parent, config: Arc::clone(&config) };
        let partition = Arc::clone(&self.partition);
        self.changes.push((change, Event::QueueConfigured { partition, config, origin }));
        id
    }

    /// Finds the queue of a stored app, and sets it up again if the configuration lacks it.
    pub fn restore(&mut self, leaf: &QueuePath) -> QueueId {
        self.find(leaf).unwrap_or_else(|| {
            let parent = self.restore_ancestors(leaf);
            let named =
                self.rules.iter().any(|rule| rule.create && rule.source == QueueSource::Named);
            let parent = self.entry(parent);
            if parent.takes_children() && (named || parent.config.template.is_some()) {
                self.set(self.child_config(parent, leaf.clone()), QueueOrigin::Created)
            } else {
                self.set(Arc::new(QueueConfig::new(leaf.clone())), QueueOrigin::Draining)
            }
        })
    }

    fn restore_ancestors(&mut self, queue: &QueuePath) -> QueueId {
        let parent = queue.parent().expect("root is declared");
        self.find(&parent).unwrap_or_else(|| {
            self.restore_ancestors(&parent);
            self.set(Arc::new(QueueConfig::new(parent)), QueueOrigin::Draining)
        })
    }

    /// Every queue, each before its children.
    pub fn all(&self) -> Vec<(Arc<QueueConfig>, QueueOrigin)> {
        let mut all: Vec<_> = self
            .entries
            .iter()
            .map(|(_, entry)| (Arc::clone(&entry.config), entry.origin))
            .collect();
        all.sort_by(|(a, _), (b, _)| a.path.cmp(&b.path));
        all
    }

    pub fn app_joined(&mut self, id: QueueId, namespace: Option<&str>) {
        let entry = &mut self.entries[id.index()];
        let is_namesake = namespace == Some(entry.config.path.last_part());
        entry.has_namesake_app = is_namesake || entry.has_namesake_app && entry.apps > 0;
        entry.apps += 1;
    }

    pub fn app_left(&mut self, id: QueueId) {
        self.entries[id.index()].apps -= 1;
        self.prune(id);
    }

    pub fn config(&self, id: QueueId) -> &QueueConfig {
        &self.entry(id).config
    }

    pub(super) fn entry(&self, id: QueueId) -> &Entry {
        &self.entries[id.index()]
    }

    pub fn has_apps(&self) -> bool {
        self.entries.iter().any(|(_, entry)| entry.apps > 0)
    }

    pub fn find(&self, path: &QueuePath) -> Option<QueueId> {
        self.by_path.get(path).copied()
    }

    /// The queue and its ancestors.
    pub(super) fn path(&self, id: QueueId) -> impl Iterator<Item = &QueueConfig> + Clone {
        std::iter::successors(Some(id), |&id| self.entry(id).parent)
            .map(|id| &*self.entry(id).config)
    }

    /// The queues that take this user's apps, sorted.
    pub(super) fn leaves(&self, user: &Identity) -> Vec<QueuePath> {
        // A created queue is named for another user or namespace, which a hint must not give away.
        let is_offered = |&(id, entry): &(usize, &Entry)| {
            entry.takes_apps()
                && entry.origin != QueueOrigin::Created
                && may_submit(self.path(QueueId(id as u32)), user)
        };
        let leaves = self.entries.iter().filter(is_offered);
        let mut paths: Vec<_> = leaves.map(|(_, entry)| entry.config.path.clone()).collect();
        paths.sort();
        paths
    }

    /// Removes the queue, and then its ancestors, while they are idle and not declared.
    fn prune(&mut self, mut id: QueueId) {
        while let Entry {
            origin: QueueOrigin::Created | QueueOrigin::Draining,
            parent: Some(parent),
            children: 0,
            apps: 0,
            ..
        } = *self.entry(id)
        {
            self.count(id, -1);
            let queue = self.entries.remove(id.index()).config.path.clone();
            self.by_path.remove(&queue);
            let removed = Event::QueueRemoved { partition: Arc::clone(&self.partition), queue };
            self.changes.push((PartitionChange::Remove(id), removed));
            id = parent;
        }
    }

    /// Adds the queue to the counts that include it, or takes it out.
    fn count(&mut self, id: QueueId, sign: isize) {
        let Entry { origin, parent, .. } = *self.entry(id);
        let change = |count: &mut usize, applies: bool| {
            *count = count.strict_add_signed(sign * isize::from(applies))
        };
        change(&mut self.created, origin == QueueOrigin::Created);
        if let Some(parent) = parent.map(|parent| &mut self.entries[parent.index()]) {
            change(&mut parent.children, true);
            change(&mut parent.open_children, origin != QueueOrigin::Draining);
        }
    }
}
