//! A set of nodes, as a bitmap by id.

use super::NodeId;

const WORD_BITS: usize = u64::BITS as usize;

#[derive(Clone, Debug, Default)]
pub struct NodeSet(Vec<u64>);

impl NodeSet {
    pub fn contains(&self, node: NodeId) -> bool {
        self.word(node.index() / WORD_BITS) >> (node.index() % WORD_BITS) & 1 == 1
    }

    pub fn set(&mut self, node: NodeId, member: bool) {
        let (word, bit) = (node.index() / WORD_BITS, node.index() % WORD_BITS);
        if self.0.len() <= word {
            self.0.resize(word + 1, 0);
        }
        self.0[word] = self.0[word] & !(1 << bit) | u64::from(member) << bit;
    }

    /// A bit for each of the 64 nodes from `first` on.
    #[inline]
    pub fn bits_from(&self, first: usize) -> u64 {
        let word = first / WORD_BITS;
        let pair = u128::from(self.word(word)) | u128::from(self.word(word + 1)) << WORD_BITS;
        (pair >> (first % WORD_BITS)) as u64
    }

    /// Whether it has any of the `count` nodes from `first` on.
    pub fn has_any(&self, first: NodeId, count: usize) -> bool {
        (0..count).step_by(WORD_BITS).any(|offset| {
            let wanted = u64::MAX >> WORD_BITS.saturating_sub(count - offset);
            self.bits_from(first.index() + offset) & wanted != 0
        })
    }

    /// How many words a walk over it reads.
    pub fn words(&self) -> usize {
        self.0.len()
    }

    pub fn intersect(&mut self, other: &Self) {
        self.0.iter_mut().enumerate().for_each(|(word, bits)| *bits &= other.word(word));
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|&bits| bits == 0)
    }

    pub fn subtract(&mut self, other: &SparseNodeSet) {
        for &(word, bits) in &other.0 {
            if let Some(own) = self.0.get_mut(word) {
                *own &= !bits;
            }
        }
    }

    pub fn unite(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(mine, theirs)| *mine |= theirs);
    }

    pub fn iter(&self) -> impl Iterator<Item = NodeId> {
        self.0.iter().enumerate().flat_map(|(word, &bits)| {
            let rests = std::iter::successors(Some(bits), |rest| Some(rest & rest.wrapping_sub(1)));
            let node = move |rest: u64| NodeId((word * WORD_BITS) as u32 + rest.trailing_zeros());
            rests.take_while(|&rest| rest != 0).map(node)
        })
    }

    fn word(&self, word: usize) -> u64 {
        self.0.get(word).copied().unwrap_or(0)
    }
}

/// The words of a [`NodeSet`] that have a node, for one of many sets that divide the nodes between them.
#[derive(Clone, Debug, Default)]
pub struct SparseNodeSet(Vec<(usize, u64)>);

impl SparseNodeSet {
    /// It is smallest if the nodes come in rising order.
    pub fn push(&mut self, node: NodeId) {
        let (word, bit) = (node.index() / WORD_BITS, 1 << (node.index() % WORD_BITS));
        match self.0.last_mut() {
            Some((last, bits)) if *last == word => *bits |= bit,
            _ => self.0.push((word, bit)),
        }
    }
}

impl FromIterator<NodeId> for NodeSet {
    fn from_iter<I: IntoIterator<Item = NodeId>>(nodes: I) -> Self {
        let mut set = Self::default();
        nodes.into_iter().for_each(|node| set.set(node, true));
        set
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bits_are_read_across_words() {
        let set: NodeSet = [3, 63, 64, 200].map(NodeId).into_iter().collect();
        assert_eq!(set.iter().map(|node| node.0).collect::<Vec<_>>(), [3, 63, 64, 200]);
        assert_eq!(set.bits_from(62), 0b110);
        assert_eq!(set.bits_from(201), 0);
        assert!(set.has_any(NodeId(65), 136) && !set.has_any(NodeId(65), 135));
    }
}
