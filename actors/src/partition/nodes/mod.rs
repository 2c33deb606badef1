//! The partition's nodes: as they are, and as plans imagine them.

mod anchorings;
mod atlas;
mod claims;
mod fleet;
mod founders;
mod neighbours;
mod packer;
mod searches;
mod seats;
mod set_aside;
mod sketch;
mod tiers;

use std::sync::Arc;

pub(super) use self::atlas::{Atlas, Domain};
pub(super) use self::claims::Spares;
pub(super) use self::fleet::Fleet;
pub(super) use self::founders::Group;
pub(super) use self::neighbours::{
    Breach, CounterId, Crowd, Margins, Neighbours, Pins, Stamp, Standing, Support,
};
pub(super) use self::seats::Bounds;
pub(super) use self::sketch::{Base, Sketch};
use crate::model::{Devices, Misfit, Node, Shape};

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
    Unselected,
    SetAside,
    Rule(Breach),
    Room(Misfit),
}
