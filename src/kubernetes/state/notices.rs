//! Finds out why pods wait, and when that is worth writing down.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use allotter_actors::model::{Blocker, Nomination, TaskId, Time};

use super::State;
use super::entry::Entry;
use super::wording::{self, Verdict};
use crate::kubernetes::objects::{Name, Pod};

/// Pods that are asked about in one tick.
const QUESTIONS_MAX: usize = 2048;

/// The least time between two passes over all the pods that wait.
const PASS_EVERY: Duration = Duration::from_secs(1);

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
    queue: VecDeque<Name>,
    is_due: bool,
    is_stirred: bool,
    next_pass: Time,
}

/// What a pod's status should say.
#[derive(Debug)]
pub(super) struct Notice {
    pub verdict: Verdict,
    pub nominated: Option<Name>,
    pause: Duration,
    quiet_until: Time,
}

impl Reviews {
    pub fn stir(&mut self) {
        self.is_stirred = true;
    }

    pub fn hurry(&mut self) {
        self.next_pass = Time::ZERO;
    }

    pub fn ask_about(&mut self, uid: &Name, is_urgent: bool) {
        if is_urgent { self.urgent.push(uid.clone()) } else { self.queue.push_back(uid.clone()) }
    }

    pub fn tick(&mut self, now: Time) {
        self.is_due = true;
        if self.queue.is_empty() && self.is_stirred && self.next_pass <= now {
            (self.is_stirred, self.next_pass) = (false, now + PASS_EVERY);
            self.queue.extend(self.unplaced.iter().cloned());
        }
    }
}

impl Notice {
    /// When it may be written, unless the pod says so already.
    pub fn due(&self, pod: &Pod) -> Option<Time> {
        match pod.condition.as_deref() {
            Some((reason, message))
                if reason == self.verdict.reason && pod.nominated == self.nominated =>
            {
                (*message != self.verdict.message).then_some(self.quiet_until)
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
        let Reviews { urgent, queue, is_due, unplaced, .. } = &mut self.reviews;
        let most = if std::mem::take(is_due) { QUESTIONS_MAX } else { 0 };
        let queued = std::iter::from_fn(|| queue.pop_front()).filter(|uid| unplaced.contains(uid));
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
        std::mem::take(urgent).into_iter().chain(queued.take(most)).filter_map(subject).unzip()
    }

    pub fn explained(
        &mut self,
        pods: Vec<Name>,
        blockers: Vec<Option<Blocker>>,
        nominations: Vec<Nomination>,
    ) {
        let nominee = |Nomination { app, task, node }| {
            let own = self.apps.open.get(&app).and_then(|app| app.tasks.get(&task));
            Some((own.or_else(|| self.gangs.nominee(&app, task))?.clone(), node))
        };
        let nominated: HashMap<_, _> = nominations.into_iter().filter_map(nominee).collect();
        for (uid, blocker) in pods.into_iter().zip(blockers) {
            let Some(blocker) = blocker else { continue };
            self.with_pod(&uid, |this, entry| {
                if entry.task.as_ref().is_some_and(|task| task.ask.is_hopeful) {
                    entry.concessions += usize::from(this.changed.insert(uid.clone()));
                    return;
                }
                let node = nominated.get(&uid).cloned();
                entry.notify(wording::blocked(&blocker, node.is_some(), &this.catalog), node);
                this.post(entry);
            });
        }
    }
}

impl Entry {
    pub fn notify(&mut self, verdict: Verdict, nominated: Option<Name>) {
        let (pause, quiet_until) =
            self.notice.as_ref().map(|old| (old.pause, old.quiet_until)).unwrap_or_default();
        self.notice = Some(Box::new(Notice { verdict, nominated, pause, quiet_until }));
    }
}
