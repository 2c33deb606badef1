//! The search for devices, against brute force.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const DEVICES: u32 = 6;
const CONSTRAINTS: usize = 2;

#[derive(Debug)]
struct Case {
    requests: Vec<Vec<DeviceOption>>,
    candidates: Candidates,
    free: DeviceSet,
}

impl Case {
    fn allows(&self, choices: &[DeviceChoice]) -> bool {
        let (mut taken, mut bound) = (0, [0; CONSTRAINTS]);
        for (request, &DeviceChoice { option, devices }) in choices.iter().enumerate() {
            let DeviceOption { count, constraints } = &self.requests[request][option];
            let allowed = self.candidates.options[request][option] & self.free & !taken;
            if devices & !allowed != 0 || devices.count_ones() != u32::from(*count) {
                return false;
            }
            taken |= devices;
            for &constraint in constraints {
                bound[constraint] |= devices;
            }
        }
        let mut constraints = bound.iter().zip(&self.candidates.groups);
        constraints.all(|(devices, groups)| groups.iter().any(|group| devices & !group == 0))
    }

    /// The earliest options of any answer that begins with these choices.
    fn best_options(&self, choices: &[DeviceChoice]) -> Option<Vec<usize>> {
        self.allows(choices).then_some(())?;
        let Some(options) = self.requests.get(choices.len()) else {
            return Some(choices.iter().map(|choice| choice.option).collect());
        };
        let with = |option| (0..1 << DEVICES).map(move |devices| DeviceChoice { option, devices });
        let next = (0..options.len()).flat_map(with);
        next.filter_map(|next| self.best_options(&[choices, &[next]].concat())).min()
    }
}

fn cases() -> impl Strategy<Value = Case> {
    let most = || vec(0..(1 as DeviceSet) << DEVICES, 2).prop_map(|sets| sets[0] | sets[1]);
    let option = (most(), vec(0..CONSTRAINTS, 0..=2));
    let requests = vec((1..=2u8, vec(option, 1..=3)), 1..=3);
    // A device whose value is 2 lacks the attribute.
    let groups = vec(0..3, DEVICES as usize).prop_map(|values| {
        let with = |value| values.iter().rfold(0, |set, &own| set << 1 | u128::from(own == value));
        vec![with(0), with(1)]
    });
    (requests, vec(groups, CONSTRAINTS), most()).prop_map(|(drawn, groups, free)| {
        let (mut requests, mut options) = (Vec::new(), Vec::new());
        for (count, own) in drawn {
            let (matching, own) = own
                .into_iter()
                .map(|(matching, constraints)| (matching, DeviceOption { count, constraints }))
                .unzip();
            options.push(matching);
            requests.push(own);
        }
        Case { requests, candidates: Candidates { options, groups }, free }
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_search_finds_the_earliest_options_that_brute_force_does(case in cases()) {
        let requests = DeviceRequests::new(case.requests.clone());
        requests.offer(1, case.candidates.clone());
        let found = requests.assign(1, case.free);
        let options = |choices: &Vec<DeviceChoice>| choices.iter().map(|one| one.option).collect();
        prop_assert_eq!(found.as_ref().map(options), case.best_options(&[]));
        if let Some(choices) = found {
            prop_assert!(case.allows(&choices));
            let given = choices.iter().fold(0, |all, choice| all | choice.devices);
            prop_assert_eq!(requests.assign(1, given).as_ref().map(options), Some(options(&choices)));
        }
    }
}

#[test]
fn a_hopeless_search_ends() {
    // 41 pairs, each to be within one of 40 groups of three.
    let pair = |constraint| vec![DeviceOption { count: 2, constraints: vec![constraint] }];
    let requests = DeviceRequests::new((0..41).map(pair).collect());
    let groups = vec![(0..40).map(|group| 0b111 << (3 * group)).collect(); 41];
    requests.offer(1, Candidates { options: vec![vec![DeviceSet::MAX]; 41], groups });
    assert_eq!(requests.assign(1, DeviceSet::MAX), None);
}

#[test]
fn nothing_matches_in_an_inventory_that_is_not_on_offer() {
    let requests = DeviceRequests::new(vec![vec![DeviceOption { count: 1, constraints: vec![] }]]);
    requests.offer(1, Candidates { options: vec![vec![0b110]], groups: Vec::new() });
    assert_eq!(requests.assign(1, 0b111), Some(vec![DeviceChoice { option: 0, devices: 0b10 }]));
    assert_eq!(requests.assign(2, 0b111), None);
    requests.forget(1);
    assert_eq!(requests.assign(1, 0b111), None);
}
