//! `--report`, and the comparison of several configurations.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use crate::swf::{BACKFILL, log};
use crate::{Run, folder_with, simulate, simulate_in};

/// It lasts 1000 s, so a path's units are seconds, and bins are 8 s wide.
const SCENARIO: &str = r#"
queue = [{ name = "root.a" }, { name = "root.b" }]
node = [{ name = "n", resources = { cpu = 4 } }, { name = "m", at = "800s", resources = { cpu = 4 } }]
app = [
  { name = "first", queue = "root.a", tasks = [{ count = 3, resources = { cpu = 1 }, duration = "404s" }] },
  { name = "second", queue = "root.b", at = "200s", tasks = [{ count = 2, resources = { cpu = 2 } }] },
]
expect = [{ at = "1000s", running = { second = 2 } }]
"#;

/// The second job fits beside the first only where the queue's maximum allows it.
const JOBS: [[i64; 5]; 2] = [[1, 0, 400, 2, 400], [2, 0, 600, 2, 600]];
const CAPPED: &str = r#"queue = [{ name = "root.default", order = "fifo", max = { cpu = 2 } }]"#;

fn report(files: &[(&str, &str)], arguments: &str) -> (Run, String) {
    let folder = folder_with(files);
    let run = simulate_in(folder.path(), &format!("{arguments} --report out.html"));
    let page = fs::read_to_string(folder.path().join("out.html")).expect(&run.stderr);
    (run, page)
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    let (_, rest) = text.split_once(start).unwrap_or_else(|| panic!("no {start} in {text}"));
    rest.split_once(end).unwrap().0
}

/// A curve's steps: where each ends and how high it is, in thousandths of the axes.
fn curve(page: &str, chart: &str, name: &str) -> Vec<(i32, i32)> {
    let figure = between(page, &format!("<figcaption>{chart}<"), "</figure>");
    let path =
        figure.split("<path").find(|path| path.contains(&format!("<title>{name}<"))).unwrap();
    let step = |step: &str| {
        let (depth, end) = step.split_once('H').unwrap();
        (end.parse().unwrap(), 1000 - depth.parse::<i32>().unwrap())
    };
    between(path, " d=\"M0 ", "\"").trim_end_matches("V1000H0Z").split('V').map(step).collect()
}

/// The cells that follow a row's name in the table under a heading.
fn row<'a>(page: &'a str, heading: &str, name: &str) -> Vec<&'a str> {
    let table = between(page, &format!(">{heading}</h"), "</table>");
    let cells = between(table, &format!(">{name}</th>"), "</tr>").split_terminator("</td>");
    cells.map(|cell| cell.trim_start_matches("<td>")).collect()
}

#[test]
fn the_charts_show_the_means_of_what_happened() {
    let (run, page) = report(&[("s", SCENARIO)], "s");
    assert_eq!((run.code, run.stdout), (Some(0), simulate(&[("s", SCENARIO)], "s").stdout));
    // The bin from 400 s has 3 cpus for half its time and 4 for the rest.
    let in_use = [(400, 750), (408, 875), (800, 1000), (1000, 500)];
    assert_eq!(curve(&page, "cpu in use", "s"), in_use);
    assert_eq!(
        curve(&page, "cpu by queue", "root.b"),
        [(400, 0), (408, 500), (800, 1000), (1000, 500)]
    );
    assert_eq!(curve(&page, "cpu by queue", "root.a"), in_use, "it stands on root.b");
    for (chart, top) in [("Apps waiting", 1), ("Tasks waiting", 2)] {
        assert_eq!(curve(&page, chart, "s"), [(200, 0), (400, 1000), (408, 500), (1000, 0)]);
        assert_eq!(
            between(between(&page, chart, "</figure>"), "y=\"0.00%\" dy=\"4\">", "<"),
            top.to_string()
        );
    }
    // The axis runs from 1m to 10m, and log10(204 / 60) is 0.531.
    assert_eq!(
        curve(&page, "Tasks that waited at most this long", "s"),
        [(528, 600), (1000, 1000)]
    );
    assert_eq!(curve(&page, "Apps that waited at most this long", "s"), [(528, 500), (1000, 1000)]);
    let waits = row(&page, "Waits of tasks by queue", "root.b");
    assert_eq!(waits, ["3m 24s", "3m 24s", "3m 24s", "3m 24s", "2", "0"]);
    assert_eq!(row(&page, "Summary", "cpu in use, mean"), ["74.9%"]);
}

#[test]
fn a_task_that_loses_its_node_waits_again_until_it_is_cancelled() {
    let scenario = r#"
        node = [{ name = "n", count = 2, resources = { cpu = 1 } }]
        app = [{ name = "a", tasks = [{ count = 4, resources = { cpu = 1 } }] }]
        event = [{ at = "200s", remove_node = "n1" }, { at = "400s", restart = true }, { at = "600s", cancel = "a" }]
        expect = [{ at = "1000s", evictions = 7 }]
    "#;
    let (run, page) = report(&[("s", scenario)], "s");
    assert_eq!((run.code, row(&page, "Summary", "Failed checks")), (Some(1), vec!["1"]));
    assert_eq!(curve(&page, "Tasks waiting", "s"), [(200, 667), (600, 1000), (1000, 0)]);
    assert_eq!(curve(&page, "cpu in use", "s"), [(600, 1000), (1000, 0)]);
    assert_eq!(row(&page, "Waits of tasks by queue", "root.default")[4..], ["2", "2"]);
}

#[test]
fn each_configuration_is_replayed_on_the_same_trace() {
    let files = [("log", &*log(&JOBS)), ("free", ""), ("capped", CAPPED)];
    let both = "--trace log --config free --config capped";
    let (run, page) = report(&files, both);
    assert_eq!(curve(&page, "cpu in use", "free"), [(400, 1000), (600, 500)]);
    assert_eq!(curve(&page, "cpu in use", "capped"), [(1000, 500)]);
    assert_eq!(row(&page, "Summary", "App wait, most"), ["0s", "6m 40s"]);
    let words = run.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        words.contains("App wait free 0s 0s 0s 0s App wait capped 3m 20s 0s 6m 40s 6m 40s"),
        "{words}"
    );

    let json = simulate(&files, &format!("{both} -o json")).json();
    for (position, config) in ["free", "capped"].into_iter().enumerate() {
        let mut alone = simulate(&files, &format!("--trace log --config {config} -o json")).json();
        alone["config"] = config.into();
        assert_eq!(json["runs"][position], alone);
    }
    let many = format!("--trace log --report out.html {}", "--config free ".repeat(9));
    simulate(&files, &many).assert_fails_saying(&["at most 8 configurations"]);
}

#[test]
fn html_in_a_file_name_is_text_and_the_page_loads_nothing() {
    let (trace, config) = ("<script>alert(1)", "\"><img&src=x>");
    let files = [(trace, &*log(&BACKFILL)), (config, ""), ("plain", "")];
    let (_, page) = report(&files, &format!("--trace {trace} --config {config} --config plain"));
    assert!(page.contains("<h1>&lt;script&gt;alert(1)</h1>"));
    assert!(page.contains("aria-label=\"cpu by queue, under &quot;&gt;&lt;img&amp;src=x&gt;\""));
    assert!(page.contains("Content-Security-Policy\" content=\"default-src 'none';"));
    for banned in ["<script", "<img", "<link", "href", "url(", "://"] {
        assert!(!page.contains(banned), "{banned}");
    }
}

#[test]
fn the_smaller_queues_are_drawn_as_one() {
    let mut scenario = "node = [{ name = 'n', resources = { cpu = 5050 } }]\n".to_owned();
    for n in 1..=100 {
        scenario += &format!(
            "[[queue]]\nname = 'root.q{n}'\n[[app]]\nname = 'a{n}'\nqueue = 'root.q{n}'\n"
        );
        scenario += &format!("tasks = [{{ resources = {{ cpu = {n} }}, duration = '300d' }}]\n");
    }
    let (_, page) = report(&[("s", &scenario)], "s");
    assert_eq!(curve(&page, "cpu by queue", "root.q100"), [(1000, 20)]);
    assert_eq!(curve(&page, "cpu by queue", "root.q93"), [(1000, 153)]);
    assert_eq!(curve(&page, "cpu by queue", "92 others"), [(1000, 1000)]);
    assert_eq!(row(&page, "Waits of apps by queue", "92 others")[4], "92");
    assert!(!page.contains("root.q92"));
}

#[test]
fn a_run_in_which_no_time_passes_still_has_a_page() {
    for (file, arguments) in [(&*log(&JOBS), "--trace f --fill"), ("", "f")] {
        let (_, page) = report(&[("f", file)], arguments);
        assert!(page.contains("No time passed") && !page.contains("NaN"));
    }
}

fn contents(folder: &TempDir, name: impl AsRef<Path>) -> Option<String> {
    fs::read_to_string(folder.path().join(name)).ok()
}

#[test]
fn a_path_that_cannot_be_written_fails_before_the_run() {
    for path in ["missing/out.html", ".", "s/out.html"] {
        let run = simulate(&[("s", SCENARIO)], &format!("s --report {path}"));
        run.assert_fails_saying(&["cannot write the report to", path]);
        assert_eq!(run.stdout, "");
    }
}

#[test]
fn a_report_never_overwrites_an_input() {
    let files =
        [("s", SCENARIO), ("log", &log(&JOBS)), ("n.toml", "node = []"), ("a", ""), ("b", CAPPED)];
    let folder = folder_with(&files);
    std::os::unix::fs::symlink("log", folder.path().join("soft")).unwrap();
    fs::hard_link(folder.path().join("b"), folder.path().join("hard")).unwrap();
    let replay = |path| format!("--trace log --nodes n.toml --config a --config b --report {path}");
    for arguments in
        ["log", "soft", "hard", "n.toml"].map(replay).into_iter().chain(["s --report ./s".into()])
    {
        simulate_in(folder.path(), &arguments).assert_fails_saying(&["which is an input"]);
    }
    for (name, text) in files {
        assert_eq!(contents(&folder, name).unwrap(), text);
    }
}

#[test]
fn an_earlier_report_is_replaced_only_by_a_run_that_reaches_its_end() {
    let old = "old".repeat(100_000);
    let folder = folder_with(&[("s", SCENARIO), ("bad", "nonsense"), ("old.html", &old)]);
    for path in ["old.html", "new.html"] {
        assert_eq!(simulate_in(folder.path(), &format!("bad --report {path}")).code, Some(1));
    }
    assert_eq!((contents(&folder, "old.html"), contents(&folder, "new.html")), (Some(old), None));
    simulate_in(folder.path(), "s --report old.html");
    assert!(contents(&folder, "old.html").unwrap().ends_with("</html>"));
}
