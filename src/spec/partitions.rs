//! The `[[partition]]` tables, and the queue tree that each gets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{Contention, NodePolicy, PartitionConfig, QueueConfig};
use allotter_actors::policy::delay;
use serde::Deserialize;

use super::fair_share::FairShareSpec;
use super::overcommit::OvercommitSpec;
use super::placement::{self, RuleSpec};
use super::queues::QueueSpec;
use super::{Catalog, DelaySpec, FieldError, Keyed, Span, Within, names};

/// Partitions are bounded because each has its own actors and index.
const PARTITIONS_MAX: usize = 256;
/// The most queues in all partitions together, implied parents included.
const QUEUES_MAX: usize = 200_000;
/// Every hold is planned again in each round.
const HOLDS_MAX: usize = 1024;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [[partition]] table")]
pub(super) struct PartitionSpec {
    name: Option<String>,
    node_policy: Option<NodePolicyName>,
    preemption_delay: Option<Span>,
    hold_after: Option<Span>,
    hold_timeout: Option<Span>,
    max_holds: Option<usize>,
    fair_share: Option<Keyed<FairShareSpec>>,
    delay: Option<DelaySpec>,
    overcommit: Option<Keyed<OvercommitSpec>>,
    #[serde(deserialize_with = "super::keyed::each")]
    placement: Vec<RuleSpec>,
}

/// Which keys the partition `default` sets, of those whose defaults are different for pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct GivenKeys {
    pub node_policy: bool,
    pub preemption_delay: bool,
    pub stale_after: bool,
}

impl GivenKeys {
    pub fn of(partitions: &[PartitionSpec]) -> Self {
        let default = partitions.iter().find(|spec| spec.name() == PartitionConfig::DEFAULT_NAME);
        default.map_or_else(Self::default, |spec| Self {
            node_policy: spec.node_policy.is_some(),
            preemption_delay: spec.preemption_delay.is_some(),
            stale_after: spec.overcommit.as_ref().is_some_and(|Keyed(own)| own.has_stale_after()),
        })
    }
}

#[derive(Debug, Deserialize)]
#[serde(transparent)]
struct NodePolicyName(#[serde(with = "NodePolicySpec")] NodePolicy);

#[derive(Deserialize)]
#[serde(remote = "NodePolicy", rename_all = "lowercase")]
enum NodePolicySpec {
    Spread,
    Even,
    Pack,
    Fragmentation,
}

/// Builds every partition, and tells the catalog their names. `default` exists whether or not it
/// is declared, so declaring another never moves what names none.
pub(super) fn resolve(
    partitions: &[PartitionSpec],
    queues: &[QueueSpec],
    catalog: &mut Catalog,
) -> Result<Vec<PartitionConfig>, FieldError> {
    let mut positions = BTreeMap::new();
    for (position, spec) in partitions.iter().enumerate() {
        let repeated = positions.insert(spec.name(), position).is_some();
        spec.declare(repeated, catalog).within(format_args!("partition[{position}].name"))?;
    }
    let mut trees = Trees::default();
    for (position, spec) in queues.iter().enumerate() {
        trees.add(spec, catalog).within(format_args!("queue[{position}]"))?;
    }
    let build = |name: &Arc<str>| {
        let queues = trees.declared.remove(name).unwrap_or_default();
        match positions.get(&**name) {
            Some(&at) => partitions[at].build(queues).within(format_args!("partition[{at}]")),
            None => Ok(PartitionConfig::new(name, queues)),
        }
    };
    catalog.partitions.iter().map(build).collect()
}

impl PartitionSpec {
    fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(PartitionConfig::DEFAULT_NAME)
    }

    fn declare(&self, repeated: bool, catalog: &mut Catalog) -> Result<(), FieldError> {
        let name = self.name();
        names::PARTITION.check(name)?;
        if repeated {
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

    fn build(&self, queues: Vec<QueueConfig>) -> Result<PartitionConfig, FieldError> {
        let rules = placement::resolve(&self.placement).within("placement")?;
        let mut config = PartitionConfig::with_placement(self.name(), queues, rules);
        placement::check_targets(&config).within("placement")?;
        config.node_policy = self.node_policy.as_ref().map(|name| name.0).unwrap_or_default();
        config.contention = self.contention()?;
        if let Some(Keyed(spec)) = &self.fair_share {
            config.fair_share = spec.resolve().within("fair_share")?;
        }
        if let Some(Keyed(spec)) = &self.overcommit {
            config.overcommit = spec.resolve().within("overcommit")?;
        }
        // Spelling the default out is no change.
        config.delay = self.delay.clone().map(|spec| spec.0).filter(|own| *own != *delay::DEFAULT);
        Ok(config)
    }

    fn contention(&self) -> Result<Contention, FieldError> {
        let default = Contention::default();
        let or = |given: Option<Span>, default: Duration| given.unwrap_or(Span(default));
        let max_holds = self.max_holds.unwrap_or(default.max_holds);
        if max_holds > HOLDS_MAX {
            return Err(FieldError::new(format!("{max_holds} is out of range"))
                .with_help(format!("give a number from 0, for no holds, to {HOLDS_MAX}"))
                .within("max_holds"));
        }
        let hold_timeout = or(self.hold_timeout, default.hold_timeout);
        Ok(Contention {
            preemption_delay: or(self.preemption_delay, default.preemption_delay).0,
            hold_after: or(self.hold_after, default.hold_after).0,
            hold_timeout: hold_timeout.above_zero().within("hold_timeout")?,
            max_holds,
        })
    }
}

#[derive(Default)]
struct Trees {
    /// The queues that each partition declares.
    declared: BTreeMap<Arc<str>, Vec<QueueConfig>>,
    declared_paths: BTreeSet<(Arc<str>, String)>,
    /// The partition and path of every queue, the implied parents included.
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
