//! The `[[partition]]` and `[[queue]]` tables, and the queue trees that they make.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use allotter_actors::model::{Bound, NodePolicy, PartitionConfig, QueueConfig, Quota, ResourceId};
use serde::Deserialize;

use super::wording::{self, quoted};
use super::{Amounts, Catalog, FieldError, Quantity, Within, names, number};

/// Each partition has its own actors and index.
const PARTITIONS_MAX: usize = 256;
/// In all partitions together, implied parents included.
const QUEUES_MAX: usize = 200_000;
/// Beyond these, a share divided by a weight would lose its meaning.
const WEIGHTS: RangeInclusive<f64> = 1e-6..=1e9;
const WHOLE_IN_MILLIONTHS: i64 = 1_000_000;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [[partition]] table")]
pub(super) struct PartitionSpec {
    name: Option<String>,
    #[serde(with = "NodePolicySpec")]
    node_policy: NodePolicy,
}

#[derive(Deserialize)]
#[serde(remote = "NodePolicy", rename_all = "lowercase")]
enum NodePolicySpec {
    Spread,
    Pack,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[queue]] table")]
pub(super) struct QueueSpec {
    name: String,
    partition: Option<String>,
    #[serde(default)]
    guaranteed: Amounts,
    #[serde(default)]
    max: Amounts,
    weight: Option<Quantity>,
    #[serde(default)]
    priority: i32,
}

/// Builds every partition, and tells the catalog their names. `default` exists whether or not it
/// is declared, so declaring another never moves what names none.
pub(super) fn resolve(
    partitions: &[PartitionSpec],
    queues: &[QueueSpec],
    catalog: &mut Catalog,
) -> Result<Vec<PartitionConfig>, FieldError> {
    let mut declared = BTreeMap::new();
    for (position, spec) in partitions.iter().enumerate() {
        spec.declare(&mut declared, catalog).within(format_args!("partition[{position}].name"))?;
    }
    let mut trees = Trees::default();
    for (position, spec) in queues.iter().enumerate() {
        trees.add(spec, catalog).within(format_args!("queue[{position}]"))?;
    }
    let build = |name: &Arc<str>| {
        let mut config =
            PartitionConfig::new(name, trees.declared.remove(name).unwrap_or_default());
        declared.get(&**name).inspect(|spec| spec.apply(&mut config));
        config
    };
    Ok(catalog.partitions.iter().map(build).collect())
}

impl PartitionSpec {
    fn declare<'a>(
        &'a self,
        declared: &mut BTreeMap<&'a str, &'a Self>,
        catalog: &mut Catalog,
    ) -> Result<(), FieldError> {
        let name = self.name.as_deref().unwrap_or(PartitionConfig::DEFAULT_NAME);
        names::PARTITION.check(name)?;
        if declared.insert(name, self).is_some() {
            return Err(FieldError::new(format!("the partition `{name}` is declared twice"))
                .with_help("merge the two tables, or rename one"));
        }
        if name != PartitionConfig::DEFAULT_NAME {
            catalog.partitions.push(name.into());
        }
        if catalog.partitions.len() > PARTITIONS_MAX {
            return Err(FieldError::new(format!("there can be only {PARTITIONS_MAX} partitions")));
        }
        Ok(())
    }

    fn apply(&self, config: &mut PartitionConfig) {
        config.node_policy = self.node_policy;
    }
}

#[derive(Default)]
struct Trees {
    /// By partition.
    declared: BTreeMap<Arc<str>, Vec<QueueConfig>>,
    declared_paths: BTreeSet<(Arc<str>, String)>,
    /// With the implied parents.
    all_paths: BTreeSet<(Arc<str>, String)>,
}

impl Trees {
    fn add(&mut self, spec: &QueueSpec, catalog: &Catalog) -> Result<(), FieldError> {
        let partition = catalog.partition(spec.partition.as_deref())?;
        let queue = spec.resolve(catalog)?;
        let key = |path: &str| (partition.clone(), path.to_owned());
        if !self.declared_paths.insert(key(queue.path.as_str())) {
            return Err(FieldError::new(format!("the queue `{}` is declared twice", queue.path))
                .with_help("merge the two tables, or rename one; letter case does not count")
                .within("name"));
        }
        self.all_paths.insert(key(queue.path.as_str()));
        self.all_paths.extend(queue.path.ancestors().map(|path| key(path.as_str())));
        if self.all_paths.len() > QUEUES_MAX {
            return Err(FieldError::new(format!("there can be only {QUEUES_MAX} queues")));
        }
        self.declared.entry(partition).or_default().push(queue);
        Ok(())
    }
}

impl QueueSpec {
    fn resolve(&self, catalog: &Catalog) -> Result<QueueConfig, FieldError> {
        let mut queue = QueueConfig::new(names::queue_path(&self.name).within("name")?);
        let quota = |amounts| catalog.read_each(amounts, |id, amount| bound(catalog, id, amount));
        queue.guaranteed = quota(&self.guaranteed).within("guaranteed")?;
        queue.max = quota(&self.max).within("max")?;
        check_within_max(&queue.guaranteed, &queue.max, catalog).within("guaranteed")?;
        queue.weight = self.weight.as_ref().map_or(Ok(queue.weight), weight).within("weight")?;
        queue.priority = self.priority;
        Ok(queue)
    }
}

fn weight(weight: &Quantity) -> Result<f64, FieldError> {
    let text = weight.to_string();
    text.parse().ok().filter(|weight| WEIGHTS.contains(weight)).ok_or_else(|| {
        FieldError::new(format!("{} cannot be a weight", quoted(&text))).with_help(format!(
            "give a number from {} to {}; a queue of weight 2 gets twice the share of one of weight 1",
            WEIGHTS.start(),
            WEIGHTS.end()
        ))
    })
}

fn bound(catalog: &Catalog, id: ResourceId, quantity: &Quantity) -> Result<Bound, FieldError> {
    let text = quantity.to_string();
    let Some(percent) = text.strip_suffix('%') else {
        return Ok(Bound::Amount(catalog.kind(id).read(quantity)?.floor));
    };
    let part = number::read(percent.trim_end(), "", 4).ok();
    part.filter(|part| part.floor + i64::from(part.remainder) <= WHOLE_IN_MILLIONTHS)
        .map(|part| Bound::Millionths(part.floor.max(part.remainder.into()) as u32))
        .ok_or_else(|| {
            FieldError::new(format!("{} is not a part of the partition", quoted(&text)))
                .with_help("write a percentage from \"0%\" to \"100%\", like \"12.5%\"")
        })
}

/// An amount and a percentage cannot be compared until the nodes are known, so such a pair passes.
pub(super) fn check_within_max(
    guaranteed: &Quota,
    max: &Quota,
    catalog: &Catalog,
) -> Result<(), FieldError> {
    for (id, least) in guaranteed.bounds() {
        let Some((_, most)) = max.bounds().find(|&(other, _)| other == id) else { continue };
        let above = match (least, most) {
            (Bound::Amount(least), Bound::Amount(most)) => least > most,
            (Bound::Millionths(least), Bound::Millionths(most)) => least > most,
            _ => false,
        };
        if above {
            let [least, most] = [least, most].map(|bound| wording::bound(id, bound, catalog));
            return Err(FieldError::new(format!("{least} is above the queue's max, {most}"))
                .with_help("lower `guaranteed` or raise `max`")
                .within(catalog.name(id)));
        }
    }
    Ok(())
}
