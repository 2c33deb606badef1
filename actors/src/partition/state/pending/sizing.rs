//! What a class knows of the sizes that its requests could be charged for: those of whole nodes if they are
//! exclusive, or else their fallbacks.

use std::sync::Arc;

use super::{Ask, ClassId, Pending};
use crate::model::{Resources, Time};
use crate::partition::state::nodes::Overlap;

/// The class's own `ask` is for the sizes that it last tried.
#[derive(Clone, Debug)]
pub(in crate::partition) struct Sizing {
    pub asked: Arc<Ask>,
    /// `asked` and then its fallbacks.
    pub sizes: Vec<Arc<Ask>>,
    /// Only for requests with fallbacks.
    pub viable: Option<ViableSizes>,
    pub range: SizeRange,
    /// After how many changes of the nodes `range` was worked out, if it has been.
    pub range_at: Option<u64>,
    pub choices: Option<SizeChoices>,
    /// Whether its last turn found a size that only quotas denied it. No node need free for it to start then.
    pub was_denied: bool,
}

/// What the nodes' capacities alone say about a request.
#[derive(Clone, Debug)]
pub(in crate::partition) struct SizeRange {
    /// The least that the request is charged in all.
    pub least: Resources,
    /// Set if all the nodes that are large enough for it are alike.
    pub only: Option<Arc<Ask>>,
}

/// The sizes with which a request fits the nodes when they are empty.
#[derive(Clone, Debug)]
pub(in crate::partition) struct ViableSizes {
    pub sizes: Vec<Arc<Ask>>,
    /// After how many changes of the nodes that was found, and the maintenance windows that it would have run into.
    pub node_changes: u64,
    pub windows: Overlap,
}

/// The sizes for which a request contends while it cannot start.
#[derive(Clone, Debug)]
pub(in crate::partition) struct SizeChoices {
    pub to_hold: Arc<Ask>,
    /// The likeliest first.
    pub to_evict: Vec<Arc<Ask>>,
    pub made_at: Time,
    pub windows: Overlap,
}

impl Sizing {
    /// `None` unless the request is exclusive or has fallbacks.
    pub(super) fn of(asked: &Arc<Ask>) -> Option<Box<Self>> {
        let fallbacks = asked.fallbacks();
        (asked.is_exclusive() || !fallbacks.is_empty()).then(|| {
            let range = SizeRange { least: asked.least(), only: None };
            Box::new(Self {
                asked: Arc::clone(asked),
                sizes: [Arc::clone(asked)]
                    .into_iter()
                    .chain(fallbacks.into_iter().map(Arc::new))
                    .collect(),
                viable: None,
                range,
                range_at: None,
                choices: None,
                was_denied: false,
            })
        })
    }
}

impl Pending {
    pub fn sizing_mut(&mut self, id: ClassId) -> &mut Sizing {
        self.classes[id.0].sizing.as_mut().expect("the class has a choice of sizes")
    }

    /// For a class whose turn it is, and which is therefore filed nowhere by its needs.
    pub fn set_sizes(&mut self, id: ClassId, ask: &Arc<Ask>) {
        let class = &mut self.classes[id.0];
        if !class.ask.has_sizes_of(ask) {
            class.ask = Arc::clone(ask);
            (class.history.viable_at, class.history.shut_out) = (None, None);
        }
    }

    /// A node of a new size may cost them less than any that they knew of.
    pub fn wake_exclusive(&mut self) {
        let parked = self
            .classes
            .iter()
            .filter(|(_, class)| class.ask.is_exclusive() && class.blocked_on.is_some());
        self.wake_each(parked.map(|(id, _)| ClassId(id)).collect());
    }
}
