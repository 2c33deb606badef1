//! Which nodes a job may have: `--nodelist`, `--exclude`, `--constraint` and a GPU's model.

use std::collections::{BTreeMap, BTreeSet};

use miette::{Result, miette};

use super::layout::{Request, Size};
use crate::cli::slurm::command_line::refusal;
use crate::cli::slurm::hostlist;
use crate::cli::slurm::job::Share;
use crate::cli::slurm::options::Options;
use crate::cli::slurm::units::MEBIBYTE;
use crate::client::Client;
use crate::spec::wording::quoted;
use crate::spec::{LabelValue, Require, Several};
use crate::wire::{NodeRecord, Presence};

/// So many nodes are read first, since one of them usually holds the job.
const SAMPLE: usize = 64;

#[derive(Debug)]
pub struct Choice<'a> {
    client: &'a Client,
    partition: Option<&'a str>,
    /// Read at the first need, which most jobs do not have.
    nodes: Option<Vec<NodeRecord>>,
    pub only: Vec<String>,
    pub excluded: Vec<String>,
    pub require: Require,
}

impl<'a> Choice<'a> {
    pub fn new(
        client: &'a Client,
        partition: Option<&'a str>,
        options: &Options,
        request: &Request,
    ) -> Result<Self> {
        let (only, excluded, require) = Default::default();
        let mut choice = Self { client, partition, nodes: None, only, excluded, require };
        choice.only = choice.named("--nodelist", options.nodelist.as_deref())?;
        choice.excluded = choice.named("--exclude", options.exclude.as_deref())?;
        let constraint = options.constraint.as_deref().unwrap_or_default();
        let models = request.gpu_models.iter().map(|model| vec![model.as_str()]);
        for alternatives in clauses(constraint)?.into_iter().chain(models) {
            let (label, mut values) = label_with(choice.nodes()?, &alternatives)?;
            if let Some(earlier) = choice.require.get(&label) {
                values.retain(|value| earlier.items().contains(value));
            }
            if values.is_empty() {
                return Err(miette!("Invalid feature specification: a node has one {label}"));
            }
            choice.require.insert(label, Several::List(values));
        }
        Ok(choice)
    }

    /// The capacities of the nodes that the job may have.
    pub fn sizes(&mut self) -> Result<Vec<Size>> {
        self.nodes()?;
        Ok(self.nodes.iter().flatten().filter(|node| self.may_have(node)).map(size).collect())
    }

    /// Refuses a job whose largest share no node could hold, since a workflow would wait for it for ever.
    /// As in Slurm, one that only has too many CPUs or nodes waits.
    pub fn check_fits(&mut self, shares: &[Share], warn: impl Fn(&str)) -> Result<()> {
        let Share { nodes, cpus, gpus, mebibytes, .. } = shares[0];
        let need = Size { cpus: cpus.into(), gpus: gpus.into(), mebibytes };
        let nodes = nodes as usize;
        let all_nodes: usize = shares.iter().map(|share| share.nodes as usize).sum();
        if all_nodes == 1 && (Size { cpus: 1, gpus: 0, mebibytes: 0 }).holds(need) {
            return Ok(());
        }
        let fits = |node: &&NodeRecord| self.may_have(node) && size(node).holds(need);
        if self.nodes.is_none()
            && self.client.first_nodes(SAMPLE)?.iter().filter(fits).count() >= all_nodes
        {
            return Ok(());
        }
        let sizes = self.sizes()?;
        // Nothing is known of the size of a node that is lost or has yet to join.
        let is_lost = |node: &NodeRecord| self.may_have(node) && node.agent == Some(Presence::Lost);
        let fitting = sizes.iter().filter(|size| size.holds(need)).count();
        if sizes.is_empty()
            || fitting >= nodes && sizes.len() >= all_nodes
            || self.nodes.iter().flatten().any(is_lost)
        {
            return Ok(());
        } else if fitting > 0 {
            warn(&format!("the job will wait, since fewer than {all_nodes} nodes could hold it"));
            return Ok(());
        }
        let lack = format!("no node that it may use has {cpus} CPUs, {gpus} GPUs and {mebibytes}M");
        if self.only.is_empty() && sizes.iter().any(|size| size.holds(Size { cpus: 0, ..need })) {
            warn(&format!("the job will wait, since {lack}"));
            return Ok(());
        }
        Err(miette!("Requested node configuration is not available: {lack}"))
    }

    fn may_have(&self, node: &NodeRecord) -> bool {
        let has = |(label, values): (&String, &Several<LabelValue>)| {
            values.items().iter().any(|value| node.labels.get(label) == Some(&value.0))
        };
        node.runs_commands
            && node.partition == self.partition.unwrap_or("default")
            && (self.only.is_empty() || self.only.binary_search(&node.name).is_ok())
            && self.excluded.binary_search(&node.name).is_err()
            && self.require.iter().all(has)
    }

    fn nodes(&mut self) -> Result<&[NodeRecord]> {
        if self.nodes.is_none() {
            let all = self.client.nodes()?.into_iter();
            self.nodes = Some(all.filter(|node| node.runs_commands).collect());
        }
        Ok(self.nodes.as_deref().unwrap_or_default())
    }

    /// The nodes of a list, sorted by name.
    fn named(&mut self, option: &str, list: Option<&str>) -> Result<Vec<String>> {
        let Some(list) = list.filter(|list| !list.is_empty()) else { return Ok(Vec::new()) };
        if list.contains('/') {
            return Err(refusal(format_args!("{option} with a file"), "list the nodes themselves"));
        }
        let names = hostlist::expand(list).map_err(|error| miette!("{option}: {error}"))?;
        let known: BTreeSet<_> = self.nodes()?.iter().map(|node| &node.name).collect();
        match names.iter().find(|name| !known.contains(name)) {
            Some(name) => Err(miette!("{option}: Invalid node name specified: {}", quoted(name))),
            None => Ok(BTreeSet::from_iter(names).into_iter().collect()),
        }
    }
}

fn size(node: &NodeRecord) -> Size {
    let amount = |name: &str| node.resources.0.get(name).map_or(0, |&amount| amount as u64);
    let mebibytes = amount("memory") / MEBIBYTE;
    Size { cpus: amount("cpu") / 1000, gpus: amount("gpu") / 1000, mebibytes }
}

/// Reads `a&(b|c)` as lists of features, of each of which a node must have one.
fn clauses(text: &str) -> Result<Vec<Vec<&str>>> {
    let clauses: Vec<_> = text.split(['&', ',']).map(str::trim).filter(|c| !c.is_empty()).collect();
    let alternatives = |clause| {
        let inner = str::strip_prefix(clause, '(').and_then(|rest| rest.strip_suffix(')'));
        let is_plain = inner.is_some() || clauses.len() == 1 || !clause.contains('|');
        let inner = inner.unwrap_or(clause);
        if !is_plain || inner.contains(['(', ')', '[', ']', '*']) {
            let help = "write features that all must hold, like a&b, or with choices, like a&(b|c)";
            return Err(refusal(format_args!("--constraint {}", quoted(text)), help));
        }
        Ok(inner.split('|').map(str::trim).collect())
    };
    clauses.iter().copied().map(alternatives).collect()
}

/// The one label that has these features, and its values for them.
///
/// A feature is a label's value, `LABEL=VALUE`, or the name of a label whose value is `true`.
fn label_with(nodes: &[NodeRecord], features: &[&str]) -> Result<(String, Vec<LabelValue>)> {
    let labels: BTreeSet<_> = nodes.iter().flat_map(|node| &node.labels).collect();
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for &feature in features {
        let is_it = |(label, value): &&(&String, &String)| match feature.split_once('=') {
            Some(pair) => pair == (label.as_str(), value.as_str()),
            None => value.eq_ignore_ascii_case(feature) || *label == feature && *value == "true",
        };
        let mut matching = labels.iter().filter(is_it).peekable();
        if matching.peek().is_none() {
            let help = "features and GPU models are the values of nodes' labels: see `sinfo -o %f`";
            return Err(miette!(help = help, "Invalid feature specification: {}", quoted(feature)));
        }
        for (label, value) in matching {
            found.entry(label.to_string()).or_default().push(LabelValue(value.to_string()));
        }
    }
    let names = found.keys().cloned().collect::<Vec<_>>().join(" and ");
    found.pop_first().filter(|_| found.is_empty()).ok_or_else(|| {
        let help = "choose among one label's values, and name it as in --constraint LABEL=VALUE";
        miette!(help = help, "{} is a matter of the labels {names}", quoted(&features.join("|")))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_constraint_is_a_conjunction_of_choices() {
        assert_eq!(clauses("a&(b|c),d").unwrap(), [vec!["a"], vec!["b", "c"], vec!["d"]]);
        assert_eq!(clauses("a|b").unwrap(), [["a", "b"]]);
        for text in ["a&b|c", "[a|b]", "a*2", "(a&b)|c"] {
            assert!(clauses(text).is_err(), "{text}");
        }
    }
}
