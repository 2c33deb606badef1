//! Which queues an app may go to, and who may use them.

use crate::model::{
    AppRequest, GroupChoice, Identity, PlacementRule, QueueConfig, QueuePath, QueueSource,
};

pub fn applies(rule: &PlacementRule, app: &AppRequest) -> bool {
    rule.only.as_ref().is_none_or(|people| people.include(&app.owner))
        && rule.if_named.as_ref().is_none_or(|queue| app.queue.as_ref() == Some(queue))
        && rule.if_tagged.as_ref().is_none_or(|(tag, value)| app.tags.get(tag) == Some(value))
        && rule
            .if_primary_group
            .as_ref()
            .is_none_or(|group| app.owner.groups.first() == Some(group))
}

/// The queues that a rule which [`applies`] proposes for an app, best first.
pub fn proposals(rule: &PlacementRule, app: &AppRequest) -> Vec<QueuePath> {
    match &rule.source {
        QueueSource::Named => app.queue.iter().cloned().collect(),
        QueueSource::User { parent } => vec![parent.child(&app.owner.user)],
        QueueSource::Group { parent, among } => {
            let (primary, secondary) = app.owner.groups.split_at(app.owner.groups.len().min(1));
            let groups = match among {
                GroupChoice::Any => &app.owner.groups[..],
                GroupChoice::Primary => primary,
                GroupChoice::Secondary => secondary,
            };
            groups.iter().map(|group| parent.child(group)).collect()
        }
        QueueSource::Tag { tag, parent } => {
            let value = app.tags.get(tag).filter(|value| !value.is_empty());
            value.map(|value| parent.child(value)).into_iter().collect()
        }
        QueueSource::Fixed(queue) => vec![queue.clone()],
        QueueSource::Reject => Vec::new(),
    }
}

/// `path` is a queue and its ancestors. A right that is granted on a parent passes down.
pub fn may_submit<'a>(
    path: impl IntoIterator<Item = &'a QueueConfig>,
    identity: &Identity,
) -> bool {
    let mut restricted = false;
    for queue in path {
        if queue.submit.iter().chain([&queue.admin]).any(|people| people.include(identity)) {
            return true;
        }
        restricted |= queue.submit.is_some();
    }
    !restricted
}
