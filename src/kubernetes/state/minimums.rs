//! The stand-ins that a gang needs.

use std::collections::HashMap;
use std::sync::Arc;

use super::State;
use super::asks::TaskSpec;
use super::gangs::{Gang, GangKey, Part};
use super::wording::{PodCondition, WAITING_FOR_GANG};
use crate::kubernetes::objects::Name;
use crate::spec::wording::quoted;

impl State {
    /// What it lacks of its minimum.
    pub(super) fn parts(
        &mut self,
        key: &GangKey,
        gang: &mut Gang,
    ) -> Result<Vec<Part>, PodCondition> {
        let (name, parts) = match key {
            GangKey::TaskGroups(name) => (name, self.parts_of_task_groups(gang)?),
            GangKey::PodGroup(name) => (name, self.parts_of_pod_group(name, gang)?),
        };
        let (namespace, _) = name.split_once('/').unwrap_or_default();
        if !parts.is_empty() {
            let own = parts.iter().map(|part| (&*part.ask, part.count));
            self.check_quota(namespace, own.chain(self.gangs.stand_ins(namespace)))?;
        }
        Ok(parts)
    }

    fn parts_of_task_groups(&mut self, gang: &mut Gang) -> Result<Vec<Part>, PodCondition> {
        let Some(definition) = gang.definition.clone() else { return Ok(Vec::new()) };
        let members = || gang.members.iter().map(|uid| &self.pods[uid]);
        let placed = || members().filter(|entry| entry.place.is_some());
        // After a restart, a gang that had started keeps room only for what is left of its time.
        let started = placed().filter(|it| it.pod.node.is_some()).map(|it| it.pod.since).min();
        let soft_deadline = (!definition.is_hard).then(|| self.now + definition.timeout);
        gang.deadline =
            started.map(|at| at + definition.timeout).or(gang.deadline).or(soft_deadline);
        let lacking = definition.groups.iter().map(|group| {
            let own = placed()
                .filter(|it| it.pod.template.scheduling.task_group.as_ref() == Some(&group.name));
            (group, group.min.saturating_sub(own.count() as u32))
        });
        let is_overdue = gang.deadline.is_some_and(|deadline| deadline <= self.now);
        let lacking: Vec<_> = lacking.filter(|&(_, count)| count > 0 && !is_overdue).collect();
        let mut parts = Vec::new();
        for (group, count) in lacking {
            let ask = self.ask_for(&group.template, Vec::new(), Vec::new())?;
            parts.push(Part { task_group: Some(group.name.clone()), ask, count });
        }
        Ok(parts)
    }

    fn parts_of_pod_group(
        &mut self,
        name: &Name,
        gang: &mut Gang,
    ) -> Result<Vec<Part>, PodCondition> {
        let waits = |what| {
            PodCondition::new(WAITING_FOR_GANG, format!("the PodGroup {} {what}", quoted(name)))
        };
        let min =
            self.pod_groups.get(name).ok_or_else(|| waits("does not exist".into()))?.min as usize;
        let mut unplaced: Vec<_> =
            gang.members.iter().filter(|&uid| self.pods[uid].place.is_none()).collect();
        let lacking = min.saturating_sub(gang.members.len() - unplaced.len());
        let too_few = |able| waits(format!("needs {min} pods, and {able} can be scheduled"));
        if min <= 1 {
            return Ok(Vec::new());
        } else if gang.members.len() < min {
            return Err(too_few(gang.members.len()));
        }
        unplaced.sort_by(|&a, &b| self.pods[a].turn().cmp(&self.pods[b].turn()));
        let able = unplaced.into_iter().filter_map(|uid| {
            Some((uid.clone(), self.with_pod(uid, |this, entry| this.ask(entry))?.ok()?))
        });
        let mut able: Vec<_> = able.take(lacking).collect();
        if able.len() < lacking {
            return Err(too_few(min - lacking + able.len()));
        }
        // Like pods make one part, in the order of the first of them.
        let mut firsts = HashMap::new();
        for (position, (_, ask)) in able.iter().enumerate() {
            firsts.entry(Arc::as_ptr(ask)).or_insert(position);
        }
        able.sort_by_key(|(_, ask)| firsts[&Arc::as_ptr(ask)]);
        gang.nominees = able.iter().map(|(uid, _)| uid.clone()).collect();
        let part = |like: &[(Name, Arc<TaskSpec>)]| Part {
            task_group: None,
            ask: Arc::clone(&like[0].1),
            count: like.len() as u32,
        };
        Ok(able.chunk_by(|a, b| a.1 == b.1).map(part).collect())
    }
}
