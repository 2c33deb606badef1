use std::fs;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;

use crate::{Run, simulate};

const HEADER: &str = "; Computer: none\n; MaxNodes: 2\n; MaxProcs: 4\n;\n";

/// Job number, submit time, run time, processors and time asked. Each job has a user of its own.
pub fn log(jobs: &[[i64; 5]]) -> String {
    let line = |[job, at, run, cpus, limit]: &[i64; 5]| {
        format!("  {job} {at} -1 {run} -1 -1 -1 {cpus} {limit} -1 1 {job} 1 -1 -1 -1 -1 -1\n")
    };
    HEADER.to_owned() + &jobs.iter().map(line).collect::<String>()
}

fn replay(log: impl AsRef<[u8]>, config: &str) -> Run {
    let config = fs::read(format!("config/replay-{config}.toml")).unwrap();
    simulate(&[("log", log.as_ref()), ("c.toml", &config)], "--trace log --config c.toml -o json")
}

/// Each job once, however many tasks it has.
fn starts(run: &Run) -> Vec<String> {
    let mut starts = run.decisions("placed");
    starts.dedup();
    starts
}

/// 2 holds from when it comes. 3 would delay it, by its limit though not by its run time; 4 would not.
pub const BACKFILL: [[i64; 5]; 4] =
    [[1, 0, 100, 3, 100], [2, 10, 50, 4, 60], [3, 20, 5, 1, 200], [4, 30, 40, 1, 70]];

#[test]
fn a_job_is_a_gang_that_backfills_by_its_time_limit() {
    let run = replay(log(&BACKFILL), "easy");
    assert_eq!(starts(&run), ["1@0", "4@30", "2@100", "3@150"]);
    let summary = &run.json()["summary"];
    assert_eq!(
        summary["app_waits"],
        json!({"mean": 55.0, "median": 0.0, "p95": 130.0, "max": 130.0})
    );
    let slowdown = (1.0 + 1.0 + 140.0 / 50.0 + 135.0 / 10.0) / 4.0;
    for found in
        [&summary["bounded_slowdown"]["mean"], &summary["queues"][0]["mean_bounded_slowdown"]]
    {
        assert!((found.as_f64().unwrap() - slowdown).abs() < 1e-9, "{found}");
    }
    assert_eq!(summary["utilisation"][0]["mean"], 545.0 / (4.0 * 155.0));
    assert_eq!((&summary["nodes"], &*run.stderr), (&json!(1), ""));
}

#[test]
fn the_responsive_order_goes_by_limits_and_never_by_run_times_to_come() {
    for (second, third) in [(1, 500), (500, 1)] {
        let jobs = [[1, 0, 100, 4, 100], [2, 1, second, 4, 90_000], [3, 2, third, 4, 600]];
        assert_eq!(starts(&replay(log(&jobs), "responsive"))[1], "3@100");
        assert_eq!(starts(&replay(log(&jobs), "easy"))[1], "2@100");
    }
}

#[test]
fn overruns_zero_run_times_and_unknowns_are_taken_as_the_archive_means_them() {
    let jobs = [
        [1, 0, 90, 4, 60],
        [2, 1, 0, 4, 10],
        [3, 2, 5, 4, -1],
        [4, 3, -1, 1, 10],
        [5, 3, 1, -1, 10],
    ];
    let more = "6 100 0 7.5 2 3.25 -1 -1 10 -1 1 -1 -1 -1 -1 -1 -1 -1 ; only processors used
                6 100 0 3 2 -1 -1 -1 10 -1 2 -1 -1 -1 -1 -1 -1 -1";
    let run = replay(log(&jobs) + more, "easy");
    assert_eq!(starts(&run), ["1@0", "2@60", "3@60", "6@100"]);
    let summary = &run.json()["summary"];
    assert_eq!([&summary["apps"]["failed"], &summary["apps"]["finished"]], [1, 3]);
    assert_eq!((&summary["seconds"], &summary["placements"]), (&json!(107.5), &json!(14)));
    assert_eq!(run.stderr.matches("note: 1 line: ").count(), 5, "{}", run.stderr);
}

#[test]
fn a_log_means_the_same_gzipped_with_any_line_ending_or_with_a_latin_1_comment() {
    let plain = log(&BACKFILL);
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(plain.as_bytes()).unwrap();
    let gzipped = gzip.finish().unwrap();
    let windows = format!("\u{feff}{}", plain.replace(' ', "\t").replace('\n', "\r\n\r\n"));
    let latin = [b"; Link\xf6ping\n", plain.as_bytes()].concat();
    let returns = plain.replace('\n', "\r");
    for saved in [&gzipped, windows.as_bytes(), returns.as_bytes(), &latin] {
        assert_eq!(replay(saved, "easy").json(), replay(&plain, "easy").json());
    }
    replay(&gzipped[..gzipped.len() - 9], "easy").assert_fails_saying(&["cannot read log"]);
}

#[test]
fn nodes_can_be_given_and_must_be_if_the_header_is_silent() {
    let bare = log(&BACKFILL).replace(HEADER, "");
    replay(&bare, "easy").assert_fails_saying(&["MaxProcs", "--nodes"]);
    let files =
        [("log", &*bare), ("n.toml", "node = [{ name = 'n', count = 9, resources.cpu = 1 }]")];
    let run = simulate(&files, "--trace log --nodes n.toml -o json");
    assert_eq!(starts(&run), ["1@0", "2@10", "3@20", "4@30"]);
}

#[test]
fn a_job_keeps_its_user_and_its_queue() {
    let log = log(&[[1, 0, 10, 1, 10]]) + "2 0 -1 10 -1 -1 -1 1 10 -1 1 1 1 -1 7 -1 -1 -1";
    let config = "queue = [{ name = 'root', limits = [{ users = ['1'], max_apps = 1 }] },
                           { name = '7' }, { name = 'default' }]";
    let run =
        simulate(&[("log", &*log), ("c.toml", config)], "--trace log --config c.toml -o json");
    assert_eq!(starts(&run), ["1@0", "2@10"]);
    assert_eq!(run.json()["summary"]["queues"][0]["queue"], "root.7");
}

#[test]
fn a_bad_line_is_an_error_at_that_line() {
    for (line, wanted) in [
        ("9 0 -1 10", "has 4 fields"),
        ("9 0 -1 1,5 -1 -1 -1 1 10 -1 1 1 1 -1 -1 -1 -1 -1", "field 4: `1,5` is not a number"),
        ("9 0 -1 nan -1 -1 -1 1 10 -1 1 1 1 -1 -1 -1 -1 -1", "not a number"),
        ("9 1e30 -1 1 -1 -1 -1 1 10 -1 1 1 1 -1 -1 -1 -1 -1", "more than 100 years"),
        ("9 0 -1 1 -1 -1 -1 1.5 10 -1 1 1 1 -1 -1 -1 -1 -1", "not a whole number"),
        ("9 0 -1 1 -1 -1 -1 5000000000 10 -1 1 1 1 -1 -1 -1 -1 -1", "at most 1000000 processors"),
        ("2 0 -1 1 -1 -1 -1 1 10 -1 1 1 1 -1 -1 -1 -1 -1", "also on line 6"),
    ] {
        replay(log(&BACKFILL) + line, "easy").assert_fails_saying(&["log:9:", wanted]);
    }
    replay(HEADER, "easy").assert_fails_saying(&["no job"]);
    replay("\n", "easy").assert_fails_saying(&["log is empty"]);
}
