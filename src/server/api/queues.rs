//! `/v1/queues`.

use actix_web::HttpResponse;
use actix_web::web::{Data, ReqData};
use allotter_actors::model::{Budget, Limit, QueueOrigin, QueuePath, Quota, Scope, Standing, Time};

use super::input::{Paging, Query};
use super::sight::Sight;
use super::standings::Standings;
use super::{Api, Caller, Problem, long_answer};
use crate::server::view::QueueSummary;
use crate::spec::{BalanceRecord, Catalog};
use crate::wire::{BudgetRecord, LimitRecord, List, Origin, QueueRecord, StandingRecord, Units};

/// List queues, each before its children
#[utoipa::path(get, path = "/v1/queues", tag = "configuration", params(Paging),
    responses((status = 200, description = "A page of queues.", body = List<QueueRecord>)))]
pub async fn list_queues(
    api: Data<Api>,
    caller: ReqData<Caller>,
    Query(paging): Query<Paging>,
) -> Result<HttpResponse, Problem> {
    // Queues come and go between pages, so the cursor is a name and not a position.
    let (from, limit) = paging.bounds_by(|cursor| cursor.split_once('/'))?;
    let from = from.map(|(partition, path)| (partition.into(), QueuePath::new(path)));
    let sight = Sight::of(&api, &caller).await?;
    let standings = Standings::fetch(&api).await;
    long_answer(move || {
        let measured = api.view.measured(Time::wall_clock());
        let (queues, next) = if let Sight::Everything = sight {
            api.view.page_of_queues(&measured, from, limit)
        } else {
            // The cursor is a name, so it too must be that of a queue which the tenant sees.
            let (mut queues, _) = api.view.page_of_queues(&measured, from, usize::MAX);
            queues.retain(|queue| sight.shows_queue(queue));
            let next = queues.get(limit).map(QueueSummary::key);
            queues.truncate(limit);
            (queues, next)
        };
        let catalog = api.configuration.blocking_catalog();
        let items =
            queues.iter().map(|queue| record(queue, &standings, &sight, &catalog)).collect();
        List { items, next: next.map(|(partition, path)| format!("{partition}/{path}")) }
    })
    .await
}

pub(super) fn record(
    queue: &QueueSummary,
    standings: &Standings,
    sight: &Sight,
    catalog: &Catalog,
) -> QueueRecord {
    let QueueSummary { config, bounds, usage, capacity, .. } = queue;
    // A bound of 0 is kept: unlike an omitted one, it allows nothing.
    let named = |(resource, amount)| (catalog.name(resource).clone(), amount);
    let resolved = |quota: &Quota| Units(quota.resolve(capacity).map(named).collect());
    let limit = |limit: &Limit| LimitRecord {
        users: limit.people.users.iter().filter(|it| sight.shows_user(it)).cloned().collect(),
        groups: limit.people.groups.iter().filter(|it| sight.shows_group(it)).cloned().collect(),
        max: resolved(&limit.max),
        max_apps: limit.max_apps,
        budget: limit.budget.as_ref().map(|theirs| budget(theirs, catalog)),
    };
    let names_anyone = |limit: &LimitRecord| !limit.users.is_empty() || !limit.groups.is_empty();
    let own = standings.own(queue);
    let brought = own.iter().flat_map(|own| &own.brought_by_devices);
    let mut people: Vec<_> =
        standings.of(queue).iter().filter_map(|each| standing(each, sight, catalog)).collect();
    people.sort_by(|a, b| (&a.group, &a.user).cmp(&(&b.group, &b.user)));
    QueueRecord {
        name: config.path.to_string(),
        partition: queue.partition.to_string(),
        leaf: queue.leaf,
        origin: match queue.origin {
            QueueOrigin::Declared => Origin::Declared,
            QueueOrigin::Created => Origin::Created,
            QueueOrigin::Draining => Origin::Draining,
        },
        weight: config.weight,
        priority: config.priority,
        guaranteed: Units(standings.guaranteed(queue).into_iter().map(named).collect()),
        brought_by_devices: Units(brought.copied().map(named).collect()),
        max: resolved(&config.max),
        max_apps: config.max_apps,
        limits: config.limits.iter().map(limit).filter(names_anyone).collect(),
        overcommit: config.overcommit,
        default_time_limit: bounds.time_limit_if_omitted().map(|limit| limit.as_secs_f64()),
        max_time_limit: bounds.max_time_limit.map(|limit| limit.as_secs_f64()),
        max_priority: bounds.max_priority,
        max_stop_grace: bounds.max_stop_grace.map(|grace| grace.as_secs_f64()),
        requested: Units::of_tasks(&usage.used, catalog),
        used: queue.measured.map(|used| Units::measured(used, catalog)),
        opportunistic: Units::of_tasks(&usage.lent, catalog),
        apps: usage.apps,
        running: usage.running,
        opportunistic_tasks: usage.opportunistic,
        waiting: usage.waiting,
        past_share: own.map(|own| own.past_share),
        budgets: own.map(|own| balances(own, catalog)).unwrap_or_default(),
        standings: people,
    }
}

fn budget(Budget { period, amounts }: &Budget, catalog: &Catalog) -> BudgetRecord {
    let hours = |&(id, amount)| (catalog.name(id).to_string(), catalog.kind(id).hours(amount));
    BudgetRecord { period: (*period).into(), hours: amounts.iter().map(hours).collect() }
}

/// `None` unless it is that of a user or a group whom the caller sees.
fn standing(standing: &Standing, sight: &Sight, catalog: &Catalog) -> Option<StandingRecord> {
    let (user, group) = match &standing.name.scope {
        Scope::User(user) if sight.shows_user(user) => (Some(user.clone()), None),
        Scope::Group(group) if sight.shows_group(group) => (None, Some(group.clone())),
        _ => return None,
    };
    let budgets = balances(standing, catalog);
    Some(StandingRecord { user, group, past_share: standing.past_share, budgets })
}

fn balances(standing: &Standing, catalog: &Catalog) -> Vec<BalanceRecord> {
    standing.budgets.iter().map(|balance| BalanceRecord::new(balance, catalog)).collect()
}
