//! An ordered map in which every subtree has a summary of its values, so that a search can pass over
//! those that have nothing for it. It is a treap.

use std::cmp::Ordering;

/// What is true of a set of values. Merging must not depend on the order.
pub(in crate::partition) trait Summary: Copy {
    fn merge(&mut self, other: &Self);
}

#[derive(Clone, Debug)]
pub(in crate::partition) struct SummaryTree<K, S> {
    root: Link<K, S>,
    inserted: u64,
}

type Link<K, S> = Option<Box<Entry<K, S>>>;

#[derive(Clone, Debug)]
struct Entry<K, S> {
    key: K,
    /// No entry below has a higher one, which keeps the tree shallow.
    weight: u64,
    left: Link<K, S>,
    right: Link<K, S>,
    /// Of this entry and all below it.
    all: S,
    own: S,
}

/// What a walk does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::partition) enum Walk {
    Continue,
    Stop,
}

impl<K, S> Default for SummaryTree<K, S> {
    fn default() -> Self {
        Self { root: None, inserted: 0 }
    }
}

impl<K: Ord, S: Summary> SummaryTree<K, S> {
    /// `None` if it is empty.
    pub fn summary(&self) -> Option<&S> {
        self.root.as_ref().map(|root| &root.all)
    }

    pub fn first_key(&self) -> Option<&K> {
        let leftmost = std::iter::successors(self.root.as_ref(), |entry| entry.left.as_ref());
        leftmost.last().map(|entry| &entry.key)
    }

    /// Takes out the entry under `old`, and puts in `new`. No other entry may have its key.
    pub fn replace(&mut self, old: Option<K>, new: Option<(K, S)>) {
        if let (Some(old), Some((key, value))) = (&old, &new)
            && old == key
        {
            return set(&mut self.root, key, value);
        }
        if let Some(old) = old {
            remove(&mut self.root, &old);
        }
        if let Some((key, own)) = new {
            self.inserted += 1;
            let weight = scramble(self.inserted);
            let entry = Entry { key, weight, left: None, right: None, all: own, own };
            insert(&mut self.root, Box::new(entry));
        }
    }

    /// Visits in order the entries whose values are `wanted`. That test must pass for the summary of any
    /// set that has such a value. It may grow stricter during the walk.
    pub fn walk(
        &self,
        wanted: &impl Fn(&S) -> bool,
        visit: &mut impl FnMut(&K, &S) -> Walk,
    ) -> Walk {
        walk(&self.root, wanted, visit)
    }

    pub fn any(&self, wanted: &impl Fn(&S) -> bool) -> bool {
        self.walk(wanted, &mut |_, _| Walk::Stop) == Walk::Stop
    }
}

/// SplitMix64's finaliser. The weights look random, and a simulation still repeats exactly.
fn scramble(count: u64) -> u64 {
    let mixed = count.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ mixed >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb)
}

impl<K, S: Summary> Entry<K, S> {
    fn summarise(&mut self) {
        self.all = self.own;
        for child in [&self.left, &self.right].into_iter().flatten() {
            self.all.merge(&child.all);
        }
    }
}

fn walk<K, S>(
    link: &Link<K, S>,
    wanted: &impl Fn(&S) -> bool,
    visit: &mut impl FnMut(&K, &S) -> Walk,
) -> Walk {
    let Some(entry) = link.as_ref().filter(|entry| wanted(&entry.all)) else {
        return Walk::Continue;
    };
    let is_alone = entry.left.is_none() && entry.right.is_none();
    if walk(&entry.left, wanted, visit) == Walk::Stop
        || (is_alone || wanted(&entry.own)) && visit(&entry.key, &entry.own) == Walk::Stop
    {
        return Walk::Stop;
    }
    walk(&entry.right, wanted, visit)
}

fn set<K: Ord, S: Summary>(link: &mut Link<K, S>, key: &K, value: &S) {
    let entry = link.as_mut().expect("the key is in the tree");
    match key.cmp(&entry.key) {
        Ordering::Less => set(&mut entry.left, key, value),
        Ordering::Equal => entry.own = *value,
        Ordering::Greater => set(&mut entry.right, key, value),
    }
    entry.summarise();
}

fn insert<K: Ord, S: Summary>(link: &mut Link<K, S>, mut new: Box<Entry<K, S>>) {
    match link {
        Some(entry) if entry.weight >= new.weight => {
            entry.all.merge(&new.own);
            insert(if new.key < entry.key { &mut entry.left } else { &mut entry.right }, new);
        }
        _ => {
            (new.left, new.right) = split(link.take(), &new.key);
            new.summarise();
            *link = Some(new);
        }
    }
}

fn remove<K: Ord, S: Summary>(link: &mut Link<K, S>, key: &K) {
    let entry = link.as_mut().expect("the key is in the tree");
    match key.cmp(&entry.key) {
        Ordering::Less => remove(&mut entry.left, key),
        Ordering::Greater => remove(&mut entry.right, key),
        Ordering::Equal => return *link = join(entry.left.take(), entry.right.take()),
    }
    entry.summarise();
}

/// The entries before the key, and the rest.
fn split<K: Ord, S: Summary>(link: Link<K, S>, key: &K) -> (Link<K, S>, Link<K, S>) {
    let Some(mut entry) = link else { return (None, None) };
    if entry.key < *key {
        let (before, after) = split(entry.right.take(), key);
        entry.right = before;
        entry.summarise();
        (Some(entry), after)
    } else {
        let (before, after) = split(entry.left.take(), key);
        entry.left = after;
        entry.summarise();
        (before, Some(entry))
    }
}

fn join<K, S: Summary>(before: Link<K, S>, after: Link<K, S>) -> Link<K, S> {
    let mut top = match (before, after) {
        (None, only) | (only, None) => return only,
        (Some(mut before), Some(after)) if before.weight >= after.weight => {
            before.right = join(before.right.take(), Some(after));
            before
        }
        (before, Some(mut after)) => {
            after.left = join(before, after.left.take());
            after
        }
    };
    top.summarise();
    Some(top)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::collections::BTreeMap;

    use super::*;

    #[derive(Clone, Copy, Debug, PartialEq)]
    struct Least(u64);

    impl Summary for Least {
        fn merge(&mut self, other: &Self) {
            self.0 = self.0.min(other.0);
        }
    }

    #[test]
    fn a_walk_finds_what_a_scan_does_after_any_changes() {
        let (mut tree, mut plain) = (SummaryTree::default(), BTreeMap::new());
        for step in 0..3000 {
            let [old, new, value, most] = [0, 1, 2, 3].map(|part| scramble(4 * step + part) >> 58);
            let old = plain.remove(&old).map(|_| old);
            let new = (!plain.contains_key(&new)).then_some(new);
            plain.extend(new.map(|key| (key, value)));
            tree.replace(old, new.map(|key| (key, Least(value))));
            let mut found = Vec::new();
            tree.walk(&|least| least.0 <= most, &mut |&key, _| {
                found.push(key);
                Walk::Continue
            });
            let scanned = plain.iter().filter(|&(_, &value)| value <= most).map(|(&key, _)| key);
            assert_eq!(found, scanned.collect::<Vec<_>>());
            assert_eq!(tree.summary().map(|least| least.0), plain.values().copied().min());
        }
    }

    #[test]
    fn one_entry_among_many_that_came_in_order_takes_few_tests() {
        let mut tree = SummaryTree::default();
        for key in 0..100_000 {
            tree.replace(None, Some((key, Least(u64::from(key != 77_777)))));
        }
        let tests = Cell::new(0);
        assert!(tree.any(&|least| {
            tests.set(tests.get() + 1);
            least.0 == 0
        }));
        assert!(tests.get() < 100, "{} tests", tests.get());
    }
}
