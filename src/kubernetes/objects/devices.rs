//! The objects of dynamic resource allocation: ResourceSlices, DeviceClasses and ResourceClaims.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::pod::Controller;
use super::{Name, NodeSelector, RawObject, field};
use crate::kubernetes::interner::Interner;
use crate::kubernetes::selectors::{Attribute, Description};
use crate::spec::wording::quoted;

/// It keeps a claim from going while it is allocated, and has the controller manager release it.
pub const CLAIM_FINALIZER: &str = "resource.kubernetes.io/delete-protection";

/// The fields of a device that change how it may be allocated, and are not implemented.
const UNSUPPORTED_DEVICE_FIELDS: [&str; 7] = [
    "consumesCounters",
    "allowMultipleAllocations",
    "taints",
    "bindingConditions",
    "bindsToNode",
    "nodeAllocatableResourceMappings",
    "perDeviceNodeSelection",
];

/// The fields of an object that its type does not name.
type OtherFields = BTreeMap<String, Value>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub struct DeviceId {
    pub driver: Name,
    pub pool: Name,
    pub device: Name,
}

#[derive(Debug, PartialEq)]
pub struct ResourceSlice {
    pub driver: Name,
    pub pool: Pool,
    pub reach: Arc<Reach>,
    pub devices: Vec<SliceDevice>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Pool {
    pub name: Name,
    pub generation: i64,
    pub resource_slice_count: usize,
}

/// The nodes from which a slice's devices can be used.
#[derive(Debug, PartialEq)]
pub enum Reach {
    Node(Name),
    Matching(NodeSelector),
    AllNodes,
}

#[derive(Debug, PartialEq)]
pub struct SliceDevice {
    pub id: DeviceId,
    pub description: Arc<Description>,
    /// The field for which it is never allocated.
    pub unsupported: Option<&'static str>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DeviceClass {
    pub selectors: Vec<DeviceSelector>,
    pub config: Vec<DeviceConfig>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct DeviceSelector {
    pub cel: Option<CelSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct CelSelector {
    pub expression: String,
}

/// Parameters for a driver, which an allocation passes on unread.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct DeviceConfig {
    pub requests: Vec<String>,
    #[serde(flatten)]
    pub parameters: OtherFields,
}

#[derive(Debug, PartialEq)]
pub struct ResourceClaim {
    pub uid: Name,
    pub version: Box<str>,
    /// The uid of the pod for which it was made from a template.
    pub owner: Option<String>,
    pub is_deleting: bool,
    pub has_finalizer: bool,
    /// Whether its spec or its allocation has configuration for a driver.
    pub has_parameters: bool,
    pub spec: Arc<DeviceClaim>,
    pub allocation: Option<Arc<ClaimAllocation>>,
    /// The uids in `status.reservedFor`.
    pub reserved_for: BTreeSet<Name>,
}

/// A claim's `spec.devices`. The claims of one template share it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct DeviceClaim {
    #[serde(deserialize_with = "empty_if_null")]
    pub requests: Vec<DeviceRequest>,
    pub constraints: Vec<DeviceConstraint>,
    pub config: Vec<DeviceConfig>,
    #[serde(flatten)]
    other: OtherFields,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceRequest {
    pub name: String,
    exactly: Option<Alternative>,
    first_available: Vec<Alternative>,
    #[serde(flatten)]
    other: OtherFields,
}

/// A request's `exactly`, or one of its `firstAvailable`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Alternative {
    name: Option<String>,
    pub device_class_name: Name,
    pub selectors: Vec<DeviceSelector>,
    allocation_mode: Option<String>,
    count: Option<u64>,
    #[serde(flatten)]
    other: OtherFields,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceConstraint {
    pub requests: Vec<String>,
    pub match_attribute: String,
    #[serde(flatten)]
    other: OtherFields,
}

/// What is kept of a claim's `status.allocation`.
#[derive(Debug, PartialEq)]
pub struct ClaimAllocation {
    /// Without those under admin access, which takes nothing.
    pub devices: Vec<DeviceId>,
    pub nodes: Option<NodeSelector>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SliceSpec {
    driver: Name,
    pool: Pool,
    node_name: Option<Name>,
    node_selector: Option<NodeSelector>,
    per_device_node_selection: bool,
    #[serde(deserialize_with = "empty_if_null")]
    devices: Vec<RawDevice>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct RawDevice {
    name: Name,
    attributes: BTreeMap<String, Attribute>,
    capacity: BTreeMap<String, Value>,
    #[serde(flatten)]
    other: OtherFields,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ClaimSpec {
    /// Tenants write it, so one that cannot be read must not stop the watch of all claims.
    devices: Value,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimStatus {
    allocation: Option<Value>,
    reserved_for: Vec<Value>,
}

impl DeviceId {
    /// It goes by the driver and not by the class, since any class may select any device.
    pub fn is_gpu(&self) -> bool {
        self.driver.split(['.', '-']).any(|part| part == "gpu")
    }
}

impl ResourceSlice {
    pub fn read(
        RawObject { spec, .. }: RawObject<SliceSpec, IgnoredAny>,
        descriptions: &mut Interner<Description>,
    ) -> Self {
        let SliceSpec { driver, pool, node_name, node_selector, per_device_node_selection, .. } =
            spec;
        let read = |RawDevice { name, attributes, capacity, mut other }| {
            other.insert("perDeviceNodeSelection".into(), per_device_node_selection.into());
            let amount = |(name, entry): (String, Value)| Some((name, field(&entry["value"])?));
            let capacity = capacity.into_iter().filter_map(amount).collect();
            let mut fields = UNSUPPORTED_DEVICE_FIELDS.into_iter();
            SliceDevice {
                id: DeviceId { driver: driver.clone(), pool: pool.name.clone(), device: name },
                description: descriptions.intern(Description::new(&driver, attributes, capacity)),
                unsupported: fields.find(|&name| other.get(name).is_some_and(is_set)),
            }
        };
        let devices = spec.devices.into_iter().map(read).collect();
        let reach = node_name.map(Reach::Node).or(node_selector.map(Reach::Matching));
        Self { driver, pool, reach: Arc::new(reach.unwrap_or(Reach::AllNodes)), devices }
    }
}

impl DeviceClass {
    pub fn read(RawObject { spec, .. }: RawObject<Self, IgnoredAny>) -> Self {
        spec
    }
}

impl ResourceClaim {
    pub fn read(
        RawObject { metadata, spec, status }: RawObject<ClaimSpec, ClaimStatus>,
        specs: &mut Interner<DeviceClaim>,
    ) -> Self {
        let unreadable = || DeviceClaim {
            other: [("spec.devices".into(), true.into())].into(),
            ..DeviceClaim::default()
        };
        let spec =
            field::<Option<_>>(&spec.devices).map_or_else(unreadable, Option::unwrap_or_default);
        let uid = |consumer: &Value| field(&consumer["uid"]);
        Self {
            uid: metadata.uid.unwrap_or_default().into(),
            version: metadata.resource_version.unwrap_or_default().into(),
            owner: Controller::among(metadata.owner_references).map(|owner| owner.uid),
            is_deleting: metadata.deletion_timestamp.is_some(),
            has_finalizer: metadata.finalizers.iter().flatten().any(|it| it == CLAIM_FINALIZER),
            has_parameters: !spec.config.is_empty()
                || status.allocation.as_ref().is_some_and(|it| is_set(&it["devices"]["config"])),
            spec: specs.intern(spec),
            allocation: status.allocation.as_ref().map(|it| Arc::new(ClaimAllocation::read(it))),
            reserved_for: status.reserved_for.iter().filter_map(uid).collect(),
        }
    }
}

impl ClaimAllocation {
    pub fn read(allocation: &Value) -> Self {
        let results = allocation["devices"]["results"].as_array().into_iter().flatten();
        let taken = results.filter(|result| !is_set(&result["adminAccess"]));
        Self {
            devices: taken.filter_map(field).collect(),
            nodes: field(&allocation["nodeSelector"]),
        }
    }
}

impl DeviceClaim {
    /// A field or a mode that it has, and that is not implemented. To ignore one could give a wrong device.
    pub fn unsupported(&self) -> Option<String> {
        let alternatives = || self.requests.iter().flat_map(DeviceRequest::alternatives);
        let mut others = [&self.other]
            .into_iter()
            .chain(self.requests.iter().map(|it| &it.other))
            .chain(alternatives().map(|it| &it.other))
            .chain(self.constraints.iter().map(|it| &it.other))
            .flatten();
        if let Some((name, _)) = others.find(|(_, value)| is_set(value)) {
            return Some(quoted(name));
        }
        let mut modes = alternatives().filter_map(|it| it.allocation_mode.as_deref());
        let mode = modes.find(|mode| !["ExactCount", "All"].contains(mode))?;
        Some(format!("the allocationMode {}", quoted(mode)))
    }
}

impl DeviceRequest {
    /// In order of preference.
    pub fn alternatives(&self) -> &[Alternative] {
        if self.exactly.is_some() { self.exactly.as_slice() } else { &self.first_available }
    }

    /// The name under which the devices of one of its alternatives are allocated.
    pub fn name_of(&self, alternative: &Alternative) -> String {
        match &alternative.name {
            Some(own) => format!("{}/{own}", self.name),
            None => self.name.clone(),
        }
    }

    /// Whether a constraint's or a config's list of requests covers the alternative.
    pub fn is_among(&self, alternative: &Alternative, names: &[String]) -> bool {
        names.is_empty() || names.contains(&self.name) || names.contains(&self.name_of(alternative))
    }
}

impl Alternative {
    /// `None` for all the devices that match.
    pub fn count(&self) -> Option<u64> {
        (self.allocation_mode.as_deref() != Some("All")).then(|| self.count.unwrap_or(1))
    }
}

/// The API server sends these lists as `null` when they are empty.
fn empty_if_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    list: D,
) -> Result<Vec<T>, D::Error> {
    Option::deserialize(list).map(Option::unwrap_or_default)
}

fn is_set(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::Array(items) => !items.is_empty(),
        _ => true,
    }
}
