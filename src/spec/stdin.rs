//! The keys of a group of tasks that give it input.

use allotter_actors::model::Stdin;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::TaskSpec;

/// The size of a terminal's window, in characters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a table like { rows = 24, columns = 80 }")]
pub struct WindowSize {
    #[schema(maximum = 65535)]
    pub rows: u16,
    #[schema(maximum = 65535)]
    pub columns: u16,
}

impl TaskSpec {
    pub(super) fn stdin(&self) -> Stdin {
        match self.terminal {
            Some(WindowSize { rows, columns }) => Stdin::Terminal { rows, columns },
            None if self.stdin => Stdin::Pipe,
            None => Stdin::Null,
        }
    }
}
