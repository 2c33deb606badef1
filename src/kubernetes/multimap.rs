//! An index from a key to the names of the objects that have it.

use std::borrow::Borrow;
use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use super::objects::Name;

/// A key is removed with its last name.
#[derive(Debug)]
pub struct MultiMap<K>(HashMap<K, HashSet<Name>>);

impl<K> Default for MultiMap<K> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Hash + Eq + Clone> MultiMap<K> {
    pub fn insert(&mut self, key: &K, member: &Name) {
        self.0.entry(key.clone()).or_default().insert(member.clone());
    }

    pub fn remove(&mut self, key: &K, member: &Name) {
        if self.0.get_mut(key).is_some_and(|group| group.remove(member) && group.is_empty()) {
            self.0.remove(key);
        }
    }

    pub fn set(&mut self, key: &K, member: &Name, belongs: bool) {
        if belongs { self.insert(key, member) } else { self.remove(key, member) }
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &K> {
        self.0.keys()
    }

    pub fn of<'a, Q>(&'a self, key: &Q) -> impl Iterator<Item = &'a Name> + use<'a, K, Q>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.0.get(key).into_iter().flatten()
    }
}
