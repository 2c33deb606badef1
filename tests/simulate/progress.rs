use crate::simulate;
use crate::swf::{BACKFILL, log};

fn percents(stderr: &str) -> Vec<u32> {
    let percent = |line: &str| line.split_once('%').unwrap().0.parse().unwrap();
    stderr.split("allotter: simulated ").skip(1).map(percent).collect()
}

#[test]
fn progress_goes_to_a_pipe_only_when_asked_for_and_never_to_stdout() {
    let files = [("log", log(&BACKFILL)), ("c.toml", String::new())];
    let arguments = "--trace log --config c.toml --config c.toml -o json";
    let quiet = simulate(&files, arguments);
    let asked = simulate(&files, &format!("{arguments} --progress"));
    assert_eq!((&*quiet.stderr, &quiet.stdout), ("", &asked.stdout));
    let percents = percents(&asked.stderr);
    assert!(percents.is_sorted_by(|a, b| a < b), "{percents:?}");
    assert!(percents.contains(&50) && percents.ends_with(&[100]), "{percents:?}");
}

#[test]
fn progress_goes_on_while_a_backlog_clears() {
    let scenario = "node = [{ name = 'n', resources.cpu = 1 }]
        app = [{ name = 'a', tasks = [{ count = 64, resources.cpu = 1, duration = '1s' }] }]";
    let run = simulate(&[("s.toml", scenario)], "s.toml --progress");
    // The node, the arrival and the starts are a third each.
    assert_eq!(percents(&run.stderr), [30, 65, 70, 75, 80, 85, 90, 95, 100]);
}
