//! The partition's nodes: as they are, and as plans imagine them.

mod affinity_index;
mod assignments;
mod claims;
mod domain_choices;
mod first_tasks;
mod label_index;
mod node_cache;
mod overlay;
mod packer;
mod searches;
mod set_aside;
mod tiers;

use std::sync::Arc;

pub(super) use self::affinity_index::{
    AffinityIndex, AffinityOverlay, CounterId, Margins, Occupancy, Pins, Stamp, Support, Violation,
};
pub(super) use self::assignments::Bounds;
pub(super) use self::claims::Spares;
pub(super) use self::first_tasks::Colocated;
pub(super) use self::label_index::{Domain, LabelIndex};
pub(super) use self::node_cache::NodeCache;
pub(super) use self::overlay::{Base, ClusterOverlay};
use crate::model::{Devices, Misfit, Node, Shape};

/// Room for one task.
#[derive(Clone, Debug)]
pub(super) struct Assignment {
    pub node: Arc<Node>,
    pub shape: Arc<Shape>,
    pub devices: Devices,
}

pub(super) enum Unfit {
    Managed,
    RunsCommands,
    Unselected,
    SetAside,
    Rule(Violation),
    Resources(Misfit),
}
