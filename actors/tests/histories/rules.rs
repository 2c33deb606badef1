//! The constraints on where a task may run, checked by going through every other task.

use std::sync::Arc;

use allotter_actors::model::*;

/// What the app asked for the task. Tasks that were added later have no constraints.
fn constraints(app: &App, task: TaskId) -> Option<(usize, &Constraints)> {
    let mut end = 0;
    let holds_it = |(_, group): &(usize, &TaskGroup)| {
        end += group.count;
        task.0 < end
    };
    let (position, group) = app.request.groups.iter().enumerate().find(holds_it)?;
    Some((position, group.constraints.as_deref()?))
}

pub fn replica_set(task: &Allocation) -> Option<&str> {
    let (_, own) = constraints(&task.app, task.task).filter(|_| !task.app.request.gang)?;
    own.replica_set.as_deref()
}

fn place<'a>(node: &'a Node, per: &Per) -> Option<&'a str> {
    match per {
        Per::Node => Some(&node.name),
        Per::Label(key) => node.labels.get(key).map(String::as_str),
    }
}

fn are_together(a: &Node, b: &Node, per: &Per) -> bool {
    a.name == b.name || place(a, per).is_some() && place(a, per) == place(b, per)
}

fn carries(task: &Allocation, among: &Selector) -> bool {
    constraints(&task.app, task.task).is_some_and(|(_, own)| among.matches(&own.labels))
}

pub fn allow(app: &App, task: TaskId, node: &Node, others: &[Arc<Allocation>]) -> bool {
    let Some((position, own)) = constraints(app, task) else { return true };
    let others = || others.iter().filter(|other| other.node.partition == node.partition);
    let group = || {
        let same = move |other: &Allocation| {
            constraints(app, other.task).is_some_and(|(p, _)| p == position)
        };
        others().filter(move |other| other.app.id == app.id && same(other))
    };
    let obeys = |rule: &Rule| match rule {
        Rule::Avoid { among, per } => {
            !others().any(|other| carries(other, among) && are_together(node, &other.node, per))
        }
        Rule::Near { per, .. } | Rule::AtMost { per, .. } | Rule::Within(per)
            if place(node, per).is_none() =>
        {
            false
        }
        Rule::Near { among, per } => {
            let sought = || {
                others().filter(|o| {
                    !o.is_opportunistic() && carries(o, among) && place(&o.node, per).is_some()
                })
            };
            sought().any(|other| are_together(node, &other.node, per))
                || among.matches(&own.labels) && sought().next().is_none()
        }
        Rule::AtMost { count, per } => {
            group().filter(|other| are_together(node, &other.node, per)).count() < *count as usize
        }
        Rule::Within(per) => group().all(|other| are_together(node, &other.node, per)),
        Rule::Repel { .. } | Rule::Spread(_) => unreachable!("no history draws the rules of pods"),
    };
    let is_shunned = others().filter(|other| other.app.queue == app.queue).any(|other| {
        let mut rules = constraints(&other.app, other.task).into_iter().flat_map(|(_, c)| &c.rules);
        rules.any(|rule| {
            matches!(rule, Rule::Avoid { among, per }
                if among.matches(&own.labels) && are_together(node, &other.node, per))
        })
    });
    let selected = |require: &Option<Selector>| require.as_ref().is_none_or(|r| r.selects(node));
    let in_a_tier = match &own.preference {
        Some(Preference::Tiers(tiers)) => tiers.iter().any(|tier| selected(&tier.require)),
        _ => true,
    };
    selected(&own.require) && in_a_tier && !is_shunned && own.rules.iter().all(obeys)
}

/// The earliest tier of the task's preference that the node is in.
pub fn locality<'a>(
    (app, task): (&App, TaskId),
    node: &Node,
    mut nodes: impl Iterator<Item = &'a Node>,
) -> Option<Locality> {
    let rack = Per::Label(RACK.into());
    Some(match constraints(app, task)?.1.preference.as_ref()? {
        Preference::Nodes(names) if names.contains(&node.name) => Locality::Node,
        Preference::Nodes(names)
            if nodes.any(|n| names.contains(&n.name) && are_together(n, node, &rack)) =>
        {
            Locality::Rack
        }
        Preference::Nodes(_) => Locality::Anywhere,
        Preference::Tiers(tiers) => {
            let selects = |tier: &Tier| tier.require.as_ref().is_none_or(|r| r.selects(node));
            Locality::Tier(tiers.iter().position(selects)? as u8)
        }
    })
}
