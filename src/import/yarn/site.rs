//! What `yarn-site.xml` says of the whole cluster.

use std::time::Duration;

use miette::{Result, miette};

use super::access;
use super::capacity::PREFIX;
use super::properties::Properties;
use crate::import::draft::{Draft, Partition, People, Queue, Remark};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scheduler {
    Capacity,
    Fair,
}

pub struct Site<'a> {
    pub properties: &'a Properties<'a>,
    /// Whether the file was given. If so, a key that it lacks is known to have YARN's default.
    pub is_given: bool,
    /// The one in use, if its file is given.
    pub scheduler: Option<Scheduler>,
}

pub fn span(millis: u64) -> String {
    humantime::format_duration(Duration::from_millis(millis)).to_string()
}

impl<'a> Site<'a> {
    pub fn new(properties: &'a Properties<'a>, has_fair: bool) -> Result<Self> {
        let is_given = properties.has_site_file();
        let has_capacity = !properties.under(&format!("{PREFIX}root.")).is_empty();
        let class = properties.get("yarn.resourcemanager.scheduler.class").map(|one| one.text());
        let scheduler = match (has_capacity, has_fair, class.unwrap_or_default()) {
            (false, false, _) => None,
            (true, false, _) => Some(Scheduler::Capacity),
            (false, true, _) => Some(Scheduler::Fair),
            (.., class) if class.ends_with("CapacityScheduler") => Some(Scheduler::Capacity),
            (.., class) if class.ends_with("FairScheduler") => Some(Scheduler::Fair),
            _ => {
                return Err(miette!(
                    help = "give only the one in use, or the yarn-site.xml that names its class",
                    "there are queues of both the capacity scheduler and the fair scheduler"
                ));
            }
        };
        Ok(Self { properties, is_given, scheduler })
    }

    /// Whether queues may evict from others. `key` turns that on.
    pub fn preempts(&self, key: &str, remarks: &mut Vec<Remark>) -> Result<bool> {
        let known = self.properties.flag(key)?.or(self.is_given.then_some(false));
        remarks.extend(match known {
            Some(true) => None,
            Some(false) => Some(Remark::Note(
                "preemption is off, so each leaf has a fence: remove it to let the queue reclaim \
                 its guarantee"
                    .into(),
            )),
            None => Some(Remark::Note(format!(
                "queues may evict to reclaim their guarantees, which in YARN needs {key}: import \
                 yarn-site.xml too to follow it"
            ))),
        });
        Ok(known.unwrap_or(true))
    }

    pub fn finish(&self, draft: &mut Draft) -> Result<()> {
        access::note_defaults(draft);
        let says_nothing = |one: &Partition| {
            let has_delay = one.delay.is_some() || one.preemption_delay.is_some();
            one.name == "default"
                && !has_delay
                && one.placement.is_empty()
                && one.remarks.is_empty()
        };
        draft.partitions.retain(|one| !says_nothing(one));
        if draft.queues.is_empty() {
            return Ok(());
        }
        let admins = access::read(self.properties.any("yarn.admin.acl"), &mut draft.remarks)?;
        match admins {
            Some(everyone) if everyone == People::from_acl("*") => {
                draft.remarks.push(Remark::Note(
                    "yarn.admin.acl makes everyone an administrator, which is not carried over"
                        .into(),
                ))
            }
            Some(admins) => access::add_administrators(&admins, draft),
            None => {}
        }
        if self.is_given && self.properties.flag("yarn.acl.enable")? != Some(true) {
            let text = "yarn.acl.enable is off, but access lists always hold here";
            draft.remarks.push(Remark::Note(text.into()));
        }
        let is_bare_root = |queue: &Queue| {
            let has_terms = queue.terms != Default::default() || queue.template.is_some();
            queue.name == "root" && !has_terms && queue.remarks.is_empty()
        };
        draft.queues.retain(|queue| !is_bare_root(queue));
        Ok(())
    }
}
