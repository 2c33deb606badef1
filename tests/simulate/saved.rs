//! Files as Windows and spreadsheets save them.

use serde_json::json;

use crate::{Run, simulate};

const NODES: &str = "sn,cpu_milli,memory_mib,gpu,model\nn,8000,1024,2,T4\n";
const PODS: &str = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n\npod,1500,2,1,460,T4\n";

/// With each byte-order mark and each line end.
fn encodings(text: &str) -> Vec<Vec<u8>> {
    let encode = |ending| {
        let text = format!("\u{feff}{}", text.replace('\n', ending));
        let wide = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
        [wide(u16::to_le_bytes), wide(u16::to_be_bytes), text.clone().into_bytes()]
    };
    ["\n", "\r\n"].into_iter().flat_map(encode).collect()
}

fn fill(pods: impl AsRef<[u8]>, nodes: impl AsRef<[u8]>) -> Run {
    let files = [("pods", pods.as_ref()), ("nodes", nodes.as_ref())];
    simulate(&files, "--trace pods --nodes nodes --fill -o json")
}

#[track_caller]
fn assert_pod_is_placed(run: Run) {
    let wanted = json!({"cpu": 1500, "memory": 2 << 20, "gpu": 460});
    assert_eq!(run.json()["decisions"][0]["resources"], wanted);
}

#[test]
fn a_scenario_and_its_reload_are_read_in_any_encoding() {
    let scenario = "# Größe\nnode = [{ name = 'n', resources.cpu = 2 }]\n\
        app = [{ name = 'a', at = '2s', tasks = [{ count = 2, resources.cpu = 1 }] }]\n\n\
        [[event]]\nat = '1s'\nreload = '''\n[[queue]]\nname = 'default'\nmax.cpu = 1\n'''\n";
    for saved in encodings(scenario) {
        assert_eq!(simulate(&[("s", saved)], "s -o json").decisions("placed"), ["a@2"]);
    }
}

#[test]
fn a_log_is_read_in_any_encoding() {
    for saved in encodings("; MaxProcs: 1\n\n7 5 -1 9 1 -1 -1 1 20 -1 1 1 1 -1 -1 -1 -1 -1\n") {
        let run = simulate(&[("log", saved)], "--trace log -o json");
        assert_eq!(run.decisions("released"), ["7@14"]);
    }
}

#[test]
fn a_table_is_read_in_any_encoding_and_with_any_separator() {
    for separator in [",", ";", "\t"] {
        let [pods, nodes] = [PODS, NODES].map(|text| encodings(&text.replace(',', separator)));
        pods.iter().zip(nodes).for_each(|(pods, nodes)| assert_pod_is_placed(fill(pods, nodes)));
    }
}

#[test]
fn a_table_that_starts_with_a_semicolon_is_not_taken_for_a_log() {
    let indexed = ";GPU_MILLI;Name;CPU_milli;memory_mib;num_gpu\n0;460,0;pod;1,5E+03;2.00;1\n";
    assert_pod_is_placed(fill(indexed, NODES));
    assert_pod_is_placed(fill(format!(";;;;;\n{}", PODS.replace(',', ";")), NODES));
}

#[test]
fn a_number_that_may_have_thousands_is_not_guessed_at() {
    for ending in ["\n", "\r\n", "\r"] {
        for amount in ["1.000", "1,000", "1,500"] {
            let pods = PODS.replace(',', ";").replace("1500", amount).replace('\n', ending);
            fill(pods, NODES).assert_fails_saying(&["pods:3: cpu_milli", amount, "thousands or"]);
        }
    }
}

#[test]
fn malformed_bytes_are_refused_at_their_line() {
    let latin = simulate(&[("s", b"\n# Gr\xf6\xdfe\n")], "s");
    latin.assert_fails_saying(&["s:2: it is not valid UTF-8"]);
    let cut = &encodings(PODS)[0];
    fill(&cut[..cut.len() - 1], NODES).assert_fails_saying(&["pods:3: it is not valid UTF-16LE"]);
}
