use crate::{Run, simulate};

const NODES: &str = "sn,cpu_milli,memory_mib,gpu,model\nnode-a,8000,1024,2,T4\n";
const HEADER: &str = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,\
                      creation_time,deletion_time,scheduled_time\n";
/// Out of order. `both` needs the GPU that `part` shares, and `idle` never started or ended.
const PODS: &str = "both,1000,512,2,1000,,LS,Running,20,70,40
part,500,0,1,460,,BE,Running,10,110,10
idle,250,256,0,0,,BE,Pending,30,,
";

fn replay(pods: &str, options: &str) -> Run {
    let config = "queue = [{ name = 'be', max.gpu = 0 }, { name = 'default' }]";
    let files = [("pods.csv", pods), ("nodes.csv", NODES), ("config.toml", config)];
    simulate(&files, &format!("--trace pods.csv --nodes nodes.csv -o json {options}"))
}

fn trace() -> String {
    format!("{HEADER}{PODS}")
}

#[test]
fn a_timed_pod_comes_at_its_creation_and_runs_as_long_as_it_did() {
    let run = replay(&trace(), "");
    assert_eq!(run.decisions("placed"), ["part@10", "idle@30", "both@110"]);
    assert_eq!(run.decisions("released"), ["part@110", "both@140"]);
    assert_eq!(
        run.json()["decisions"][0]["resources"],
        serde_json::json!({"cpu": 500, "gpu": 460})
    );
    assert_eq!((run.code, &*run.stderr), (Some(0), ""));
}

#[test]
fn filling_goes_in_file_order_and_drops_what_does_not_fit() {
    let run = replay(&trace(), "--fill");
    assert_eq!(run.decisions("placed"), ["both@0", "idle@0"]);
    assert_eq!(run.decisions("released"), [""; 0]);
    let json = run.json();
    assert_eq!(json["decisions"][1]["app"], "part");
    assert_eq!(json["decisions"][1]["reason"], "0 of 1 nodes fit: 1 short of gpu");
    let apps = &json["summary"]["apps"];
    assert_eq!([&apps["submitted"], &apps["running"], &apps["rejected"]], [3, 2, 1]);
}

#[test]
fn a_pod_goes_to_the_queue_of_its_class_if_there_is_one() {
    let run = replay(&trace(), "--config config.toml");
    assert_eq!(run.decisions("rejected"), ["part@10"]);
    let queues = &run.json()["summary"]["queues"];
    assert_eq!([&queues[0]["queue"], &queues[1]["queue"]], ["root.be", "root.default"]);
}

#[test]
fn five_columns_in_any_order_are_enough_to_fill() {
    let pods = "gpu_milli,num_gpu,name,memory_mib,cpu_milli\n,1,pod,,100.0\n";
    let placed = &replay(pods, "--fill").json()["decisions"][0];
    assert_eq!(placed["resources"], serde_json::json!({"cpu": 100, "gpu": 1000}));
    replay(pods, "").assert_fails_saying(&["no column `creation_time`", "--fill"]);
}

#[test]
fn a_trace_saved_by_a_spreadsheet_gives_the_same_result() {
    let saved = format!("\u{feff}{}\n,,,\n{}", HEADER.to_uppercase(), PODS.replace(',', ", "));
    assert_eq!(replay(&saved.replace('\n', "\r\n"), "").json(), replay(&trace(), "").json());
}

#[test]
fn a_pod_gets_only_a_model_of_gpu_that_it_names() {
    let pods = format!("{HEADER}other,1,1,1,1000,V100|A10\nlisted,1,1,1,1000,V100 | T4\n");
    let run = replay(&pods, "--fill");
    assert_eq!(run.decisions("placed"), ["listed@0"]);
    assert_eq!(run.decisions("rejected"), ["other@0"]);
    let files = [("pods.csv", &*pods), ("nodes.csv", "sn,cpu_milli,memory_mib,gpu\na,8,8,2\n")];
    let run = simulate(&files, "--trace pods.csv --nodes nodes.csv --fill");
    assert!(run.stderr.contains("no node has a `model`"), "{}", run.stderr);
}

#[test]
fn a_bad_row_is_an_error_at_its_line() {
    for (row, wanted) in [
        ("x,many,1,0,0,,LS,Running,0,1,0", "cpu_milli: `many` is not a whole number"),
        ("x,-1,1,0,0,,LS,Running,0,1,0", "cpu_milli"),
        ("x,1,1,1,1000,T4|,LS,Running,0,1,0", "gpu_spec"),
        ("x,1,9999999999999999,0,0,,LS,Running,0,1,0", "memory_mib"),
        ("x,1,1,2,500,,LS,Running,0,1,0", "fraction of one"),
        ("x,1,1,0,0,,LS,Running,5,1,5", "ends before it starts"),
        ("x,1,1,0,0,,LS,Running,,1,0", "creation_time: the cell is empty"),
        ("x,1,1", "the row stops before"),
        ("x,1,000,1,0,0,,LS,Running,0,1,0", "more cells than the header"),
        ("x,1,1,0,0,,\"LS,Running,0,1,0\ny,1,1", "quote"),
        ("Total,1750,768,0,0,,,,0,1,0", "sum of the other rows"),
        ("part,1,1,0,0,,LS,Running,0,1,0", "also on line 3"),
    ] {
        for ending in ["\n", "\r\n"] {
            let pods = format!("{}\n{row}\n", trace()).replace('\n', ending);
            replay(&pods, "").assert_fails_saying(&["pods.csv:6:", wanted]);
        }
    }
}

#[test]
fn the_wrong_files_are_named_as_such() {
    replay(NODES, "").assert_fails_saying(&["no column `name`", "a list of pods"]);
    replay(HEADER, "").assert_fails_saying(&["no rows"]);
    simulate(&[("pods.csv", &trace())], "--trace pods.csv").assert_fails_saying(&["--nodes"]);
    assert_eq!(simulate(&[("s.toml", "")], "s.toml --fill").code, Some(2));
    assert_eq!(simulate(&[("s.toml", "")], "").code, Some(2));
}
