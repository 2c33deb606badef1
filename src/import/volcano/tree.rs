//! Arranges the Queues as a tree, and sets what depends on a queue's place in it.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};

use miette::{Result, bail, ensure, miette};

use super::queue::Queue;
use super::scheduler::Scheduler;
use super::{DEFAULT, ROOT};
use crate::import::draft::{self, Remark, Terms, never};
use crate::spec::names::QUEUE_DEPTH_MAX;
use crate::spec::wording::quoted;

pub struct Tree {
    /// Each before those below it.
    pub queues: Vec<draft::Queue>,
    /// The path of `default`, unless that has queues below it.
    pub default_leaf: Option<String>,
}

pub fn build(queues: Vec<Queue>, scheduler: &Scheduler, remarks: &mut Vec<Remark>) -> Result<Tree> {
    let by_name: HashMap<_, _> = queues.iter().map(|queue| (queue.name.as_str(), queue)).collect();
    let parents: HashSet<_> = queues.iter().filter_map(|queue| queue.parent.as_deref()).collect();
    let (mut by_path, mut annotated) = (BTreeMap::new(), BTreeMap::new());
    let mut default_leaf = None;
    for queue in queues.iter().filter(|queue| queue.name != ROOT) {
        let line = line_of(queue, &by_name)?;
        let mut path = vec![ROOT.to_owned()];
        for (name, weight) in &line[0].annotated_parents {
            path.push(segment(name));
            annotated.entry(path.clone()).or_insert(weight);
        }
        path.extend(line.iter().map(|above| segment(&above.name)));
        let mut written = draft::Queue {
            name: path.join("."),
            terms: queue.terms.clone(),
            remarks: queue.remarks.clone(),
            ..draft::Queue::default()
        };
        if !parents.contains(queue.name.as_str()) {
            set_evictions(&mut written, &line, scheduler);
            if queue.name == DEFAULT {
                default_leaf = Some(written.name.clone());
            }
        }
        if queue.name.contains('.') {
            let text = format!(
                "a dot parts levels here, so its workloads must name it {}",
                quoted(&segment(&queue.name))
            );
            written.remarks.push(Remark::Note(text));
        }
        by_path.insert(path, written);
    }
    for (path, weight) in annotated {
        let name = path.join(".");
        let Entry::Vacant(place) = by_path.entry(path) else {
            bail!(
                "{} is a Queue, and also a parent in another's `volcano.sh/hierarchy`",
                quoted(&name)
            );
        };
        let terms = Terms { weight: Some(weight.clone()), ..Terms::default() };
        place.insert(draft::Queue { name, terms, ..draft::Queue::default() });
    }
    if queues.iter().any(|queue| queue.terms.priority != 0) {
        let text = "a queue's `priority` counts among its siblings, after those that are under their guarantees";
        remarks.push(Remark::Note(text.into()));
    }
    let root = root(by_name[ROOT], scheduler);
    Ok(Tree { queues: [root].into_iter().chain(by_path.into_values()).collect(), default_leaf })
}

/// The queue, after those above it but the root.
fn line_of<'a>(queue: &'a Queue, by_name: &HashMap<&str, &'a Queue>) -> Result<Vec<&'a Queue>> {
    let mut line = vec![queue];
    while let Some(parent) = &line[0].parent {
        let found = by_name.get(parent.as_str()).ok_or_else(|| {
            let help = "import all that `kubectl get queues.scheduling.volcano.sh -o yaml` prints";
            miette!(
                help = help,
                "the parent {} of the Queue {} is missing",
                quoted(parent),
                quoted(&line[0].name)
            )
        })?;
        ensure!(
            line.len() < QUEUE_DEPTH_MAX,
            "the parents of the Queue {} form a circle, or more than {QUEUE_DEPTH_MAX} levels",
            quoted(&queue.name)
        );
        line.insert(0, found);
    }
    Ok(line)
}

/// A dot is written as placement rules write it.
fn segment(name: &str) -> String {
    name.replace('.', "_dot_")
}

/// Volcano reads `reclaimable` only of a victim's own queue, so these keys go on leaves, where nothing inherits them.
fn set_evictions(leaf: &mut draft::Queue, line: &[&Queue], scheduler: &Scheduler) {
    if line.last().is_some_and(|own| own.is_protected) {
        leaf.terms.min_runtime = Some(never());
        if scheduler.preempts {
            let text =
                "it is not `reclaimable`, which here also keeps its pods from evicting each other";
            leaf.remarks.push(Remark::Note(text.into()));
        }
    }
    // A reserve that is lent out must be reclaimed, even where Volcano reclaimed nothing.
    let could_reclaim = line.iter().any(|queue| !queue.terms.guaranteed.is_empty());
    leaf.terms.fence =
        could_reclaim && !scheduler.reclaims && !line.iter().any(|queue| queue.has_reserve);
}

/// Of the root's own fields only `capability` binds, and only in a hierarchy.
fn root(queue: &Queue, scheduler: &Scheduler) -> draft::Queue {
    let mut terms = Terms {
        order: scheduler.is_fair.then_some("fair"),
        preempt_lower_priority: scheduler.preempts.then_some(true),
        ..Terms::default()
    };
    let mut remarks = queue.remarks.clone();
    if scheduler.has_parents && !queue.terms.max.is_empty() {
        terms.max.clone_from(&queue.terms.max);
        let text = "some versions of Volcano write the cluster's size as this `capability`: if so, remove the `max`";
        remarks.push(Remark::Note(text.into()));
    }
    draft::Queue { name: ROOT.into(), terms, remarks, ..draft::Queue::default() }
}
