//! Who may make a call, and who may act on an app.

use std::collections::HashMap;
use std::iter::once;
use std::sync::Arc;

use actix_web::http::{Method, StatusCode};
use allotter_actors::model::{App, Config, Identity, QueueConfig, QueuePath};

use super::{Api, Caller, Problem, Role, Session};
use crate::spec::wording::quoted;

/// Every route has one. Admins pass them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Any caller, even one with no token.
    Anyone,
    /// Closed to tenants. A Kubernetes user who may list every pod may make its `GET` calls.
    Users,
    /// Users, and tenants. The handler must leave out what the caller's `Sight` does not show.
    Tenants,
    /// Users, and the tenants of the app that the path names. Handlers get it as `ReqData<Arc<App>>`, and
    /// must apply the `Redaction`.
    AppTenants,
    /// Users, and tenants who may list the cluster's nodes.
    NodeTenants,
    /// Those who manage the app that the path names. Handlers get it as `ReqData<Arc<App>>`.
    Managers,
    Admins,
    /// The handler checks that the node is the caller's.
    Agents,
}

impl Access {
    pub(super) fn admits_tenants(self) -> bool {
        matches!(self, Self::Tenants | Self::AppTenants | Self::NodeTenants)
    }

    pub(super) fn check(self, caller: &Caller, method: &Method) -> Result<(), Problem> {
        let detail = match (self, &caller.role) {
            (Self::Anyone, _) | (_, Role::Admin) | (Self::Agents, Role::Agent { .. }) => {
                return Ok(());
            }
            (_, Role::Agent { .. }) => "an agent's token serves only to run its node",
            (Self::Admins, _) => "only an admin may do this",
            (Self::Agents, _) => "only an agent may do this",
            (_, Role::User) => return Ok(()),
            _ if method != Method::GET => "a Kubernetes token serves only to read",
            (Self::Users, Role::Reader) => return Ok(()),
            _ if self.admits_tenants() => return Ok(()),
            (Self::Managers, _) => "a pod's commands and logs are read with kubectl",
            _ => "this shows every namespace, so it needs the right to list pods in all of them",
        };
        Err(Problem::new(StatusCode::FORBIDDEN, detail))
    }
}

impl Caller {
    /// Only such a caller may have commands run under the owner's account.
    pub(super) fn stands_for_owner(&self, app: &App) -> bool {
        match self.role {
            Role::Admin => true,
            Role::User => self.identity.user == app.request.owner.user,
            Role::Agent { .. } | Role::Reader | Role::Tenant => false,
        }
    }
}

impl Api {
    /// Whether the caller may change the app, and read its commands and logs.
    pub(super) fn manages(&self, caller: &Caller, app: &App) -> bool {
        caller.stands_for_owner(app)
            || caller.role == Role::User
                && !caller.is_task
                && self.configuration.queue_admins().include(&caller.identity, app)
    }
}

impl Session<'_> {
    /// The newest app of this name, if the caller manages it.
    pub(super) fn managed_app(&self, caller: &Caller, name: &str) -> Result<Arc<App>, Problem> {
        let app = self.read_app(name, |entry| entry.summary().app.clone())?;
        self.check_manages(caller, app)
    }

    pub(super) fn check_manages(
        &self,
        caller: &Caller,
        app: Arc<App>,
    ) -> Result<Arc<App>, Problem> {
        if self.manages(caller, &app) {
            return Ok(app);
        }
        let owner = quoted(&app.request.owner.user);
        let detail = format!("{} belongs to {owner}", quoted(app.name()));
        let help = format!("only its owner and the admins of {} may do this", app.queue);
        Err(Problem::new(StatusCode::FORBIDDEN, detail).help(help))
    }
}

/// Goes by the configuration alone: a right ends with the line that gave it, and outlasts a queue
/// that a rule created.
#[derive(Debug)]
pub(super) struct QueueAdmins(HashMap<(Arc<str>, QueuePath), QueueConfig>);

impl QueueAdmins {
    pub fn new(config: &Config) -> Self {
        let queues = config.partitions.iter().flat_map(|partition| {
            let key = |queue: &QueueConfig| (partition.name.clone(), queue.path.clone());
            partition.queues().iter().map(move |queue| (key(queue), queue.clone()))
        });
        Self(queues.collect())
    }

    fn include(&self, identity: &Identity, app: &App) -> bool {
        let declared = |queue| self.0.get(&(app.request.partition.clone(), queue));
        let config = |queue: QueuePath| {
            declared(queue.clone()).or_else(|| declared(queue.parent()?)?.template.as_deref())
        };
        let path = once(app.queue.clone()).chain(app.queue.ancestors());
        path.filter_map(config).any(|queue| queue.admin.include(identity))
    }
}
