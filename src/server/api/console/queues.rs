//! One partition's queue tree, with what each queue borrows and the limits that it has reached.

use std::collections::{BTreeSet, HashMap, HashSet};

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::web::{Data, ReqData};
use allotter_actors::model::{LimitKind, QueuePath, ReachedLimit, ResourceId, Scope, Time};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::queue_rows::{Row, parents, rows};
use super::{chosen_resource, mentions};
use crate::server::api::input::Query;
use crate::server::api::sight::Sight;
use crate::server::api::standings::{Standings, WAIT_MAX};
use crate::server::api::{Api, Caller, Problem, long_answer, queues};
use crate::server::view::QueueSummary;
use crate::spec::Catalog;
use crate::wire::QueueRecord;

/// A queue's further reached limits are only counted, and its further limits on people are left out.
const LIMITS_MAX: usize = 5;

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct QueueSearch {
    /// `default` if left out, or else the first.
    partition: Option<String>,
    /// `cpu` by default.
    resource: Option<String>,
    /// A part of a queue's full name, in any case.
    search: String,
    /// Only the queues with apps.
    busy: bool,
    /// Only the queues that have reached a limit.
    limited: bool,
    /// Names, with commas between them, of parents to shut if they would be open, or else to open.
    toggled: String,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct QueueTree {
    partition: String,
    /// That of the amounts here and of each row's `borrowed`.
    resource: String,
    /// The capacity, in which a node that is drained or in maintenance counts only for what runs on it.
    usable: i64,
    capacity: i64,
    /// The capacity of the nodes with a fresh measurement.
    measured: i64,
    /// How many the caller sees, whatever the search.
    queues: usize,
    /// Up to 500, each before its children.
    rows: Vec<QueueRow>,
    /// Whether there are more rows.
    is_cut: bool,
    /// If false, the scheduler has not said what is borrowed and which limits are reached.
    is_judged: bool,
}

#[derive(Debug, Serialize, ToSchema)]
struct QueueRow {
    /// With no `standings`, and up to five `limits`.
    queue: QueueRecord,
    depth: usize,
    /// Null if it has no child to show.
    open: Option<bool>,
    /// Above 0, the row stands for that many more children of the queue.
    omitted: usize,
    borrowed: i64,
    /// Up to five of the limits that it has reached, in words.
    reached: Vec<String>,
    more_reached: usize,
    /// How many of the queues below it have reached a limit.
    limited_below: usize,
}

/// List the rows of one partition's queue tree
#[utoipa::path(get, path = "/v1/console/queues", tag = "console", params(QueueSearch),
    responses((status = 200, description = "The rows that match.", body = QueueTree)))]
pub async fn show_tree(
    api: Data<Api>,
    caller: ReqData<Caller>,
    Query(search): Query<QueueSearch>,
) -> Result<HttpResponse, Problem> {
    let catalog = api.configuration.catalog().await;
    let resource = chosen_resource(search.resource.as_deref(), &catalog)?;
    let partition = match catalog.partition(search.partition.as_deref()) {
        Ok(partition) => partition,
        Err(error) => {
            let first = api.view.read().node_policies.keys().min().cloned();
            let refusal = || Problem::at(StatusCode::BAD_REQUEST, error);
            first.filter(|_| search.partition.is_none()).ok_or_else(refusal)?
        }
    };
    let sight = Sight::of(&api, &caller).await?;
    let reached = tokio::time::timeout(WAIT_MAX, api.scheduler.reached_limits());
    let (standings, reached) = tokio::join!(Standings::fetch(&api), reached);
    let reached = reached.ok().and_then(Result::ok);
    long_answer(move || {
        // A reload may have added a resource since.
        let (catalog, now) = (api.configuration.blocking_catalog(), Time::wall_clock());
        let mut all = api.view.queues_with(&api.view.measured(now));
        all.retain(|queue| queue.partition == partition);
        let is_judged =
            reached.is_some() && all.first().is_some_and(|it| standings.own(it).is_some());
        let own = reached.into_iter().flatten().filter(|(name, _)| *name == partition);
        let reached = worded(own.flat_map(|(_, limits)| limits), &sight, &catalog);

        let parents = parents(all.iter().map(|queue| queue.config.path.as_str()));
        let borrowed = borrowing(&all, &parents, &standings, resource);
        let seen: Vec<_> = all.iter().map(|queue| sight.shows_queue(queue)).collect();
        let is_limited = |at: usize| seen[at] && reached.contains_key(&all[at].config.path);
        let mut limited_below = vec![0; all.len()];
        for (at, &parent) in parents.iter().enumerate().rev() {
            if let Some(parent) = parent {
                limited_below[parent] += limited_below[at] + usize::from(is_limited(at));
            }
        }

        let sought = search.search.trim();
        let is_wanted = |(at, queue): (usize, &QueueSummary)| {
            seen[at]
                && mentions(queue.config.path.as_str(), sought)
                && (!search.busy || queue.usage.apps > 0)
                && (!search.limited || is_limited(at))
        };
        let toggled: HashSet<_> = search.toggled.split(',').collect();
        let (rows, is_cut) = rows(
            &parents,
            all.iter().enumerate().map(is_wanted).collect(),
            !sought.is_empty() || search.busy || search.limited,
            |at| toggled.contains(all[at].config.path.as_str()),
        );
        let row = |Row { queue: at, depth, open, omitted }| {
            let mut queue = queues::record(&all[at], &standings, &sight, &catalog);
            queue.standings.clear();
            queue.limits.truncate(LIMITS_MAX);
            let reached = reached.get(&all[at].config.path);
            QueueRow {
                queue,
                depth,
                open,
                omitted,
                borrowed: borrowed[at],
                reached: reached
                    .into_iter()
                    .flatten()
                    .take(LIMITS_MAX)
                    .map(|it| it.1.clone())
                    .collect(),
                more_reached: reached.map_or(0, |all| all.len().saturating_sub(LIMITS_MAX)),
                limited_below: limited_below[at],
            }
        };
        let capacities = api.view.capacities(now).remove(&partition).unwrap_or_default();
        QueueTree {
            partition: partition.to_string(),
            resource: catalog.name(resource).to_string(),
            usable: capacities.usable[resource],
            capacity: all.first().map_or(0, |root| root.capacity[resource]),
            measured: capacities.measured[resource],
            queues: seen.iter().filter(|&&is_seen| is_seen).count(),
            rows: rows.into_iter().map(row).collect(),
            is_cut,
            is_judged,
        }
    })
    .await
}

/// What each queue borrows. Preemption passes over a parent that has no guarantee, so that has what its children
/// borrow. The root has nobody to borrow from.
fn borrowing(
    all: &[QueueSummary],
    parents: &[Option<usize>],
    standings: &Standings,
    resource: ResourceId,
) -> Vec<i64> {
    let (mut borrowed, mut by_children) = (vec![0; all.len()], vec![0_i64; all.len()]);
    for (at, queue) in all.iter().enumerate().rev() {
        let held = queue.usage.used[resource];
        let Some(parent) = parents[at].filter(|_| held > 0) else { continue };
        let Some(standing) = standings.own(queue) else { continue };
        let own = standing.borrowed.iter().find(|&&(each, _)| each == resource);
        let is_passed_over = !queue.leaf && standing.guaranteed.is_empty();
        let amount = if is_passed_over { by_children[at] } else { own.map_or(0, |own| own.1) };
        // The scheduler's answer and the read model are of different instants.
        borrowed[at] = amount.min(held);
        by_children[parent] = by_children[parent].saturating_add(borrowed[at]);
    }
    borrowed
}

/// By queue, the limits whose subjects the caller sees. Each is marked if it is not the queue's own, so that those
/// come last.
fn worded(
    limits: impl Iterator<Item = ReachedLimit>,
    sight: &Sight,
    catalog: &Catalog,
) -> HashMap<QueuePath, BTreeSet<(bool, String)>> {
    let mut all = HashMap::<_, BTreeSet<_>>::new();
    for ReachedLimit { name, queue, kind } in limits {
        let whose = match &name.scope {
            Scope::Queue => String::new(),
            Scope::User(user) if sight.shows_user(user) => format!("user {user}: "),
            Scope::Group(group) if sight.shows_group(group) => format!("group {group}: "),
            Scope::Namespace(own) if sight.shows_namespace(own) => format!("namespace {own}: "),
            _ => continue,
        };
        let what = match kind {
            LimitKind::MaxApps { running, max } => format!("{running} of {max} apps"),
            LimitKind::Max { resource, used, max } => {
                let [held, most] = [used, max].map(|amount| catalog.kind(resource).show(amount));
                let rest = if used < max || max == 0 { ", too little for what waits" } else { "" };
                format!("{} {held} of {most}{rest}", catalog.name(resource))
            }
            LimitKind::Budget(resource) => format!("budget of {}", catalog.name(resource)),
        };
        all.entry(queue).or_default().insert((!whose.is_empty(), whose + &what));
    }
    all
}
