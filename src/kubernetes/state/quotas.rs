//! Keeps the scheduler's namespace quotas in step with the namespaces' annotations.

use std::collections::{BTreeSet, HashMap};

use allotter_actors::model::{Command, PartitionConfig, Quota};

use super::batch::Batch;
use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::objects::Name;
use crate::kubernetes::translate::Translator;

#[derive(Debug, Default)]
pub struct Quotas {
    /// The quotas that the scheduler has, by namespace.
    registered: HashMap<Name, Quota>,
    /// The namespaces that the next batch reconciles.
    dirty: BTreeSet<Name>,
}

impl Quotas {
    pub fn any_dirty(&self) -> bool {
        !self.dirty.is_empty()
    }

    pub fn mark_dirty(&mut self, namespace: Name) {
        self.dirty.insert(namespace);
    }

    /// The scheduler may recount every app for a change, so it is sent only what differs, all at once.
    pub fn reconcile(&mut self, cache: &ClusterCache, translator: &Translator, batch: &mut Batch) {
        let mut quotas = Vec::new();
        for name in std::mem::take(&mut self.dirty) {
            let amounts = cache.namespaces.get(&name).and_then(|it| it.quota.as_ref().ok());
            let quota = amounts.map(|all| translator.resources().quota(all)).unwrap_or_default();
            let before = if quota == Quota::default() {
                self.registered.remove(&name)
            } else {
                self.registered.insert(name.clone(), quota.clone())
            };
            if before.unwrap_or_default() != quota {
                quotas.push((name, quota));
            }
        }
        if !quotas.is_empty() {
            let partition = PartitionConfig::DEFAULT_NAME.into();
            batch.push(Command::SetNamespaceQuotas { partition, quotas });
        }
    }
}
