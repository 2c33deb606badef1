//! One Queue, apart from its place in the tree.

use miette::Result;
use serde_json::Value;

use super::scheduler::Scheduler;
use crate::import::draft::{Amount, Amounts, Remark, Terms};
use crate::import::quantities::{self, Declared, declare, lower, size};
use crate::import::yaml::Node;
use crate::spec::wording::quoted;

const SPEC_KEYS: [&str; 11] = [
    "parent",
    "capability",
    "deserved",
    "guarantee",
    "weight",
    "priority",
    "reclaimable",
    "affinity",
    "dequeueStrategy",
    "extendClusters",
    "type",
];
const AFFINITY_KEYS: [&str; 2] = ["nodeGroupAffinity", "nodeGroupAntiAffinity"];
const RULE_KEYS: [&str; 2] = [
    "requiredDuringSchedulingIgnoredDuringExecution",
    "preferredDuringSchedulingIgnoredDuringExecution",
];
const HIERARCHY: &str = "volcano.sh/hierarchy";
const HIERARCHY_WEIGHTS: &str = "volcano.sh/hierarchy-weights";

#[derive(Debug, Default)]
pub struct Queue {
    pub name: String,
    /// `None` is the root.
    pub parent: Option<String>,
    /// The levels above it that only its annotations name, from the top, each with its weight.
    pub annotated_parents: Vec<(String, Amount)>,
    pub terms: Terms,
    /// Whether it has a `guarantee`, for which Volcano keeps capacity idle.
    pub has_reserve: bool,
    pub is_protected: bool,
    pub remarks: Vec<Remark>,
}

impl Queue {
    pub fn bare(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub fn read(
        name: &str,
        object: &Value,
        scheduler: &Scheduler,
        declared: &mut Declared,
    ) -> Result<Self> {
        let (top, mut queue) = (Node::top(object, super::OWNER), Self::bare(name));
        let [_, _, metadata, spec, status] =
            top.fields(["apiVersion", "kind", "metadata", "spec", "status"], &mut queue.remarks)?;
        let [
            parent,
            capability,
            deserved,
            guarantee,
            weight,
            priority,
            reclaimable,
            affinity,
            dequeue,
            clusters,
            _,
        ] = spec.fields(SPEC_KEYS, &mut queue.remarks)?;

        let parent = Some(parent.text()?).filter(|it| !it.is_empty() && it != super::ROOT);
        if scheduler.has_parents {
            queue.parent = parent;
        } else if parent.is_some() {
            queue.note(
                "its `parent` is left out, as Volcano's `capacity` plugin has no `enableHierarchy`",
            );
        }
        // The webhook turns a weight of 0 into 1.
        let weight = weight.whole()?.filter(|&weight| weight > 1);
        if scheduler.weighs {
            queue.terms.weight = weight.map(|weight| Amount::Whole(weight.into()));
        } else if weight.is_some() {
            queue.note("its `weight` is left out, as Volcano runs without the `proportion` plugin");
        }
        if scheduler.has_annotated_hierarchy && queue.parent.is_none() {
            queue.read_hierarchy(&metadata.at("annotations"))?;
        }
        queue.terms.priority = priority.whole()?.unwrap_or_default();
        queue.is_protected = reclaimable.flag()? == Some(false);

        queue.terms.max = queue.read_amounts(&capability, true, declared)?;
        let state = status.at("state").text()?;
        if matches!(state.as_str(), "Closed" | "Closing") {
            queue.terms.max.insert("slots".into(), Amount::Whole(0));
            queue.note(format!("it is {state}, so its `max` lets no pod start"));
        }
        if scheduler.has_deserved {
            queue.terms.guaranteed = queue.read_amounts(&deserved, false, declared)?;
        } else if !deserved.entries()?.is_empty() {
            queue.note("its `deserved` is left out, as Volcano runs without the `capacity` plugin");
        }
        // The root's guarantee is only the sum of those below it.
        if name != super::ROOT {
            queue.read_guarantee(&guarantee, declared)?;
        }
        let Terms { guaranteed, max, .. } = &mut queue.terms;
        for (name, most) in max.iter() {
            if guaranteed.contains_key(name) {
                lower(guaranteed, name, most);
            }
        }
        guaranteed.retain(|name, amount| size(name, amount) != Some(0));

        queue.read_affinity(&affinity, scheduler)?;
        if dequeue.text()? == "fifo" {
            queue.note(
                "`dequeueStrategy: fifo` is left out: work that fits may pass a job that waits",
            );
        }
        if !clusters.items()?.is_empty() {
            queue.note("`extendClusters` is left out");
        }
        Ok(queue)
    }

    fn note(&mut self, text: impl Into<String>) {
        self.remarks.push(Remark::Note(text.into()));
    }

    /// Zeros are left out, unless they are of a limit and Volcano keeps them.
    fn read_amounts(
        &mut self,
        node: &Node,
        is_limit: bool,
        declared: &mut Declared,
    ) -> Result<Amounts> {
        let mut amounts = Amounts::new();
        for (theirs, quantity) in node.entries()? {
            let is_scalar = theirs.contains('/') && !theirs.starts_with("count/")
                || theirs.starts_with("hugepages-")
                || theirs == "ephemeral-storage";
            let name = match theirs {
                "cpu" | "memory" => theirs,
                "nvidia.com/gpu" => "gpu",
                "pods" => "slots",
                _ if theirs.starts_with("deviceclass/") || theirs.contains(".deviceclass/") => {
                    let text = format!(
                        "{} is left out: resource claims are not counted by class, and their GPUs count as `gpu`",
                        quoted(theirs)
                    );
                    self.remarks.push(if is_limit {
                        Remark::Loss(text)
                    } else {
                        Remark::Note(text)
                    });
                    continue;
                }
                _ if is_scalar => {
                    declare(theirs, declared).map_err(|error| quantity.fault(error))?
                }
                _ => {
                    self.note(format!(
                        "{} is left out, as Volcano counts no such resource",
                        quoted(theirs)
                    ));
                    continue;
                }
            };
            let amount = quantities::read(name, &quantity)?;
            // Volcano takes a capability of 0 cpu or memory for no limit.
            if size(name, &amount) != Some(0) || is_limit && !matches!(name, "cpu" | "memory") {
                amounts.insert(name.into(), amount);
            }
        }
        Ok(amounts)
    }

    /// A queue deserves at least its guarantee, under either plugin.
    fn read_guarantee(&mut self, guarantee: &Node, declared: &mut Declared) -> Result<()> {
        let [resource] = guarantee.fields(["resource"], &mut self.remarks)?;
        for (name, amount) in self.read_amounts(&resource, false, declared)? {
            self.has_reserve = true;
            let deserved = self.terms.guaranteed.get(&name).and_then(|it| size(&name, it));
            if deserved < size(&name, &amount) {
                self.terms.guaranteed.insert(name, amount);
            }
        }
        if self.has_reserve {
            let text = "Volcano keeps its `guarantee` idle for it; here other queues borrow that until it is reclaimed";
            self.remarks.push(Remark::Loss(text.into()));
        }
        Ok(())
    }

    fn read_affinity(&mut self, affinity: &Node, scheduler: &Scheduler) -> Result<()> {
        for (kind, rules) in
            AFFINITY_KEYS.iter().zip(affinity.fields(AFFINITY_KEYS, &mut self.remarks)?)
        {
            let [required, preferred] = rules.fields(RULE_KEYS, &mut self.remarks)?;
            let (required, preferred) = (required.texts()?, preferred.texts()?);
            if scheduler.has_node_groups && !required.is_empty() {
                self.remarks.push(Remark::Loss(format!(
                    "its pods may run on any node, despite its required `{kind}` ({}): give them a node affinity on \
                     the label volcano.sh/nodegroup-name",
                    required.join(", ")
                )));
            } else if !required.is_empty() || !preferred.is_empty() {
                self.note(format!("its `{kind}` is left out"));
            }
        }
        Ok(())
    }

    /// Hierarchical DRF, as in `root/eng/dev` with the weights `1/2/8`. The last level is the Queue itself.
    fn read_hierarchy(&mut self, annotations: &Node) -> Result<()> {
        let weights = annotations.at(HIERARCHY_WEIGHTS);
        let (names, numbers) = (annotations.at(HIERARCHY).text()?, weights.text()?);
        if names.is_empty() {
            return Ok(());
        }
        if names.split('/').count() != numbers.split('/').count() {
            return Err(
                weights.fault(format!("it needs a weight for each level of {}", quoted(&names)))
            );
        }
        let skipped = usize::from(names.split('/').next() == Some(super::ROOT));
        for (name, number) in names.split('/').zip(numbers.split('/')).skip(skipped) {
            let weight = number.trim().parse::<f64>().ok().filter(|weight| weight.is_finite());
            let weight = weight
                .ok_or_else(|| weights.fault(format!("{} is not a weight", quoted(number))))?;
            self.annotated_parents.push((name.into(), weight.max(1.0).to_string().into()));
        }
        if let Some((_, own)) = self.annotated_parents.pop() {
            self.terms.weight = Some(own);
        }
        Ok(())
    }
}
