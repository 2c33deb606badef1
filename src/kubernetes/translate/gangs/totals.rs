//! What is left of a PodGroup's `minResources`. A resource that it does not list is not counted.

use std::collections::BTreeMap;

use crate::kubernetes::objects::Amounts;

/// Each pod takes one of these.
pub const PODS: &str = "pods";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Totals(BTreeMap<String, i64>);

impl Totals {
    pub fn new(amounts: &Amounts) -> Self {
        Self(amounts.iter().cloned().collect())
    }

    pub fn get(&self, name: &str) -> i64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    /// The resources of which any is left. A number of pods alone says nothing of what to hold.
    pub fn left(&self) -> impl Iterator<Item = (&String, i64)> {
        let all = self.0.iter().map(|(name, &amount)| (name, amount));
        all.filter(|&(name, amount)| amount > 0 && name != PODS)
    }

    pub fn is_used_up(&self) -> bool {
        self.left().next().is_none()
    }

    pub fn is_used_up_by(&self, request: &Amounts) -> bool {
        let mut left = self.clone();
        left.take(request, 1);
        left.is_used_up()
    }

    /// How many pods with this request are left. `None` if it asks for nothing that is listed.
    pub fn fitting(&self, request: &Amounts) -> Option<i64> {
        let asked = request.iter().filter(|(_, amount)| *amount > 0);
        let fitting = asked.filter_map(|(name, amount)| Some(self.0.get(name)? / amount)).min()?;
        Some(self.0.get(PODS).map_or(fitting, |&pods| fitting.min(pods)))
    }

    /// Takes off `count` pods with this request, down to nothing.
    pub fn take(&mut self, request: &Amounts, count: i64) {
        let asked = request.iter().map(|(name, amount)| (name.as_str(), *amount));
        for (name, amount) in asked.chain([(PODS, 1)]) {
            if let Some(left) = self.0.get_mut(name) {
                *left = left.saturating_sub(amount.saturating_mul(count)).max(0);
            }
        }
    }
}

/// Whether it is an extended resource, such as a GPU, which only some nodes have.
pub fn is_device(name: &str) -> bool {
    name.contains('/')
}
