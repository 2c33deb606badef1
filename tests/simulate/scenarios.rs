use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::{Run, simulate};

/// Two lines: a node with room for two of the app's three tasks.
const CROWDED: &str = "node = [{ name = 'n', resources = { cpu = 2, gpu = 2 } }]
app = [{ name = 'job', tasks = [{ count = 3, resources = { cpu = 1, gpu = 0.5 }, duration = '10s' }] }]
";

pub fn run(scenario: &str) -> Run {
    simulate(&[("s.toml", scenario)], "s.toml -o json")
}

pub fn scenarios_under(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| scenarios_under(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

#[test]
fn every_scenario_meets_its_expectations_and_repeats_exactly() {
    let paths = scenarios_under(Path::new("tests/scenarios"));
    let failure = |path: &PathBuf| {
        let text = fs::read_to_string(path).unwrap();
        let (first, second) = (run(&text), run(&text));
        let fault = match first.code {
            Some(0) if first.json()["summary"]["expectations"]["met"] == 0 => "expects nothing",
            Some(0) if first.stdout != second.stdout => "two runs differ",
            Some(0) => return None,
            _ => &first.stderr,
        };
        Some(format!("{}: {fault}", path.display()))
    };
    let failures: Vec<_> = paths.iter().filter_map(failure).collect();
    assert!(!paths.is_empty() && failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn a_restart_after_each_instant_changes_no_decision() {
    let folders = ["core", "constraints", "placement", "fairness", "topology"]
        .map(|name| Path::new("tests/scenarios").join(name));
    for path in folders.iter().flat_map(|folder| scenarios_under(folder)) {
        let text = fs::read_to_string(&path).unwrap();
        let expected = run(&text).json()["decisions"].take();
        let mut instants: Vec<_> =
            expected.as_array().unwrap().iter().map(|each| each["at"].as_f64().unwrap()).collect();
        instants.dedup();
        let restarts: String = instants
            .iter()
            .take(8)
            .map(|at| format!("{{ at = '{}ms', restart = true }},", at * 1e3))
            .collect();
        let with_restarts = match text.split_once("\nevent = [") {
            Some((before, after)) => format!("{before}\nevent = [{restarts}{after}"),
            None if text.contains("[[event]]") => {
                format!("{text}\n[[event]]\nat = '0s'\nrestart = true")
            }
            None => format!("event = [{restarts}]\n{text}"),
        };
        let restarted = run(&with_restarts);
        assert_eq!(restarted.code, Some(0), "{}: {}", path.display(), restarted.stderr);
        assert_eq!(restarted.json()["decisions"], expected, "{}", path.display());
    }
}

#[test]
fn the_example_in_the_manual_passes() {
    let page = fs::read_to_string("docs/simulate.md").unwrap();
    let block = |fence| page.split_once(fence).unwrap().1.split_once("```").unwrap().0;
    let run = simulate(&[("s.toml", block("```toml\n"))], "s.toml");
    assert_eq!((run.code, &*run.stdout), (Some(0), block("```text\n")), "{}", run.stderr);
}

#[test]
fn decisions_are_records_in_base_units() {
    let json = run(CROWDED).json();
    let placed = json!({
        "seq": 1, "at": 0.0, "kind": "placed", "app": "job", "task": "0", "node": "n",
        "opportunistic": false, "resources": {"cpu": 1000, "gpu": 500}, "devices": {"gpu": [0]},
    });
    let released = json!({
        "seq": 3, "at": 10.0, "kind": "released", "app": "job", "task": "0", "node": "n",
        "placement": 1, "cause": "finished",
    });
    assert_eq!((&json["decisions"][0], &json["decisions"][2]), (&placed, &released));
}

#[test]
fn with_no_expectation_the_run_ends_when_nothing_more_can_happen() {
    let summary = &run(CROWDED).json()["summary"];
    assert_eq!(summary["seconds"], 20.0);
    assert_eq!(summary["apps"]["finished"], 1);
    assert_eq!(
        summary["waits"],
        json!({"mean": 10.0 / 3.0, "median": 0.0, "p95": 10.0, "max": 10.0})
    );
    let cpu = json!({"resource": "cpu", "capacity": 2000, "used": 0, "end": 0.0, "mean": 0.75, "peak": 1.0});
    assert_eq!(summary["utilisation"][0], cpu);
}

#[test]
fn the_run_ends_at_the_last_expectation() {
    let run = run(&format!("{CROWDED}expect = [{{ at = '9s', running.job = 2 }}]"));
    assert_eq!((run.code, run.decisions("released").len()), (Some(0), 0));
    assert_eq!(run.json()["summary"]["waiting"][0]["reason"], "0 of 1 nodes fit: 1 short of cpu");
}

#[test]
fn totals_past_the_largest_amount_do_not_wrap() {
    let run = run("node = [{ name = 'n', count = 2, resources.memory = '7Ei' }]
        app = [{ name = 'a', tasks = [{ count = 2, resources.memory = '7Ei' }] }]");
    let summary = &run.json()["summary"];
    assert_eq!(summary["utilisation"][0]["capacity"], 14_u64 << 60);
    let reason = "queue root.default would use more memory than can be counted";
    assert_eq!(summary["waiting"][0]["reason"], reason);
}

#[test]
fn a_task_told_to_stop_ends_as_cancelled_after_its_stop_time() {
    let run = run("node = [{ name = 'n' }]
        app = [{ name = 'a', tasks = [{ duration = '2s', stop_time = '5s' }, {}] }]
        event = [{ at = '1s', cancel = 'a' }]");
    assert_eq!(run.decisions("released"), ["a@1", "a@6"]);
    assert_eq!(
        run.stdout.matches(r#""cause":"cancelled""#).count(),
        4,
        "two stopping, two released"
    );
}

#[test]
fn a_missed_expectation_says_what_was_found_and_why_and_still_prints_json() {
    for (claim, wanted) in [
        ("running.job = 3", "wanted 3 running, found 2"),
        ("nodes.job = []", "wanted none, found `n`"),
        ("granted.job.cpu = 500", "wanted 500 (500m), found 1000 (1)"),
        ("rejected = ['job']", "wanted `job`, found none"),
    ] {
        let run = run(&format!("{CROWDED}[[expect]]\nat = '1s'\n{claim}"));
        run.assert_fails_saying(&["s.toml:5:", wanted, "`job` waits: 0 of 1 nodes fit"]);
        assert_eq!(run.decisions("placed"), ["job@0", "job@0"]);
    }
    run(&format!("{CROWDED}expect = [{{ at = '1s', evictions = 1 }}]"))
        .assert_fails_saying(&["found 0"]);
    run(&format!("{CROWDED}expect = [{{ at = '1h', granted.job.cpu = 1000 }}]"))
        .assert_fails_saying(&["found no task running"]);
}

#[test]
fn an_unexpected_rejection_gives_its_reason() {
    run("app = [{ name = 'a', tasks = [{ profile = 'p' }] }]\nexpect = [{ at = '0s', rejected = [] }]")
        .assert_fails_saying(&["`a` was rejected: tasks[0].profile: unknown profile `p`"]);
}

#[test]
fn events_and_expectations_that_name_nothing_are_errors() {
    for (line, wanted) in [
        ("event = [{ at = '1s', cancel = 'jbo' }]", "did you mean `job`"),
        ("event = [{ at = '1s', drain_node = 'm' }]", "unknown node `m`"),
        (
            "event = [{ at = '1s', remove_node = 'n' }, { at = '2s', drain_node = 'n' }]",
            "not there",
        ),
        ("event = [{ at = '1s' }]", "exactly one thing"),
        ("event = [{ at = '1s', cancel = 'job', drain_node = 'n' }]", "exactly one thing"),
        ("event = [{ at = 1, cancel = 'job' }]", "a duration with a unit"),
        ("event = [{ at = '101y', cancel = 'job' }]", "more than 100 years"),
        ("expect = [{ at = '1s' }]", "nothing is expected"),
        ("expect = [{ at = '1s', runing.job = 0 }]", "did you mean `running`"),
        ("expect = [{ at = '1s', running = { 'x*' = 0 } }]", "unknown app `x*`"),
        ("expect = [{ at = '1s', nodes.job = ['m'] }]", "unknown node `m`"),
        ("expect = [{ at = '1s', granted.job.cpus = 0 }]", "did you mean `cpu`"),
        ("expect = [{ at = '1s', rejected = ['x'] }]", "unknown app `x`"),
        ("expects = []", "did you mean `expect`"),
    ] {
        let run = run(&format!("{CROWDED}{line}"));
        run.assert_fails_saying(&["s.toml:3:", wanted]);
        assert_eq!(run.stdout, "");
    }
}

#[test]
fn malformed_nodes_and_apps_are_errors_at_their_line() {
    // The fault is always on the last line.
    for (text, wanted) in [
        ("[[app]]\nname = 'a'\nrepaet = 2", "did you mean `repeat`"),
        ("[[app]]\nname = 'a'\n[[app.tasks]]\nduraton = '1s'", "did you mean `duration`"),
        ("[[app]]\nname = 'a'\n[app.tasks]", "double brackets"),
        ("[[app]]\nname = 'a'\nrepeat = 4000000000", "out of range"),
        ("[[app]]\nname = 'a'\nevery = '1s'", "add `repeat`"),
        ("[[app]]\nname = 'a'\nrepeat = 1000\nevery = '99y'", "after 100 years"),
        ("[[app]]\nname = 'a'\nuser = 'a b'", "cannot contain"),
        ("[[node]]\nname = 'n'\ncount = 4000000000", "nodes at once"),
        ("[[node]]\nname = 'n'\nresources.memory = '4gb'", "case-sensitive"),
        ("[[node]]\nname = 'n'\ncount = 2\n[[node]]\nname = 'n2'", "already a node"),
    ] {
        run(text).assert_fails_saying(&[&format!("s.toml:{}:", text.lines().count()), wanted]);
    }
}

#[test]
fn the_summary_names_queues_and_empty_cells_as_the_servers_tables_do() {
    let text =
        "partition = [{ name = 'p' }]\napp = [{ name = 'a', partition = 'p', tasks = [{}] }]";
    let summary = simulate(&[("s.toml", text)], "s.toml").stdout;
    let words = summary.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains("p/root.default 1 1 0 0 1 0 - - - - STILL WAITING"), "{summary}");
}

#[test]
fn holds_that_lapse_for_ever_do_not_lengthen_the_run() {
    let run = run("node = [{ name = 'n', resources.cpu = 4 }]
        queue = [{ name = 'a' }, { name = 'b' }]
        [[app]]
        name = 'service'
        queue = 'a'
        tasks = [{ resources.cpu = 2 }]
        [[app]]
        name = 'large'
        queue = 'a'
        at = '1s'
        tasks = [{ resources.cpu = 4 }]
        [[app]]
        name = 'larger'
        queue = 'b'
        at = '1s'
        tasks = [{ resources.cpu = 3 }]");
    assert_eq!(run.json()["summary"]["seconds"], 1.0);
}

#[test]
fn the_run_goes_on_until_a_lapse_has_let_work_in() {
    let run = run("node = [{ name = 'n', resources.cpu = 4 }]
        app = [
          { name = 'service', tasks = [{ resources.cpu = 2 }] },
          { name = 'large', tasks = [{ resources.cpu = 4 }] },
          { name = 'small', at = '1m', tasks = [{ resources.cpu = 1 }] },
        ]");
    assert_eq!(run.decisions("placed"), ["service@0", "small@602"]);
    assert_eq!(run.json()["summary"]["seconds"], 602.0);
}

#[test]
fn an_evicted_task_keeps_its_capacity_once_and_says_for_whom_it_went() {
    let run = run("node = [{ name = 'n', resources.cpu = 1 }]
        queue = [{ name = 'owed', guaranteed.cpu = 1 }, { name = 'default' }]
        app = [
          { name = 'a', time_limit = '35s', tasks = [{ resources.cpu = 1, stop_time = '10s' }] },
          { name = 'b', queue = 'owed', at = '1s', tasks = [{ resources.cpu = 1 }] },
        ]");
    assert_eq!(run.decisions("placed"), ["a@0", "b@41"]);
    let json = run.json();
    let reason = "evicted for `b`, which reclaims the guarantee of root.owed";
    assert_eq!(json["decisions"][2]["reason"], reason);
    assert_eq!(json["summary"]["queues"][0]["evictions"], 1);
}

#[test]
fn a_task_ends_at_its_time_limit_and_fails_its_app() {
    let run = run("node = [{ name = 'n' }]
        app = [
          { name = 'over', time_limit = '1m', tasks = [{ stop_time = '10s' }] },
          { name = 'exact', time_limit = '2m', tasks = [{ duration = '2m' }] },
        ]");
    assert_eq!(run.decisions("released"), ["over@60", "exact@120"]);
    let apps = &run.json()["summary"]["apps"];
    assert_eq!([&apps["failed"], &apps["finished"]], [1, 1]);
}

#[test]
fn the_summary_says_what_each_reload_changed_or_why_it_was_refused() {
    let run = run(r#"partition = [{ name = 'p' }]
        node = [{ name = 'n', partition = 'p' }]
        event = [
          { at = '1s', reload = 'queue = 1' },
          { at = '2s', reload = '' },
          { at = '3s', reload = 'partition = [{ name = "p", max_holds = 2 }]' },
        ]"#);
    let reloads = &run.json()["summary"]["reloads"];
    let refused = |position: usize| reloads[position]["refused"].as_str().unwrap();
    assert!(refused(0).contains("expected an array") && refused(1).contains("still has nodes"));
    let taken = json!({"at": 3.0, "refused": null, "differences": ["partition p: max_holds was 1, is now 2"]});
    assert_eq!((&reloads[2], run.code), (&taken, Some(0)));
}

#[test]
fn the_summary_counts_locality_only_where_there_is_a_preference() {
    assert_eq!(run(CROWDED).json()["summary"].get("locality"), None);
    let scenario = "node = [{ name = 'n', count = 4, resources = { cpu = 1 } }]
app = [{ name = 'a', tasks = [{ count = 3, resources.cpu = 1, prefer.nodes = ['n2'] }] },
       { name = 'b', tasks = [{ resources.cpu = 1, delay_or = [{ require.zone = 'x' }, {}] }], at = '1m' }]";
    let counts = json!({"node": 1, "anywhere": 2, "tier-2": 1});
    assert_eq!(run(scenario).json()["summary"]["locality"], counts);
    let text = simulate(&[("s.toml", scenario)], "s.toml").stdout;
    assert!(text.contains("node 1 (25.0%), anywhere 2 (50.0%), tier-2 1 (25.0%)"), "{text}");
}
