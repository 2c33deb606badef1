//! Chooses which pending pods to ask the scheduler about, so that their conditions stay true and
//! the questions do not hold up binds.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::Time;

use super::pods::Pods;
use crate::kubernetes::objects::Name;

/// Pods that are asked about in one tick.
const QUESTIONS_MAX: usize = 2048;

/// The scheduler reads every node for each kind of pod that it is asked about, and binds wait
/// meanwhile. A tick asks about no more kinds than make this many reads.
const NODE_READS_MAX: usize = 50_000;

/// After a question, no pod is asked about again for this many times as long as it took.
const PAUSE_FACTOR: u32 = 10;

/// The time between two passes over all the pending pods: the first if the scheduler has done
/// anything, and otherwise the second, since holds come and go with no event.
const PASS_GAP_MIN: Duration = Duration::from_secs(1);
const PASS_GAP_MAX: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub struct Reviews {
    /// Pods that have not been asked about yet.
    new: VecDeque<Name>,
    /// The pods that the current pass has yet to ask about.
    rest_of_pass: VecDeque<Name>,
    has_ticked: bool,
    scheduler_was_active: bool,
    last_pass: Time,
    paused_until: Time,
}

impl Reviews {
    pub fn note_activity(&mut self) {
        self.scheduler_was_active = true;
    }

    /// Starts a pass at the next tick, so that preemptors get their `nominatedNodeName` promptly.
    pub fn start_pass_soon(&mut self) {
        self.last_pass = Time::ZERO;
    }

    pub fn add(&mut self, uid: &Name) {
        self.new.push_back(uid.clone());
    }

    pub fn tick(&mut self, pods: &Pods, now: Time) {
        self.has_ticked = true;
        let gap = if self.scheduler_was_active { PASS_GAP_MIN } else { PASS_GAP_MAX };
        if self.rest_of_pass.is_empty() && self.last_pass + gap <= now {
            (self.scheduler_was_active, self.last_pass) = (false, now);
            self.rest_of_pass.extend(pods.pending().iter().cloned());
        }
    }

    /// The pods to ask about now.
    pub fn take_due(&mut self, pods: &Pods, node_count: usize, now: Time) -> Vec<Name> {
        let mut due = Vec::new();
        let most = if std::mem::take(&mut self.has_ticked) { QUESTIONS_MAX } else { 0 };
        let may_repeat = self.paused_until <= now;
        let mut kinds = HashSet::new();
        while due.len() < most
            && kinds.len() * node_count < NODE_READS_MAX
            && let Some(uid) =
                self.new.pop_front().or_else(|| self.rest_of_pass.pop_front_if(|_| may_repeat))
        {
            if pods.pending().contains(&uid) {
                let state = &pods[&uid];
                kinds.insert((state.task.as_ref().map(|it| Arc::as_ptr(&it.spec)), &state.gang));
                due.push(uid);
            }
        }
        due
    }

    pub fn note_answered(&mut self, took: Duration, now: Time) {
        self.paused_until = now + took * PAUSE_FACTOR;
    }
}
