//! Finds out why pods wait, and when that is worth writing down.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{Blocker, NominatedTask, TaskId, Time};

use super::State;
use super::entry::PodState;
use super::wording::{self, PodCondition};
use crate::kubernetes::objects::{Name, Pod};

/// Pods that are asked about in one tick.
const QUESTIONS_MAX: usize = 2048;

/// The scheduler reads every node for each kind of pod that it is asked about, and binds wait
/// meanwhile. A tick asks about no more kinds than make this many reads.
const NODE_READS_MAX: usize = 50_000;

/// After a question, no pod is asked about again for this many times as long as it took.
const REST_FACTOR: u32 = 10;

/// The time between two passes over all the pods that wait: the first if the scheduler has done
/// anything, and otherwise the second, since holds come and go with no event.
const PASS_GAP_MIN: Duration = Duration::from_secs(1);
const PASS_GAP_MAX: Duration = Duration::from_secs(30);

/// The numbers in a message change all the time. For the same reason, it is rewritten after a pause
/// that doubles from the first to the second.
const REWRITE_PAUSE_MIN: Duration = Duration::from_secs(1);
const REWRITE_PAUSE_MAX: Duration = Duration::from_secs(300);

#[derive(Debug, Default)]
pub(super) struct Reviews {
    /// Our pods that want a node.
    pub unplaced: HashSet<Name>,
    /// These have preferences to give up if they are blocked, so they are asked about at once.
    urgent: Vec<Name>,
    /// These have not been asked about yet.
    fresh: VecDeque<Name>,
    /// What is left of a pass.
    repeats: VecDeque<Name>,
    is_due: bool,
    is_stirred: bool,
    last_pass: Time,
    rests_until: Time,
}

/// What a pod's status should say.
#[derive(Debug)]
pub(super) struct Notice {
    pub condition: PodCondition,
    pub nominated: Option<Name>,
    pause: Duration,
    quiet_until: Time,
}

impl Reviews {
    pub fn stir(&mut self) {
        self.is_stirred = true;
    }

    pub fn hurry(&mut self) {
        self.last_pass = Time::ZERO;
    }

    pub fn ask_about(&mut self, uid: &Name, is_urgent: bool) {
        if is_urgent { self.urgent.push(uid.clone()) } else { self.fresh.push_back(uid.clone()) }
    }

    pub fn tick(&mut self, now: Time) {
        self.is_due = true;
        let gap = if self.is_stirred { PASS_GAP_MIN } else { PASS_GAP_MAX };
        if self.repeats.is_empty() && self.last_pass + gap <= now {
            (self.is_stirred, self.last_pass) = (false, now);
            self.repeats.extend(self.unplaced.iter().cloned());
        }
    }
}

impl Notice {
    /// When it may be written, unless the pod says so already.
    pub fn due(&self, pod: &Pod) -> Option<Time> {
        match pod.condition.as_deref() {
            Some((reason, message))
                if reason == self.condition.reason && pod.nominated == self.nominated =>
            {
                (*message != self.condition.message).then_some(self.quiet_until)
            }
            _ => Some(Time::ZERO),
        }
    }

    pub fn note_written(&mut self, now: Time) {
        self.pause = (2 * self.pause).clamp(REWRITE_PAUSE_MIN, REWRITE_PAUSE_MAX);
        self.quiet_until = now + self.pause;
    }
}

impl State {
    /// Pods, and for each the task whose blocker is its own.
    pub fn questions(&mut self) -> (Vec<Name>, Vec<(Name, TaskId)>) {
        let Reviews { urgent, fresh, repeats, is_due, unplaced, rests_until, .. } =
            &mut self.reviews;
        let mut asked = std::mem::take(urgent);
        let most = if std::mem::take(is_due) { QUESTIONS_MAX } else { 0 };
        let is_rested = *rests_until <= self.now;
        let mut kinds = HashSet::new();
        while asked.len() < most
            && kinds.len() * self.nodes.known.len() < NODE_READS_MAX
            && let Some(uid) = fresh.pop_front().or_else(|| repeats.pop_front_if(|_| is_rested))
        {
            if unplaced.contains(&uid) {
                let PodState { task, gang, .. } = &*self.pods[&uid];
                kinds.insert((task.as_ref().map(|task| Arc::as_ptr(&task.ask)), gang));
                asked.push(uid);
            }
        }
        let subject = |uid: Name| {
            let entry = self.pods.get(&uid).filter(|entry| entry.place.is_none())?;
            let task = match &entry.task {
                Some(task) => (entry.app.clone()?, task.id),
                None if entry.waits_with_gang => {
                    (self.gangs.all.get(entry.gang.as_ref()?)?.app.clone()?, TaskId(0))
                }
                None => return None,
            };
            Some((uid, task))
        };
        asked.into_iter().filter_map(subject).unzip()
    }

    pub fn explained(
        &mut self,
        pods: Vec<Name>,
        blockers: Vec<Option<Blocker>>,
        nominations: Vec<NominatedTask>,
        took: Duration,
    ) {
        self.reviews.rests_until = self.now + took * REST_FACTOR;
        let nominee = |NominatedTask { app, task, node }| {
            let own = self.apps.open.get(&app).and_then(|app| app.tasks.get(&task));
            Some((own.or_else(|| self.gangs.nominee(&app, task))?.clone(), node))
        };
        let nominated: HashMap<_, _> = nominations.into_iter().filter_map(nominee).collect();
        for (uid, blocker) in pods.into_iter().zip(blockers) {
            let Some(blocker) = blocker else { continue };
            self.with_pod(&uid, |this, entry| {
                let node = nominated.get(&uid).cloned();
                let condition = wording::blocked(&blocker, node.is_some(), &this.catalog);
                let is_hopeful = entry.task.as_ref().is_some_and(|task| task.ask.is_hopeful);
                if is_hopeful && condition.reason != wording::QUOTA_EXCEEDED {
                    entry.concessions += usize::from(this.changed.insert(uid.clone()));
                    return;
                }
                entry.notify(condition, node);
                this.post(entry);
            });
        }
    }
}

impl PodState {
    pub fn notify(&mut self, condition: PodCondition, nominated: Option<Name>) {
        let (pause, quiet_until) =
            self.notice.as_ref().map(|old| (old.pause, old.quiet_until)).unwrap_or_default();
        self.notice = Some(Box::new(Notice { condition, nominated, pause, quiet_until }));
    }
}
