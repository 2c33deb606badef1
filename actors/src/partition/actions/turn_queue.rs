//! A priority queue that costs least when its items take turns in rotation.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

/// A queue that has had its turn often ranks behind all its siblings, which is a heap's worst case.
/// Such an item joins a sorted list in constant time, and only the others go to a heap.
#[derive(Debug)]
pub(super) struct TurnQueue<T> {
    ascending: VecDeque<T>,
    /// Each is below the last of `ascending`, which is therefore the last to run out.
    others: BinaryHeap<Reverse<T>>,
}

impl<T: Ord> Default for TurnQueue<T> {
    fn default() -> Self {
        Self { ascending: VecDeque::new(), others: BinaryHeap::new() }
    }
}

impl<T: Ord> TurnQueue<T> {
    #[inline]
    pub fn push(&mut self, item: T) {
        if self.goes_last(&item) {
            self.ascending.push_back(item);
        } else {
            self.others.push(Reverse(item));
        }
    }

    /// The lowest item.
    #[inline]
    pub fn first(&self) -> Option<&T> {
        if self.is_first_in_heap() {
            return self.others.peek().map(|Reverse(other)| other);
        }
        self.ascending.front()
    }

    /// Removes the lowest item.
    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        if self.is_first_in_heap() {
            return self.others.pop().map(|Reverse(other)| other);
        }
        self.ascending.pop_front()
    }

    /// As a pop and a push, with one pass through the heap at most.
    #[inline]
    pub fn replace_first(&mut self, item: T) {
        if !self.is_first_in_heap() {
            self.ascending.pop_front();
            self.push(item);
        } else if self.goes_last(&item) {
            self.others.pop();
            self.ascending.push_back(item);
        } else if let Some(mut first) = self.others.peek_mut() {
            first.0 = item;
        }
    }

    /// Takes time in proportion to its length.
    pub fn retain(&mut self, keep: impl FnMut(&T) -> bool) {
        self.ascending.extend(self.others.drain().map(|Reverse(other)| other));
        self.ascending.retain(keep);
        self.ascending.make_contiguous().sort();
    }

    pub fn len(&self) -> usize {
        self.ascending.len() + self.others.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ascending.is_empty()
    }

    #[inline]
    fn goes_last(&self, item: &T) -> bool {
        self.ascending.back().is_none_or(|last| last <= item)
    }

    #[inline]
    fn is_first_in_heap(&self) -> bool {
        self.others.peek().is_some_and(|Reverse(other)| Some(other) <= self.ascending.front())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_short_history_gives_what_a_sorted_list_gives() {
        // Digits 0 to 2 push their value, 3 to 5 replace the first item with 0 to 2, and 6 pops.
        const STEPS: u32 = 6;
        for history in 0..7u32.pow(STEPS) {
            let (mut queue, mut sorted) = (TurnQueue::default(), Vec::new());
            for digit in (0..STEPS).map(|step| history / 7u32.pow(step) % 7) {
                match digit {
                    0..3 => {
                        queue.push(digit);
                        sorted.push(digit);
                    }
                    3..6 => {
                        queue.replace_first(digit - 3);
                        sorted.pop();
                        sorted.push(digit - 3);
                    }
                    _ => assert_eq!(queue.pop(), sorted.pop()),
                }
                sorted.sort_by_key(|&item| Reverse(item));
                assert_eq!(queue.first(), sorted.last());
                assert_eq!((queue.len(), queue.is_empty()), (sorted.len(), sorted.is_empty()));
            }
        }
    }
}
