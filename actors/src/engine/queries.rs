//! Questions about waiting work. They are answered in slices, between which scheduling may go on.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::task::Poll;

use super::Engine;
use crate::model::{Blocker, Explanation, TaskId, Wait};
use crate::partition::{BlockerSearch, Budget, Explainer};
use crate::registry::PartitionNumber;

/// About what it costs to find an app by its name, in reads of a node.
const READS_PER_NAME: usize = 2;

/// The same, to ask a Queue about an app.
const READS_PER_QUESTION: usize = 16;

pub trait Query: Sized + Send + 'static {
    type Answer: Send + 'static;

    /// Goes on for about as long as it takes to read so many nodes. Gives the answer, or what is left
    /// of the query.
    fn resume(self, engine: &mut Engine, reads: usize) -> ControlFlow<Self::Answer, Self>;

    /// The answer, with no step between the slices.
    fn finish(mut self, engine: &mut Engine, reads: usize) -> Self::Answer {
        loop {
            match self.resume(engine, reads) {
                ControlFlow::Break(answer) => return answer,
                ControlFlow::Continue(rest) => self = rest,
            }
        }
    }
}

/// Asks for a full account of why an app's next request waits, if one does.
#[derive(Debug)]
pub struct ExplainQuery {
    name: Arc<str>,
    task: Option<TaskId>,
    begun: Option<(PartitionNumber, Explainer)>,
}

impl ExplainQuery {
    pub fn new(app: Arc<str>) -> Self {
        Self { name: app, task: None, begun: None }
    }

    /// About the request that this task waits in, which need not be the app's next.
    pub fn of_task(app: Arc<str>, task: TaskId) -> Self {
        Self { task: Some(task), ..Self::new(app) }
    }
}

impl Query for ExplainQuery {
    type Answer = Option<Explanation>;

    fn resume(self, engine: &mut Engine, reads: usize) -> ControlFlow<Self::Answer, Self> {
        let Self { name, task, begun } = self;
        if let Some((partition, app)) = engine.registry.live_app(&name)
            && engine.may_be_withheld(app)
            && let subject = (partition, Arc::clone(app), task)
            && let Some(blockers) = engine.withholding_blockers(&[subject]).pop()
            && !blockers.is_empty()
        {
            return ControlFlow::Break(Some(Explanation::without_request(blockers, engine.now())));
        }
        let begin = || {
            let (partition, app) = engine.registry.live_app(&name)?;
            Some((partition, Explainer::new(app.id, task)))
        };
        let Some((partition, mut explainer)) = begun.or_else(begin) else {
            return ControlFlow::Break(None);
        };
        let (poll, explainer) = engine.actors.ask(partition, move |state, now| {
            (explainer.resume(state, now, &Budget::new(reads)), explainer)
        });
        match poll {
            Poll::Ready(explanation) => ControlFlow::Break(explanation),
            Poll::Pending => {
                ControlFlow::Continue(Self { name, task, begun: Some((partition, explainer)) })
            }
        }
    }
}

/// Asks what blocks each of some apps or tasks, if it waits and is not about to be placed.
#[derive(Debug)]
pub struct BlockersQuery {
    /// The subjects whose apps have yet to be found, each with its position. No task stands for the next.
    unresolved: std::iter::Enumerate<std::vec::IntoIter<(Arc<str>, Option<TaskId>)>>,
    /// The unfinished search of each partition, with the positions of its subjects.
    searches: BTreeMap<PartitionNumber, (BlockerSearch, Vec<usize>)>,
    answers: Vec<Option<Wait>>,
}

impl BlockersQuery {
    pub fn of_apps(apps: impl IntoIterator<Item = Arc<str>>) -> Self {
        Self::new(apps.into_iter().map(|app| (app, None)).collect())
    }

    pub fn of_tasks(tasks: impl IntoIterator<Item = (Arc<str>, TaskId)>) -> Self {
        Self::new(tasks.into_iter().map(|(app, task)| (app, Some(task))).collect())
    }

    fn new(subjects: Vec<(Arc<str>, Option<TaskId>)>) -> Self {
        let answers = vec![None; subjects.len()];
        Self { unresolved: subjects.into_iter().enumerate(), searches: BTreeMap::new(), answers }
    }
}

impl Query for BlockersQuery {
    type Answer = Vec<Option<Blocker>>;

    fn resume(self, engine: &mut Engine, reads: usize) -> ControlFlow<Self::Answer, Self> {
        let blockers = |waits: Vec<Option<Wait>>| waits.into_iter().map(|it| Some(it?.blocker));
        self.search(engine, reads).map_break(|waits| blockers(waits).collect())
    }
}

/// As [`BlockersQuery`], with whether each is behind another.
#[derive(Debug)]
pub(super) struct WaitsQuery(pub BlockersQuery);

impl Query for WaitsQuery {
    type Answer = Vec<Option<Wait>>;

    fn resume(self, engine: &mut Engine, reads: usize) -> ControlFlow<Self::Answer, Self> {
        self.0.search(engine, reads).map_continue(Self)
    }
}

impl BlockersQuery {
    fn search(mut self, engine: &mut Engine, reads: usize) -> ControlFlow<Vec<Option<Wait>>, Self> {
        let mut budget = Budget::new(reads);
        let (mut for_queues, mut their_positions) = (Vec::new(), Vec::new());
        for (position, (name, task)) in self.unresolved.by_ref() {
            if let Some((partition, app)) = engine.registry.live_app(&name) {
                if engine.may_be_withheld(app) {
                    for_queues.push((partition, Arc::clone(app), task));
                    their_positions.push(position);
                    budget.spend(READS_PER_QUESTION);
                }
                let begin = || (BlockerSearch::new(), Vec::new());
                let (search, positions) = self.searches.entry(partition).or_insert_with(begin);
                search.add(app.id, task);
                positions.push(position);
            }
            budget.spend(READS_PER_NAME);
            if budget.check().is_pending() {
                break;
            }
        }
        let withheld = engine.withholding_blockers(&for_queues);
        for (position, blockers) in their_positions.into_iter().zip(withheld) {
            let first = blockers.into_iter().next();
            self.answers[position] = first.map(|blocker| Wait { blocker, is_behind: false });
        }
        if budget.check().is_pending() {
            return ControlFlow::Continue(self);
        }
        while let Some((partition, (mut search, positions))) = self.searches.pop_first() {
            let poll;
            (poll, search, budget) = engine.actors.ask(partition, move |state, now| {
                (search.resume(state, now, &mut budget), search, budget)
            });
            let Poll::Ready(blockers) = poll else {
                self.searches.insert(partition, (search, positions));
                return ControlFlow::Continue(self);
            };
            for (position, blocker) in positions.into_iter().zip(blockers) {
                self.answers[position] = self.answers[position].take().or(blocker);
            }
        }
        ControlFlow::Break(self.answers)
    }
}
