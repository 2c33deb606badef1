//! The stored forms of constraints and delays as JSON, for the history. The names of their variants
//! and fields are thereby fixed too.

use allotter_actors::model::{Constraints, Delay};

use super::apps::Setting;
use super::{Name, constraints, convert};

const ALWAYS_JSON: &str = "every key is a string";

pub fn write_constraints(all: &Constraints) -> String {
    serde_json::to_string(&constraints::write_constraints(all.clone())).expect(ALWAYS_JSON)
}

pub fn read_constraints(json: &str) -> serde_json::Result<Constraints> {
    serde_json::from_str(json).map(constraints::read_constraints)
}

pub fn write_delay(Delay { policy, settings }: &Delay) -> String {
    let settings: Vec<Setting> = convert(settings.clone());
    serde_json::to_string(&(policy, settings)).expect(ALWAYS_JSON)
}

pub fn read_delay(json: &str) -> serde_json::Result<Delay> {
    let (policy, settings): (Name, Vec<Setting>) = serde_json::from_str(json)?;
    Ok(Delay { policy, settings: convert(settings) })
}
