use std::fs;
use std::path::Path;

use crate::scenarios::{run, scenarios_under};
use crate::simulate;

/// Four lines: a service that leaves 4 cpu idle below the admit line, and a backlog.
const IDLE: &str = "node = [{ name = 'n', resources.cpu = 8 }]
app = [{ name = 'service', tasks = [{ resources.cpu = 8, uses.cpu = 2 }] },
       { name = 'batch', tasks = [{ count = 5, resources.cpu = 1, opportunistic = true }] },
]
";

/// The nodes report at each multiple of 5 s that has an expectation, so none is left out here.
#[test]
fn the_reports_that_are_left_out_change_no_decision() {
    for path in scenarios_under(Path::new("tests/scenarios/overcommit")) {
        let text = fs::read_to_string(&path).unwrap();
        let sparse = run(&text).json();
        let ticks = (0..=sparse["summary"]["seconds"].as_f64().unwrap() as u64).step_by(5);
        let all: String = ticks.map(|at| format!("{{ at = '{at}s', rejected = [] }},")).collect();
        let dense = run(&text.replace("\nexpect = [", &format!("\nexpect = [{all}"))).json();
        assert_ne!(dense["summary"]["expectations"], sparse["summary"]["expectations"]);
        assert_eq!(dense["decisions"], sparse["decisions"], "{}", path.display());
    }
}

#[test]
fn with_no_expectation_the_run_ends_at_the_last_loan() {
    for (warm_up, seconds) in [("58s", 60.0), ("30000d", 2_592_000_000.0)] {
        let terms =
            format!("partition = [{{ name = 'default', overcommit.warm_up = '{warm_up}' }}]");
        let summary = &run(&format!("{IDLE}{terms}")).json()["summary"];
        assert_eq!((&summary["seconds"], &summary["loans"]), (&seconds.into(), &4.into()));
    }
}

#[test]
fn the_summary_counts_loans_apart_from_what_is_guaranteed() {
    let scenario = format!(
        "{IDLE}event = [{{ at = '50y', resize_node = {{ name = 'n', resources.cpu = 9 }} }}]"
    );
    let summary = &run(&scenario).json()["summary"];
    assert_eq!(summary["utilisation"][0]["peak"], 1.0);
    assert_eq!(summary["queues"][0]["used"]["cpu"], 9000);
    let text = simulate(&[("s.toml", scenario)], "s.toml").stdout;
    assert!(
        text.contains("Overcommit  4 loans, 1 promotion; 3 opportunistic at the end"),
        "{text}"
    );
}

#[test]
fn faults_in_measured_use_are_errors_at_their_line() {
    for (line, wanted) in [
        ("event = [{ at = '1s', uses = { app = 'bacth', resources = {} } }]", "mean `batch`"),
        ("event = [{ at = '1s', uses = { app = 'batch', resources.cpus = 1 } }]", "mean `cpu`"),
        ("event = [{ at = '1s', uses = { app = 'batch', resources.cpu = -1 } }]", "negative"),
        ("expect = [{ at = '5m', opportunistic.batch = 3 }]", "wanted 3 opportunistic, found 4"),
    ] {
        run(&format!("{IDLE}{line}")).assert_fails_saying(&["s.toml:5:", wanted]);
    }
    run("[[app]]\nname = 'a'\n[[app.tasks]]\nuses.memory = '4gb'")
        .assert_fails_saying(&["s.toml:4:", "case-sensitive"]);
}
