//! Use over time from the history, with the budgets and the past shares as they now stand.

use std::sync::Arc;
use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::web::Data;
use allotter_actors::model::{Calendar, Period, ResourceId, Scope, Standing, Time};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{chosen_resource, mentions};
use crate::history::{Line, Reader, Timeline};
use crate::server::api::hours::REPORTING;
use crate::server::api::input::Query;
use crate::server::api::standings::Standings;
use crate::server::api::{Api, Problem, blocking, long_answer};
use crate::spec::{BalanceRecord, Catalog};
use crate::wire::By;

/// Of each list. The rest are only counted.
const ROWS_MAX: usize = 50;

/// The largest holders, whose hours are given step by step.
const LINES_MAX: usize = 5;

/// `day`, `week` and `month` are the present ones in UTC, as for budgets.
#[derive(Clone, Copy, Debug, Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Range {
    Hour,
    Day,
    Week,
    Month,
    #[default]
    #[serde(rename = "30d")]
    ThirtyDays,
    #[serde(rename = "90d")]
    NinetyDays,
}

impl Range {
    fn start(self, now: Time) -> Time {
        let of = |period| Calendar::default().period_at(period, now).0;
        let before = |time: Time, seconds| {
            Time::ZERO + time.since(Time::ZERO).saturating_sub(Duration::from_secs(seconds))
        };
        match self {
            Self::Hour => before(now, 3600),
            Self::Day => of(Period::Day),
            Self::Week => of(Period::Week),
            Self::Month => of(Period::Month),
            Self::ThirtyDays => before(of(Period::Day), 29 * 86_400),
            Self::NinetyDays => before(of(Period::Day), 89 * 86_400),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct UsageSearch {
    /// `queue`, which is the default, or `user`.
    #[param(inline)]
    by: By,
    /// `cpu` by default.
    resource: Option<String>,
    /// `30d` by default.
    #[param(inline)]
    range: Range,
    /// A part of the name of a queue or a user, whichever the answer is by.
    search: String,
    partition: Option<String>,
    /// A full name. The queues below it are included.
    queue: Option<String>,
    user: Option<String>,
}

impl UsageSearch {
    fn covers(&self, partition: &str, queue: &str) -> bool {
        let is_within = |above: &str| {
            queue.strip_prefix(above).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        self.partition.as_deref().is_none_or(|name| name == partition)
            && self.queue.as_deref().is_none_or(is_within)
    }

    fn matches_hours(&self, partition: &str, queue: &str, user: &str) -> bool {
        self.covers(partition, queue)
            && self.user.as_deref().is_none_or(|name| name == user)
            && mentions(if self.by == By::User { user } else { queue }, self.search.trim())
    }

    fn matches_standing(&self, partition: &str, Standing { name, .. }: &Standing) -> bool {
        let (queue, sought) = (name.queue.as_str(), self.search.trim());
        let is_wanted = match (&name.scope, &self.user) {
            (Scope::User(user), Some(_)) => self.matches_hours(partition, queue, user),
            (Scope::User(who) | Scope::Group(who), None) => {
                self.by == By::User && mentions(who, sought)
            }
            (Scope::Queue, None) => self.by == By::Queue && mentions(queue, sought),
            _ => false,
        };
        is_wanted && self.covers(partition, queue)
    }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct UsageOverTime {
    /// Null if the server keeps no history.
    held: Option<HeldHours>,
    /// Why it keeps none.
    no_history: Option<Problem>,
    /// The 50 with the smallest part left, of any resource.
    budgets: Vec<BudgetRow>,
    matching_budgets: usize,
    /// The 50 largest.
    past_shares: Vec<PastShareRow>,
    matching_past_shares: usize,
}

/// In hours of a core, of 1Gi, of a whole device or of one counted thing.
#[derive(Debug, Serialize, ToSchema)]
struct HeldHours {
    /// The start of each step, and then the present.
    edges: Vec<f64>,
    /// Whether the history begins after the range does.
    is_cut: bool,
    /// In each step, by all that match.
    steps: Vec<f64>,
    /// The 50 that have held most.
    items: Vec<Holder>,
    matching: usize,
}

/// A queue, a user, or a user or group in a queue.
#[derive(Debug, Default, Serialize, ToSchema)]
struct Whose {
    partition: Option<String>,
    queue: Option<String>,
    user: Option<String>,
    group: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
struct Holder {
    whose: Whose,
    hours: f64,
    /// The part of `hours` in runs that ended by eviction.
    lost: f64,
    /// The part of `hours` in runs whose use was measured, and what those used.
    measured: f64,
    used: f64,
    /// Empty for all but the first five.
    steps: Vec<f64>,
}

#[derive(Debug, Serialize, ToSchema)]
struct BudgetRow {
    whose: Whose,
    balance: BalanceRecord,
    /// Whether it lets nothing more start.
    is_spent: bool,
}

#[derive(Debug, Serialize, ToSchema)]
struct PastShareRow {
    whose: Whose,
    past_share: f64,
}

/// Show use over time, budgets and past shares
#[utoipa::path(get, path = "/v1/console/usage", tag = "console", params(UsageSearch),
    responses((status = 200, description = "By queue or by user.", body = UsageOverTime)))]
pub async fn show_usage(
    api: Data<Api>,
    Query(search): Query<UsageSearch>,
) -> Result<HttpResponse, Problem> {
    let catalog = api.configuration.catalog().await;
    let resource = chosen_resource(search.resource.as_deref(), &catalog)?;
    if search.by == By::App {
        return Err(Problem::new(StatusCode::BAD_REQUEST, "expected `queue` or `user`").field("by"));
    }
    let (held, no_history) = match api.history().cloned() {
        Ok(history) => {
            let (search, turn) = (search.clone(), REPORTING.lock().await);
            let add_up = move || {
                let held = history.read(|reader| held_hours(reader, &search, resource, &catalog));
                drop(turn);
                Ok(held?)
            };
            (Some(blocking(add_up).await?), None)
        }
        Err(problem) => (None, Some(problem)),
    };
    let standings = Standings::fetch(&api).await;
    long_answer(move || {
        let matching = || standings.all().filter(|(name, it)| search.matches_standing(name, it));
        let (budgets, matching_budgets) =
            budgets(matching(), &api.configuration.blocking_catalog());
        let (past_shares, matching_past_shares) = past_shares(matching());
        UsageOverTime {
            held,
            no_history,
            budgets,
            matching_budgets,
            past_shares,
            matching_past_shares,
        }
    })
    .await
}

fn held_hours(
    reader: &Reader,
    search: &UsageSearch,
    resource: ResourceId,
    catalog: &Catalog,
) -> Result<HeldHours, crate::history::Error> {
    let from = search.range.start(reader.now());
    let wanted =
        |partition: &str, queue: &str, user: &str| search.matches_hours(partition, queue, user);
    let Timeline { edges, mut lines } =
        reader.timeline(search.by, catalog.name(resource), from, wanted)?;
    let steps = (0..edges.len() - 1).map(|at| lines.iter().fold(0.0, |sum, it| sum + it.steps[at]));
    let (steps, matching) = (steps.collect(), lines.len());
    lines.sort_unstable_by(|a, b| {
        b.total.held.total_cmp(&a.total.held).then_with(|| a.subject.cmp(&b.subject))
    });
    let holder = |(position, Line { subject, total, steps })| {
        let [partition, queue, user] = [subject.partition, subject.queue, subject.user]
            .map(|name| name.as_deref().map(String::from));
        Holder {
            whose: Whose { partition, queue, user, group: None },
            hours: total.held,
            lost: total.lost,
            measured: total.measured,
            used: total.used,
            steps: if position < LINES_MAX { steps } else { Vec::new() },
        }
    };
    Ok(HeldHours {
        edges: edges.iter().map(|edge| edge.as_secs_f64()).collect(),
        is_cut: reader.begins_at() > from,
        steps,
        items: lines.into_iter().take(ROWS_MAX).enumerate().map(holder).collect(),
        matching,
    })
}

type InPartition<'a> = (&'a Arc<str>, &'a Standing);

fn whose((partition, Standing { name, .. }): InPartition) -> Whose {
    let (partition, queue) = (Some(partition.to_string()), Some(name.queue.to_string()));
    let whose = Whose { partition, queue, ..Whose::default() };
    match &name.scope {
        Scope::User(user) => Whose { user: Some(user.clone()), ..whose },
        Scope::Group(group) => Whose { group: Some(group.clone()), ..whose },
        Scope::Queue | Scope::Namespace(_) => whose,
    }
}

/// The rows with the highest figures, and the number of all. Equals go by name, so that they keep their places.
fn highest<'a, T>(mut all: Vec<(f64, InPartition<'a>, T)>) -> (Vec<(InPartition<'a>, T)>, usize) {
    let name = |(partition, Standing { name, .. }): InPartition<'a>| {
        let person = match &name.scope {
            Scope::User(who) | Scope::Group(who) => who.as_str(),
            Scope::Queue | Scope::Namespace(_) => "",
        };
        (partition, name.queue.as_str(), person)
    };
    let matching = all.len();
    all.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| name(a.1).cmp(&name(b.1))));
    (all.into_iter().take(ROWS_MAX).map(|(_, of, row)| (of, row)).collect(), matching)
}

fn budgets<'a>(
    standings: impl Iterator<Item = InPartition<'a>>,
    catalog: &Catalog,
) -> (Vec<BudgetRow>, usize) {
    let each = standings.flat_map(|of| of.1.budgets.iter().map(move |balance| (of, balance)));
    let taken = each.map(|(of, it)| (-it.left() / it.budget.max(f64::MIN_POSITIVE), of, it));
    let (first, matching) = highest(taken.collect());
    let rows = first.into_iter().map(|(of, balance)| BudgetRow {
        whose: whose(of),
        balance: BalanceRecord::new(balance, catalog),
        is_spent: !balance.covers(None),
    });
    (rows.collect(), matching)
}

fn past_shares<'a>(standings: impl Iterator<Item = InPartition<'a>>) -> (Vec<PastShareRow>, usize) {
    let shares = standings.filter(|(_, it)| it.past_share > 0.0);
    let (first, matching) = highest(shares.map(|of| (of.1.past_share, of, ())).collect());
    let row = |(of, ()): (InPartition, ())| PastShareRow {
        whose: whose(of),
        past_share: of.1.past_share,
    };
    (first.into_iter().map(row).collect(), matching)
}
