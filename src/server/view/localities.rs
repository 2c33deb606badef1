//! The counters of placements by the locality that they got.

use std::collections::BTreeMap;

use allotter_actors::model::Locality;
use metrics::{Counter, counter, describe_counter};

use crate::spec::wording;

const PLACEMENTS: &str = "allotter_placements_by_locality_total";

#[derive(Debug)]
pub(super) struct LocalityCounters(BTreeMap<Locality, Counter>);

impl LocalityCounters {
    /// The series of `prefer` are there from zero. Those of tiers come with their first placement.
    pub fn new() -> Self {
        describe_counter!(PLACEMENTS, "Tasks with a preference that were placed.");
        let ahead = [Locality::Node, Locality::Rack, Locality::Anywhere];
        Self(ahead.map(|locality| (locality, series(locality))).into())
    }

    pub fn count(&mut self, locality: Option<Locality>) {
        if let Some(locality) = locality {
            self.0.entry(locality).or_insert_with(|| series(locality)).increment(1);
        }
    }
}

fn series(locality: Locality) -> Counter {
    counter!(PLACEMENTS, "locality" => wording::locality(locality))
}
