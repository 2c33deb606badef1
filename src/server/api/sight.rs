//! What a tenant may see: the apps of the namespaces whose pods they may list, and the queues and
//! users of those apps. Every other caller sees everything.

use std::collections::HashSet;
use std::iter::once;
use std::sync::Arc;
use std::time::Duration;

use actix_web::http::StatusCode;
use actix_web::web::Data;
use allotter_actors::model::{App, Fault, Identity, PartitionConfig, QueuePath};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::lookup::Purpose;
use super::{Api, Caller, Problem, blocking};
use crate::kubernetes::inquiries::{ANSWERS_LAST, Right};
use crate::server::view::QueueSummary;
use crate::spec::redaction::{namespace_in, namespace_of};
use crate::spec::wording::quoted;
use crate::spec::{check_namespace, names};

/// The reviews that one call has in flight, so that it leaves places for other calls.
const REVIEWS_AT_ONCE: usize = 8;

/// A list keeps a denial this long for each namespace that it reviews, up to the second time. So an open
/// console costs the API server a few reviews a second, even on a cluster with thousands of namespaces.
const DENIALS_LAST_EACH: Duration = Duration::from_millis(300);
const DENIALS_LAST_MAX: Duration = Duration::from_secs(600);

/// In a limit, every user or group that no other limit names.
const WILDCARD: &str = "*";

#[derive(Debug)]
pub(super) enum Sight {
    Everything,
    Only(Visible),
}

#[derive(Debug, Default)]
pub(super) struct Visible {
    namespaces: HashSet<String>,
    /// With the queues above them. Pods are in the default partition.
    queues: HashSet<QueuePath>,
    users: HashSet<String>,
    groups: HashSet<String>,
}

impl Visible {
    fn add_people(&mut self, identity: &Identity) {
        if self.users.insert(identity.user.clone()) {
            self.groups.extend(identity.groups.iter().cloned());
        }
    }
}

impl Sight {
    /// For a tenant, it reviews each namespace that has an app.
    pub async fn of(api: &Data<Api>, caller: &Caller) -> Result<Self, Problem> {
        let Some(tenant) = caller.tenant() else { return Ok(Self::Everything) };
        let inquiries = &api.replica.as_ref().ok_or_else(Problem::failed)?.inquiries;
        let view = api.view.clone();
        let namespaces = blocking(move || {
            let mut namespaces = HashSet::new();
            view.each_app(|entry| {
                let new = namespace_of(&entry.summary().app).filter(|it| !namespaces.contains(*it));
                namespaces.extend(new.map(String::from));
            });
            Ok(namespaces)
        })
        .await?;
        let age = DENIALS_LAST_EACH
            .mul_f64(namespaces.len() as f64)
            .clamp(ANSWERS_LAST, DENIALS_LAST_MAX);
        let review = async |namespace: String| {
            let right = Right::ListPodsIn(namespace.clone());
            let is_allowed = inquiries.allows_unless_denied_within(tenant, right, age).await?;
            Ok::<_, Problem>(is_allowed.then_some(namespace))
        };
        let reviews = stream::iter(namespaces).map(review).buffer_unordered(REVIEWS_AT_ONCE);
        let namespaces = reviews.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();

        let (view, mut visible) = (api.view.clone(), Visible { namespaces, ..Visible::default() });
        visible.add_people(&caller.identity);
        blocking(move || {
            view.each_app(|entry| {
                let app = &entry.summary().app;
                if namespace_of(app).is_some_and(|own| visible.namespaces.contains(own)) {
                    visible.add_people(&app.request.owner);
                    if !visible.queues.contains(&app.queue) {
                        visible.queues.extend(once(app.queue.clone()).chain(app.queue.ancestors()));
                    }
                }
            });
            Ok(Self::Only(visible))
        })
        .await
    }

    pub fn shows_app(&self, app: &App) -> bool {
        self.shows(|only| namespace_of(app).is_some_and(|own| only.namespaces.contains(own)))
    }

    pub fn shows_queue(&self, queue: &QueueSummary) -> bool {
        let (path, has_pods) =
            (&queue.config.path, *queue.partition == *PartitionConfig::DEFAULT_NAME);
        path.parent().is_none() || self.shows(|only| has_pods && only.queues.contains(path))
    }

    pub fn shows_namespace(&self, namespace: &str) -> bool {
        self.shows(|only| only.namespaces.contains(namespace))
    }

    pub fn shows_user(&self, user: &str) -> bool {
        user == WILDCARD || self.shows(|only| only.users.contains(user))
    }

    pub fn shows_group(&self, group: &str) -> bool {
        group == WILDCARD || self.shows(|only| only.groups.contains(group))
    }

    fn shows(&self, test: impl FnOnce(&Visible) -> bool) -> bool {
        match self {
            Self::Everything => true,
            Self::Only(visible) => test(visible),
        }
    }
}

/// The app that a path means. To a tenant, the id of another's app is like one that no app has.
pub(super) async fn visible_app(
    api: &Api,
    caller: &Caller,
    text: &str,
) -> Result<Arc<App>, Problem> {
    if caller.tenant().is_none() {
        return api.session().await.find_app(caller, text, Purpose::Read);
    }
    let Some(id) = names::app_id(text) else { return tenants_app(api, caller, text).await };
    let found = api.view.read().apps.numbered(id).map(|entry| entry.summary().app.clone());
    if let Some(app) = found
        && let Some(namespace) = namespace_of(&app)
        && allows(api, caller, Right::ListPodsIn(namespace.into())).await?
    {
        return Ok(app);
    }
    Err(Problem::refused(Fault::UnknownApp(text.into()), &api.session().await.catalog))
}

/// The refusal goes by the name alone, so it does not tell whether there is such an app.
async fn tenants_app(api: &Api, caller: &Caller, name: &str) -> Result<Arc<App>, Problem> {
    // A review with no namespace would be about them all, and one with a long name would fill the cache.
    let namespace = namespace_in(name).filter(|namespace| check_namespace(namespace).is_ok());
    if let Some(namespace) = namespace
        && !allows(api, caller, Right::ListPodsIn(namespace.into())).await?
    {
        return Err(forbidden(caller, format!("list pods in the namespace {}", quoted(namespace))));
    }
    // The name of the other schedulers' app begins as if it had a namespace.
    let api = api.session().await;
    let app = api.read_app(name, |entry| entry.summary().app.clone())?;
    if namespace.is_some() && namespace_of(&app) == namespace {
        return Ok(app);
    }
    Err(Problem::refused(Fault::UnknownApp(name.into()), &api.catalog))
}

pub(super) async fn check_pods(api: &Api, caller: &Caller, namespace: &str) -> Result<(), Problem> {
    for right in [Right::ListPodsIn, Right::GetPodsIn] {
        if allows(api, caller, right(namespace.into())).await? {
            return Ok(());
        }
    }
    Err(forbidden(caller, format!("get or list pods in the namespace {}", quoted(namespace))))
}

pub(super) async fn check_nodes(api: &Api, caller: &Caller) -> Result<(), Problem> {
    if allows(api, caller, Right::ListNodes).await? {
        return Ok(());
    }
    Err(forbidden(caller, "list the cluster's nodes".into()))
}

async fn allows(api: &Api, caller: &Caller, right: Right) -> Result<bool, Problem> {
    let Some(tenant) = caller.tenant() else { return Ok(true) };
    let replica = api.replica.as_ref().ok_or_else(Problem::failed)?;
    Ok(replica.inquiries.allows(tenant, right).await?)
}

fn forbidden(caller: &Caller, action: String) -> Problem {
    let detail = format!("{} may not {action}", quoted(&caller.identity.user));
    Problem::new(StatusCode::FORBIDDEN, detail).help("Allotter goes by your rights in Kubernetes")
}
