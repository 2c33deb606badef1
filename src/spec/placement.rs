//! A partition's `placement`: the rules that choose an app's queue.

use allotter_actors::model::{
    GroupChoice, PartitionConfig, People, PlacementRule, QueuePath, QueueSource,
};
use serde::Deserialize;

use super::people::people;
use super::{FieldError, Within, names};

/// Placement rules are bounded because each app may be tried against all of them.
pub const RULES_MAX: usize = 1024;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a rule, like { rule = \"user\", create = true }")]
pub(super) struct RuleSpec {
    rule: Source,
    parent: Option<String>,
    tag: Option<String>,
    queue: Option<String>,
    #[serde(default)]
    create: bool,
    users: Option<Vec<String>>,
    groups: Option<Vec<String>>,
    if_named: Option<String>,
    if_primary_group: Option<String>,
    #[serde(default)]
    short_names: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Source {
    Named,
    User,
    Group,
    PrimaryGroup,
    SecondaryGroup,
    Tag,
    Fixed,
    Reject,
}

pub(super) fn resolve(rules: &[RuleSpec]) -> Result<Vec<PlacementRule>, FieldError> {
    if rules.len() > RULES_MAX {
        return Err(FieldError::new(format!("a partition has at most {RULES_MAX} rules"))
            .with_help("one `user`, `group` or `tag` rule serves many queues"));
    }
    let rule =
        |(position, spec): (usize, &RuleSpec)| spec.resolve().within(format_args!("[{position}]"));
    rules.iter().enumerate().map(rule).collect()
}

impl RuleSpec {
    fn resolve(&self) -> Result<PlacementRule, FieldError> {
        self.refuse_unknown_keys()?;
        let group = |among| self.parent().map(|parent| QueueSource::Group { parent, among });
        let source = match self.rule {
            Source::Named => QueueSource::Named,
            Source::User => QueueSource::User { parent: self.parent()? },
            Source::Group => group(GroupChoice::Any)?,
            Source::PrimaryGroup => group(GroupChoice::Primary)?,
            Source::SecondaryGroup => group(GroupChoice::Secondary)?,
            Source::Reject => QueueSource::Reject,
            Source::Tag => {
                let tag = required(&self.tag, "tag", "the name of one of an app's `tags`")?;
                names::TAG.check(tag).within("tag")?;
                QueueSource::Tag { tag: tag.into(), parent: self.parent()? }
            }
            Source::Fixed => {
                let queue = required(&self.queue, "queue", "the leaf that apps go to")?;
                QueueSource::Fixed(names::queue_path(queue).within("queue")?)
            }
        };
        if let Some(group) = &self.if_primary_group {
            names::USER.check(group).within("if_primary_group")?;
        }
        let if_named = self.if_named.as_deref().map(names::queue_path).transpose();
        Ok(PlacementRule {
            source,
            create: self.create,
            only: self.only()?,
            if_named: if_named.within("if_named")?,
            if_primary_group: self.if_primary_group.clone(),
            if_tagged: None,
            short_names: self.short_names,
        })
    }

    fn refuse_unknown_keys(&self) -> Result<(), FieldError> {
        let has_parent = !matches!(self.rule, Source::Named | Source::Fixed | Source::Reject);
        for (key, given, fits, rules) in [
            ("parent", self.parent.is_some(), has_parent, "the rules `user`, `group` and `tag`"),
            ("tag", self.tag.is_some(), self.rule == Source::Tag, "the rule `tag`"),
            ("queue", self.queue.is_some(), self.rule == Source::Fixed, "the rule `fixed`"),
            ("short_names", self.short_names, self.rule == Source::Named, "the rule `named`"),
            ("create", self.create, self.rule != Source::Reject, "rules that propose a queue"),
        ] {
            if given && !fits {
                let error = FieldError::new(format!("this applies only to {rules}"));
                return Err(error.with_help("leave it out, or change `rule`").within(key));
            }
        }
        Ok(())
    }

    fn parent(&self) -> Result<QueuePath, FieldError> {
        let parent = names::queue_path(self.parent.as_deref().unwrap_or("root"));
        parent.and_then(names::check_children_fit).within("parent")
    }

    fn only(&self) -> Result<Option<People>, FieldError> {
        let [users, groups] = [&self.users, &self.groups].map(Option::as_deref);
        if users.or(groups).is_none() {
            return Ok(None);
        }
        let only = people(users.unwrap_or_default(), groups.unwrap_or_default())?;
        if only == People::default() {
            return Err(FieldError::new("the rule applies to nobody")
                .with_help("name a user or a group, or leave both lists out for everyone"));
        }
        Ok(Some(only))
    }
}

fn required<'a>(value: &'a Option<String>, key: &str, what: &str) -> Result<&'a str, FieldError> {
    let missing = || FieldError::new(format!("the rule has no `{key}`"));
    value.as_deref().ok_or_else(|| missing().with_help(format!("add `{key}`: {what}")))
}

/// A rule that finds no queue passes the app on, so a misspelt queue would go unnoticed.
pub(super) fn check_targets(partition: &PartitionConfig) -> Result<(), FieldError> {
    for (position, rule) in partition.placement().iter().enumerate() {
        let checked = match &rule.source {
            QueueSource::Named | QueueSource::Reject => Ok(()),
            QueueSource::Fixed(queue) => match is_parent(partition, queue) {
                None if rule.create => Ok(()),
                None => Err(undeclared(queue)),
                Some(true) => Err(FieldError::new(format!("`{queue}` has queues below it"))
                    .with_help("name a leaf: apps run only in leaves")),
                Some(false) => Ok(()),
            }
            .within("queue"),
            QueueSource::User { parent }
            | QueueSource::Group { parent, .. }
            | QueueSource::Tag { parent, .. } => match is_parent(partition, parent) {
                None => Err(undeclared(parent)),
                Some(false) => Err(FieldError::new(format!("`{parent}` has no queues below it"))
                    .with_help("declare some, or add `create = true`")),
                Some(true) => Ok(()),
            }
            .within("parent"),
        };
        checked.within(format_args!("[{position}]"))?;
        if let Some(queue) = &rule.if_named
            && is_parent(partition, queue).is_none()
        {
            let error = FieldError::new(format!("the partition has no queue `{queue}`"));
            return Err(error
                .with_help("check its spelling, or declare it")
                .within(format_args!("[{position}].if_named")));
        }
    }
    Ok(())
}

fn undeclared(queue: &QueuePath) -> FieldError {
    FieldError::new(format!("the partition has no queue `{queue}`"))
        .with_help("check its spelling, declare it, or add `create = true`")
}

/// `None` if there is no such queue.
fn is_parent(partition: &PartitionConfig, path: &QueuePath) -> Option<bool> {
    let queues = partition.queues();
    let position = queues.binary_search_by(|queue| queue.path.cmp(path)).ok()?;
    let has_child = queues.get(position + 1).and_then(|next| next.path.parent());
    Some(queues[position].template.is_some() || has_child.as_ref() == Some(path))
}
