//! What would let a request start, in words.

use allotter_actors::model::{Remedy, ResourceId, Resources, Selector, Time};

use super::{Phrase, budgets, counted, limit, places, pods, span, tasks};
use crate::spec::Catalog;

/// A remedy in the imperative: `raise ...`, `free ...`.
pub fn remedy(remedy: &Remedy, catalog: &Catalog, now: Time) -> Phrase {
    // A rounded amount might not be enough.
    let amount = |id: ResourceId, amount: i64| {
        format!("{} {}", catalog.name(id), catalog.kind(id).show_exactly(amount))
    };
    let all = |amounts: &Resources| {
        amounts.iter().map(|(id, n)| amount(id, n)).collect::<Vec<_>>().join(", ")
    };
    Phrase::from(match remedy {
        Remedy::RaiseMax { limit: name, resource, to } => {
            format!("raise the max of {} to {}", limit(name), amount(*resource, *to))
        }
        Remedy::RaiseMaxApps { limit: name, to } => {
            format!("raise the max_apps of {} to {to}", limit(name))
        }
        Remedy::RaiseBudget { limit: name, resource, to } => {
            let hours = budgets::at_least(*resource, *to, catalog);
            format!("raise the budget of {} to {hours}", limit(name))
        }
        Remedy::AwaitRenewal { limit: name, at } => {
            let wait = span(at.since(now).as_secs_f64().ceil());
            format!("wait {wait} for the budget of {} to renew", limit(name))
        }
        Remedy::EndApps { limit: name, apps } => {
            format!("end {} of {}", counted(*apps, "app"), limit(name))
        }
        Remedy::FreeQuota { limit: name, resource, amount: freed } => {
            format!("free {} of what {} uses", amount(*resource, *freed), limit(name))
        }
        Remedy::AskForLess(amounts) => {
            let amounts: Vec<_> = amounts.iter().map(|&(id, n)| amount(id, n)).collect();
            format!("ask for no more than {}", amounts.join(", "))
        }
        Remedy::LowerMin { to } if catalog.is_for_pods => {
            format!("lower the gang's minimum to {}", counted(*to, "pod"))
        }
        Remedy::LowerMin { to } => format!("lower the gang's min to {to}"),
        Remedy::FreeOnNode { node, amounts } => {
            return Phrase::from(format!("free {} on ", all(amounts))) + Phrase::node(node);
        }
        Remedy::Undrain { node } => return Phrase::from("stop draining ") + Phrase::node(node),
        Remedy::AwaitMaintenance { node, until } => {
            let wait = span(until.since(now).as_secs_f64().ceil());
            return Phrase::from(format!("wait {wait} for the maintenance of "))
                + Phrase::node(node)
                + " to end";
        }
        Remedy::Lift(obstacle) => places::lifting(obstacle, catalog),
        Remedy::Resume => "resume it".into(),
        Remedy::SkipLocalityDelay if catalog.is_for_pods => {
            "remove its annotation allotter.dev/delay".into()
        }
        Remedy::SkipLocalityDelay => {
            "submit it with the delay policy `none`, or with no `wait` in `delay_or`".into()
        }
        Remedy::AddCapacity(kinds) => {
            let kind = |(count, each, require): &(u32, Resources, Option<Selector>)| {
                let each = all(&each.with(ResourceId::SLOTS, 0));
                let size = if each.is_empty() { each } else { format!(" of {each}") };
                let place = match require {
                    Some(nodes) if catalog.is_for_pods => pods::new_node(nodes),
                    Some(nodes) => format!(" in {}", places::nodes(nodes)),
                    None => String::new(),
                };
                tasks(*count, catalog.is_for_pods) + &size + &place
            };
            let kinds: Vec<_> = kinds.iter().map(kind).collect();
            format!("add nodes with room for {}", kinds.join(" and "))
        }
        Remedy::LimitTime { at_most } => {
            // Rounded down, so that it is still short enough.
            format!(
                "submit it with a time_limit of {} or less",
                span(at_most.as_secs_f64().floor())
            )
        }
        Remedy::EndHold { app } if catalog.is_for_pods => {
            return Phrase::from("wait until ")
                + Phrase::app(app)
                + " has started, or its pods are deleted";
        }
        Remedy::EndHold { app } => {
            return Phrase::from("let ") + Phrase::app(app) + " start, or cancel it";
        }
    })
}
