//! What has been held over time, added up anew for every task whenever time passes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::Engine;
use allotter_actors::model::*;

use crate::mirror::{Checked, Mirror, Request, require};

/// A partition, and in it a queue with nobody, a user or a group. With no queue, its capacity.
type Whose = (Arc<str>, Option<(QueuePath, String)>);

#[derive(Clone, Default)]
pub struct Past {
    config: Arc<Config>,
    /// Decayed, and then spent in each period.
    totals: BTreeMap<(Whose, ResourceId), [f64; 4]>,
}

fn whose(partition: &Arc<str>, queue: &QueuePath, scope: &Scope) -> Whose {
    (partition.clone(), Some((queue.clone(), format!("{scope:?}"))))
}

/// The budgets that bind the app, each with whose use it counts.
fn budgets<'a>(mirror: &'a Mirror, app: &App) -> Vec<(Whose, &'a Budget)> {
    let (partition, owner, mut all) = (&app.request.partition, &app.request.owner, Vec::new());
    for queue in mirror.path(app) {
        all.extend(
            queue.budget.iter().map(|it| (whose(partition, &queue.path, &Scope::Queue), it)),
        );
        for limit in queue.limits.iter().filter(|limit| limit.people.include(owner)) {
            let group = limit.people.groups.first().cloned().map(Scope::Group);
            let scope = group.unwrap_or(Scope::User(owner.user.clone()));
            all.extend(limit.budget.iter().map(|it| (whose(partition, &queue.path, &scope), it)));
        }
    }
    all
}

/// Users and groups are metered only while an order or a budget needs that.
fn metered(mirror: &Mirror, app: &App) -> BTreeSet<Whose> {
    let (partition, user) = (&app.request.partition, Scope::User(app.request.owner.user.clone()));
    let queues = mirror.path(app).map(|queue| whose(partition, &queue.path, &Scope::Queue));
    let user = mirror.is_fair(app).then(|| whose(partition, &app.queue, &user));
    queues.chain(user).chain(budgets(mirror, app).into_iter().map(|(whose, _)| whose)).collect()
}

impl Past {
    pub fn configure(&mut self, config: Arc<Config>) {
        self.config = config;
    }

    pub fn fair_share(&self, partition: &str) -> FairShare {
        let found = self.config.partitions.iter().find(|one| &*one.name == partition);
        found.expect("no history drops a partition").fair_share
    }

    /// As it will be at that time, if nothing changes before.
    pub fn at(mirror: &Mirror, then: Time) -> Self {
        let (mut past, seconds) = (mirror.past_use.clone(), then.since(mirror.now).as_secs_f64());
        let starts = Period::ALL.map(|period| past.config.calendar.period_at(period, then).0);
        let rate = |partition: &str| {
            2f64.ln() / mirror.past_use.fair_share(partition).half_life.as_secs_f64()
        };
        for (((partition, _), _), totals) in &mut past.totals {
            totals[0] *= (-rate(partition) * seconds).exp();
            for (spent, start) in totals[1..].iter_mut().zip(starts) {
                *spent = if mirror.now < start { 0.0 } else { *spent };
            }
        }
        let mut add = |whose: Whose, amounts: &Resources, is_lent: bool| {
            let weight = -(-rate(&whose.0) * seconds).exp_m1() / rate(&whose.0);
            for (resource, amount) in amounts.iter() {
                let totals = past.totals.entry((whose.clone(), resource)).or_default();
                totals[0] += if is_lent { 0.0 } else { amount as f64 * weight };
                for (spent, start) in totals[1..].iter_mut().zip(starts) {
                    *spent += amount as f64 * then.since(start.max(mirror.now)).as_secs_f64();
                }
            }
        };
        for task in mirror.running.values().map(|run| &run.task) {
            for whose in metered(mirror, &task.app) {
                add(whose, task.shape.demand.resources(), task.is_opportunistic());
            }
        }
        for partition in &mirror.past_use.config.partitions {
            let cluster = mirror.cluster();
            let capacity =
                cluster.shared(&partition.name).map(|r| (r, cluster.capacity(&partition.name, r)));
            add((partition.name.clone(), None), &capacity.collect(), false);
        }
        past
    }

    fn total(&self, whose: &Whose, resource: ResourceId) -> [f64; 4] {
        self.totals.get(&(whose.clone(), resource)).copied().unwrap_or_default()
    }

    /// To the precision that the scheduler goes by.
    pub fn share(&self, partition: &Arc<str>, queue: &QueuePath, scope: &Scope) -> f64 {
        let (own, all) = (whose(partition, queue, scope), (partition.clone(), None));
        let shares = ResourceId::all()
            .take(ResourceId::BUILT_IN)
            .map(|r| (self.total(&own, r)[0], self.total(&all, r)[0]));
        let shares = shares.filter(|&(_, whole)| whole > 0.0).map(|(part, whole)| part / whole);
        f64::from(shares.fold(0.0, f64::max).min(1.0) as f32)
    }

    fn of_engine(engine: &mut Engine) -> BTreeMap<(Whose, ResourceId), [f64; 4]> {
        let mut all = BTreeMap::new();
        for (partition, readings) in engine.readings() {
            for Reading { name, totals, .. } in readings {
                let whose = name.map_or((partition.clone(), None), |name| {
                    whose(&partition, &name.queue, &name.scope)
                });
                for ResourceTime { resource, decayed, spent: [day, week, month] } in totals {
                    all.insert((whose.clone(), resource), [decayed, day, week, month]);
                }
            }
        }
        all
    }

    /// A restart under new rules applies them to the time since each meter's last reading, which no event shows.
    pub fn take_over(&mut self, engine: &mut Engine) {
        self.totals = Self::of_engine(engine);
    }

    pub fn check(&mut self, engine: &mut Engine) -> Checked {
        let theirs = Self::of_engine(engine);
        // A meter is dropped once it has faded, and starts from nothing if it is needed again.
        self.totals.retain(|key, own| {
            own[1..] != [0.0; 3] || theirs.get(key).is_some_and(|other| *other != [0.0; 4])
        });
        self.totals.keys().chain(theirs.keys()).try_for_each(|key| {
            let (own, other) =
                (self.total(&key.0, key.1), theirs.get(key).copied().unwrap_or_default());
            let agree = |(own, other): (f64, f64)| (own - other).abs() <= 1e-9 * own + 1e-6;
            if own.into_iter().zip(other).all(agree) {
                return Ok(());
            }
            Err(format!("{key:?} has used {own:?}, and not {other:?}"))
        })
    }
}

/// With `counts_limits`, running tasks count to their time limits.
pub fn affords(mirror: &Mirror, request: &Request, counts_limits: bool) -> bool {
    let limit = request.app.request.time_limit.unwrap_or_default().as_secs_f64();
    budgets(mirror, &request.app).into_iter().all(|(whose, budget)| {
        budget.amounts.iter().all(|&(r, amount)| {
            let asked: i64 =
                request.tasks.iter().map(|(_, shape)| shape.demand.resources()[r]).sum();
            let staying = mirror.running.values().filter(|run| counts_limits && !run.stopping);
            let committed = staying.filter_map(|run| {
                let rest = (run.since + run.task.app.request.time_limit?).since(mirror.now);
                let counts = metered(mirror, &run.task.app).contains(&whose);
                counts.then(|| run.task.shape.demand.resources()[r] as f64 * rest.as_secs_f64())
            });
            let spent = mirror.past_use.total(&whose, r)[1 + budget.period as usize];
            let left = amount - spent - committed.sum::<f64>();
            asked == 0 || left > 0.0 && asked as f64 * limit <= left
        })
    })
}

pub fn check_spending(mirror: &Mirror, task: &Allocation) -> Checked {
    let request = Request { app: task.app.clone(), tasks: vec![(task.task, task.shape.clone())] };
    // The log has a round's stops after its placements, so it does not tell which limits counted.
    require(affords(mirror, &request, false), "a budget was passed")
}

/// The further time of the running tasks must fit in what is left beside their old limits.
pub fn check_extension(mirror: &Mirror, app: &Arc<App>, by: Duration) -> Checked {
    let staying = mirror.runs_of(app).filter(|run| !run.stopping);
    let tasks = staying.map(|run| (run.task.task, run.task.shape.clone())).collect();
    let further = AppTerms { time_limit: Some(by), ..AppTerms::of(app) }.applied_to(app);
    let request = Request { app: further.into(), tasks };
    require(affords(mirror, &request, true), "an extension passed a budget")
}
