//! A configuration as an importer builds it. The fields are the keys of the TOML that it becomes.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::spec::wording::quoted;
use crate::spec::{YEARS_MAX, names};

/// Amounts by the name of their resource.
pub type Amounts = BTreeMap<String, Amount>;

/// A bare number, or text such as `"4Gi"` or `"30%"`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Amount {
    Whole(i64),
    #[serde(serialize_with = "bare_if_decimal")]
    Text(String),
}

/// Writes `0.25` without quotes, where a float keeps every digit.
fn bare_if_decimal<S: serde::Serializer>(text: &str, serializer: S) -> Result<S::Ok, S::Error> {
    match text.parse::<f64>() {
        Ok(number) if text.contains('.') && number.to_string() == text => {
            number.serialize(serializer)
        }
        _ => text.serialize(serializer),
    }
}

impl From<String> for Amount {
    fn from(text: String) -> Self {
        text.parse().map_or(Self::Text(text), Self::Whole)
    }
}

#[derive(Debug, Default)]
pub struct Draft {
    /// The values of `kubernetes.scheduler_names`.
    pub scheduler_names: Vec<String>,
    pub resources: BTreeMap<String, Resource>,
    pub profiles: BTreeMap<String, Amounts>,
    pub partitions: Vec<Partition>,
    pub queues: Vec<Queue>,
    /// The remarks that are about no one partition or queue.
    pub remarks: Vec<Remark>,
}

/// Something in the source that is not carried over as it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remark {
    /// Nobody gets more than the source allowed.
    Note(String),
    /// A quota or an access list is looser than in the source, so the user must accept it.
    Loss(String),
}

#[derive(Clone, Debug, Default)]
pub struct Resource {
    pub kind: Option<&'static str>,
    pub min: Option<Amount>,
    pub max: Option<Amount>,
    pub step: Option<Amount>,
}

#[derive(Clone, Debug, Default)]
pub struct Partition {
    pub name: String,
    pub node_policy: Option<&'static str>,
    pub preemption_delay: Option<String>,
    pub delay: Option<Delay>,
    pub placement: Vec<Rule>,
    pub remarks: Vec<Remark>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "policy", rename_all = "lowercase")]
pub enum Delay {
    None,
    Time { node: String, rack: String },
    Opportunities { node: u64, rack: u64 },
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Rule {
    pub rule: &'static str,
    pub tag: Option<String>,
    pub parent: Option<String>,
    pub queue: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub create: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub short_names: bool,
    #[serde(flatten)]
    pub only: People,
    pub if_named: Option<String>,
    pub if_primary_group: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Queue {
    pub name: String,
    /// `None` is `default`.
    pub partition: Option<String>,
    pub terms: Terms,
    pub template: Option<Terms>,
    pub remarks: Vec<Remark>,
}

/// What a queue and a template have alike.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Terms {
    #[serde(skip_serializing_if = "is_default")]
    pub guaranteed: Amounts,
    #[serde(skip_serializing_if = "is_default")]
    pub max: Amounts,
    pub weight: Option<Amount>,
    #[serde(skip_serializing_if = "is_default")]
    pub priority: i32,
    pub order: Option<&'static str>,
    pub max_apps: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub limits: Vec<Limit>,
    pub submit: Option<People>,
    pub admin: Option<People>,
    pub preempt_lower_priority: Option<bool>,
    pub min_runtime: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub fence: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Limit {
    #[serde(flatten)]
    pub people: People,
    #[serde(skip_serializing_if = "is_default")]
    pub max: Amounts,
    pub max_apps: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct People {
    #[serde(skip_serializing_if = "is_default")]
    pub users: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub groups: Vec<String>,
}

impl Rule {
    pub fn applies_to_all(&self) -> bool {
        self.only == People::default() && self.if_named.is_none() && self.if_primary_group.is_none()
    }
}

impl Terms {
    pub fn has_quota(&self) -> bool {
        !self.max.is_empty() || self.max_apps.is_some() || !self.limits.is_empty()
    }
}

impl People {
    /// Reads `users groups`: two comma lists around a space, as both YuniKorn and YARN write them.
    pub fn from_acl(acl: &str) -> Self {
        let (users, groups) = acl.split_once(' ').unwrap_or((acl, ""));
        let list = |names: &str| {
            names
                .split(',')
                .map(str::trim)
                .filter(|name| !name.is_empty())
                .map(Into::into)
                .collect()
        };
        match acl.trim() {
            "*" => Self { users: vec!["*".into()], groups: Vec::new() },
            _ => Self { users: list(users), groups: list(groups) },
        }
    }
}

impl Draft {
    /// Every remark, with the partition or queue that it is about, if there is one.
    pub fn all_remarks(&self) -> impl Iterator<Item = (Option<String>, &Remark)> {
        let of_partitions = self.partitions.iter().flat_map(|one| {
            one.remarks.iter().map(|remark| (Some(format!("partition {}", one.name)), remark))
        });
        let of_queues = self.queues.iter().flat_map(|one| {
            let place = one.partition.as_ref().map(|name| format!(" of partition {name}"));
            let subject = format!("queue {}{}", one.name, place.unwrap_or_default());
            one.remarks.iter().map(move |remark| (Some(subject.clone()), remark))
        });
        self.remarks.iter().map(|remark| (None, remark)).chain(of_partitions).chain(of_queues)
    }
}

/// The longest duration, which stands for never.
pub fn never() -> String {
    format!("{YEARS_MAX}y")
}

/// Nobody has a name that Allotter refuses, so leaving it out changes nothing for anyone else.
pub fn is_nameable(name: &str, remarks: &mut Vec<Remark>) -> bool {
    let is_nameable = names::USER.check(name).is_ok();
    if !is_nameable {
        let text = format!("{} is left out: no user or group can be called so", quoted(name));
        remarks.push(Remark::Note(text));
    }
    is_nameable
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// One note for all the names, if there are any.
pub fn note_each(remarks: &mut Vec<Remark>, text: &str, names: &[impl AsRef<str>]) {
    if !names.is_empty() {
        let names: Vec<_> = names.iter().map(AsRef::as_ref).collect();
        remarks.push(Remark::Note(format!("{text}: {}", names.join(", "))));
    }
}
