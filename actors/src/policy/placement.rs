//! Which queues an app may go to, and who may use them.

use crate::model::{AppRequest, Identity, PlacementRule, QueueConfig, QueuePath, QueueSource};

/// The queues that a rule proposes for an app, best first.
pub fn proposals(rule: &PlacementRule, app: &AppRequest) -> Vec<QueuePath> {
    if rule.only.as_ref().is_some_and(|people| !people.include(&app.owner)) {
        return Vec::new();
    }
    match &rule.source {
        QueueSource::Named => app.queue.iter().cloned().collect(),
        QueueSource::User { parent } => vec![parent.child(&app.owner.user)],
        QueueSource::Group { parent } => app.owner.groups.iter().map(|g| parent.child(g)).collect(),
        QueueSource::Tag { tag, parent } => {
            let value = app.tags.get(tag).filter(|value| !value.is_empty());
            value.map(|value| parent.child(value)).into_iter().collect()
        }
        QueueSource::Fixed(queue) => vec![queue.clone()],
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
