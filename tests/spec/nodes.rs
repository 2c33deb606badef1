use allotter::spec::{FieldError, LabelValue, NodeSpec};
use allotter_actors::model::{NodeRequest, ResourceId, UNLIMITED};
use serde_json::{Value, json};

use crate::{assert_says, catalog};

fn resolve(node: Value) -> Result<Vec<NodeRequest>, FieldError> {
    let catalog = catalog("resources.fpga.kind = 'device'");
    serde_json::from_value::<NodeSpec>(node).unwrap().resolve(&catalog)
}

#[test]
fn a_count_numbers_the_names() {
    let names =
        |node| resolve(node).unwrap().iter().map(|node| node.name.to_string()).collect::<Vec<_>>();
    assert_eq!(names(json!({"name": "n"})), ["n"]);
    assert_eq!(names(json!({"name": "n", "count": 1})), ["n1"]);
    assert_eq!(names(json!({"name": "n", "count": 3})), ["n1", "n2", "n3"]);
}

#[test]
fn slots_are_unlimited_only_where_omitted() {
    let slots = |all| {
        resolve(json!({"name": "n", "resources": all})).unwrap()[0].capacity[ResourceId::SLOTS]
    };
    assert_eq!(slots(json!({})), UNLIMITED);
    assert_eq!(slots(json!({"slots": 0})), 0);
}

#[test]
fn a_bad_node_is_refused_by_its_field() {
    for (node, path) in [
        (json!({"name": "a b"}), "name"),
        (json!({"name": "n".repeat(253), "count": 1}), "name"),
        (json!({"name": "n", "count": 0}), "count"),
        (json!({"name": "n", "count": u32::MAX}), "count"),
        (json!({"name": "n", "partition": "other"}), "partition"),
        (json!({"name": "n", "resources": {"gpu": 0.5}}), "resources.gpu"),
        (json!({"name": "n", "resources": {"gpu": 200, "fpga": 57}}), "resources"),
        (json!({"name": "n", "labels": {"rack": "r\n1"}}), "labels.rack"),
    ] {
        assert_eq!(resolve(node).unwrap_err().path, path);
    }
}

#[test]
fn a_short_list_cannot_stand_for_endless_nodes() {
    let spec = NodeSpec { name: "n".into(), count: Some(600_000), ..NodeSpec::default() };
    assert_eq!(NodeSpec::check_total([&spec]), Ok(()));
    assert_says(NodeSpec::check_total([&spec, &spec]).unwrap_err(), "nodes at once");
    let labels =
        (0..100).map(|number| (format!("label{number}"), LabelValue("x".into()))).collect();
    assert_says(
        NodeSpec::check_total([&NodeSpec { labels, ..spec }]).unwrap_err(),
        "labels at once",
    );
}
