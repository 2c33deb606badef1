//! Rules that choose an app's queue.

use super::{NAMESPACE_TAG, People, QueuePath};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlacementRule {
    pub source: QueueSource,
    /// Whether a missing leaf is created, from its parent's template.
    pub create: bool,
    /// Whose apps the rule applies to. Everyone's if `None`.
    pub only: Option<People>,
    /// The rule applies only to apps that name this queue, which may be a parent.
    pub if_named: Option<QueuePath>,
    /// The rule applies only to users whose first group is this.
    pub if_primary_group: Option<String>,
    /// The rule applies only to apps that have this tag with this value.
    pub if_tagged: Option<(String, String)>,
    /// For [`QueueSource::Named`]: whether a declared leaf may be named by its last part alone.
    pub short_names: bool,
}

/// Which of a user's groups count. The first is the primary one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupChoice {
    Any,
    Primary,
    Secondary,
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
        among: GroupChoice,
    },
    /// The child of `parent` that is called as the value of the app's tag.
    Tag {
        tag: String,
        parent: QueuePath,
    },
    Fixed(QueuePath),
    /// No queue: the app is refused.
    Reject,
}

impl PlacementRule {
    /// For everyone's apps, and creating nothing.
    pub fn new(source: QueueSource) -> Self {
        let (create, only, if_named, if_primary_group, if_tagged, short_names) = Default::default();
        Self { source, create, only, if_named, if_primary_group, if_tagged, short_names }
    }

    /// The queue that the rule creates for one namespace's apps alone, if it does.
    pub fn queue_for_namespace(&self, namespace: &str) -> Option<QueuePath> {
        let is_its_tag =
            |(tag, value): &(String, String)| tag == NAMESPACE_TAG && value == namespace;
        match &self.source {
            _ if !self.create => None,
            QueueSource::Tag { tag, parent } if tag == NAMESPACE_TAG => {
                Some(parent.child(namespace))
            }
            QueueSource::Fixed(queue) if self.if_tagged.as_ref().is_some_and(is_its_tag) => {
                Some(queue.clone())
            }
            _ => None,
        }
    }

    /// The parent of the queues that the rule may create, if that is known ahead.
    pub fn creates_under(&self) -> Option<QueuePath> {
        match &self.source {
            _ if !self.create => None,
            QueueSource::Named | QueueSource::Reject => None,
            QueueSource::Fixed(queue) => queue.parent(),
            QueueSource::User { parent }
            | QueueSource::Group { parent, .. }
            | QueueSource::Tag { parent, .. } => Some(parent.clone()),
        }
    }
}
