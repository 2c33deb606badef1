//! The query that chooses among apps.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use utoipa::IntoParams;

/// An app must pass every filter that is given. One that is given empty is refused.
#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct AppFilter {
    /// Users, with commas between them.
    pub user: Option<String>,
    /// Queues, with commas between them, each with those below it. `PARTITION/QUEUE` is in one partition only.
    pub queue: Option<String>,
    /// States, with commas between them.
    pub state: Option<String>,
    /// Names, with commas between them. They may have the wildcards `*`, `?` and `[...]`.
    pub name: Option<String>,
    /// One whole title.
    pub title: Option<String>,
    /// Leaves out the apps that the caller may not change.
    pub managed: bool,
    /// Of the matching apps that have ended, keeps only so many of those that ended last.
    pub ended: Option<usize>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// Items in a page: 1,000 by default, and never more than 10,000.
    #[param(minimum = 1)]
    pub limit: Option<usize>,
}

impl AppFilter {
    /// `&key=value` for each filter. Paging is left to the caller.
    pub fn query(&self) -> String {
        let Self { user, queue, state, name, title, managed, ended, cursor: _, limit: _ } = self;
        query_of([
            ("user", user.clone()),
            ("queue", queue.clone()),
            ("state", state.clone()),
            ("name", name.clone()),
            ("title", title.clone()),
            ("managed", managed.then(|| "true".into())),
            ("ended", ended.map(|count| count.to_string())),
        ])
    }
}

/// `&key=value` for each key that has a value.
pub(super) fn query_of<const N: usize>(pairs: [(&str, Option<String>); N]) -> String {
    let write = |(key, value): (&str, Option<String>)| {
        Some(format!("&{key}={}", utf8_percent_encode(&value?, NON_ALPHANUMERIC)))
    };
    pairs.into_iter().filter_map(write).collect()
}
