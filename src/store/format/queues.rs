//! A queue's configuration, as it is stored.

use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{self, AppBounds, Limit, QueueConfig, QueuePath, ReplicaSpread};
use serde::{Deserialize, Serialize};

use super::constraints::Per;
use super::{Numbering, number, present, twin};

twin!(model::Bound { Amount(amount: i64), Millionths(part: u32) });
twin!(model::AppOrder { Fifo, Fair, Responsive });
twin!(model::Period { Day, Week, Month });

type Budget = (Period, Vec<(u8, f64)>);
type Quota = Vec<(u8, Bound)>;

/// Users, and groups.
type People = (Vec<String>, Vec<String>);

#[derive(Serialize, Deserialize)]
pub(super) struct Queue {
    path: String,
    guaranteed: Quota,
    max: Quota,
    weight: f64,
    priority: i32,
    admin: People,
    extras: Vec<Extra>,
}

#[derive(Serialize, Deserialize)]
enum Extra {
    MaxApps(u32),
    Limit {
        people: People,
        max: Quota,
        max_apps: Option<u32>,
    },
    Submit(People),
    Fence,
    Order(AppOrder),
    PreemptLowerPriority(bool),
    MinRuntime(Duration),
    Template(Queue),
    Overcommit(bool),
    Budget(Budget),
    /// That of the `Limit` before it.
    LimitBudget(Budget),
    SharePriorities(bool),
    PreemptionDelay(Duration),
    /// `None` if they are not spread.
    SpreadReplicas(Option<Per>),
    DefaultTimeLimit(Duration),
    MaxTimeLimit(Duration),
    MaxPriority(i32),
    MaxStopGrace(Duration),
}

fn write_quota(quota: model::Quota) -> Quota {
    quota.bounds().map(|(resource, bound)| (number(resource), bound.into())).collect()
}

fn write_budget(model::Budget { period, amounts }: model::Budget) -> Budget {
    (period.into(), amounts.into_iter().map(|(id, amount)| (number(id), amount)).collect())
}

fn read_budget((period, amounts): Budget, numbering: &mut Numbering) -> model::Budget {
    let mut amounts: Vec<_> = numbering.each(amounts);
    // The resources may have changed places.
    amounts.sort_by_key(|&(id, _)| id);
    model::Budget { period: period.into(), amounts }
}

fn write_people(model::People { users, groups }: model::People) -> People {
    (users, groups)
}

fn read_people((users, groups): People) -> model::People {
    model::People { users, groups }
}

impl Queue {
    pub fn new(config: &QueueConfig) -> Self {
        let QueueConfig {
            path,
            guaranteed,
            max,
            weight,
            priority,
            max_apps,
            budget,
            limits,
            submit,
            admin,
            fence,
            order,
            preempt_lower_priority,
            share_priorities,
            preemption_delay,
            spread_replicas,
            min_runtime,
            overcommit,
            bounds: AppBounds { default_time_limit, max_time_limit, max_priority, max_stop_grace },
            template,
        } = config.clone();
        let mut extras = present([
            max_apps.map(Extra::MaxApps),
            submit.map(|people| Extra::Submit(write_people(people))),
            fence.then_some(Extra::Fence),
            order.map(|order| Extra::Order(order.into())),
            preempt_lower_priority.map(Extra::PreemptLowerPriority),
            share_priorities.map(Extra::SharePriorities),
            preemption_delay.map(Extra::PreemptionDelay),
            spread_replicas.map(|spread| match spread {
                ReplicaSpread::Off => Extra::SpreadReplicas(None),
                ReplicaSpread::Over(per) => Extra::SpreadReplicas(Some(per.into())),
            }),
            min_runtime.map(Extra::MinRuntime),
            overcommit.map(Extra::Overcommit),
            default_time_limit.map(Extra::DefaultTimeLimit),
            max_time_limit.map(Extra::MaxTimeLimit),
            max_priority.map(Extra::MaxPriority),
            max_stop_grace.map(Extra::MaxStopGrace),
            budget.map(|budget| Extra::Budget(write_budget(budget))),
            template.map(|template| Extra::Template(Self::new(&template))),
        ]);
        for Limit { people, max, max_apps, budget } in limits {
            let (people, max) = (write_people(people), write_quota(max));
            extras.push(Extra::Limit { people, max, max_apps });
            extras.extend(budget.map(|budget| Extra::LimitBudget(write_budget(budget))));
        }
        let (guaranteed, max, admin) =
            (write_quota(guaranteed), write_quota(max), write_people(admin));
        Self { path: path.to_string(), guaranteed, max, weight, priority, admin, extras }
    }

    pub fn read(self, numbering: &mut Numbering) -> Arc<QueueConfig> {
        let mut config = QueueConfig {
            guaranteed: numbering.each(self.guaranteed),
            max: numbering.each(self.max),
            weight: self.weight,
            priority: self.priority,
            admin: read_people(self.admin),
            ..QueueConfig::new(QueuePath::new(&self.path))
        };
        for extra in self.extras {
            match extra {
                Extra::MaxApps(count) => config.max_apps = Some(count),
                Extra::Limit { people, max, max_apps } => {
                    let (people, max) = (read_people(people), numbering.each(max));
                    config.limits.push(Limit { people, max, max_apps, budget: None });
                }
                Extra::Budget(budget) => config.budget = Some(read_budget(budget, numbering)),
                Extra::LimitBudget(budget) => {
                    if let Some(limit) = config.limits.last_mut() {
                        limit.budget = Some(read_budget(budget, numbering));
                    }
                }
                Extra::Submit(people) => config.submit = Some(read_people(people)),
                Extra::Fence => config.fence = true,
                Extra::Order(order) => config.order = Some(order.into()),
                Extra::PreemptLowerPriority(may) => config.preempt_lower_priority = Some(may),
                Extra::SharePriorities(shares) => config.share_priorities = Some(shares),
                Extra::PreemptionDelay(span) => config.preemption_delay = Some(span),
                Extra::SpreadReplicas(per) => {
                    let spread = per.map(|per| ReplicaSpread::Over(per.into()));
                    config.spread_replicas = Some(spread.unwrap_or(ReplicaSpread::Off));
                }
                Extra::MinRuntime(span) => config.min_runtime = Some(span),
                Extra::Overcommit(may) => config.overcommit = Some(may),
                Extra::DefaultTimeLimit(span) => config.bounds.default_time_limit = Some(span),
                Extra::MaxTimeLimit(span) => config.bounds.max_time_limit = Some(span),
                Extra::MaxPriority(priority) => config.bounds.max_priority = Some(priority),
                Extra::MaxStopGrace(span) => config.bounds.max_stop_grace = Some(span),
                Extra::Template(queue) => config.template = Some(queue.read(numbering)),
            }
        }
        Arc::new(config)
    }
}
