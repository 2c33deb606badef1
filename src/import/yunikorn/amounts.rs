//! Resources and their quantities.

use miette::Result;

use crate::import::draft::{Amounts, Remark, Terms};
use crate::import::quantities::{self, Declared, declare, lower, size};
use crate::import::yaml::Node;
use crate::spec::wording::quoted;

const BUILT_IN: [&str; 6] = ["vcore", "vcores", "cpu", "memory", "gpu", "pods"];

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
            other if BUILT_IN.contains(&other.to_lowercase().as_str()) => {
                let fault = "this would limit nothing: write vcore, memory, pods or nvidia.com/gpu";
                return Err(quantity.fault(fault));
            }
            other => declare(other, declared).map_err(|error| quantity.fault(error))?,
        };
        lower(&mut amounts, name, &quantities::read(name, &quantity)?);
    }
    Ok(amounts)
}

/// YuniKorn takes 0 for no limit.
pub fn read_max_apps(node: &Node) -> Result<Option<u32>> {
    let text = node.text()?;
    match text.parse::<u64>() {
        Ok(count) => Ok((count > 0).then(|| count.try_into().unwrap_or(u32::MAX))),
        Err(_) if node.is_absent() => Ok(None),
        Err(_) => Err(node.fault(format!("{} is not a number of apps", quoted(&text)))),
    }
}

fn first_above<'a>(amounts: &'a Amounts, max: &Amounts) -> Option<&'a String> {
    let is_above = |name: &&String| {
        max.get(*name).is_some_and(|most| size(name, &amounts[*name]) > size(name, most))
    };
    amounts.keys().find(is_above)
}
