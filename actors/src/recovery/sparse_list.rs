//! A list whose items keep their positions, and which frees the stretches that have been emptied.

/// The positions in one allocation.
const CHUNK: usize = 256;

#[derive(Debug)]
pub(super) struct SparseList<T> {
    chunks: Vec<Chunk<T>>,
    end: usize,
}

#[derive(Debug)]
struct Chunk<T> {
    /// Empty while it has no item.
    slots: Vec<Option<T>>,
    items: usize,
}

impl<T> Default for SparseList<T> {
    fn default() -> Self {
        Self { chunks: Vec::new(), end: 0 }
    }
}

impl<T> SparseList<T> {
    /// One more than the highest position that has ever had an item.
    pub fn end(&self) -> usize {
        self.end
    }

    pub fn get(&self, position: usize) -> Option<&T> {
        self.chunks[position / CHUNK].slots.get(position % CHUNK)?.as_ref()
    }

    pub fn set(&mut self, position: usize, item: T) {
        self.end = self.end.max(position + 1);
        let empty = || Chunk { slots: Vec::new(), items: 0 };
        self.chunks.resize_with(self.end.div_ceil(CHUNK), empty);
        let chunk = &mut self.chunks[position / CHUNK];
        chunk.slots.resize_with(CHUNK, || None);
        chunk.items += usize::from(chunk.slots[position % CHUNK].replace(item).is_none());
    }

    pub fn take(&mut self, position: usize) -> Option<T> {
        let chunk = &mut self.chunks[position / CHUNK];
        let item = chunk.slots.get_mut(position % CHUNK)?.take()?;
        chunk.items -= 1;
        if chunk.items == 0 {
            chunk.slots = Vec::new();
        }
        Some(item)
    }

    pub fn into_items(self) -> impl Iterator<Item = T> {
        self.chunks.into_iter().flat_map(|chunk| chunk.slots).flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn emptied_stretches_are_freed_and_can_be_used_again() {
        let mut list = SparseList::default();
        for position in 0..100 * CHUNK {
            list.set(position, position);
            if position > 3 {
                assert_eq!(list.take(position - 3), Some(position - 3));
            }
        }
        let slots: usize = list.chunks.iter().map(|chunk| chunk.slots.capacity()).sum();
        assert_eq!(slots, 2 * CHUNK);
        assert_eq!((list.take(1000), list.get(1000)), (None, None));
        list.set(1000, 7);
        let end = list.end();
        assert!(list.into_items().eq([0, 7, end - 3, end - 2, end - 1]));
    }
}
