//! Questions that are answered in small slices.

use std::ops::ControlFlow;
use std::sync::Arc;

use allotter_actors::{BlockersQuery, Engine, ExplainQuery, MetersQuery, Query};

use crate::mirror::{Checked, require};

/// Small enough that slices end inside every part of an answer.
const READS: usize = 5;

/// With nothing happening between the slices, the answers are those given at once.
pub fn check_slices(engine: &mut Engine, app: &Arc<str>) -> Checked {
    let whole = format!("{:?}", engine.explain(app));
    let sliced = format!("{:?}", ExplainQuery::new(app.clone()).finish(engine, READS));
    require(sliced == whole, &format!("in slices, {whole} became {sliced}"))?;
    let sliced = MetersQuery::standings().finish(engine, 4 * READS);
    require(sliced == engine.standings(), "slices gave other standings")?;
    let sliced = BlockersQuery::of_apps([app.clone()]).finish(engine, 1);
    require(sliced == engine.blockers(std::slice::from_ref(app)), "slices gave another blocker")
}

/// Queries that get one slice after each step, so that the cluster changes under them.
#[derive(Default)]
pub struct UnderWay {
    explanations: Vec<ExplainQuery>,
    blockers: Option<BlockersQuery>,
}

impl UnderWay {
    /// Takes the query some slices in, since few would otherwise get far while their app still waits.
    pub fn begin(&mut self, engine: &mut Engine, app: &Arc<str>, all: &[Arc<str>], slices: usize) {
        let begun = (0..slices)
            .try_fold(ExplainQuery::new(app.clone()), |query, _| query.resume(engine, READS));
        self.explanations.extend(begun.continue_value());
        self.blockers.get_or_insert_with(|| BlockersQuery::of_apps(all.iter().cloned()));
    }

    pub fn resume(&mut self, engine: &mut Engine) -> Checked {
        for query in std::mem::take(&mut self.explanations) {
            match query.resume(engine, READS) {
                ControlFlow::Continue(rest) => self.explanations.push(rest),
                ControlFlow::Break(why) => {
                    let is_sound =
                        why.is_none_or(|why| why.place.position <= why.place.waiting_apps);
                    require(is_sound, "an app stood behind the last in its leaf")?;
                }
            }
        }
        let blockers = self.blockers.take();
        self.blockers = blockers.and_then(|query| query.resume(engine, READS).continue_value());
        Ok(())
    }
}
