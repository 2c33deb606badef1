//! The keys of a group of tasks that say where they may run, and where they would rather.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use allotter_actors::model::{Constraints, NODE_NAME_LABEL, Per, Preference, Rule, Selector, Tier};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::wording::quoted;
use super::{
    FieldError, LABELS_PER_NODE_MAX, LabelValue, Several, Span, TaskSpec, Within, check_count,
    names,
};

const TAGS_PER_TASK_MAX: usize = 64;
/// The most rules in each of `avoid`, `near` and `at_most`. Every rule is checked for every node
/// that is tried.
const RULES_PER_KEY_MAX: usize = 16;
/// The most values in one `require`, for all its labels together, and in each list of nodes.
const REQUIRED_VALUES_MAX: usize = 4096;
/// The most nodes that a task may prefer. Each is tried whenever the task's turn comes.
const PREFERRED_NODES_MAX: usize = 1024;
const TIERS_MAX: usize = 256;
const COMPACT_LEVELS_MAX: usize = 16;

/// What `per` and `within` call a single node, whatever labels it has.
pub(super) const PER_NODE: &str = "node";

/// For each label, the values that will do.
pub type Require = BTreeMap<String, Several<LabelValue>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a table like { nodes = [\"n1\"] }")]
pub struct PreferSpec {
    /// By name. They need not have joined.
    pub nodes: Several<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, expecting = "a tier, with `require` and `wait`")]
pub struct TierSpec {
    /// On top of the task's own. Any node if omitted.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub require: BTreeMap<String, Several<LabelValue>>,
    /// How long after this tier the next one opens. `0s` if omitted.
    #[schema(value_type = String)]
    pub wait: Span,
}

/// The tasks with a tag that run in the same place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a table like { tag = \"db\", per = \"zone\" }")]
pub struct NeighbourSpec {
    pub tag: String,
    /// `node`, as if omitted, or a label.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub per: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a table like { count = 1, per = \"node\" }")]
pub struct AtMostSpec {
    #[schema(minimum = 1)]
    pub count: u32,
    /// `node`, as if omitted, or a label.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub per: Option<String>,
}

impl TaskSpec {
    pub(super) fn constraints(&self) -> Result<Option<Arc<Constraints>>, FieldError> {
        check_size(self.tags.items().len(), TAGS_PER_TASK_MAX, "tags").within("tags")?;
        let tags = self.tags.read_each(|tag| checked_tag(tag)).within("tags")?;
        let replica_set = self.replica_set.as_deref().map(checked_tag).transpose();
        let constraints = Constraints {
            require: self.required()?,
            labels: tags.into_iter().map(|tag| (tag, String::new())).collect(),
            rules: self.rules()?,
            soft_rules: Vec::new(),
            preference: self.preference()?,
            replica_set: replica_set.within("replica_set")?.map(Arc::from),
            compact: self.compact_levels().within("compact")?,
            external_limit: None,
            devices: None,
            fallbacks: Vec::new(),
        };
        Ok((constraints != Constraints::default()).then(|| Arc::new(constraints)))
    }

    /// `nodes`, `exclude_nodes` and `require`, as one selector.
    fn required(&self) -> Result<Option<Selector>, FieldError> {
        let only = node_names(&self.nodes).within("nodes")?;
        let excluded = node_names(&self.exclude_nodes).within("exclude_nodes")?;
        if !only.is_empty() && only.is_subset(&excluded) {
            let error = FieldError::new("this excludes every node that the task may run on");
            return Err(error.with_help("take a node out of it").within("exclude_nodes"));
        }
        let named = |values: BTreeSet<String>| {
            (!values.is_empty()).then(|| Selector::In { key: NODE_NAME_LABEL.into(), values })
        };
        let mut parts = Vec::from_iter(named(only));
        parts.extend(named(excluded).map(|nodes| Selector::Not(Box::new(nodes))));
        parts.extend(label_tests(&self.require).within("require")?);
        Ok(all_of(parts))
    }

    fn rules(&self) -> Result<Vec<Rule>, FieldError> {
        let avoid =
            |spec: &NeighbourSpec| spec.read().map(|(among, per)| Rule::Avoid { among, per });
        let near = |spec: &NeighbourSpec| spec.read().map(|(among, per)| Rule::Near { among, per });
        let mut all = rules(&self.avoid, avoid).within("avoid")?;
        all.extend(rules(&self.near, near).within("near")?);
        all.extend(rules(&self.at_most, AtMostSpec::rule).within("at_most")?);
        if let Some(place) = &self.within {
            all.push(Rule::Within(per(Some(place)).within("within")?));
        }
        Ok(all)
    }

    fn compact_levels(&self) -> Result<Vec<Per>, FieldError> {
        let names = self.compact.items();
        check_size(names.len(), COMPACT_LEVELS_MAX, "levels")?;
        let levels = self.compact.read_each(|name| per(Some(name)))?;
        if let Some(again) = (1..names.len()).find(|&at| names[..at].contains(&names[at])) {
            return Err(FieldError::new(format!("{} is given twice", quoted(&names[again])))
                .with_help("name each level once"));
        }
        if levels.iter().skip(1).any(|level| *level == Per::Node) {
            return Err(FieldError::new("`node` is the narrowest level")
                .with_help("list the levels from the narrowest to the widest"));
        }
        Ok(levels)
    }

    fn preference(&self) -> Result<Option<Preference>, FieldError> {
        let nodes =
            self.prefer.as_ref().map(PreferSpec::read).transpose().within("prefer.nodes")?;
        let listed = self.delay_or.as_deref().map(tiers).transpose().within("delay_or")?;
        // The general form takes the place of the tiers of `prefer`, as it does of the app's `delay`.
        Ok(listed.or(nodes.flatten()))
    }
}

impl PreferSpec {
    /// A program that lists where a task's data is may well find it nowhere.
    fn read(&self) -> Result<Option<Preference>, FieldError> {
        check_size(self.nodes.items().len(), PREFERRED_NODES_MAX, "nodes")?;
        let mut nodes: Vec<Arc<str>> =
            self.nodes.read_each(|name| names::NODE.check(name).map(|()| name.as_str().into()))?;
        nodes.sort_unstable();
        nodes.dedup();
        Ok((!nodes.is_empty()).then_some(Preference::Nodes(nodes)))
    }
}

impl NeighbourSpec {
    fn read(&self) -> Result<(Selector, Per), FieldError> {
        let among = Selector::Has(checked_tag(&self.tag).within("tag")?);
        Ok((among, per(self.per.as_deref()).within("per")?))
    }
}

impl AtMostSpec {
    fn rule(&self) -> Result<Rule, FieldError> {
        check_count(self.count.into(), u32::MAX.into()).within("count")?;
        Ok(Rule::AtMost { count: self.count, per: per(self.per.as_deref()).within("per")? })
    }
}

fn rules<T>(
    specs: &Several<T>,
    rule: impl Fn(&T) -> Result<Rule, FieldError>,
) -> Result<Vec<Rule>, FieldError> {
    check_size(specs.items().len(), RULES_PER_KEY_MAX, "rules")?;
    specs.read_each(rule)
}

fn tiers(listed: &[TierSpec]) -> Result<Preference, FieldError> {
    check_size(listed.len(), TIERS_MAX, "tiers")?;
    if listed.is_empty() {
        return Err(FieldError::new("with no tier the task could run nowhere")
            .with_help("add a tier, or leave this out"));
    }
    let tier = |(position, spec): (usize, &TierSpec)| {
        let tests = label_tests(&spec.require).within(format_args!("[{position}].require"))?;
        Ok(Tier::new(all_of(tests), spec.wait.0))
    };
    listed.iter().enumerate().map(tier).collect::<Result<_, _>>().map(Preference::Tiers)
}

fn node_names(nodes: &Several<String>) -> Result<BTreeSet<String>, FieldError> {
    check_size(nodes.items().len(), REQUIRED_VALUES_MAX, "nodes")?;
    let checked = nodes.read_each(|name| names::NODE.check(name).map(|()| name.clone()))?;
    Ok(checked.into_iter().collect())
}

fn label_tests(require: &Require) -> Result<Vec<Selector>, FieldError> {
    check_size(require.len(), LABELS_PER_NODE_MAX, "labels")?;
    let values = require.values().map(|values| values.items().len()).sum();
    check_size(values, REQUIRED_VALUES_MAX, "values")?;
    let mut parts = Vec::new();
    for (key, values) in require {
        names::LABEL.check(key)?;
        if values.is_empty() {
            let error = FieldError::new("with no value no node could match");
            return Err(error.with_help("list a value, or leave the label out").within(key));
        }
        let values = values.read_each(LabelValue::checked).within(key)?;
        parts.push(Selector::In { key: key.clone(), values: values.into_iter().collect() });
    }
    Ok(parts)
}

fn all_of(mut parts: Vec<Selector>) -> Option<Selector> {
    if parts.len() > 1 { Some(Selector::All(parts)) } else { parts.pop() }
}

pub(super) fn per(place: Option<&str>) -> Result<Per, FieldError> {
    match place {
        None | Some(PER_NODE) => Ok(Per::Node),
        Some(label) => names::LABEL.check(label).map(|()| Per::Label(label.into())),
    }
}

fn checked_tag(tag: &str) -> Result<String, FieldError> {
    names::TAG.check(tag).map(|()| tag.into())
}

fn check_size(size: usize, max: usize, things: &str) -> Result<(), FieldError> {
    if size <= max {
        return Ok(());
    }
    Err(FieldError::new(format!("{size} {things} are too many"))
        .with_help(format!("give at most {max}")))
}
