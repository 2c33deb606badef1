//! Gives like tasks one shared [`Shape`].

use std::collections::HashMap;
use std::sync::Arc;

use crate::model::{Demand, ResourceSet, Shape, ShapeId, TaskGroup};

/// Unused shapes are dropped each time the table has doubled, and not while it is smaller than this.
const SWEEP_SIZE_MIN: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Shapes {
    pub device_kinds: ResourceSet,
    known: HashMap<(Demand, bool, bool), Arc<Shape>>,
    made: u64,
    sweep_size: usize,
}

impl Shapes {
    pub fn of(&mut self, group: &TaskGroup) -> Arc<Shape> {
        if self.known.len() >= self.sweep_size {
            self.known.retain(|_, shape| Arc::strong_count(shape) > 1);
            self.sweep_size = SWEEP_SIZE_MIN.max(2 * self.known.len());
        }
        let key = (
            Demand::new(group.resources, self.device_kinds),
            group.launch.is_some(),
            group.preemptible,
        );
        let shape =
            self.known.entry(key).or_insert_with_key(|&(ref demand, has_command, preemptible)| {
                self.made += 1;
                Arc::new(Shape {
                    id: ShapeId(self.made),
                    demand: demand.clone(),
                    has_command,
                    preemptible,
                })
            });
        Arc::clone(shape)
    }
}
