//! Claims, volumes, and what says where volumes can be made and attached.

use std::collections::BTreeMap;

use allotter_actors::model::{Labels, Selector};
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::Value;

use super::amounts::Thousandths;
use super::terms::{LabelSelector, NodeSelector, lacks};
use super::{Name, field, one_of, qualified};

/// Tells the provisioner where a claim's volume is wanted.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// In-tree disks, by their field in a volume and their provisioner, and the drivers that attach them.
const MIGRATED: [(&str, &str, &str); 6] = [
    ("awsElasticBlockStore", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("azureDisk", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("cinder", "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("gcePersistentDisk", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("portworxVolume", "kubernetes.io/portworx-volume", "pxd.portworx.com"),
    ("vsphereVolume", "kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com"),
];

/// A volume's labels that tie it to a place, each with the newer name that a node may have instead.
const ZONE_LABELS: [(&str, Option<&str>); 4] = [
    ("topology.kubernetes.io/zone", None),
    ("topology.kubernetes.io/region", None),
    ("failure-domain.beta.kubernetes.io/zone", Some("topology.kubernetes.io/zone")),
    ("failure-domain.beta.kubernetes.io/region", Some("topology.kubernetes.io/region")),
];

/// What a claim asks for, or a volume has.
#[derive(Debug, PartialEq)]
pub struct Storage {
    pub class: String,
    pub size: Thousandths,
    pub access_modes: Vec<String>,
    is_block: bool,
    attributes_class: Option<String>,
}

#[derive(Debug, PartialEq)]
pub struct Claim {
    pub uid: String,
    pub version: String,
    pub owners: Vec<String>,
    pub storage: Storage,
    pub selector: Option<Selector>,
    pub volume: Option<Name>,
    pub is_bound: bool,
    pub is_lost: bool,
    pub is_terminating: bool,
    pub selected_node: Option<Name>,
}

#[derive(Debug, PartialEq)]
pub struct Volume {
    pub version: String,
    pub labels: Labels,
    pub storage: Storage,
    pub driver: Option<Name>,
    /// The nodes that can reach it.
    pub nodes: Selector,
    /// The claim that it is bound or pre-bound to, with its uid if that is given.
    pub claim: Option<(Name, Option<String>)>,
    pub is_available: bool,
}

#[derive(Debug, PartialEq)]
pub struct StorageClass {
    pub waits_for_pod: bool,
    pub provisioner: Option<Name>,
    pub nodes: Option<Selector>,
}

#[derive(Debug, PartialEq)]
pub struct CsiDriver {
    pub reports_capacity: bool,
}

/// A CSIStorageCapacity.
#[derive(Debug, PartialEq)]
pub struct StorageCapacity {
    pub class: String,
    pub largest: Thousandths,
    pub nodes: Option<Selector>,
}

/// How many volumes each driver can attach to one node.
#[derive(Debug, PartialEq)]
pub struct CsiNode(pub BTreeMap<Name, i64>);

#[derive(Clone, Debug, PartialEq)]
pub struct Attachment {
    pub node: Name,
    pub driver: Name,
    pub volume: Name,
}

impl Storage {
    fn read(object: &DynamicObject, size: &Value) -> Self {
        let spec = &object.data["spec"];
        let old_style = object.annotations().get("volume.beta.kubernetes.io/storage-class");
        Self {
            class: old_style
                .cloned()
                .or_else(|| field(&spec["storageClassName"]))
                .unwrap_or_default(),
            size: field(&size["storage"]).unwrap_or_default(),
            access_modes: field(&spec["accessModes"]).unwrap_or_default(),
            is_block: spec["volumeMode"] == "Block",
            attributes_class: field(&spec["volumeAttributesClassName"]),
        }
    }

    pub fn serves(&self, asked: &Self) -> bool {
        (&self.class, self.is_block, &self.attributes_class)
            == (&asked.class, asked.is_block, &asked.attributes_class)
            && self.size >= asked.size
            && asked.access_modes.iter().all(|mode| self.access_modes.contains(mode))
    }
}

impl Claim {
    pub fn read(object: DynamicObject) -> Self {
        let (spec, phase) = (&object.data["spec"], &object.data["status"]["phase"]);
        let completed = object.annotations().contains_key("pv.kubernetes.io/bind-completed");
        let volume = field(&spec["volumeName"]);
        Self {
            uid: object.uid().unwrap_or_default(),
            version: object.resource_version().unwrap_or_default(),
            owners: object.owner_references().iter().map(|owner| owner.uid.clone()).collect(),
            storage: Storage::read(&object, &spec["resources"]["requests"]),
            selector: field(&spec["selector"]).as_ref().map(LabelSelector::selector),
            is_bound: volume.is_some() && (completed || phase == "Bound"),
            volume,
            is_lost: phase == "Lost",
            is_terminating: object.metadata.deletion_timestamp.is_some(),
            selected_node: object.annotations().get(SELECTED_NODE).map(|node| node.as_str().into()),
        }
    }
}

impl Volume {
    pub fn read(object: DynamicObject) -> Self {
        let spec = &object.data["spec"];
        let affinity =
            field(&spec["nodeAffinity"]["required"]).as_ref().map(NodeSelector::selector);
        let migrated = MIGRATED.iter().find(|(field, ..)| spec[field].is_object());
        let claim = &spec["claimRef"];
        let named = claim["namespace"].as_str().zip(claim["name"].as_str());
        Self {
            version: object.resource_version().unwrap_or_default(),
            labels: object.labels().clone(),
            storage: Storage::read(&object, &spec["capacity"]),
            driver: field(&spec["csi"]["driver"]).or(migrated.map(|&(.., driver)| driver.into())),
            nodes: Selector::All(
                affinity.into_iter().chain(volume_zones(object.labels())).collect(),
            ),
            claim: named
                .map(|(namespace, name)| (qualified(namespace, name), field(&claim["uid"]))),
            is_available: object.data["status"]["phase"] == "Available"
                && object.metadata.deletion_timestamp.is_none(),
        }
    }
}

impl StorageClass {
    pub fn read(DynamicObject { data, .. }: DynamicObject) -> Self {
        let named = data["provisioner"].as_str().filter(|&it| it != "kubernetes.io/no-provisioner");
        let migrated = MIGRATED.iter().find(|&&(_, old, _)| Some(old) == named);
        let test = |test: &Value| {
            let values: Vec<&str> = field(&test["values"]).unwrap_or_default();
            one_of(test["key"].as_str().unwrap_or_default(), values)
        };
        let term = |term: &Value| {
            Some(Selector::All(
                term["matchLabelExpressions"].as_array()?.iter().map(test).collect(),
            ))
        };
        let allowed = data["allowedTopologies"].as_array().filter(|terms| !terms.is_empty());
        Self {
            waits_for_pod: data["volumeBindingMode"] == "WaitForFirstConsumer",
            provisioner: migrated.map(|&(.., driver)| driver).or(named).map(Name::from),
            nodes: allowed.map(|terms| Selector::Any(terms.iter().filter_map(term).collect())),
        }
    }
}

impl CsiDriver {
    pub fn read(object: DynamicObject) -> Self {
        Self { reports_capacity: object.data["spec"]["storageCapacity"] == true }
    }
}

impl StorageCapacity {
    pub fn read(DynamicObject { data, .. }: DynamicObject) -> Self {
        Self {
            class: field(&data["storageClassName"]).unwrap_or_default(),
            largest: field(&data["maximumVolumeSize"])
                .or(field(&data["capacity"]))
                .unwrap_or_default(),
            nodes: field(&data["nodeTopology"]).as_ref().map(LabelSelector::selector),
        }
    }
}

impl CsiNode {
    pub fn read(object: DynamicObject) -> Self {
        let drivers = object.data["spec"]["drivers"].as_array().into_iter().flatten();
        let limit =
            |driver: &Value| field(&driver["name"]).zip(driver["allocatable"]["count"].as_i64());
        Self(drivers.filter_map(limit).collect())
    }
}

impl Attachment {
    pub fn read(object: DynamicObject) -> Self {
        let spec = &object.data["spec"];
        let volume = field(&spec["source"]["persistentVolumeName"]);
        Self {
            node: field(&spec["nodeName"]).unwrap_or_default(),
            driver: field(&spec["attacher"]).unwrap_or_default(),
            volume: volume.unwrap_or_else(|| object.name_any().into()),
        }
    }
}

/// The nodes that a volume's zone labels allow. A node with no such labels is taken to be in a
/// cluster of one zone.
fn volume_zones(labels: &Labels) -> Option<Selector> {
    let test = |&(key, newer): &(&str, Option<&str>)| {
        let zones: Vec<_> = labels.get(key)?.split("__").collect();
        let instead = newer.map(|newer| Selector::All(vec![lacks(key), one_of(newer, &zones)]));
        Some(Selector::Any([one_of(key, &zones)].into_iter().chain(instead).collect()))
    };
    let tests: Vec<_> = ZONE_LABELS.iter().filter_map(test).collect();
    let unzoned = Selector::All(ZONE_LABELS.iter().map(|(key, _)| lacks(key)).collect());
    (!tests.is_empty()).then(|| Selector::Any(vec![Selector::All(tests), unzoned]))
}
