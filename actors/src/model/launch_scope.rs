//! The commands that a node may be unable to start, and that it is then set aside for.

use std::path::PathBuf;
use std::sync::Arc;

use super::Launch;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LaunchScope {
    Everyone,
    User(String),
    Program(Arc<Program>),
}

/// All that a node needs to have in order to start a command.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Program {
    pub user: String,
    pub directory: Option<PathBuf>,
    pub path: String,
}

impl Program {
    pub fn new(user: &str, launch: &Launch) -> Self {
        let path = launch.command.first().cloned().unwrap_or_default();
        Self { user: user.into(), directory: launch.directory.clone(), path }
    }

    /// The scopes that include it, widest first.
    pub fn scopes(self: &Arc<Self>) -> [LaunchScope; 3] {
        [
            LaunchScope::Everyone,
            LaunchScope::User(self.user.clone()),
            LaunchScope::Program(Arc::clone(self)),
        ]
    }
}

impl LaunchScope {
    pub fn user(&self) -> Option<&str> {
        match self {
            Self::Everyone => None,
            Self::User(user) => Some(user),
            Self::Program(program) => Some(&program.user),
        }
    }
}
