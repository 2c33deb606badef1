//! Constraints and tiers, in words.

use allotter_actors::model::{Locality, Obstacle, Per, Remaining, Rule, Selector};

use super::{LISTED_NAMES_MAX, counted, pods, span};
use crate::spec::Catalog;

/// A locality's name in decisions, metrics and summaries. The tiers of `delay_or` count from 1.
pub fn locality(locality: Locality) -> String {
    match locality {
        Locality::Node => "node".into(),
        Locality::Rack => "rack".into(),
        Locality::Anywhere => "anywhere".into(),
        Locality::Tier(position) => format!("tier-{}", u32::from(position) + 1),
    }
}

pub(super) fn holding_out(open: Locality, next: Locality, after: Remaining) -> String {
    let open = match open {
        Locality::Node => "its preferred nodes".into(),
        Locality::Rack => "its preferred nodes and their racks".into(),
        Locality::Anywhere => "any node".into(),
        Locality::Tier(0) => "tier 1".into(),
        Locality::Tier(last) => format!("tiers 1 to {}", u32::from(last) + 1),
    };
    let next = match next {
        Locality::Node => "its preferred nodes open".into(),
        Locality::Rack => "their racks open".into(),
        Locality::Anywhere => "every node opens".into(),
        Locality::Tier(next) => format!("tier {} opens", u32::from(next) + 1),
    };
    let after = match after {
        Remaining::Time(wait) => format!("in {}", span(wait.as_secs_f64().max(0.001))),
        Remaining::Turns(turns) => format!("after it declines {}", counted(turns, "more turn")),
    };
    format!("it holds out for room in {open}; {next} {after}")
}

/// Follows a number of nodes: `88 not in zone x`.
pub fn obstacle(obstacle: &Obstacle, catalog: &Catalog) -> String {
    if catalog.is_for_pods {
        return pods::words(obstacle).obstacle;
    }
    match obstacle {
        Obstacle::Require(Selector::Has(key)) => format!("without the label {key}"),
        Obstacle::Require(Selector::Not(part)) if part.node_names().is_some() => {
            "in its `exclude_nodes`".into()
        }
        Obstacle::Require(selector) if selector.node_names().is_some() => {
            format!("other than {}", nodes(selector))
        }
        Obstacle::Require(selector) => format!("not in {}", nodes(selector)),
        Obstacle::Rule(Rule::Avoid { among, per } | Rule::Repel { among, per }) => {
            format!("with a task {} {}", tasks(among), there(per))
        }
        Obstacle::Rule(Rule::Near { among, per }) => {
            format!("with no task {} {}", tasks(among), there(per))
        }
        Obstacle::Rule(Rule::AtMost { count, per: Per::Node }) => {
            format!("at the group's limit of {count} per node")
        }
        Obstacle::Rule(Rule::AtMost { count, per: Per::Label(key) }) => {
            format!("at the group's limit of {count} per {key} or in no {key}")
        }
        Obstacle::Rule(Rule::Within(per)) => format!("outside the group's {}", place(per)),
        Obstacle::Rule(Rule::Spread(spread)) => pods::skew(spread).obstacle,
        Obstacle::Avoided => "closed to it by another task's `avoid` or anti-affinity".into(),
    }
}

/// How to remove an obstacle, in the imperative.
pub(super) fn lifting(obstacle: &Obstacle, catalog: &Catalog) -> String {
    if catalog.is_for_pods {
        return pods::words(obstacle).lifting;
    }
    match obstacle {
        Obstacle::Require(Selector::Not(part)) if part.node_names().is_some() => {
            format!("stop excluding {}", nodes(part))
        }
        Obstacle::Require(selector) => format!("stop requiring {}", nodes(selector)),
        Obstacle::Rule(Rule::Avoid { among, per } | Rule::Repel { among, per }) => {
            format!("drop its `avoid` of tasks {} per {}", tasks(among), place(per))
        }
        Obstacle::Rule(Rule::Near { among, per }) => {
            format!("drop its `near` to tasks {} per {}", tasks(among), place(per))
        }
        Obstacle::Rule(Rule::AtMost { count, per }) => {
            format!("drop its `at_most` of {count} per {}", place(per))
        }
        Obstacle::Rule(Rule::Within(per)) => format!("drop its `within` one {}", place(per)),
        Obstacle::Rule(Rule::Spread(spread)) => pods::skew(spread).lifting,
        Obstacle::Avoided => "end the tasks that avoid it, or drop the tag that they avoid".into(),
    }
}

fn place(per: &Per) -> &str {
    match per {
        Per::Node => "node",
        Per::Label(key) => key,
    }
}

fn there(per: &Per) -> String {
    match per {
        Per::Node => "on the node".into(),
        Per::Label(key) => format!("in their {key}"),
    }
}

/// `zone x or y`.
pub(super) fn nodes(selector: &Selector) -> String {
    match selector {
        Selector::All(parts) if parts.is_empty() => "anything".into(),
        Selector::Any(parts) if parts.is_empty() => "nothing".into(),
        Selector::All(parts) => {
            fn excluded(part: &Selector) -> Option<&Selector> {
                if let Selector::Not(inner) = part { Some(inner) } else { None }
            }
            let wanted = parts.iter().filter(|&part| excluded(part).is_none());
            let wanted: Vec<_> = wanted.map(nodes).collect();
            let excluded: Vec<_> = parts.iter().filter_map(excluded).map(nodes).collect();
            match (joined(wanted.into_iter(), " with "), joined(excluded.into_iter(), " or ")) {
                (wanted, excluded) if excluded.is_empty() => wanted,
                (wanted, excluded) if wanted.is_empty() => format!("anything but {excluded}"),
                (wanted, excluded) => format!("{wanted}, but not {excluded}"),
            }
        }
        Selector::Any(parts) => joined(parts.iter().map(nodes), " or "),
        Selector::In { key, values } => {
            let shown =
                |value: &String| if value.is_empty() { "\"\"".into() } else { value.clone() };
            let key = if selector.node_names().is_some() { "node" } else { key };
            format!("{key} {}", joined(values.iter().map(shown), " or "))
        }
        Selector::Has(key) => format!("any {key}"),
        Selector::Not(part) => format!("anything but {}", nodes(part)),
        Selector::Between { key, least, most: i64::MAX } => format!("{key} {least} or more"),
        Selector::Between { key, least: i64::MIN, most } => format!("{key} {most} or less"),
        Selector::Between { key, least, most } => format!("{key} from {least} to {most}"),
        Selector::Only { prefix, allowed } => format!("no {prefix} but {}", nodes(allowed)),
    }
}

fn tasks(selector: &Selector) -> String {
    match selector {
        Selector::Has(tag) => format!("tagged {tag}"),
        other => format!("of {}", nodes(other)),
    }
}

pub(super) fn joined(parts: impl ExactSizeIterator<Item = String>, joint: &str) -> String {
    let rest = parts.len().checked_sub(LISTED_NAMES_MAX).filter(|&rest| rest > 0);
    let rest = rest.map(|rest| format!("{rest} more"));
    parts.take(LISTED_NAMES_MAX).chain(rest).collect::<Vec<_>>().join(joint)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_selector_excludes_comes_last() {
        let is = |key: &str, value: &str| Selector::In {
            key: key.into(),
            values: [value.into()].into(),
        };
        let not = Selector::Not(Box::new(is("rack", "r3")));
        assert_eq!(
            nodes(&Selector::All(vec![not.clone(), is("zone", "x")])),
            "zone x, but not rack r3"
        );
        assert_eq!(nodes(&Selector::All(vec![not])), "anything but rack r3");
    }
}
