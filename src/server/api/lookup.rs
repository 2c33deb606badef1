//! Which app a path means: the caller's newest of that name, or anybody's, or else the one with that id.

use std::sync::Arc;

use actix_web::http::StatusCode;
use allotter_actors::model::{App, Fault};

use super::{Caller, Problem, Role, Session};
use crate::server::view::AppEntry;
use crate::spec::names;

/// What a call does with the app that its path means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Read,
    Manage,
}

impl Session<'_> {
    /// A name goes before an id, since programs that predate ids may name their apps by digits. But
    /// anybody can choose such a name, so another user's app never takes the place of the caller's own,
    /// or of one that is to be managed.
    pub(super) fn find_app(
        &self,
        caller: &Caller,
        text: &str,
        purpose: Purpose,
    ) -> Result<Arc<App>, Problem> {
        let app_of = |entry: &AppEntry| entry.summary().app.clone();
        let (named, numbered) = {
            let apps = &self.view.read().apps;
            let numbered = names::app_id(text).and_then(|id| apps.numbered(id));
            let named = match caller.role {
                // An admin or a resource manager acts on everybody's apps by name.
                Role::Admin => apps.named(text),
                _ => apps.named_by(text, &caller.identity.user),
            };
            (named.map(app_of), numbered.map(app_of))
        };
        let is_own = |app: &App| app.request.owner.user == caller.identity.user;
        match (named, numbered) {
            (Some(named), Some(numbered))
                if named.number != numbered.number
                    && !is_own(&named)
                    && (is_own(&numbered) || purpose == Purpose::Manage) =>
            {
                let detail = format!("`{text}` is the name of one app and the id of another");
                let help = format!(
                    "write @{} for the app with that name, or @{text} for the app with that id",
                    named.number
                );
                Err(Problem::new(StatusCode::CONFLICT, detail).help(help))
            }
            (Some(app), _) | (None, Some(app)) => Ok(app),
            (None, None) => Err(Problem::refused(Fault::UnknownApp(text.into()), &self.catalog)),
        }
    }

    /// Reads this very app, even if its name has passed on. `read` runs under the view's lock.
    pub(super) fn read_entry<T>(
        &self,
        app: &App,
        read: impl FnOnce(&AppEntry) -> T,
    ) -> Result<T, Problem> {
        let found = self.view.read().apps.numbered(app.number).map(read);
        found.ok_or_else(|| Problem::refused(Fault::UnknownApp(app.name().clone()), &self.catalog))
    }
}
