//! Rules that choose an app's queue.

use super::{People, QueuePath};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlacementRule {
    pub source: QueueSource,
    /// Whether a missing leaf is created, from its parent's template.
    pub create: bool,
    /// Whose apps the rule applies to. Everyone's if `None`.
    pub only: Option<People>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum QueueSource {
    /// The queue that the app names.
    Named,
    /// The child of `parent` that is called as the user is.
    User {
        parent: QueuePath,
    },
    /// The child of `parent` that is called as one of the user's groups is, in their order.
    Group {
        parent: QueuePath,
    },
    /// The child of `parent` that is called as the value of the app's tag.
    Tag {
        tag: String,
        parent: QueuePath,
    },
    Fixed(QueuePath),
}

impl PlacementRule {
    /// The parent of the queues that the rule may create, if that is known ahead.
    pub fn creates_under(&self) -> Option<QueuePath> {
        match &self.source {
            _ if !self.create => None,
            QueueSource::Named => None,
            QueueSource::Fixed(queue) => queue.parent(),
            QueueSource::User { parent }
            | QueueSource::Group { parent }
            | QueueSource::Tag { parent, .. } => Some(parent.clone()),
        }
    }
}
