//! Bounds the work that a question does before scheduling goes on.

use std::task::Poll;

/// What is left of one slice of a question, in reads of a node, a task or a queue.
#[derive(Debug)]
pub(crate) struct Budget(usize);

impl Budget {
    /// At least one read, so that every slice gets further.
    pub fn new(reads: usize) -> Self {
        Self(reads.max(1))
    }

    pub fn left(&self) -> usize {
        self.0
    }

    pub fn spend(&mut self, reads: usize) {
        self.0 = self.0.saturating_sub(reads);
    }

    /// Pending once it is used up.
    pub fn check(&self) -> Poll<()> {
        if self.0 == 0 { Poll::Pending } else { Poll::Ready(()) }
    }
}

/// How far a pass over numbered things has got.
#[derive(Debug, Default)]
pub(super) struct Pass {
    next: u32,
    is_done: bool,
}

impl Pass {
    pub fn is_done(&self) -> bool {
        self.is_done
    }

    /// Visits the further numbers below `end`, at one read each. `visit` may spend more.
    pub fn resume(
        &mut self,
        end: usize,
        budget: &mut Budget,
        mut visit: impl FnMut(u32, &mut Budget),
    ) -> Poll<()> {
        while !self.is_done && (self.next as usize) < end {
            std::task::ready!(budget.check());
            budget.spend(1);
            visit(self.next, budget);
            self.next += 1;
        }
        self.is_done = true;
        Poll::Ready(())
    }
}
