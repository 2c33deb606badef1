//! Only Linux says when a writer closes a file. Elsewhere a file that stays quiet counts as whole.

use std::path::Path;

#[derive(Debug)]
pub struct Writers;

impl Writers {
    pub fn of(_: &Path) -> Self {
        Self
    }

    pub fn any(&mut self, _: &Path) -> bool {
        false
    }
}
