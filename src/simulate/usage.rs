//! How much of each resource the nodes have and the guaranteed tasks hold, over time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{RESOURCES_MAX, ResourceId, Resources};

#[derive(Debug, Default)]
pub struct Usage {
    nodes: BTreeMap<Arc<str>, Resources>,
    gauges: [Gauge; RESOURCES_MAX],
}

/// One resource, summed over the nodes. The sums are wide because each node's amount may be huge.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gauge {
    pub capacity: i128,
    pub used: i128,
    /// The highest share that was in use once an instant had settled.
    pub peak: f64,
    capacity_seconds: f64,
    used_seconds: f64,
}

impl Gauge {
    /// The share that is in use now, where 1 is all of it.
    pub fn share(&self) -> f64 {
        if self.capacity == 0 { 0.0 } else { self.used as f64 / self.capacity as f64 }
    }

    /// The mean share over the time so far or, if none has passed, the share now.
    pub fn mean(&self) -> f64 {
        if self.capacity_seconds > 0.0 {
            self.used_seconds / self.capacity_seconds
        } else {
            self.share()
        }
    }

    pub fn ever_present(&self) -> bool {
        self.capacity > 0 || self.capacity_seconds > 0.0
    }
}

impl Usage {
    /// The nodes, in the order of their names.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &Arc<str>> {
        self.nodes.keys()
    }

    pub fn gauge(&self, resource: ResourceId) -> &Gauge {
        &self.gauges[resource.index()]
    }

    pub fn set_node(&mut self, name: &Arc<str>, capacity: &Resources) {
        self.remove_node(name);
        self.nodes.insert(name.clone(), *capacity);
        self.each(capacity, |gauge, amount| gauge.capacity += amount);
    }

    pub fn remove_node(&mut self, name: &str) {
        let capacity = self.nodes.remove(name).unwrap_or_default();
        self.each(&capacity, |gauge, amount| gauge.capacity -= amount);
    }

    pub fn take(&mut self, resources: &Resources) {
        self.each(resources, |gauge, amount| gauge.used += amount);
    }

    pub fn release(&mut self, resources: &Resources) {
        self.each(resources, |gauge, amount| gauge.used -= amount);
    }

    /// The present amounts have held for this long.
    pub fn hold(&mut self, span: Duration) {
        for gauge in &mut self.gauges {
            gauge.peak = gauge.peak.max(gauge.share());
            gauge.capacity_seconds += gauge.capacity as f64 * span.as_secs_f64();
            gauge.used_seconds += gauge.used as f64 * span.as_secs_f64();
        }
    }

    fn each(&mut self, resources: &Resources, change: impl Fn(&mut Gauge, i128)) {
        resources
            .iter()
            .for_each(|(id, amount)| change(&mut self.gauges[id.index()], amount.into()));
    }
}
