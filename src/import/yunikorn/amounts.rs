//! Resources and their quantities.

use std::collections::BTreeMap;

use allotter_actors::model::ResourceId;
use miette::Result;

use super::yaml::Node;
use crate::import::draft::{Amount, Amounts, Remark, Resource, Terms};
use crate::spec::{self, Catalog, FieldError, names};

/// The resources that are not built in, by name.
pub type Declared = BTreeMap<String, Resource>;

const DECLARED_MAX: usize = 12;

/// Fills in `guaranteed` and `max`.
pub fn read_quotas(
    node: &Node,
    terms: &mut Terms,
    declared: &mut Declared,
    remarks: &mut Vec<Remark>,
) -> Result<()> {
    let [guaranteed, max] = node.fields(["guaranteed", "max"], remarks)?;
    terms.guaranteed = read(&guaranteed, declared)?;
    terms.max = read(&max, declared)?;
    // A queue is never under a guarantee of 0, which would void the rest of the guarantee.
    terms.guaranteed.retain(|name, amount| size(name, amount) != Some(0));
    if let Some(name) = first_above(&terms.guaranteed, &terms.max) {
        return Err(guaranteed.fault(format!("it has more {name} than `max`")));
    }
    if !terms.max.is_empty() && terms.max.iter().all(|(name, most)| size(name, most) == Some(0)) {
        remarks.push(Remark::Note("YuniKorn ignores a max of only zeros; here it binds".into()));
    }
    Ok(())
}

pub fn read(node: &Node, declared: &mut Declared) -> Result<Amounts> {
    let mut amounts = Amounts::new();
    for (theirs, quantity) in node.entries()? {
        let name = match theirs {
            "vcore" | "cpu" => "cpu",
            "nvidia.com/gpu" | "gpu" => "gpu",
            "pods" | "slots" => "slots",
            "memory" => "memory",
            other => declare(other, declared).map_err(|error| quantity.fault(error))?,
        };
        let text = quantity.text()?;
        let unit = text.trim().trim_start_matches(|c: char| c.is_ascii_digit());
        let text = format!("{}{}", text.trim().trim_end_matches(unit), unit.trim_start());
        measure(name, &text).map_err(|error| quantity.fault(error.message))?;
        lower(&mut amounts, name, &text.into());
    }
    Ok(amounts)
}

fn declare<'a>(name: &'a str, declared: &mut Declared) -> Result<&'a str, String> {
    names::RESOURCE.check(name).map_err(|error| error.message)?;
    let lower = name.to_lowercase();
    if ["vcore", "vcores", "cpu", "memory", "gpu", "pods"].contains(&lower.as_str()) {
        return Err("this would limit nothing: write vcore, memory, pods or nvidia.com/gpu".into());
    }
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

fn first_above<'a>(amounts: &'a Amounts, max: &Amounts) -> Option<&'a String> {
    let is_above = |name: &&String| {
        max.get(*name).is_some_and(|most| size(name, &amounts[*name]) > size(name, most))
    };
    amounts.keys().find(is_above)
}

fn size(name: &str, amount: &Amount) -> Option<i64> {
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
