//! The annotation in which an opportunistic pod states its needs, in place of requests. The kubelet
//! admits a pod by its requests, so it would reject one that had any on a full node.

use std::collections::BTreeMap;

use serde_json::Value;

use super::PodTemplate;
use super::amounts::{Amounts, Quantities, Thousandths, rounded};
use crate::spec::wording::quoted;

pub const ANNOTATION: &str = "allotter.dev/opportunistic";

/// The condition whose message has what a pod stated when it was bound. A tenant can edit an
/// annotation but not a status, so a bound pod is charged by this.
pub const STATED_CONDITION: &str = "allotter.dev/Opportunistic";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Opportunistic {
    #[default]
    No,
    Yes,
    /// It counts as it states, but is lent nothing, since a critical pod is never evicted.
    Critical,
    Faulty(String),
}

/// What the pod counts for, and whether it may be lent that.
pub fn read(
    stated: Option<&String>,
    requested: Amounts,
    is_critical: bool,
) -> (Amounts, Opportunistic) {
    let Some(stated) = stated else { return (requested, Opportunistic::No) };
    let fault = match (parse(stated), requested.first()) {
        (Ok(amounts), None) if is_critical => return (amounts, Opportunistic::Critical),
        (Ok(amounts), None) => return (amounts, Opportunistic::Yes),
        (Ok(_), Some((name, _))) => format!(
            "a pod with the annotation {ANNOTATION} must request nothing, and this one requests {}; \
             a limit, a LimitRange or a RuntimeClass's overhead also makes a request",
            quoted(name)
        ),
        (Err(cause), _) => format!(
            r#"the annotation {ANNOTATION} must be JSON like {{"cpu": "2", "memory": "4Gi"}}: {cause}"#
        ),
    };
    (requested, Opportunistic::Faulty(fault))
}

fn parse(text: &str) -> Result<Amounts, String> {
    let given: BTreeMap<String, Value> =
        serde_json::from_str(text).map_err(|error| error.to_string())?;
    let mut quantities = Quantities::new();
    for (name, value) in given {
        if name != "cpu" && name != "memory" {
            return Err(format!("only cpu and memory are lent, not {}", quoted(&name)));
        }
        let quantity: Thousandths =
            serde_json::from_value(value).map_err(|error| format!("{name}: {error}"))?;
        if quantity == Thousandths(0) {
            return Err(format!("{name} must be above 0, or be left out"));
        }
        quantities.insert(name, quantity);
    }
    if quantities.is_empty() {
        return Err("it has neither cpu nor memory".into());
    }
    Ok(rounded(quantities))
}

/// The message of the pod's [`STATED_CONDITION`], if it needs one.
pub fn stated_text(pod: &PodTemplate) -> Option<String> {
    let quantity = |(name, amount): &(String, i64)| {
        let unit = if name == "cpu" { "m" } else { "" };
        (name.clone(), Value::from(format!("{amount}{unit}")))
    };
    matches!(pod.opportunistic, Opportunistic::Yes | Opportunistic::Critical)
        .then(|| Value::Object(pod.request.iter().map(quantity).collect()).to_string())
}
