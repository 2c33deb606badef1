//! Writes down the scheduler's choice of devices as the `status.allocation` of each claim.

use std::collections::BTreeMap;

use allotter_actors::model::DeviceChoice;
use serde_json::{Value, json};

use super::inventories::{NodeInventory, Slot};
use super::sizes::Size;
use crate::kubernetes::objects::{DeviceClass, DeviceConfig, Name, Reach};

/// The allocation of the claim at this position among the size's. `choices` has one for each part.
pub fn of_claim(
    claim: usize,
    size: &Size,
    choices: &[DeviceChoice],
    inventory: &NodeInventory,
    classes: &BTreeMap<Name, DeviceClass>,
) -> Value {
    let (mut results, mut slots, mut taken) = (Vec::new(), Vec::new(), Vec::new());
    for (part, choice) in size.parts.iter().zip(choices).filter(|it| it.0.request.claim == claim) {
        let (request, alternative) =
            part.alternative(&size.claims, part.alternatives[choice.option]);
        for slot in inventory.slots_in(choice.devices) {
            results.push(json!({
                "request": request.name_of(alternative),
                "driver": slot.id.driver, "pool": slot.id.pool, "device": slot.id.device,
            }));
            slots.push(slot);
        }
        taken.push((request, alternative));
    }
    taken.dedup_by_key(|(request, _)| &request.name);
    let mut config = Vec::new();
    for (request, alternative) in &taken {
        for entry in classes.get(&alternative.device_class_name).iter().flat_map(|it| &it.config) {
            config.push(config_entry("FromClass", &[request.name_of(alternative)], entry));
        }
    }
    for entry in &size.claims[claim].config {
        let applies = taken.iter().any(|(request, it)| request.is_among(it, &entry.requests));
        if applies || entry.requests.is_empty() {
            config.push(config_entry("FromClaim", &entry.requests, entry));
        }
    }
    let mut allocation = json!({ "devices": { "results": results, "config": config } });
    if let Some(term) = node_term(&slots) {
        allocation["nodeSelector"] = json!({ "nodeSelectorTerms": [term] });
    }
    allocation
}

fn config_entry(source: &str, requests: &[String], config: &DeviceConfig) -> Value {
    let mut entry = json!(config.parameters);
    entry["source"] = source.into();
    entry["requests"] = requests.into();
    entry
}

/// The nodes that can use all the devices, unless every node can.
fn node_term(slots: &[&Slot]) -> Option<Value> {
    let (mut expressions, mut fields) = (Vec::new(), Vec::new());
    for slot in slots {
        match &*slot.reach {
            Reach::Node(node) => {
                let name = json!({ "key": "metadata.name", "operator": "In", "values": [node] });
                return Some(json!({ "matchFields": [name] }));
            }
            // The API server allows a slice only one term.
            Reach::Matching(selector) => {
                for term in selector.node_selector_terms.iter().flatten() {
                    add_new(&mut expressions, &term.match_expressions);
                    add_new(&mut fields, &term.match_fields);
                }
            }
            Reach::AllNodes => {}
        }
    }
    let has_tests = !expressions.is_empty() || !fields.is_empty();
    has_tests.then(|| json!({ "matchExpressions": expressions, "matchFields": fields }))
}

fn add_new<'a, T: PartialEq>(known: &mut Vec<&'a T>, items: &'a [T]) {
    for item in items {
        if !known.contains(&item) {
            known.push(item);
        }
    }
}
