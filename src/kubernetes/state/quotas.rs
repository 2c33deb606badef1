//! Keeps the scheduler's namespace quotas in step with the namespaces' annotations.

use std::collections::{BTreeSet, HashMap};

use allotter_actors::model::{Command, NamespaceQuota, PartitionConfig};

use super::batch::Batch;
use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::objects::Name;
use crate::kubernetes::translate::Translator;

#[derive(Debug, Default)]
pub struct Quotas {
    /// The quotas that the scheduler has, by namespace.
    registered: HashMap<Name, NamespaceQuota>,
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

    /// The scheduler tries a namespace's waiting pods again at each change, so it is sent only what differs.
    pub fn reconcile(&mut self, cache: &ClusterCache, translator: &Translator, batch: &mut Batch) {
        let mut quotas = Vec::new();
        for name in std::mem::take(&mut self.dirty) {
            let quota = match cache.namespaces.get(&name).map(|namespace| &namespace.quota) {
                Some(Ok(given)) => NamespaceQuota {
                    max: translator.resources().quota(&given.max),
                    max_apps: given.max_apps,
                    guaranteed: translator.resources().quota(&given.guaranteed),
                },
                // A typing error must not expose the running pods to eviction.
                Some(Err(_)) => continue,
                None => NamespaceQuota::default(),
            };
            let before = if quota == NamespaceQuota::default() {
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
