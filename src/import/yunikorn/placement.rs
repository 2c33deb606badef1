//! A partition's list of placement rules.

use miette::Result;

use super::access::everyone;
use super::chain::{self, Chain};
use super::filter::Filter;
use super::tree::{DEFAULT_LEAF, ROOT, Tree};
use crate::import::draft::{People, Remark, Rule, Terms};
use crate::import::yaml::Node;
use crate::spec::RULES_MAX;

pub fn read(list: &Node, tree: &mut Tree, remarks: &mut Vec<Remark>) -> Result<Vec<Rule>> {
    let nodes = list.items()?;
    let too_many = || list.fault(format!("a partition has at most {RULES_MAX} rules"));
    if nodes.len() > RULES_MAX {
        return Err(too_many());
    }
    let chains = nodes.iter().map(|node| chain::read(node, tree, remarks));
    let chains: Vec<Chain> = chains.collect::<Result<_>>()?;
    // From the last, since what a rule may leave out depends on those after it.
    let (mut later, first_remark) = (Vec::new(), remarks.len());
    for (at, chain) in chains.into_iter().enumerate().rev() {
        let mut own = Vec::new();
        let subject = format!("placement rule {}", at + 1);
        let mut rules = filtered(chain, &subject, &later, tree, &mut own);
        remarks.splice(first_remark..first_remark, own);
        rules.append(&mut later);
        later = rules;
        if later.len() > RULES_MAX {
            return Err(too_many());
        }
    }
    let has_default = has_default(tree);
    if later.iter().rev().skip(usize::from(!has_default)).any(|rule| rule.rule == "named") {
        let text = "an app that names a queue which it cannot use is refused, not passed on";
        remarks.push(Remark::Note(text.into()));
    }
    if later.is_empty() && !nodes.is_empty() {
        // With no rule at all, apps could name their queues.
        later.push(if has_default {
            fallback()
        } else {
            remarks.push(Remark::Note("no rule is left, so every app is refused".into()));
            Rule { rule: "reject", ..Rule::default() }
        });
    }
    Ok(later)
}

fn fallback() -> Rule {
    Rule { rule: "fixed", queue: Some(DEFAULT_LEAF.into()), ..Rule::default() }
}

fn has_default(tree: &Tree) -> bool {
    tree.get(DEFAULT_LEAF).is_some_and(|entry| !entry.is_parent)
}

fn filtered(
    chain: Chain,
    subject: &str,
    later: &[Rule],
    tree: &Tree,
    remarks: &mut Vec<Remark>,
) -> Vec<Rule> {
    let Chain { rules, filter, bounded, mut misses_some, difference, loss } = chain;
    remarks.extend(loss.map(|text| Remark::Loss(format!("{subject}: {text}"))));
    remarks.extend(difference.map(|text| Remark::Note(format!("{subject}: {text}"))));
    let only = |rules: Vec<Rule>, people: &People| -> Vec<Rule> {
        let rules = rules.into_iter().filter(|_| *people != People::default());
        rules.map(|rule| Rule { only: people.clone(), ..rule }).collect()
    };
    let mut narrow = |rules, people: &People| {
        misses_some = true;
        let outcome = if *people == People::default() { "is left out" } else { "is narrowed" };
        let text = "its filter cannot be written as a list of users and groups, so the rule";
        remarks.push(Remark::Note(format!("{subject}: {text} {outcome}")));
        only(rules, people)
    };
    let rules = match filter {
        Filter::Everyone => rules,
        Filter::Only(people) => only(rules, &people),
        Filter::AtLeast(people) => narrow(rules, &people),
        Filter::Except(people) => match detour(later, tree) {
            Some(detour) => [only(detour, &people), rules].concat(),
            None => narrow(rules, &People::default()),
        },
    };
    let is_caught = !later.is_empty()
        || has_default(tree)
        || rules.iter().any(|rule| rule.create && rule.only == People::default());
    if misses_some
        && is_caught
        && let Some(queue) = bounded
    {
        remarks.push(Remark::Loss(format!(
            "{subject}: apps that it would place under the quotas of {queue} may go elsewhere"
        )));
    }
    rules
}

/// The later rules, up to one that places every app. Put first for those whom a rule denies, they
/// keep them from reaching it.
fn detour(later: &[Rule], tree: &Tree) -> Option<Vec<Rule>> {
    let fallback = has_default(tree).then(fallback);
    let is_open = |terms: &Terms| [&terms.submit, &terms.admin].contains(&&Some(everyone()));
    let mut detour = Vec::new();
    for rule in later.iter().chain(&fallback) {
        if rule.only != People::default() {
            return None;
        }
        detour.push(rule.clone());
        let target = rule.queue.as_deref().or(rule.parent.as_deref()).unwrap_or(ROOT);
        let always_places = rule.rule == "fixed" || rule.rule == "user" && rule.create;
        if always_places && rule.applies_to_all() && tree.any(target, is_open) {
            return Some(detour);
        }
    }
    None
}
