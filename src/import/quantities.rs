//! Kubernetes' resources and quantities, which YuniKorn's and Volcano's files both have.

use std::collections::BTreeMap;

use allotter_actors::model::ResourceId;
use miette::Result;

use super::draft::{Amount, Amounts, Resource};
use super::yaml::Node;
use crate::spec::{self, Catalog, FieldError, names};

/// The resources that are not built in, by name.
pub type Declared = BTreeMap<String, Resource>;

const DECLARED_MAX: usize = 12;

/// A quantity of the resource that Allotter calls `name`.
pub fn read(name: &str, quantity: &Node) -> Result<Amount> {
    let text = quantity.text()?;
    let unit = text.trim().trim_start_matches(|c: char| c.is_ascii_digit());
    let text = format!("{}{}", text.trim().trim_end_matches(unit), unit.trim_start());
    measure(name, &text).map_err(|error| quantity.fault(error.message))?;
    Ok(text.into())
}

pub fn declare<'a>(name: &'a str, declared: &mut Declared) -> Result<&'a str, String> {
    names::RESOURCE.check(name).map_err(|error| error.message)?;
    let is_bytes = name == "ephemeral-storage" || name.starts_with("hugepages-");
    let kind = Some(if is_bytes { "bytes" } else { "count" });
    declared.insert(name.into(), Resource { kind, ..Resource::default() });
    if declared.len() > DECLARED_MAX {
        return Err(format!("at most {DECLARED_MAX} resources can be added to those built in"));
    }
    Ok(name)
}

/// Sets the amount, unless a smaller one is there.
pub fn lower(amounts: &mut Amounts, name: &str, amount: &Amount) {
    if amounts.get(name).is_none_or(|present| size(name, present) > size(name, amount)) {
        amounts.insert(name.into(), amount.clone());
    }
}

pub fn size(name: &str, amount: &Amount) -> Option<i64> {
    match amount {
        Amount::Whole(whole) => measure(name, &whole.to_string()).ok(),
        Amount::Text(text) => measure(name, text).ok(),
    }
}

/// An amount as a number for comparing: in thousandths if the resource has them, and in wholes
/// otherwise.
fn measure(name: &str, text: &str) -> Result<i64, FieldError> {
    let (like, id) = match name {
        "cpu" | "gpu" => ("cpu", ResourceId::CPU),
        _ => ("memory", ResourceId::MEMORY),
    };
    let mut amounts = spec::Amounts::default();
    amounts.insert(like, text);
    Ok(Catalog::default().capacity(&amounts)?[id])
}
