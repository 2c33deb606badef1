//! A partition's own settings, and what its queues need once its rules are known.

use std::collections::HashSet;

use miette::Result;

use super::properties::PREEMPTION_DELAY_DEFAULT;
use super::tree::{DEFAULT_LEAF, Entry, ROOT, Tree, lineage};
use super::{limits, placement};
use crate::import::draft::{Draft, Partition, People, Queue, Remark, Rule, Terms, never};
use crate::import::yaml::Node;
use crate::spec::wording::quoted;
use crate::spec::{Span, names};

const DEFAULT: &str = "default";

/// Adds its queues and resources to the draft.
pub fn read(node: &Node, draft: &mut Draft) -> Result<Partition> {
    let mut remarks = Vec::new();
    #[rustfmt::skip]
    let [name, queues, rules, limits, sorting, preemption, resolver, dump] = node.fields([
        "name", "queues", "placementrules", "limits", "nodesortpolicy", "preemption",
        "usergroupresolver", "statedumpfilepath",
    ], &mut remarks)?;
    let name = read_name(&name)?;
    if queues.is_absent() {
        return Err(node.fault("the partition has no `queues`"));
    }
    let mut tree = Tree::read(&queues, &mut draft.resources)?;
    let root = &mut tree.entries[0].queue;
    let of_root = std::mem::take(&mut root.terms.limits);
    limits::read(&limits, root, &mut draft.resources)?;
    if root.terms.limits != of_root {
        root.terms.limits.extend(of_root);
    }
    let mut placement = placement::read(&rules, &mut tree, &mut remarks)?;
    let node_policy = read_node_policy(&sorting, &mut remarks)?;
    let preemption_delay = read_preemption(&preemption, &tree, &mut remarks)?;
    if !resolver.is_absent() {
        let text = "usergroupresolver is left out: groups come from a token or from the pod";
        remarks.push(Remark::Note(text.into()));
    }
    if !dump.is_absent() {
        remarks.push(Remark::Note("statedumpfilepath is left out".into()));
    }
    remark_on_order(&tree, &mut remarks);
    close_root(&mut tree);
    bound_default_leaf(&mut tree, &placement);
    if placement.is_empty() {
        // With no rule, `serve --kubernetes` would give each namespace a queue.
        placement.push(Rule { rule: "named", ..Rule::default() });
    }
    remark_on_identity(&tree, &placement, &mut remarks);
    let partition = (name != DEFAULT).then(|| name.clone());
    let queues = with_templates(tree, &placement);
    draft.queues.extend(queues.map(|queue| Queue { partition: partition.clone(), ..queue }));
    Ok(Partition {
        name,
        node_policy,
        preemption_delay,
        placement,
        remarks,
        ..Partition::default()
    })
}

fn read_name(node: &Node) -> Result<String> {
    let name = node.text()?;
    if name.is_empty() || name.eq_ignore_ascii_case(DEFAULT) {
        return Ok(DEFAULT.into());
    }
    names::PARTITION.check(&name).map_err(|error| node.fault(error.message))?;
    Ok(name)
}

fn read_node_policy(node: &Node, remarks: &mut Vec<Remark>) -> Result<Option<&'static str>> {
    let policy = if node.is_text() {
        node.text()?
    } else {
        let [policy, weights] = node.fields(["type", "resourceweights"], remarks)?;
        if !weights.entries()?.is_empty() {
            let text = "resourceweights is left out: a node's load is by cpu, memory and gpu";
            remarks.push(Remark::Note(text.into()));
        }
        policy.text()?
    };
    match policy.to_lowercase().as_str() {
        "" | "fair" => Ok(None),
        "binpacking" => Ok(Some("pack")),
        other => Err(node.fault(format!("{} is neither fair nor binpacking", quoted(other)))),
    }
}

/// The partition's `preemption_delay`.
fn read_preemption(node: &Node, tree: &Tree, remarks: &mut Vec<Remark>) -> Result<Option<String>> {
    let [enabled, for_quota] = node.fields(["enabled", "quotapreemptionenabled"], remarks)?;
    let mut note = |text: &str| remarks.push(Remark::Note(text.into()));
    if for_quota.flag()? == Some(true) {
        note("quotapreemptionenabled is left out: lowering a max evicts nothing");
    }
    if enabled.flag()? == Some(false) {
        return Ok(Some(never()));
    }
    if tree.delays.len() > 1 {
        note("the queues' preemption.delay differs, and the longest now applies to all");
    } else if tree.delays.is_empty() && tree.sets_delay {
        note("preemption.delay is left out, since no queue has a guarantee to reclaim");
    }
    let longest = tree.delays.last().filter(|&&delay| delay != PREEMPTION_DELAY_DEFAULT);
    Ok(longest.map(|&delay| Span(delay).to_string()))
}

fn remark_on_order(tree: &Tree, remarks: &mut Vec<Remark>) {
    let any = |test: fn(&Terms) -> bool| tree.entries.iter().any(|entry| test(&entry.queue.terms));
    if any(|terms| terms.priority != 0) {
        let text = "priority.offset became `priority`, which orders only siblings, after their \
            guarantees, and shields nobody from eviction";
        remarks.push(Remark::Note(text.into()));
    }
    if any(|terms| !terms.guaranteed.is_empty()) {
        let text = "capacity beyond the guarantees is shared equally, not in their ratio, unless you \
            give queues a `weight`";
        remarks.push(Remark::Note(text.into()));
    }
}

/// YuniKorn's webhook records who made each pod, which a cluster does not do by itself.
fn remark_on_identity(tree: &Tree, rules: &[Rule], remarks: &mut Vec<Remark>) {
    let any = |test: fn(&Terms) -> bool| {
        let mut queues = tree.entries.iter().map(|entry| &entry.queue);
        queues.any(|queue| test(&queue.terms) || queue.template.as_ref().is_some_and(test))
    };
    let asks_who = |rule: &Rule| rule.rule == "user" || rule.only != People::default();
    let what = if any(|terms| !terms.limits.is_empty()) {
        "limits on users and groups"
    } else if rules.iter().any(asks_who)
        && any(|terms| !terms.max.is_empty() || terms.max_apps.is_some())
    {
        "the quotas that placement rules choose by user or group"
    } else {
        return;
    };
    remarks.push(Remark::Loss(format!(
        "{what} do not bind a pod's creator, since a plain pod belongs to its service account. \
         They do once the Helm chart has identity.recordCreator=true"
    )));
}

/// A queue with no ACL on its path is closed in YuniKorn, and would be open here.
fn close_root(tree: &mut Tree) {
    let grants = |terms: &Terms| terms.submit.is_some() || terms.admin.is_some();
    let is_closed = |entry: &Entry| !entry.has_children && !tree.any(&entry.queue.name, grants);
    let closes_some = tree.entries.iter().any(is_closed);
    let root = &mut tree.entries[0].queue;
    root.terms.submit.get_or_insert_default();
    if closes_some {
        let text = "as in YuniKorn, nobody may submit to a queue with no ACL on it or above it; \
            submit = { users = [\"*\"] } here opens them all";
        root.remarks.push(Remark::Note(text.into()));
    }
}

/// A partition with no queue but root gets a `root.default`, which must be no way round the
/// template or the rules.
fn bound_default_leaf(tree: &mut Tree, rules: &[Rule]) {
    if tree.entries.len() > 1 {
        return;
    }
    let mut entry = Entry::default();
    let text = if !rules.iter().any(|rule| rule.create && rule.only == People::default()) {
        entry.is_parent = true;
        "this is a parent, so that apps which no rule places are refused"
    } else if let Some(template) = tree.template(ROOT) {
        entry.queue.terms = template.clone();
        "apps that no rule places come here, so it has the terms of root's template"
    } else {
        return;
    };
    entry.queue.remarks.push(Remark::Note(text.into()));
    tree.add(DEFAULT_LEAF, entry);
}

/// Our templates are not inherited, and only a template makes a parent of a childless queue.
fn with_templates(tree: Tree, rules: &[Rule]) -> impl Iterator<Item = Queue> + use<> {
    let creating = || rules.iter().filter(|rule| rule.create);
    let creates_anywhere = creating().any(|rule| rule.rule == "named");
    let parents: HashSet<_> = creating()
        .filter_map(|rule| match &rule.queue {
            Some(queue) => lineage(queue).nth(1),
            None => Some(rule.parent.as_deref().unwrap_or(ROOT)),
        })
        .collect();
    let template = |Entry { queue, is_parent, has_children }: &Entry| {
        let inherited = || tree.template(&queue.name).cloned();
        if !is_parent {
            None
        } else if !has_children && queue.name != ROOT {
            Some(inherited().unwrap_or_default())
        } else if creates_anywhere || parents.contains(queue.name.as_str()) {
            inherited()
        } else {
            queue.template.clone()
        }
    };
    let templates: Vec<_> = tree.entries.iter().map(template).collect();
    let queues = tree.entries.into_iter().zip(templates);
    queues.map(|(entry, template)| Queue { template, ..entry.queue })
}
