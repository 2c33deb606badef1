//! YuniKorn's `queues.yaml`: bare, in a ConfigMap or in Helm values.

mod access;
mod amounts;
mod chain;
mod filter;
mod limits;
mod partition;
mod placement;
mod properties;
mod service;
mod tree;
mod wrapping;

use std::collections::HashSet;

use miette::{Result, WrapErr};

use super::Source;
use super::draft::Draft;
use super::yaml::Node;
use crate::spec::wording::quoted;

/// Tells what `kubectl -o json` prints from YARN's profiles, which are JSON too.
pub fn claims(source: &Source) -> bool {
    let keys = ["apiVersion", "partitions", "queues.yaml", "yunikornDefaults"];
    source.text.trim_start().starts_with('{') && keys.iter().any(|key| source.text.contains(key))
}

pub fn import(sources: &[Source]) -> Result<Draft> {
    let scheduler_names = vec!["allotter".into(), "yunikorn".into()];
    let mut draft = Draft { scheduler_names, ..Draft::default() };
    let (origin, queues) = wrapping::unwrap(sources, &mut draft.remarks)?;
    partitions(Node::top(&queues, "YuniKorn"), &mut draft)
        .wrap_err_with(|| format!("cannot import {origin}"))?;
    Ok(draft)
}

fn partitions(top: Node, draft: &mut Draft) -> Result<()> {
    let [partitions, _] = top.fields(["partitions", "checksum"], &mut draft.remarks)?;
    if partitions.items()?.is_empty() {
        return Err(partitions.fault("there is no partition"));
    }
    let mut names = HashSet::new();
    for node in partitions.items()? {
        let partition = partition::read(&node, draft)?;
        if !names.insert(partition.name.to_lowercase()) {
            return Err(node.fault(format!("{} is defined twice", quoted(&partition.name))));
        }
        draft.partitions.push(partition);
    }
    Ok(())
}
