//! Takes other namespaces' apps, users and queues out of the scheduler's answers, before they are worded.
//!
//! A pod's conditions and Events can be read by anyone in its namespace, so they are redacted as a
//! tenant's answers are. Each `match` names every variant, so that a new one has to be considered.

use std::sync::Arc;

use allotter_actors::model::{App, Blocker, Eviction, NAMESPACE_TAG, QueuePath, Remedy};

/// Stands for a name that the reader may not see. No app, user or queue can be called so.
pub const HIDDEN: &str = "(hidden)";

/// The namespace that the name of an app of pods begins with.
pub fn namespace_in(app: &str) -> Option<&str> {
    app.split_once(':').map(|(namespace, _)| namespace)
}

/// `None` for an app with pods of many namespaces, such as that of the other schedulers.
pub fn namespace_of(app: &App) -> Option<&str> {
    app.request.tags.get(NAMESPACE_TAG).map(String::as_str)
}

/// What is left of an answer for its reader.
#[derive(Clone, Copy, Debug)]
pub enum Redaction<'a> {
    None,
    /// Only the apps of this namespace are named.
    Outside(&'a str),
}

impl Redaction<'_> {
    pub fn shows(self, app: &App) -> bool {
        self.shows_namespace(namespace_of(app))
    }

    pub fn blocker(self, mut blocker: Blocker) -> Blocker {
        match &mut blocker {
            Blocker::QuotaHeld { holder, .. } => self.hide(&mut holder.app),
            Blocker::NoNodeFits(Some(census)) | Blocker::GangDoesNotFit { census, .. } => {
                for (holder, _) in &mut census.held {
                    self.hide(&mut holder.app);
                }
            }
            // A limit that is named is one of those that the app itself counts towards.
            Blocker::Max { .. }
            | Blocker::MaxApps { .. }
            | Blocker::Budget { .. }
            | Blocker::NoNodeFits(None)
            | Blocker::LocalityDelay { .. }
            | Blocker::Reclaiming { .. }
            | Blocker::Regrouping { .. }
            | Blocker::BehindGang
            | Blocker::Suspended
            | Blocker::Dependency { .. }
            | Blocker::MaxRunning(_)
            | Blocker::StartAfter { .. }
            | Blocker::RetryDelay { .. }
            | Blocker::TooFewMembers { .. } => {}
        }
        blocker
    }

    pub fn eviction(self, mut eviction: Eviction) -> Eviction {
        match &mut eviction {
            Eviction::Guarantee { app, queue } => {
                self.hide(app);
                if **app == *HIDDEN {
                    *queue = QueuePath::new(HIDDEN);
                }
            }
            Eviction::Priority { app, .. }
            | Eviction::Minimum { app }
            | Eviction::Recalled { app } => self.hide(app),
            Eviction::GangBroken { .. } | Eviction::Pressure { .. } => {}
        }
        eviction
    }

    pub fn remedy(self, mut remedy: Remedy) -> Remedy {
        match &mut remedy {
            Remedy::EndHold { app } => self.hide(app),
            Remedy::RaiseMax { .. }
            | Remedy::RaiseMaxApps { .. }
            | Remedy::RaiseBudget { .. }
            | Remedy::AwaitRenewal { .. }
            | Remedy::EndApps { .. }
            | Remedy::FreeQuota { .. }
            | Remedy::AskForLess(_)
            | Remedy::LowerMin { .. }
            | Remedy::FreeOnNode { .. }
            | Remedy::Lift(_)
            | Remedy::Resume
            | Remedy::SkipLocalityDelay
            | Remedy::Undrain { .. }
            | Remedy::AwaitMaintenance { .. }
            | Remedy::AddCapacity(_)
            | Remedy::LimitTime { .. } => {}
        }
        remedy
    }

    /// The name of a queue that is not the app's. It may be named for a namespace or a user.
    pub fn other_queue(self, queue: &QueuePath) -> String {
        match self {
            Self::None => queue.to_string(),
            Self::Outside(_) => HIDDEN.into(),
        }
    }

    fn hide(self, app: &mut Arc<str>) {
        if !self.shows_namespace(namespace_in(app)) {
            *app = HIDDEN.into();
        }
    }

    fn shows_namespace(self, namespace: Option<&str>) -> bool {
        match self {
            Self::None => true,
            Self::Outside(own) => namespace == Some(own),
        }
    }
}
