//! The order of apps in a leaf queue.

use std::cmp::Reverse;

use crate::model::{App, AppId};

/// The lowest goes first, and the fields count in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    priority: Reverse<i32>,
    pub app: AppId,
}

impl Rank {
    pub fn of(app: &App) -> Self {
        Self { priority: Reverse(app.request.priority), app: app.id }
    }
}
