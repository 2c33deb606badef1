//! What an event costs on a full cluster, for each feature and for all together: at one size, with ten
//! times the backlog, and with ten times everything. Arguments choose among the rows by name.

#[path = "../tests/growth/mix.rs"]
mod mix;

use self::mix::{Cost, Feature, Mix, Size};

const SIZES: [Size; 3] = [
    Size { nodes: 200, waiting: 2_000 },
    Size { nodes: 200, waiting: 20_000 },
    Size { nodes: 2_000, waiting: 20_000 },
];
const ENDS: usize = 400;
const SEED: u64 = 1;

fn main() {
    let chosen: Vec<_> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let alone = Feature::ALL.map(|feature| (format!("{feature:?}"), vec![feature]));
    let rows = [("Plain".into(), Vec::new())]
        .into_iter()
        .chain(alone)
        .chain([("All".into(), Feature::ALL.to_vec())]);
    println!("Microseconds (turns, summaries tested, nodes read) for each event, at {SIZES:?}");
    for (name, features) in rows.filter(|(name, _)| chosen.is_empty() || chosen.contains(name)) {
        let costs = SIZES.map(|size| {
            let mut mix = Mix::new(SEED, &features, size);
            let costs = mix.play(ENDS);
            mix.audit();
            costs
        });
        for kind in costs[0].keys() {
            let cells =
                costs.each_ref().map(|costs| costs.get(kind).map_or_else(String::new, describe));
            println!(
                "{name:14}{:12}{:>32}{:>32}{:>32}",
                format!("{kind:?}"),
                cells[0],
                cells[1],
                cells[2]
            );
        }
    }
}

fn describe(cost: &Cost) -> String {
    let counts = [cost.turns, cost.summaries_tested, cost.nodes_read];
    let [turns, summaries, nodes] = counts.map(|total| total / u64::from(cost.events));
    format!("{} ({turns}, {summaries}, {nodes})", (cost.time / cost.events).as_micros())
}
