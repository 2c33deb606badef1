//! A meter's reading, as it is stored.

use std::sync::Arc;

use allotter_actors::model::{self, LimitName, QueuePath, ResourceTime};
use serde::{Deserialize, Serialize};

use super::{Numbering, number};

/// Whose use a meter counts. Each but the first has the path of a queue.
#[derive(Serialize, Deserialize)]
pub(super) enum Subject {
    Capacity,
    Queue(String),
    User(String, String),
    Group(String, String),
    Namespace(String, Arc<str>),
}

impl Subject {
    pub fn new(name: Option<&LimitName>) -> Self {
        let Some(LimitName { queue, scope }) = name else { return Self::Capacity };
        let queue = queue.as_str().into();
        match scope.clone() {
            model::Scope::Queue => Self::Queue(queue),
            model::Scope::User(user) => Self::User(queue, user),
            model::Scope::Group(group) => Self::Group(queue, group),
            model::Scope::Namespace(namespace) => Self::Namespace(queue, namespace),
        }
    }

    pub fn read(self) -> Option<Arc<LimitName>> {
        let (queue, scope) = match self {
            Self::Capacity => return None,
            Self::Queue(queue) => (queue, model::Scope::Queue),
            Self::User(queue, user) => (queue, model::Scope::User(user)),
            Self::Group(queue, group) => (queue, model::Scope::Group(group)),
            Self::Namespace(queue, namespace) => (queue, model::Scope::Namespace(namespace)),
        };
        Some(Arc::new(LimitName { queue: QueuePath::new(&queue), scope }))
    }
}

/// What is spent in a period is left out where it equals that of the next shorter one, or for the
/// day zero. Nothing is rounded, so a restart changes no decision.
#[derive(Serialize, Deserialize)]
pub(super) struct Total {
    resource: u8,
    decayed: f64,
    spent: [Option<f64>; 3],
}

impl Total {
    pub fn new(&ResourceTime { resource, decayed, spent }: &ResourceTime) -> Self {
        let mut shorter = 0.0;
        let spent =
            spent.map(|spent| (std::mem::replace(&mut shorter, spent) != spent).then_some(spent));
        Self { resource: number(resource), decayed, spent }
    }

    /// `None` for a resource that the configuration no longer declares.
    pub fn read(self, numbering: &mut Numbering) -> Option<ResourceTime> {
        let mut shorter = 0.0;
        let spent = self.spent.map(|spent| {
            shorter = spent.unwrap_or(shorter);
            shorter
        });
        Some(ResourceTime { resource: numbering.id(self.resource)?, decayed: self.decayed, spent })
    }
}
