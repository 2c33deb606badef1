//! Ended apps whose names have passed to newer apps. A late repeat of their submission must still be
//! recognized, however many apps have had the name since.

use std::hash::BuildHasher;

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::model::AppRequest;

#[derive(Clone, Debug)]
pub(super) struct Superseded<App> {
    by_digest: HashMap<u64, SmallVec<[App; 2]>>,
}

impl<App> Default for Superseded<App> {
    fn default() -> Self {
        Self { by_digest: HashMap::default() }
    }
}

impl<App: Copy + PartialEq> Superseded<App> {
    pub fn insert(&mut self, request: &AppRequest, app: App) {
        self.by_digest.entry(self.digest(request)).or_default().push(app);
    }

    pub fn remove(&mut self, request: &AppRequest, app: App) {
        let digest = self.digest(request);
        if let Some(apps) = self.by_digest.get_mut(&digest) {
            apps.retain(|other| *other != app);
            if apps.is_empty() {
                self.by_digest.remove(&digest);
            }
        }
    }

    /// Every app that was submitted with this request, and perhaps some with a similar one.
    pub fn candidates(&self, request: &AppRequest) -> impl Iterator<Item = App> {
        self.by_digest.get(&self.digest(request)).into_iter().flatten().copied()
    }

    /// Covers the parts in which apps of one name usually differ.
    fn digest(&self, request: &AppRequest) -> u64 {
        let AppRequest { name, title, submission_key, owner, tags, annotations, groups, .. } =
            request;
        let launches = groups.iter().filter_map(|group| group.launch.as_deref());
        let launches: Vec<_> =
            launches.map(|launch| (&launch.command, launch.environment.declared())).collect();
        let sizes: Vec<_> = groups.iter().map(|group| (group.count, &group.resources)).collect();
        self.by_digest.hasher().hash_one((
            name,
            title,
            submission_key,
            owner,
            tags,
            annotations,
            launches,
            sizes,
        ))
    }
}
