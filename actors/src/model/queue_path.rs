//! The names of queues.

use std::fmt;
use std::sync::Arc;

/// A dotted path under `root`, in lower case. Paths sort as a walk of the tree.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct QueuePath(Arc<str>);

impl QueuePath {
    /// Lowers the case, and puts `root.` in front if it is missing.
    pub fn new(path: &str) -> Self {
        let path = path.to_lowercase();
        if path == "root" || path.starts_with("root.") {
            Self(path.into())
        } else {
            Self(format!("root.{path}").into())
        }
    }

    /// Where apps that name no queue go.
    pub fn default_leaf() -> Self {
        Self::new("root.default")
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn parent(&self) -> Option<Self> {
        let (parent, _) = self.0.rsplit_once('.')?;
        Some(Self(parent.into()))
    }

    pub fn last_part(&self) -> &str {
        self.0.rsplit_once('.').map_or(&self.0, |(_, last)| last)
    }

    /// The child with this name. A dot in the name would make another level, so it is spelt out.
    pub fn child(&self, name: &str) -> Self {
        Self::new(&format!("{}.{}", self.0, name.replace('.', "_dot_")))
    }

    /// From the parent up to root.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(self.parent(), Self::parent)
    }
}

impl Ord for QueuePath {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.0.split('.').cmp(other.0.split('.'))
    }
}

impl PartialOrd for QueuePath {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for QueuePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
