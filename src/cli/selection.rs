//! Choosing apps on the command line: by names and ids, or by filters.

use std::collections::HashSet;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use miette::{Result, ensure};

use super::console::notice;
use crate::client::Client;
use crate::spec::names;
use crate::wire::{AppFilter, AppRecord, AppState};

// An app must pass every filter that is given, with any one of its values.
#[derive(Debug, clap::Args)]
#[group(id = "filters", multiple = true)]
pub struct Filters {
    /// The apps of this user. Each filter may be repeated, or have commas between its values
    #[arg(id = "filter_user", long = "user", value_name = "USER", value_delimiter = ',', value_parser = not_blank)]
    users: Vec<String>,
    /// The apps in this queue or below it
    #[arg(id = "filter_queue", long = "queue", value_name = "QUEUE", value_delimiter = ',', value_parser = not_blank)]
    queues: Vec<String>,
    /// The apps in this state
    #[arg(id = "filter_state", long = "state", value_name = "STATE", value_delimiter = ',',
        value_parser = one_of(AppState::ALL, AppState::as_str))]
    states: Vec<AppState>,
    /// The apps with this name, which may have wildcards, as in 'sweep-*'
    #[arg(id = "filter_name", long = "name", value_name = "PATTERN", value_delimiter = ',', value_parser = not_blank)]
    names: Vec<String>,
}

/// An empty value is most likely an unset variable.
fn not_blank(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("it is empty") } else { Ok(text.into()) }
}

/// Parses an option whose value is one of `all`.
pub(super) fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    all: [T; N],
    name_of: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(all.map(name_of)).map(move |name| {
        all.into_iter().find(|&one| name_of(one) == name).expect("it is a possible value")
    })
}

impl Filters {
    pub fn is_empty(&self) -> bool {
        self.query().query().is_empty()
    }

    pub fn query(&self) -> AppFilter {
        let joined = |values: &[String]| (!values.is_empty()).then(|| values.join(","));
        let states: Vec<String> = self.states.iter().map(|state| state.as_str().into()).collect();
        AppFilter {
            user: joined(&self.users),
            queue: joined(&self.queues),
            state: joined(&states),
            name: joined(&self.names),
            ..AppFilter::default()
        }
    }
}

// Either names and ids, or filters. With neither, it is a usage error.
#[derive(Debug, clap::Args)]
pub struct Selection {
    /// Names or ids. @42 is always an id
    #[arg(value_name = "APP", required_unless_present = "filters", conflicts_with = "filters")]
    apps: Vec<String>,
    #[command(flatten)]
    filters: Filters,
}

impl Selection {
    /// The apps to change: at least one, and each once. Filters choose only among those that the caller
    /// may change and, unless they give a state, that have not ended.
    ///
    /// Call each by its [`AppRecord::reference`], since its name may mean another app.
    pub fn resolve(&self, client: &Client) -> Result<Vec<AppRecord>> {
        if self.filters.is_empty() {
            return self.named(client);
        }
        let ended = self.filters.states.is_empty().then_some(0);
        let apps = client.apps(&AppFilter { managed: true, ended, ..self.filters.query() })?;
        let which = if ended.is_some() { "has not ended and that you" } else { "you" };
        ensure!(!apps.is_empty(), "the filters match no app that {which} may change");
        Ok(apps)
    }

    /// As [`Selection::resolve`], for a command that only reads. Filters choose among all apps, but of
    /// a user's several with one name only the newest.
    pub fn resolve_to_read(&self, client: &Client) -> Result<Vec<AppRecord>> {
        if self.filters.is_empty() {
            return self.named(client);
        }
        let (mut apps, mut seen) = (client.apps(&self.filters.query())?, HashSet::new());
        ensure!(!apps.is_empty(), "the filters match no app");
        apps.reverse();
        apps.retain(|app| seen.insert((app.user.clone(), app.name.clone())));
        apps.reverse();
        Ok(apps)
    }

    /// For `update`, whose `--queue` is no filter if it comes with names or ids.
    pub fn take_queue_after_names(&mut self) -> Result<Option<String>> {
        if self.apps.is_empty() {
            return Ok(None);
        }
        let mut queues = std::mem::take(&mut self.filters.queues);
        ensure!(self.filters.is_empty(), "give either names and ids, or filters");
        ensure!(queues.len() <= 1, "an app can move to only one queue");
        Ok(queues.pop())
    }

    /// All are found before any is used, so a misspelt name changes nothing.
    fn named(&self, client: &Client) -> Result<Vec<AppRecord>> {
        let mut apps: Vec<_> =
            self.apps.iter().map(|text| find(client, text)).collect::<Result<_>>()?;
        let mut seen = HashSet::new();
        apps.retain(|app| seen.insert(app.reference()));
        Ok(apps)
    }
}

/// The app with this name or id. If digits could have meant another app, it says so, or fails unless
/// the app of that name is the caller's own.
pub fn find(client: &Client, text: &str) -> Result<AppRecord> {
    let app = client.app(text)?;
    if let Some(id) = names::app_id(text).filter(|&id| id != app.id)
        && let Ok(other) = client.app(&format!("@{id}"))
    {
        ensure!(
            client.caller()?.user == app.user,
            help = format!(
                "write @{} for the app with that name, or @{id} for {}",
                app.id, other.name
            ),
            "`{text}` is the name of one app and the id of another"
        );
        notice(format_args!(
            "{text} is taken as the name of the app with the id {}; write @{id} for {}",
            app.id, other.name
        ));
    }
    Ok(app)
}
