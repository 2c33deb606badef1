//! The first task of a group that must stay together, which chooses for the rest.

use std::sync::Arc;

use crate::model::Shape;
use crate::partition::nodes::{Base, Crowd, Seat, Sketch, Standing};
use crate::partition::state::Partition;

impl Partition {
    /// Whether no task runs yet that the shape must stay with.
    pub(super) fn founds_a_group(&self, shape: &Shape) -> bool {
        shape.company.is_some()
            && Crowd::default()
                .unfounded(&self.fleet.neighbours, shape, [shape].into_iter())
                .is_some()
    }

    /// Books the best node if its domain has room for all `waiting`. Otherwise it goes where most of
    /// them fit: now if all do, and else once the nodes are empty.
    pub(super) fn claim_founder(
        &mut self,
        shape: &Arc<Shape>,
        waiting: u32,
        binding: &[usize],
    ) -> Option<Seat> {
        let best = self.fleet.claim(shape, &self.holds.spares(binding))?;
        self.fleet.unbook(&best, Standing::Placed);
        let (neighbours, crowd) = (&self.fleet.neighbours, Crowd::default());
        let counter = crowd.unfounded(neighbours, shape, [&**shape].into_iter())?;
        let (now, empty) = (self.unheld_room(binding), Sketch::new(&self.fleet, Base::Empty));
        let nodes = [best.node.id].into_iter().chain(self.fleet.nodes().map(|node| node.id));
        let mut chosen = None;
        for domain in now.domains(counter, nodes) {
            let fitting = now.takes_in(&crowd, shape, domain, waiting);
            let merit = (empty.takes_in(&crowd, shape, domain, waiting), fitting);
            if fitting > 0 && chosen.is_none_or(|(most, _)| merit > most) {
                chosen = Some((merit, domain));
            }
            if fitting == waiting {
                break;
            }
        }
        let nodes: Vec<_> = neighbours.atlas.members(chosen?.1).collect();
        self.fleet.claim_among(shape, &nodes, &self.holds.spares(binding))
    }
}
