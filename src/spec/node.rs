//! A node, or several identical ones, as users describe it.

use std::collections::BTreeMap;

use allotter_actors::model::{
    DEVICES_PER_NODE_MAX, Labels, NodeRequest, ResourceId, Resources, UNLIMITED, WHOLE_DEVICE,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Amounts, Catalog, FieldError, Kind, LabelValue, Quantity, Within, check_count, names};

/// The nodes that one call or file may add.
const NODES_AT_ONCE_MAX: u32 = 1_000_000;
pub const LABELS_PER_NODE_MAX: usize = 256;
/// The most bytes of labels in one call. Each node has its own copy, so `count` multiplies them.
const LABEL_BYTES_AT_ONCE_MAX: u64 = 512 << 20;
/// Roughly what a label costs beyond its text.
const LABEL_OVERHEAD: usize = 96;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a node, with a name and resources")]
pub struct NodeSpec {
    pub name: String,
    /// Makes this many nodes, with 1, 2, ... after the name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u32>,
    /// `default` if omitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition: Option<String>,
    /// What it has. An omitted resource is 0, but omitted `slots` are unlimited.
    #[serde(default)]
    pub resources: Amounts,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, LabelValue>,
    /// If false, it takes no opportunistic tasks. True if omitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overcommit: Option<bool>,
}

impl NodeSpec {
    /// The nodes that it stands for. None of them runs commands.
    pub fn resolve(&self, catalog: &Catalog) -> Result<Vec<NodeRequest>, FieldError> {
        let labels = self.checked_labels().within("labels")?;
        check_count(self.copies().into(), NODES_AT_ONCE_MAX.into()).within("count")?;
        Self::check_total([self])?;
        names::NODE.check(&self.name).within("name")?;
        names::NODE.check(&self.name_of(self.copies())).within("name")?;
        let partition = catalog.partition(self.partition.as_deref())?;
        let capacity = catalog.capacity(&self.resources).within("resources")?;
        let node = |number| NodeRequest {
            name: self.name_of(number).into(),
            partition: partition.clone(),
            capacity,
            labels: labels.clone(),
            runs_commands: false,
            overcommit: self.overcommit.unwrap_or(true),
        };
        Ok((1..=self.copies()).map(node).collect())
    }

    /// Refuses a list that stands for too much, before any of it is built.
    pub fn check_total<'a>(specs: impl IntoIterator<Item = &'a Self>) -> Result<(), FieldError> {
        let (mut nodes, mut label_bytes) = (0, 0);
        for spec in specs {
            let sizes =
                spec.labels.iter().map(|(key, value)| key.len() + value.0.len() + LABEL_OVERHEAD);
            nodes += u64::from(spec.copies());
            label_bytes += u64::from(spec.copies()).saturating_mul(sizes.sum::<usize>() as u64);
            let message = if nodes > NODES_AT_ONCE_MAX.into() {
                format!("more than {NODES_AT_ONCE_MAX} nodes at once")
            } else if label_bytes > LABEL_BYTES_AT_ONCE_MAX {
                format!("more than {}Mi of labels at once", LABEL_BYTES_AT_ONCE_MAX >> 20)
            } else {
                continue;
            };
            return Err(FieldError::new(message).with_help("lower `count`"));
        }
        Ok(())
    }

    /// How many nodes it stands for.
    pub fn copies(&self) -> u32 {
        self.count.unwrap_or(1)
    }

    /// The names of the nodes that this spec stands for.
    pub fn names(&self) -> impl Iterator<Item = String> {
        (1..=self.copies()).map(|number| self.name_of(number))
    }

    fn name_of(&self, number: u32) -> String {
        self.count.map_or_else(|| self.name.clone(), |_| format!("{}{number}", self.name))
    }

    fn checked_labels(&self) -> Result<Labels, FieldError> {
        if self.labels.len() > LABELS_PER_NODE_MAX {
            return Err(FieldError::new(format!(
                "a node has at most {LABELS_PER_NODE_MAX} labels"
            )));
        }
        let label = |(key, value): (&String, &LabelValue)| {
            names::LABEL.check(key)?;
            Ok((key.clone(), value.checked().within(key)?))
        };
        self.labels.iter().map(label).collect()
    }
}

impl Catalog {
    /// A node's resources, rounded down to base units.
    pub fn capacity(&self, amounts: &Amounts) -> Result<Resources, FieldError> {
        let listed: Vec<_> = self.read_each(amounts, |id, amount| self.node_amount(id, amount))?;
        let capacity = [(ResourceId::SLOTS, UNLIMITED)].into_iter().chain(listed).collect();
        self.check_devices(&capacity)?;
        Ok(capacity)
    }

    pub fn check_devices(&self, capacity: &Resources) -> Result<(), FieldError> {
        let devices: i64 = self.device_kinds().iter().map(|id| capacity[id] / WHOLE_DEVICE).sum();
        if devices <= DEVICES_PER_NODE_MAX as i64 {
            return Ok(());
        }
        Err(FieldError::new(format!("{devices} devices are too many for one node"))
            .with_help(format!("a node has at most {DEVICES_PER_NODE_MAX}, of all kinds together")))
    }

    fn node_amount(&self, id: ResourceId, quantity: &Quantity) -> Result<i64, FieldError> {
        let exact = self.kind(id).read(quantity)?;
        if self.kind(id) == Kind::Device && (exact.remainder || exact.floor % WHOLE_DEVICE != 0) {
            return Err(FieldError::new(format!("{quantity} is not a whole number of devices"))
                .with_help("a node has whole devices, of which tasks may take fractions"));
        }
        Ok(exact.floor)
    }
}
