//! The partition's nodes: as they are, and as plans imagine them.

mod fleet;
mod sketch;

use std::sync::Arc;

pub(super) use self::fleet::{Fleet, Spares};
pub(super) use self::sketch::{Base, Sketch};
use crate::model::{Devices, Misfit, Node, Room, Shape};

/// Room for one task.
#[derive(Clone, Debug)]
pub(super) struct Seat {
    pub node: Arc<Node>,
    pub shape: Arc<Shape>,
    pub devices: Devices,
}

pub(super) enum Unfit {
    Managed,
    RunsCommands,
    Room(Misfit),
}

/// The tests that no release can change the answer to.
pub(super) fn eligible(shape: &Shape, node: &Node) -> Result<(), Unfit> {
    match (shape.has_command, node.runs_commands) {
        (true, false) => Err(Unfit::Managed),
        (false, true) => Err(Unfit::RunsCommands),
        _ => Ok(()),
    }
}

/// The one test of a task against a node: placing, waking, planning and explaining all use it.
pub(super) fn fit(shape: &Shape, node: &Node, room: &Room) -> Result<Devices, Unfit> {
    eligible(shape, node)?;
    room.fit(&shape.demand).map_err(Unfit::Room)
}

/// How many tasks of the shape the node takes.
pub(super) fn copies(shape: &Shape, node: &Node, room: &Room) -> u32 {
    eligible(shape, node).map_or(0, |()| room.copies(&shape.demand))
}
