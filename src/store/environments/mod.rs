//! The environments of commands. Records have only their fingerprints, so that each can be erased
//! alone when its app has ended. Identical ones are kept once, for as long as any app needs them.

mod file;

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{AppId, AppOutcome, Environment, Fingerprint, Time, Variables};
use allotter_actors::recovery::Record;
use rustc_hash::FxHashMap;

pub use self::file::ENVIRONMENTS_FILE;
use self::file::{BlockFile, Blocks, Found};
use super::Records;
use crate::spec;

/// How long after its end an app that failed or was cancelled keeps its environments.
pub(super) const KEPT_AFTER_FAILURE: Duration = Duration::from_secs(24 * 60 * 60);

pub(super) struct Environments {
    file: BlockFile,
    kept: HashMap<Fingerprint, Kept>,
    /// The environments in `kept` that are not known to be on disk.
    unsaved: BTreeSet<Fingerprint>,
    apps: FxHashMap<AppId, Needs>,
    /// The ended apps among `apps`, in the order that they expire.
    expiries: BTreeSet<(Time, AppId)>,
}

struct Kept {
    /// The only lasting owner: every [`Environment`] refers to this.
    variables: Arc<Variables>,
    blocks: Blocks,
    app_count: usize,
}

#[derive(Default)]
struct Needs {
    fingerprints: BTreeSet<Fingerprint>,
    expires_at: Option<Time>,
}

impl std::fmt::Debug for Environments {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} environments", self.kept.len())
    }
}

impl Environments {
    /// Gives the history's records their variables: from the file, from those that a backup
    /// brought, or from the first format's records themselves. It writes nothing.
    pub fn open(
        folder: &Path,
        brought: Vec<Variables>,
        history: &Records,
        now: Time,
    ) -> io::Result<Self> {
        let (file, found) = BlockFile::read(folder)?;
        let (kept, unsaved, apps, expiries) = Default::default();
        let mut this = Self { file, kept, unsaved, apps, expiries };
        for Found { fingerprint, variables, blocks } in found {
            let variables = Arc::new(variables);
            this.kept.insert(fingerprint, Kept { variables, blocks, app_count: 0 });
        }
        for variables in brought {
            this.find_or_add(spec::fingerprint(&variables), || Some(Arc::new(variables)));
        }
        // All are taken over before any is released, since a later app may have the same.
        for records in history {
            this.take_over(records);
        }
        for records in history {
            this.release_ended(records);
        }
        this.release_expired(now);
        for (fingerprint, unused) in this.kept.extract_if(|_, kept| kept.app_count == 0) {
            this.unsaved.remove(&fingerprint);
            this.file.discard(unused.blocks);
        }
        Ok(this)
    }

    /// Becomes the owner of the records' variables. [`Environments::save`] must come before their commit.
    pub fn take_over(&mut self, records: &[Record]) {
        for (app, environment) in records.iter().flat_map(environments_of) {
            let Some(fingerprint) = environment.fingerprint() else { continue };
            let Some(kept) = self.find_or_add(fingerprint, || environment.variables()) else {
                continue;
            };
            environment.refer_to(&kept.variables);
            if self.apps.entry(app).or_default().fingerprints.insert(fingerprint) {
                self.kept.entry(fingerprint).and_modify(|kept| kept.app_count += 1);
            }
        }
    }

    /// Writes the new environments with one sync, or none if there are none. Safe to repeat,
    /// however far it got.
    pub fn save(&mut self) -> io::Result<()> {
        if self.unsaved.is_empty() {
            return Ok(());
        }
        for fingerprint in &self.unsaved {
            let kept = self.kept.get_mut(fingerprint).expect("what is unsaved is kept");
            self.file.write(fingerprint, &kept.variables, &mut kept.blocks)?;
        }
        self.file.sync()?;
        self.unsaved.clear();
        Ok(())
    }

    /// As [`Environments::save`], for when the file is about to become the only copy: it may have
    /// blocks that an earlier server wrote and did not live to sync.
    pub fn save_and_sync(&mut self) -> io::Result<()> {
        self.save()?;
        if self.kept.is_empty() { Ok(()) } else { self.file.sync() }
    }

    /// Releases the environments of the apps that these committed records end, or starts their expiry
    /// if an app did not finish.
    pub fn release_ended(&mut self, records: &[Record]) {
        for record in records {
            match *record {
                Record::Ended { app, outcome: AppOutcome::Finished, .. }
                | Record::Forgotten(app) => self.release(app),
                Record::Ended { app, at, .. } => {
                    if let Some(needs) = self.apps.get_mut(&app) {
                        needs.expires_at = Some(at + KEPT_AFTER_FAILURE);
                        self.expiries.insert((at + KEPT_AFTER_FAILURE, app));
                    }
                }
                _ => {}
            }
        }
    }

    pub fn release_expired(&mut self, now: Time) {
        while let Some(&(expires_at, app)) = self.expiries.first()
            && expires_at <= now
        {
            self.expiries.pop_first();
            self.release(app);
        }
    }

    /// Overwrites on disk what has been released. What fails is tried again at the next call.
    pub fn erase_released(&mut self) -> io::Result<()> {
        self.file.erase()
    }

    pub fn all(&self) -> Vec<Arc<Variables>> {
        self.kept.values().map(|kept| Arc::clone(&kept.variables)).collect()
    }

    fn find_or_add(
        &mut self,
        fingerprint: Fingerprint,
        variables: impl FnOnce() -> Option<Arc<Variables>>,
    ) -> Option<&Kept> {
        match self.kept.entry(fingerprint) {
            Entry::Occupied(known) => Some(known.into_mut()),
            Entry::Vacant(new) => {
                let kept = Kept { variables: variables()?, blocks: Blocks::new(), app_count: 0 };
                self.unsaved.insert(fingerprint);
                Some(new.insert(kept))
            }
        }
    }

    fn release(&mut self, app: AppId) {
        let Some(Needs { fingerprints, expires_at }) = self.apps.remove(&app) else { return };
        if let Some(at) = expires_at {
            self.expiries.remove(&(at, app));
        }
        for fingerprint in fingerprints {
            let Entry::Occupied(mut kept) = self.kept.entry(fingerprint) else { continue };
            kept.get_mut().app_count -= 1;
            if kept.get().app_count == 0 {
                self.unsaved.remove(&fingerprint);
                self.file.discard(kept.remove().blocks);
            }
        }
    }
}

/// The apps that may yet start a task whose variables were not found, oldest first.
pub(super) fn apps_without_variables(history: &Records) -> Vec<Arc<str>> {
    let (mut live, mut lacking) = (FxHashMap::default(), BTreeMap::new());
    for record in history.iter().flatten() {
        match record {
            Record::App(app) => drop(live.insert(app.id, app.name())),
            Record::Cancelled(app) | Record::Ended { app, .. } => {
                live.remove(app);
                lacking.remove(app);
            }
            _ => {}
        }
        for (app, environment) in environments_of(record) {
            if environment.variables().is_none()
                && let Some(&name) = live.get(&app)
            {
                lacking.insert(app, Arc::clone(name));
            }
        }
    }
    lacking.into_values().collect()
}

fn environments_of(record: &Record) -> impl Iterator<Item = (AppId, &Environment)> {
    let groups = match record {
        Record::App(app) => Some((app.id, &app.request.groups[..])),
        Record::Tasks { app, group, .. } => Some((*app, std::slice::from_ref(&**group))),
        _ => None,
    };
    groups.into_iter().flat_map(|(app, groups)| {
        groups.iter().filter_map(move |group| Some((app, &group.launch.as_ref()?.environment)))
    })
}

#[cfg(test)]
mod tests;
