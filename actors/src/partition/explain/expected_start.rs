//! When a request starts if every task runs to its time limit.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, ready};

use super::budget::Budget;
use super::quotas::is_ahead;
use crate::model::{AppId, Time};
use crate::partition::placement::forecast::Forecast;
use crate::partition::placement::request;
use crate::partition::state::{AdmissionTerms, Ask, Assignment, Partition, RequestClass};

/// Requests ahead, times nodes, that a forecast may play through. Further back, no start is given.
const FORECAST_READS_MAX: usize = 2_000_000;
const FORECAST_REQUESTS_MAX: usize = 10_000;

pub(super) fn requests_foreseen_max(state: &Partition) -> usize {
    FORECAST_REQUESTS_MAX.min(FORECAST_READS_MAX / state.node_cache.size().max(1))
}

#[derive(Debug)]
pub(super) struct PendingRequest {
    pub app: AppId,
    pub terms: AdmissionTerms,
    pub ask: Arc<Ask>,
}

impl PendingRequest {
    /// `None` if it has ceased to wait since an earlier slice. A reload may have given it another chain.
    fn present_terms(&self, state: &Partition) -> Option<AdmissionTerms> {
        let affinity_index = state.node_cache.affinity_index();
        let waits = state.pending.has(self.app)
            && self.ask.kinds.iter().all(|(shape, _)| affinity_index.is_registered(shape));
        waits.then(|| AdmissionTerms { chain: state.accounting.app(self.app).chain, ..self.terms })
    }
}

/// A forecast refers to the tasks that run, so it cannot be kept between slices. Each slice makes a new
/// one, and repeats in it the starts that earlier slices found, which takes no search.
#[derive(Debug)]
pub(super) struct ExpectedStart {
    asked_at: Time,
    started: Vec<Start>,
    /// The requests with holds go first, and then those ahead in the leaf.
    holders: VecDeque<PendingRequest>,
    ahead: VecDeque<PendingRequest>,
}

#[derive(Debug)]
struct Start {
    request: PendingRequest,
    /// The forecast's [`Forecast::last_end`] at the start.
    after: Time,
    assignments: Vec<Assignment>,
}

impl ExpectedStart {
    pub fn new(
        state: &Partition,
        class: &RequestClass,
        ahead: Vec<PendingRequest>,
        now: Time,
    ) -> Self {
        let holds = state.holds.numbers_on_nodes().iter();
        let holders = holds
            .filter(|&&number| is_ahead(state, number, class))
            .map(|&number| &state.holds[number])
            .filter(|hold| hold.terms.leaf != class.terms.leaf)
            .map(|hold| PendingRequest {
                app: hold.app.id,
                terms: hold.terms,
                ask: Arc::clone(&hold.ask),
            });
        Self { asked_at: now, started: Vec::new(), holders: holders.collect(), ahead: ahead.into() }
    }

    pub fn resume(
        &mut self,
        state: &Partition,
        app: AppId,
        class: &RequestClass,
        budget: &mut Budget,
    ) -> Poll<Option<Time>> {
        ready!(budget.check());
        let mut forecast = self.repeat(state);
        // A slice does at least as much new work as it repeated, so that repeating at most doubles the cost.
        let reads_max = forecast.reads.saturating_add(forecast.reads.max(budget.left()));
        loop {
            let is_holder = !self.holders.is_empty();
            let Some(request) = self.holders.pop_front().or_else(|| self.ahead.pop_front()) else {
                let found = forecast.wait_for_nodes(app, class.terms, &class.ask);
                return Poll::Ready(found.map(|_| forecast.at));
            };
            let Some(terms) = request.present_terms(state) else { continue };
            if is_holder || request::could_ever_start(state, terms, &request.ask) {
                let Some(assignments) = forecast.wait_for_nodes(request.app, terms, &request.ask)
                else {
                    return Poll::Ready(None);
                };
                forecast.start(request.app, terms, assignments.clone());
                self.started.push(Start { request, after: forecast.last_end, assignments });
            } else {
                forecast.reads += state.node_cache.size();
            }
            if forecast.reads >= reads_max {
                return Poll::Pending;
            }
        }
    }

    fn repeat<'a>(&self, state: &'a Partition) -> Forecast<'a> {
        let mut forecast = Forecast::new(&state.accounting, &state.node_cache, self.asked_at);
        let is_there = |Assignment { node, .. }: &Assignment| {
            state.node_cache.node(node.id).is_some_and(|present| Arc::ptr_eq(present, node))
        };
        for Start { request, after, assignments } in &self.started {
            forecast.pass_ends_until(*after);
            if let Some(terms) = request.present_terms(state)
                && assignments.iter().all(is_there)
            {
                forecast.start(request.app, terms, assignments.clone());
            }
        }
        forecast
    }
}
