//! A log's gangs are merged into one task each, and nothing that is reported may show it.

use std::collections::BTreeMap;
use std::path::Path;

use allotter::bench::SyntheticLog;
use allotter::simulate::trace::{self, Gangs, Replay};
use allotter::simulate::{self, Comparison, Log, Outcome, PageFile};
use allotter::spec::Settings;
use allotter_actors::model::{DecisionKind, Time};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use crate::common::folder_with;
use crate::simulate;
use crate::swf::{BACKFILL, log};

const EASY: &str = include_str!("../../config/replay-easy.toml");
const RESPONSIVE: &str = include_str!("../../config/replay-responsive.toml");

/// Configurations under which gangs are merged.
const MERGING: [&str; 9] = [
    EASY,
    RESPONSIVE,
    "",
    "partition = [{ hold_after = '1m', max_holds = 3, hold_timeout = '30s' }]
     queue = [{ name = '1', order = 'fair' }, { name = '2', weight = 3 }, { name = 'default' }]",
    "scheduler.round_size = 2
     queue = [{ name = '1', priority = 1 }, { name = '2' }, { name = 'default' }]",
    "queue = [{ name = '1', max.cpu = 6 }, { name = '2', max.cpu = '50%', max_apps = 2 },
              { name = 'default', preempt_lower_priority = true }]",
    "queue = [{ name = 'root', limits = [{ users = ['*'], max.cpu = 10, max_apps = 3 }] }]",
    "partition = [{ fair_share = { half_life = '5m', history = 0.5 } }]
     queue = [{ name = 'root', order = 'fair' }, { name = '1' }, { name = '2' }, { name = 'default' }]",
    "queue = [{ name = 'root', budget = { period = 'day', hours.cpu = 6 },
                limits = [{ users = ['*'], budget = { period = 'week', hours.cpu = 5.5 } }] }]",
];

/// Jobs for 16 processors that often come and end together. Some overrun, have no limit, take no
/// time or are too large.
fn awkward_log(seed: u64) -> String {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let (mut text, mut at) = ("; MaxProcs: 16\n".to_owned(), 0);
    for job in 1..=60 {
        at += 10 * rng.random_range(0..4);
        let most = if rng.random_bool(0.3) { 18 } else { 5 };
        let cpus = rng.random_range(1..=most);
        let run =
            if rng.random_bool(0.1) { 900.1 } else { 10.0 * f64::from(rng.random_range(0..9)) };
        let asked = [-1, 30, 60, 100, 1000][rng.random_range(0..5)];
        let (user, queue) = (rng.random_range(0..3), rng.random_range(0..3));
        text += &format!(
            "{job} {at} -1 {run} -1 -1 -1 {cpus} {asked} -1 1 {user} 1 -1 {queue} -1 -1 -1\n"
        );
    }
    text
}

fn replay(log: &str, config: &str, nodes: Option<&str>, gangs: Gangs) -> Outcome {
    let files = [("log", log), ("c.toml", config), ("n.toml", nodes.unwrap_or_default())];
    let folder = folder_with(&files);
    let [log, config, node_file] = files.map(|(name, _)| folder.path().join(name));
    let (settings, nodes) = (vec![Settings::load(&config).unwrap()], nodes.map(|_| &*node_file));
    let mut plans = trace::read_for_each(&log, nodes, settings, Replay::Timed, gangs).unwrap();
    let outcome = simulate::run_with_history(plans.remove(0), Log::Keep, |_| ()).unwrap();
    assert_eq!(outcome.summary.failures, [""; 0]);
    outcome
}

/// When each job started and ended.
fn schedule(outcome: &Outcome) -> BTreeMap<String, Vec<Time>> {
    let mut times = BTreeMap::<_, Vec<_>>::new();
    for decision in &outcome.decisions {
        if let DecisionKind::Placed(task) | DecisionKind::Released { allocation: task, .. } =
            &decision.kind
        {
            times.entry(task.app.name().to_string()).or_default().push(decision.at);
        }
    }
    times.values_mut().for_each(Vec::dedup);
    times
}

fn placed(outcome: &Outcome) -> u64 {
    outcome.decisions.iter().filter(|one| matches!(one.kind, DecisionKind::Placed(_))).count()
        as u64
}

fn page(outcome: Outcome) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("page.html");
    let file = PageFile::reserve(&path, std::iter::empty()).unwrap();
    file.write(&Comparison::new(Path::new("log"), &[], vec![outcome])).unwrap();
    std::fs::read_to_string(path).unwrap()
}

#[track_caller]
fn assert_merges_unseen(log: &str, config: &str, nodes: Option<&str>, case: &str) {
    let [tasks, merged] =
        [Gangs::AsTasks, Gangs::Merged].map(|way| replay(log, config, nodes, way));
    assert_eq!(schedule(&merged), schedule(&tasks), "{case}");
    assert_eq!(json!(merged.summary), json!(tasks.summary), "{case}");
    assert_eq!(placed(&tasks), tasks.summary.placements, "{case}");
    assert_eq!(placed(&merged), schedule(&merged).len() as u64, "{case}");
    assert!(page(merged) == page(tasks), "the pages differ: {case}");
}

#[test]
fn merged_gangs_give_the_same_schedule_figures_and_page() {
    let seeds = std::env::var("ALLOTTER_SEEDS").map_or(3, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let nodes = (seed % 3 == 2).then_some("node = [{ name = 'n', resources.cpu = 14.5 }]");
        for config in MERGING {
            assert_merges_unseen(
                &awkward_log(seed),
                config,
                nodes,
                &format!("seed {seed}: {config}"),
            );
        }
    }
}

#[test]
fn gangs_stay_whole_where_tasks_are_counted_evicted_or_spread_over_nodes() {
    let node = |more| format!("node = [{{ name = 'n', resources.cpu = 16, {more} }}]");
    for (config, nodes) in [
        ("queue = [{ name = 'root', max.slots = 12 }]", None),
        ("queue = [{ name = 'root', limits = [{ users = ['*'], max.slots = 9 }] }]", None),
        ("queue = [{ name = '1', guaranteed.cpu = 8 }, { name = 'default' }]", None),
        ("queue = [{ name = 'users', template.max.slots = 4 }, { name = 'default' }]", None),
        ("queue = [{ name = 'root', budget = { period = 'day', hours.slots = 99 } }]", None),
        ("", Some(node("count = 2"))),
        ("", Some(node("resources.slots = 12"))),
    ] {
        let outcome = replay(&awkward_log(0), config, nodes.as_deref(), Gangs::Merged);
        assert_eq!(placed(&outcome), outcome.summary.placements, "{config} {nodes:?}");
        assert!(placed(&outcome) > 60, "{config} {nodes:?}");
    }
}

/// The figures are those of a replay with a task for each processor.
#[test]
fn a_generated_log_keeps_its_schedule_under_both_orders() {
    let log = SyntheticLog { jobs: 400, processors: 100, seed: 0 };
    let figures = log.measure(None).unwrap();
    let waited = |order: usize| (figures.orders[order].mean_wait_seconds * 400.0).round();
    assert_eq!((figures.tasks, waited(0), waited(1)), (2385, 1_241_317.0, 1_020_005.0));
    for config in [EASY, RESPONSIVE] {
        assert_merges_unseen(&log.text(), config, None, config);
    }
}

#[test]
fn json_has_a_decision_for_each_task_unless_they_are_left_out() {
    let files = [("log", log(&BACKFILL))];
    let full = simulate(&files, "--trace log -o json");
    assert_eq!(full.decisions("placed").len(), 9);
    let brief = simulate(&files, "--trace log -o json --no-decisions").json();
    assert_eq!(brief, json!({ "summary": full.json()["summary"] }));
}
