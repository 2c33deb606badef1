//! `resource-profiles.json`, held to the rules by which YARN loads it.

use std::collections::BTreeMap;

use miette::{Result, miette};
use serde_json::Value;

use super::resources::{MEMORY, Types, VCORES};
use crate::import::Source;
use crate::import::draft::Amounts;
use crate::spec::names;
use crate::spec::wording::quoted;

pub fn read(source: &Source, json: &Value, types: &mut Types) -> Result<BTreeMap<String, Amounts>> {
    let file = &source.name;
    if let Some(name) = ["minimum", "maximum"].iter().find(|name| json.get(name).is_some()) {
        return Err(miette!(
            help = "remove it, and set the minimum and maximum allocation in resource-types.xml",
            "{file}: the profile `{name}` cannot be defined: it is computed from the resource types"
        ));
    }
    let mut profiles = BTreeMap::new();
    for (name, profile) in json.as_object().into_iter().flatten() {
        let amounts = amounts(name, profile, types)
            .map_err(|cause| miette!("{file}: the profile {}: {cause}", quoted(name)))?;
        profiles.insert(name.clone(), amounts);
    }
    if !profiles.contains_key("default") {
        return Err(miette!("{file}: there is no profile `default`, which YARN requires"));
    }
    Ok(profiles)
}

fn amounts(name: &str, profile: &Value, types: &mut Types) -> Result<Amounts, String> {
    names::PROFILE.check(name).map_err(|error| error.to_string())?;
    if profile.get(MEMORY).is_none() || profile.get(VCORES).is_none() {
        return Err(format!("it must have `{MEMORY}` and `{VCORES}`"));
    }
    let mut amounts = Amounts::new();
    for (resource, value) in profile.as_object().into_iter().flatten() {
        let text = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().into());
        let resource = types.resolve(resource, &text)?;
        let amount = types.read(&resource, &text).map_err(|why| format!("{resource}: {why}"))?;
        if amounts.insert(types.our_name(&resource), types.show(&resource, amount)).is_some() {
            return Err(format!("it has `{resource}` twice"));
        }
    }
    Ok(amounts)
}
