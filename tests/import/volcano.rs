//! Volcano's Queues, with and without the scheduler's configuration.

use serde_json::json;

use crate::harness::{Run, import, import_with};

const CAPACITY: &str = "{name: capacity, enableHierarchy: true}";

/// `rest` has the keys after `metadata`, in YAML's flow style.
fn queue(name: &str, rest: &str) -> String {
    format!(
        "---\n{{apiVersion: scheduling.volcano.sh/v1beta1, kind: Queue, metadata: {{name: {name}}}, {rest}}}\n"
    )
}

fn config_map(actions: &str, plugins: &str) -> String {
    format!(
        "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: volcano-scheduler-configmap}}\ndata:\n  \
         volcano-scheduler.conf: |\n    actions: \"{actions}\"\n    tiers:\n    - plugins: [{plugins}]\n"
    )
}

fn imported(documents: &[String]) -> Run {
    import(&[("volcano.yaml", &documents.concat())])
}

fn teams() -> String {
    [
        queue("root", "spec: {reclaimable: false, weight: 1}"),
        queue("ml", "spec: {parent: root, capability: {cpu: 6, memory: 0}}"),
        queue("research", "spec: {parent: ml, weight: 3.0, deserved: {cpu: '4'}}"),
        queue("serving", "spec: {parent: ml, priority: 2}"),
    ]
    .concat()
}

/// Eight cpus, all of which an app that names no queue takes before `research` asks for as many.
fn contention(expected: [u32; 2]) -> String {
    let [unnamed, research] = expected;
    format!(
        "node = [{{ name = 'n', resources = {{ cpu = 8 }} }}]
         app = [
           {{ name = 'unnamed', tasks = [{{ count = 8, resources = {{ cpu = 1 }}, duration = '1h' }}] }},
           {{ name = 'named', queue = 'research', at = '1s', tasks = [{{ count = 8, resources = {{ cpu = 1 }}, duration = '1h' }}] }},
         ]
         expect = [{{ at = '10m', running = {{ unnamed = {unnamed}, named = {research} }} }}]"
    )
}

#[test]
fn what_a_queue_deserves_is_reclaimed_only_if_volcano_reclaims() {
    let run = imported(&[teams(), config_map("enqueue, allocate, reclaim", CAPACITY)]);
    run.assert_writes(&[
        "scheduler_names = [\"allotter\", \"volcano\"]",
        "name = \"root.ml\"\nmax = { cpu = 6 }\n",
        "name = \"root.ml.research\"\nguaranteed = { cpu = 4 }\n\n",
        "name = \"root.ml.serving\"\npriority = 2\n",
    ]);
    run.assert_says(&["its `weight` is left out"]);
    run.assert_behaves(&contention([4, 4]));
    imported(&[teams(), config_map("enqueue, allocate", CAPACITY)])
        .assert_behaves(&contention([8, 0]));
    imported(&[teams()]).assert_behaves(&contention([4, 4]));
}

#[test]
fn a_queue_that_is_not_reclaimable_keeps_what_it_has() {
    let protected = queue("default", "spec: {reclaimable: false}");
    imported(&[teams(), protected]).assert_behaves(&contention([8, 0]));
}

#[test]
fn under_proportion_weights_count_and_the_tree_is_flat() {
    let plugins = "{name: priority}, {name: drf}, {name: proportion}, {name: binpack}, {name: tdm}";
    let run = imported(&[teams(), config_map("allocate, preempt, reclaim, shuffle", plugins)]);
    run.assert_writes(&[
        "name = \"root\"\norder = \"fair\"\npreempt_lower_priority = true\n",
        "name = \"root.research\"\nweight = 3\n",
        "node_policy = \"pack\"",
    ]);
    run.assert_says(&[
        "its `parent` is left out",
        "its `deserved` is left out",
        "here only what is `guaranteed` is reclaimed",
        "plugins have no counterpart: tdm",
        "actions have no counterpart: shuffle",
    ]);
}

#[test]
fn a_list_reads_the_same_as_json_and_as_yaml() {
    let spec = json!({"capability": {"nvidia.com/gpu": "0", "pods": "5", "memory": "1.5Gi", "example.com/fpga": "2"}});
    let item = json!({"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue",
        "metadata": {"name": "a.b", "uid": "1"}, "spec": spec, "status": {"state": "Open", "allocated": {"cpu": "0"}}});
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [item]});
    let run = import(&[("queues", &serde_json::to_string_pretty(&list).unwrap())]);
    run.assert_writes(&[
        "name = \"root.a_dot_b\"\nmax = { \"example.com/fpga\" = 2, gpu = 0, memory = \"1.5Gi\", slots = 5 }",
        "[resources.\"example.com/fpga\"]\nkind = \"count\"",
    ]);
    let yaml = format!("apiVersion: v1\nitems:\n- {item}\nkind: List\n");
    assert_eq!(import(&[("queues", &yaml)]).toml(), run.toml());
}

#[test]
fn the_annotations_of_hierarchical_drf_give_parents_and_weights() {
    let annotated = |name: &str, path, weights| {
        queue(
            &format!(
                "{name}, annotations: {{volcano.sh/hierarchy: {path}, volcano.sh/hierarchy-weights: {weights}}}"
            ),
            "spec: {}",
        )
    };
    let queues =
        [annotated("eng-dev", "root/eng/dev", "1/3/2.5"), annotated("sci", "sci", "7")].concat();
    let conf = "actions: allocate\ntiers:\n- plugins: [{name: drf, enableHierarchy: true}]\n";
    import(&[("queues.yaml", &queues), ("scheduler.conf", conf)]).assert_writes(&[
        "name = \"root.eng\"\nweight = 3\n",
        "name = \"root.eng.eng-dev\"\nweight = 2.5\n",
        "name = \"root.sci\"\nweight = 7\n",
    ]);
    imported(&[queues, queue("eng", "spec: {}")]).assert_fails_saying(&["`root.eng` is a Queue"]);
    imported(&[annotated("a", "root/a", "1")]).assert_fails_saying(&["hierarchy-weights"]);
}

#[test]
fn a_closed_queue_starts_nothing_and_no_guarantee_passes_its_capability() {
    let closed = queue(
        "a",
        "spec: {deserved: {cpu: 9, pods: 3}, capability: {cpu: 2}}, status: {state: Closed}",
    );
    imported(&[closed]).assert_writes(&["guaranteed = { cpu = 2 }\nmax = { cpu = 2, slots = 0 }"]);
}

#[test]
fn what_would_be_looser_is_lost() {
    let required =
        "affinity: {nodeGroupAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [a100]}}";
    for (spec, loss) in [
        ("guarantee: {resource: {cpu: 2}}", "keeps its `guarantee` idle"),
        (required, "(a100)"),
        ("capability: {deviceclass/gpu.example.com: 2}", "resource claims"),
        ("capabilty: {cpu: 2}", "did you mean `capability`?"),
    ] {
        let text = queue("a", &format!("spec: {{{spec}}}"));
        import(&[("q.yaml", &text)]).assert_fails_saying(&["lost: queue root.a", loss]);
        import_with(&[("q.yaml", &text)], &["--accept-loss"]).assert_writes(&["# LOST: "]);
    }
    let unused = [queue("a", &format!("spec: {{{required}}}")), config_map("allocate", CAPACITY)];
    imported(&unused).assert_writes(&["# Note: its `nodeGroupAffinity` is left out"]);

    let reserve = [
        queue("research", "spec: {guarantee: {resource: {cpu: 3}}}"),
        config_map("allocate", "{name: proportion}"),
    ];
    import_with(&[("q.yaml", &reserve.concat())], &["--accept-loss"])
        .assert_behaves(&contention([5, 3]));
}

#[test]
fn a_fault_names_its_queue_and_its_key() {
    let below = |name, parent| queue(name, &format!("spec: {{parent: {parent}}}"));
    for (text, fault) in [
        (queue("a", "spec: {capability: {cpu: lots}}"), "spec.capability.cpu"),
        (queue("a", "spec: {weight: 1.5}"), "spec.weight"),
        (below("a", "b"), "the parent `b` of the Queue `a` is missing"),
        (below("a", "b") + &below("b", "a"), "form a circle"),
        (below("a", "root") + &queue("a", "spec: {}"), "defined already"),
        (queue("a", "spec: {}") + "---\nspec: {capability: {cpu: 1}}", "has no `kind`"),
        (queue("a", "spec: {}").replace("Queue", "Qeue"), "must have `kind: Queue`"),
        (queue("a", "spec: {"), "as Volcano's"),
    ] {
        imported(&[text]).assert_fails_saying(&[fault]);
    }
    let mixed = [("q.yaml", &*queue("a", "spec: {}")), ("queues.yaml", "partitions: []")];
    import(&mixed).assert_fails_saying(&["cannot import queues.yaml"]);
}
