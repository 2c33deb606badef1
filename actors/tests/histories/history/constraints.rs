//! Draws labels for nodes, and constraints and preferences for tasks.

use std::sync::Arc;

use allotter_actors::model::*;
use allotter_actors::policy::delay::Policy;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;

use super::{Mode, node_name, pick, seconds, sometimes};

const RACKS: [&str; 3] = ["r1", "r2", "r3"];
const TAGS: [&str; 2] = ["db", "web"];

pub fn node_labels() -> impl Strategy<Value = Labels> {
    sometimes(0.85, &RACKS)
        .prop_map(|rack| rack.map(|rack| (RACK.into(), rack.into())).into_iter().collect())
}

/// Where the fair order is checked no task waits for locality, since a clock would change the order.
pub fn delay(mode: Mode) -> BoxedStrategy<Delay> {
    let none = Just(("none", Setting::Count(0)));
    let policy = match mode {
        Mode::FairOrder => none.boxed(),
        Mode::Contended => prop_oneof![
            none,
            Just(("opportunities", Setting::Count(2))),
            seconds(&[1, 20]).prop_map(|span| ("time", Setting::Span(span))),
        ]
        .boxed(),
    };
    let delay = |(policy, setting)| {
        let mut delay = Policy::named(policy).expect("a known policy").with_defaults();
        delay.settings.fill(setting);
        delay
    };
    policy.prop_map(delay).boxed()
}

pub fn constraints(mode: Mode, may_be_near: bool) -> BoxedStrategy<Arc<Constraints>> {
    (
        vec(rule(may_be_near), 0..=2),
        sometimes(0.5, &TAGS),
        option::weighted(0.25, prop_oneof![4 => racks(), 1 => named_nodes()]),
        option::weighted(0.35, preference(mode)),
    )
        .prop_map(|(rules, tag, require, preference)| {
            let labels = tag.map(|tag| (tag.into(), String::new())).into_iter().collect();
            Arc::new(Constraints { require, labels, rules, preference, ..Constraints::default() })
        })
        .boxed()
}

/// Only some nodes, or all but those.
fn named_nodes() -> impl Strategy<Value = Selector> {
    (vec(node_name(), 1..5), any::<bool>()).prop_map(|(names, excludes)| {
        let values = names.iter().map(ToString::to_string).collect();
        let named = Selector::In { key: NODE_NAME_LABEL.into(), values };
        if excludes { Selector::Not(Box::new(named)) } else { named }
    })
}

fn rule(may_be_near: bool) -> impl Strategy<Value = Rule> {
    let per = pick(&[Per::Node, Per::Label(RACK.into())]);
    (0..5, per, pick(&TAGS), pick(&[1, 2])).prop_map(move |(kind, per, tag, count)| {
        let among = Selector::Has(tag.into());
        match kind {
            0 if may_be_near => Rule::Near { among, per },
            1 => Rule::AtMost { count, per },
            2 => Rule::Within(per),
            _ => Rule::Avoid { among, per },
        }
    })
}

fn racks() -> impl Strategy<Value = Selector> {
    [pick(&RACKS), pick(&RACKS)]
        .prop_map(|racks| Selector::In { key: RACK.into(), values: racks.map(Into::into).into() })
}

fn preference(mode: Mode) -> BoxedStrategy<Preference> {
    let waits: &[u64] = if mode == Mode::FairOrder { &[0] } else { &[0, 4, 50] };
    let tier = |(require, wait)| Tier::new(require, wait);
    let first = (racks().prop_map(Some), seconds(waits)).prop_map(tier);
    let last = (option::of(racks()), seconds(waits)).prop_map(tier);
    prop_oneof![
        3 => vec(node_name(), 2).prop_map(|nodes| Preference::Nodes(nodes.into_iter().collect())),
        2 => (first, last).prop_map(|(first, last)| Preference::Tiers([first, last].into())),
    ]
    .boxed()
}
