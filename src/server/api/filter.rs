//! Tests apps against the filters of `GET /v1/apps`.

use std::collections::HashSet;

use allotter_actors::model::{AppId, QueuePath, Time};
use glob::Pattern;

use super::Problem;
use super::input::{one_of, values_of};
use crate::server::view::{AppSummary, View};
use crate::spec::wording::quoted;
use crate::spec::{FieldError, names};
use crate::wire::{AppFilter, AppState};

/// A list is empty where its filter was not given.
#[derive(Debug)]
pub(super) struct Filter {
    users: Vec<String>,
    /// Each with its partition, if that was named.
    queues: Vec<(Option<String>, QueuePath)>,
    states: Vec<AppState>,
    names: Vec<Pattern>,
    titles: HashSet<String>,
    /// Whether an app with no title passes by its name.
    names_stand_in: bool,
}

impl Filter {
    pub fn new(query: &AppFilter) -> Result<Self, Problem> {
        let user = |user: &str| Ok(user.to_owned());
        let state = |name: &str| one_of("state", name, AppState::ALL, AppState::as_str);
        let title = query.title.as_deref().map(names::title).transpose();
        let title = title.map_err(|error| super::input::bad_parameter("title", error))?;
        Ok(Self {
            users: values_of("user", query.user.as_deref(), user)?,
            queues: values_of("queue", query.queue.as_deref(), queue)?,
            states: values_of("state", query.state.as_deref(), state)?,
            names: values_of("name", query.name.as_deref(), pattern)?,
            titles: title.iter().map(|title| title.to_string()).collect(),
            names_stand_in: false,
        })
    }

    /// Allows these titles too, which are one a line. An app with no title then goes by its name.
    pub fn with_titles(mut self, lines: Option<&str>) -> Result<Self, Problem> {
        for title in lines.into_iter().flat_map(|lines| lines.split('\n')) {
            names::title(title).map_err(|error| super::input::bad_parameter("titles", error))?;
            self.titles.insert(title.into());
        }
        Ok(Self { names_stand_in: true, ..self })
    }

    pub fn passes(&self, summary: &AppSummary) -> bool {
        let (app, request) = (&summary.app, &summary.app.request);
        let is_in = |(partition, queue): &(Option<String>, QueuePath)| {
            partition.as_deref().is_none_or(|name| *name == *request.partition)
                && is_under(&app.queue, queue)
        };
        let title = request.title.as_deref().or(self.names_stand_in.then_some(&*request.name));
        allows(&self.states, |&state| state == summary.state())
            && allows(&self.users, |user| *user == request.owner.user)
            && allows(&self.queues, is_in)
            && (self.titles.is_empty() || title.is_some_and(|it| self.titles.contains(it)))
            && allows(&self.names, |name| name.matches(&request.name))
    }
}

fn allows<T>(values: &[T], matches: impl Fn(&T) -> bool) -> bool {
    values.is_empty() || values.iter().any(matches)
}

/// Whether the leaf is the queue, or is below it.
pub(super) fn is_under(leaf: &QueuePath, queue: &QueuePath) -> bool {
    let rest = leaf.as_str().strip_prefix(queue.as_str());
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

fn queue(text: &str) -> Result<(Option<String>, QueuePath), FieldError> {
    let (partition, path) = text.split_once('/').map_or((None, text), |(a, b)| (Some(a), b));
    Ok((partition.map(String::from), names::queue_path(path)?))
}

fn pattern(text: &str) -> Result<Pattern, FieldError> {
    Pattern::new(text).map_err(|error| FieldError::new(format!("{}: {}", quoted(text), error.msg)))
}

/// Orders the apps that have ended, and is `None` for the others.
pub(super) fn end_of(app: &AppSummary) -> Option<(Time, AppId)> {
    Some((app.ended_at?, app.app.id))
}

/// The latest [end](end_of) that is not among the last `kept` ends of the `wanted` apps.
pub(super) fn last_end_left_out(
    view: &View,
    kept: usize,
    wanted: impl Fn(&AppSummary) -> bool,
) -> Option<(Time, AppId)> {
    let mut ends = Vec::new();
    view.each_app(|entry| ends.extend(end_of(entry.summary()).filter(|_| wanted(entry.summary()))));
    let position = ends.len().checked_sub(kept)?.checked_sub(1)?;
    Some(*ends.select_nth_unstable(position).1)
}
