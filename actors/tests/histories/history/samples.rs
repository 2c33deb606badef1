//! Draws what the nodes are measured to use.

use std::sync::Arc;

use allotter_actors::model::*;
use rand::RngExt;

use super::History;
use crate::mirror::Mirror;

impl History {
    /// Mostly idle, but at times far too busy.
    pub(super) fn samples(&mut self, mirror: &Mirror) -> Command {
        let sample = |node: &Arc<str>| {
            let busy = self.pick(&[0.0, 0.0, 0.0, 0.0, 0.1, 0.3, 1.5]);
            let here = mirror.running.values().filter(|run| run.task.node.name == *node);
            let tasks: Vec<_> = here
                .map(|run| {
                    (run.placement, Usage::of(run.task.shape.demand.resources()).times(busy))
                })
                .collect();
            let total = tasks.iter().map(|&(_, used)| used).fold(Usage::default(), Usage::plus);
            self.rng.random_bool(0.9).then(|| Measurement { node: node.clone(), total, tasks })
        };
        Command::Measure(mirror.nodes.keys().filter_map(sample).collect())
    }

    pub(super) fn overcommit(&mut self) -> Overcommit {
        let (warm_up, window) = (self.seconds(&[0, 0, 3]), self.seconds(&[0, 0, 20]));
        Overcommit { warm_up, window, ..Overcommit::default() }
    }
}
