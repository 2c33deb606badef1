//! Works out the placeholders that a gang needs to reach its minimum.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use allotter_actors::model::Time;

use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::objects::{Name, TaskGroups};
use crate::kubernetes::state::pods::Pods;
use crate::kubernetes::translate::conditions::WAITING_FOR_GANG;
use crate::kubernetes::translate::{PodCondition, TaskSpec, Translator};
use crate::spec::wording::quoted;

/// Identical placeholders.
#[derive(Debug, PartialEq)]
pub struct PlaceholderGroup {
    pub task_group: Option<String>,
    pub spec: Arc<TaskSpec>,
    pub count: u32,
}

/// One gang's pods, and what is needed to translate them.
#[derive(Debug)]
pub struct Members<'a> {
    pub uids: &'a BTreeSet<Name>,
    pub pods: &'a Pods,
    pub cache: &'a ClusterCache,
    pub translator: &'a mut Translator,
}

impl Members<'_> {
    /// When the first of them was bound.
    pub fn started(&self) -> Option<Time> {
        let members = self.uids.iter().map(|uid| &self.pods[uid]);
        let bound = members.filter(|it| it.assignment.is_some() && it.pod.node.is_some());
        bound.map(|it| it.pod.since).min()
    }

    /// A placeholder for each member that a task group lacks, whether or not its pod exists.
    pub fn missing_from_task_groups(
        &mut self,
        definition: &TaskGroups,
    ) -> Result<Vec<PlaceholderGroup>, PodCondition> {
        let mut groups = Vec::new();
        for group in &definition.groups {
            let assigned = self.uids.iter().map(|uid| &self.pods[uid]).filter(|it| {
                it.assignment.is_some()
                    && it.pod.template.scheduling.task_group.as_ref() == Some(&group.name)
            });
            let count = group.min.saturating_sub(assigned.count() as u32);
            if count > 0 {
                let spec = self.translator.pending(&group.template, Vec::new(), self.cache)?;
                groups.push(PlaceholderGroup { task_group: Some(group.name.clone()), spec, count });
            }
        }
        Ok(groups)
    }

    /// A placeholder for each pending pod that the PodGroup needs, and those pods in the same order.
    pub fn missing_from_pod_group(
        &mut self,
        name: &Name,
        now: Time,
    ) -> Result<(Vec<PlaceholderGroup>, Vec<Name>), PodCondition> {
        let waits = |what| {
            PodCondition::new(WAITING_FOR_GANG, format!("the PodGroup {} {what}", quoted(name)))
        };
        let group = self.cache.pod_groups.get(name);
        let min = group.ok_or_else(|| waits("does not exist".into()))?.min as usize;
        let too_few = |able| waits(format!("needs {min} pods, and {able} can be scheduled"));
        if min <= 1 {
            return Ok(Default::default());
        } else if self.uids.len() < min {
            return Err(too_few(self.uids.len()));
        }
        let members = self.uids.iter().map(|uid| &self.pods[uid]);
        let mut pending: Vec<_> = members.filter(|it| it.assignment.is_none()).collect();
        let missing = min.saturating_sub(self.uids.len() - pending.len());
        pending.sort_by(|a, b| a.order().cmp(&b.order()));
        let schedulable = pending.into_iter().filter_map(|state| {
            let spec = state.pending_spec(self.translator, self.cache, now).ok()?;
            Some((state.pod.uid.clone(), spec))
        });
        let mut chosen: Vec<_> = schedulable.take(missing).collect();
        if chosen.len() < missing {
            return Err(too_few(min - missing + chosen.len()));
        }
        // Identical pods make one group, in the order of the first of them.
        let mut firsts = HashMap::new();
        for (position, (_, spec)) in chosen.iter().enumerate() {
            firsts.entry(Arc::as_ptr(spec)).or_insert(position);
        }
        chosen.sort_by_key(|(_, spec)| firsts[&Arc::as_ptr(spec)]);
        let group = |identical: &[(Name, Arc<TaskSpec>)]| PlaceholderGroup {
            task_group: None,
            spec: Arc::clone(&identical[0].1),
            count: identical.len() as u32,
        };
        let groups = chosen.chunk_by(|a, b| a.1 == b.1).map(group).collect();
        Ok((groups, chosen.into_iter().map(|(uid, _)| uid).collect()))
    }
}
