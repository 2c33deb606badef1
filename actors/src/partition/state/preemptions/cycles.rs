//! Three guarantees of different resources can each reclaim from the next for ever, and a shared priority
//! can take the place of one. This notices that.

use rustc_hash::FxHashMap;

use crate::model::QueueId;

const TURNS_MAX: u8 = 3;

/// For the queues that have lost a task to another queue, and in which none has ended by itself since.
#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct ReclaimCycles(FxHashMap<QueueId, Turns>);

#[derive(Clone, Copy, Debug, Default)]
struct Turns {
    /// Whether it has lost a task since it last reclaimed.
    has_lost: bool,
    /// How often it has reclaimed after that.
    count: u8,
}

impl ReclaimCycles {
    /// For a victim's leaf and the ancestors that it does not share with the request.
    pub fn note_loss(&mut self, queues: impl Iterator<Item = QueueId>) {
        for queue in queues {
            self.0.entry(queue).or_default().has_lost = true;
        }
    }

    pub fn note_reclaim(&mut self, entitled: QueueId) {
        if let Some(turns) = self.0.get_mut(&entitled) {
            turns.count = turns.count.saturating_add(std::mem::take(&mut turns.has_lost).into());
        }
    }

    /// Such a queue takes only from queues with no guarantee, which cannot reclaim.
    pub fn is_in_cycle(&self, entitled: QueueId) -> bool {
        self.0.get(&entitled).is_some_and(|turns| turns.count >= TURNS_MAX)
    }

    #[inline]
    pub fn forget(&mut self, queues: impl Iterator<Item = QueueId>) {
        if !self.0.is_empty() {
            queues.for_each(|queue| _ = self.0.remove(&queue));
        }
    }
}
