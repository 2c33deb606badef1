//! Draws labels for nodes, and constraints and preferences for tasks.

use std::sync::Arc;

use allotter_actors::model::*;
use allotter_actors::policy::delay::Policy;
use rand::RngExt;

use super::{History, Mode, NODE_NAMES};

const RACKS: [&str; 3] = ["r1", "r2", "r3"];
const TAGS: [&str; 2] = ["db", "web"];

impl History {
    pub(super) fn labels(&mut self) -> Labels {
        let rack = self.sometimes(0.85, &RACKS);
        rack.map(|rack| (RACK.into(), rack.into())).into_iter().collect()
    }

    /// Where the fair order is checked nothing holds out, since a clock would change it.
    pub(super) fn delay(&mut self) -> Delay {
        let (policy, setting) = match self.pick(&[0, 1, 2]) {
            _ if self.mode == Mode::FairOrder => ("none", Setting::Count(0)),
            0 => ("none", Setting::Count(0)),
            1 => ("opportunities", Setting::Count(2)),
            _ => ("time", Setting::Span(self.seconds(&[1, 20]))),
        };
        let mut delay = Policy::named(policy).expect("a known policy").with_defaults();
        delay.settings.fill(setting);
        delay
    }

    /// A gang's groups start in order, so only the last may have to be near another.
    pub(super) fn constraints(&mut self, is_last: bool) -> Option<Arc<Constraints>> {
        self.rng.random_bool(self.constrained).then_some(())?;
        let tag = self.sometimes(0.5, &TAGS);
        let rules = (0..self.pick(&[0, 1, 1, 2])).map(|_| self.rule(is_last)).collect();
        Some(Arc::new(Constraints {
            require: self.rng.random_bool(0.2).then(|| self.racks()),
            labels: tag.map(|tag| (tag.into(), String::new())).into_iter().collect(),
            rules,
            soft_rules: Vec::new(),
            preference: self.rng.random_bool(0.35).then(|| self.preference()),
        }))
    }

    fn rule(&mut self, may_be_near: bool) -> Rule {
        let per = if self.rng.random_bool(0.5) { Per::Node } else { Per::Label(RACK.into()) };
        let among = Selector::Has(self.pick(&TAGS).into());
        match self.rng.random_range(0..5) {
            0 if may_be_near => Rule::Near { among, per },
            1 => Rule::AtMost { count: self.pick(&[1, 2]), per },
            2 => Rule::Within(per),
            _ => Rule::Avoid { among, per },
        }
    }

    fn racks(&mut self) -> Selector {
        Selector::In { key: RACK.into(), values: [0, 1].map(|_| self.pick(&RACKS).into()).into() }
    }

    fn preference(&mut self) -> Preference {
        if self.rng.random_bool(0.6) {
            let name = |_| format!("n{}", self.rng.random_range(0..NODE_NAMES)).into();
            return Preference::Nodes((0..2).map(name).collect());
        }
        let waits: &[u64] = if self.mode == Mode::FairOrder { &[0] } else { &[0, 4, 50] };
        let last = self.rng.random_bool(0.5).then(|| self.racks());
        let tiers =
            [Some(self.racks()), last].map(|require| Tier { require, wait: self.seconds(waits) });
        Preference::Tiers(tiers.into())
    }
}
