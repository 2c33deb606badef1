//! Commits the steps in order, and answers their calls afterwards.

use std::collections::VecDeque;
use std::sync::Arc;

use crossbeam::channel::{self, Receiver, Sender};
use parking_lot::Mutex;

use crate::model::Event;

/// Steps that may wait for the commit thread. The engine then waits too, which bounds memory.
const UNCOMMITTED_STEPS_MAX: usize = 64;

const COMMIT_THREAD_LIVES: &str = "the commit thread outlives the scheduler's";

/// Held back until the step that it tells of has been committed.
pub(super) type Answer = Box<dyn FnOnce() + Send>;

/// Only one thread commits at a time, so the lock is never waited for.
type Commit = Arc<Mutex<dyn FnMut(Vec<Event>) + Send>>;

#[derive(Default)]
pub(super) struct Step {
    pub events: Vec<Event>,
    pub answers: Vec<Answer>,
}

/// The engine's side.
pub(super) struct Committer {
    commit: Commit,
    steps: Sender<Step>,
    /// How many steps each commit of the commit thread had.
    committed: Receiver<usize>,
    /// The number of events in each step that the commit thread has, oldest first.
    uncommitted: VecDeque<usize>,
}

pub(super) struct CommitThread {
    commit: Commit,
    steps: Receiver<Step>,
    committed: Sender<usize>,
}

impl Committer {
    pub fn new(commit: impl FnMut(Vec<Event>) + Send + 'static) -> (Self, CommitThread) {
        let commit: Commit = Arc::new(Mutex::new(commit));
        let (steps, unread) = channel::bounded(UNCOMMITTED_STEPS_MAX);
        let (done, committed) = channel::unbounded();
        let thread = CommitThread { commit: Arc::clone(&commit), steps: unread, committed: done };
        (Self { commit, steps, committed, uncommitted: VecDeque::new() }, thread)
    }

    /// Hands the step to the commit thread, so that the engine can go on.
    pub fn send(&mut self, step: Step) {
        self.note_commits();
        self.uncommitted.push_back(step.events.len());
        self.steps.send(step).expect(COMMIT_THREAD_LIVES);
    }

    /// For an engine with nothing else to do: commits on its thread, which saves waking another.
    /// Behind steps that the commit thread still has, the step goes there too.
    pub fn commit_here(&mut self, step: Step) {
        self.note_commits();
        if !self.uncommitted.is_empty() {
            return self.send(step);
        }
        store(&self.commit, step.events);
        for answer in step.answers {
            answer();
        }
    }

    /// Waits until the commit thread has one step at most, or no more than this many events.
    pub fn catch_up(&mut self, events_max: usize) {
        while self.uncommitted.len() > 1 && self.uncommitted.iter().sum::<usize>() > events_max {
            let steps = self.committed.recv().expect(COMMIT_THREAD_LIVES);
            self.uncommitted.drain(..steps);
        }
    }

    fn note_commits(&mut self) {
        for steps in self.committed.try_iter() {
            self.uncommitted.drain(..steps);
        }
    }
}

impl CommitThread {
    pub fn run(self) {
        for Step { mut events, mut answers } in &self.steps {
            // Steps that came during the last commit share the next, and so its wait for the disk.
            let mut steps = 1;
            for mut later in self.steps.try_iter().take(self.steps.len()) {
                events.append(&mut later.events);
                answers.append(&mut later.answers);
                steps += 1;
            }
            store(&self.commit, events);
            // This fails only once the engine has stopped.
            let _ = self.committed.send(steps);
            for answer in answers {
                answer();
            }
        }
    }
}

fn store(commit: &Commit, events: Vec<Event>) {
    if !events.is_empty() {
        commit.lock()(events);
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;
    use crate::model::Seq;

    #[test]
    fn a_step_is_committed_on_the_engines_thread_only_after_all_earlier_ones() {
        let (log, logged) = channel::unbounded();
        let (answered, answers) = channel::unbounded();
        let step = |number| {
            let answered = answered.clone();
            let answer: Answer = Box::new(move || answered.send(number).unwrap());
            Step { events: vec![Event::DecisionsSkipped(Seq(number))], answers: vec![answer] }
        };
        let engine = thread::current().id();
        let (mut committer, commit_thread) = Committer::new(move |events| {
            for event in events {
                let Event::DecisionsSkipped(Seq(number)) = event else { unreachable!() };
                log.send((number, thread::current().id() == engine)).unwrap();
            }
        });
        committer.send(step(1));
        committer.commit_here(step(2));
        assert!(logged.is_empty() && answers.is_empty());

        thread::spawn(|| commit_thread.run());
        assert_eq!(answers.iter().take(2).collect::<Vec<_>>(), [1, 2]);
        committer.commit_here(step(3));
        assert_eq!(answers.try_recv(), Ok(3));
        assert_eq!(logged.try_iter().collect::<Vec<_>>(), [(1, false), (2, false), (3, true)]);
    }
}
