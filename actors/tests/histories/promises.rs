//! What preemption promises about its victims. That the request then starts, and that evictions
//! stop, show only over several instants, and are checked as a history is played.

use std::sync::Arc;

use allotter_actors::model::*;

use crate::fit::{Cluster, is_within};
use crate::mirror::{Checked, Mirror, Request, Run, require};

/// A task that was told to stop for another app.
pub struct Evicted {
    run: Run,
    reason: Arc<Eviction>,
}

impl Evicted {
    pub fn of(decision: &Decision, mirror: &Mirror) -> Option<Self> {
        let DecisionKind::Stopping { allocation, eviction: Some(reason), .. } = &decision.kind
        else {
            return None;
        };
        let run = mirror.running.get(&(allocation.app.id, allocation.task))?.clone();
        let for_another = matches!(
            **reason,
            Eviction::Guarantee { .. } | Eviction::Priority { .. } | Eviction::Minimum { .. }
        );
        for_another.then(|| Self { run, reason: reason.clone() })
    }

    pub fn is_outranked_from_another_leaf(&self, before: &Mirror) -> bool {
        let is_from_another = |Request { app, .. }: &Request| {
            app.name() == self.beneficiary() && app.queue != self.run.task.app.queue
        };
        matches!(*self.reason, Eviction::Priority { .. })
            && before.requests().iter().any(is_from_another)
    }

    pub fn beneficiary(&self) -> &Arc<str> {
        match &*self.reason {
            Eviction::Guarantee { app, .. }
            | Eviction::Priority { app, .. }
            | Eviction::Minimum { app } => app,
            _ => unreachable!("no other stop is preemption"),
        }
    }
}

/// Checks the evictions of one instant. Returns whether they were all for one request.
pub fn check(
    before: &Mirror,
    after: &Mirror,
    evicted: &[Evicted],
    nominated: &[NominatedTask],
) -> Checked<bool> {
    let requests = before.sized_requests();
    for victim in evicted {
        let Run { task, since, .. } = &victim.run;
        let min_runtime = after.path(&task.app).find_map(|queue| queue.min_runtime);
        require(*since + min_runtime.unwrap_or_default() <= after.now, "a victim was too young")?;
        let own = requests.iter().filter(|request| request.app.name() == victim.beneficiary());
        check_right(before, after, victim, evicted, &own.collect::<Vec<_>>())?;
    }
    let Some(first) = evicted.first() else { return Ok(false) };
    let mut own = requests.iter().filter(|request| request.app.name() == first.beneficiary());
    let (Some(request), None) = (own.next(), own.next()) else { return Ok(false) };
    // Tasks that were stopping already may have resources booked behind them, which no event shows.
    let lone = evicted.iter().all(|victim| victim.beneficiary() == first.beneficiary())
        && after.running.values().filter(|run| run.stopping).count() == evicted.len()
        && !request.app.request.groups.iter().any(|group| group.min < group.count);
    // A nomination without victims also books resources unseen, until the next round starts it.
    let lone = lone && nominated.iter().all(|task| task.app == *first.beneficiary());
    // The log does not say whether a task to be near was placed before the plan or after it.
    let rules = request.tasks.iter().filter_map(|(_, shape)| shape.affinity_terms.as_ref());
    let follows =
        rules.flat_map(|affinity| &affinity.rules).any(|rule| matches!(rule, Rule::Near { .. }));
    let lone =
        lone && !(follows && after.running.keys().any(|key| !before.running.contains_key(key)));
    if lone {
        check_no_spare_victim(after, request, evicted)?;
        check_protected_go_last(after, request, evicted)?;
        check_not_short_of_passed(before, after, request, evicted)?;
    }
    Ok(lone)
}

/// `own` are the beneficiary's requests.
fn check_right(
    before: &Mirror,
    after: &Mirror,
    victim: &Evicted,
    evicted: &[Evicted],
    own: &[&Request],
) -> Checked {
    let (app, victim_app) =
        (&own.first().ok_or("evicted for no request")?.app, &victim.run.task.app);
    let partition = &app.request.partition;
    let mut fences = after.path(app).filter(|queue| queue.fence);
    require(fences.all(|fence| is_within(&victim_app.queue, &fence.path)), "a fence was crossed")?;
    let Eviction::Guarantee { queue, .. } = &*victim.reason else {
        let allowed = after.path(app).find_map(|queue| queue.preempt_lower_priority);
        let is_minimum =
            app.request.gang && before.missing(app).iter().any(|(_, count)| *count > 0);
        let broke_it = evicted.iter().all(|other| other.beneficiary() == app.name())
            && after.missing(victim_app).iter().any(|(_, count)| *count > 0)
            && after
                .runs_of(victim_app)
                .all(|run| evicted.iter().any(|other| Arc::ptr_eq(&other.run.task, &run.task)));
        let gives_way = is_minimum && victim_app.request.gang && !broke_it;
        let (theirs, own) = (victim_app.request.priority, app.request.priority);
        let outranks = if matches!(*victim.reason, Eviction::Minimum { .. }) {
            victim_app.queue == app.queue && theirs == own && gives_way
        } else {
            after.priority_scope(victim_app) == after.priority_scope(app) && theirs < own
        };
        require(allowed == Some(true) && outranks, "evicted with no right to")?;
        return check_guarantees_kept(before, after, app, victim, evicted);
    };
    require(!is_within(&victim_app.queue, queue), "a victim came from the queue that reclaims")?;

    let then = before.cluster();
    let entitled =
        after.path(app).find(|above| above.path == *queue).ok_or("a foreign guarantee")?;
    let within: Vec<_> =
        own.iter().flat_map(|request| coverage(&then, entitled, request).0).collect();
    require(!within.is_empty(), "reclaimed beyond a guarantee")?;

    // The log does not give the order of choice, so some victim must do as the last.
    for guard in after.path(victim_app).filter(|above| !is_within(&app.queue, &above.path)) {
        let owed = then.guarantee(partition, guard);
        let was_above_before = |last: &Evicted| {
            let mut cluster = staying(after);
            let stopped_too = after.running.values().filter(|run| {
                let key = (run.task.app.id, run.task.task);
                let own_accord = before.running.get(&key).is_none_or(|run| !run.stopping)
                    && evicted.iter().all(|other| !Arc::ptr_eq(&other.run.task, &run.task));
                run.stopping && own_accord
            });
            cluster.tasks.extend(stopped_too.map(|run| run.task.clone()));
            cluster.tasks.extend(together(after, last, evicted));
            // What the queue's own apps took from each other may have gone later.
            let inside = |other: &&Evicted| {
                let mut requests = before.requests().into_iter().map(|request| request.app);
                let beneficiary = requests.find(|app| app.name() == other.beneficiary());
                beneficiary.is_some_and(|app| is_within(&app.queue, &guard.path))
            };
            cluster.tasks.extend(evicted.iter().filter(inside).map(|other| other.run.task.clone()));
            let mut untouched = staying(after);
            untouched.tasks.extend(
                after.running.values().filter(|run| run.stopping).map(|run| run.task.clone()),
            );
            let borrows = |cluster: &Cluster, victim: &Evicted, r| {
                // A gang that breaks counts as one task.
                let held = |r| {
                    together(after, victim, evicted)
                        .iter()
                        .any(|task| task.shape.demand.resources()[r] > 0)
                };
                let own_gpu = victim.run.task.shape.demand.resources()[ResourceId::GPU] > 0;
                let left = |has_gpu| cluster.guarantee_left(partition, guard, r, has_gpu);
                held(r)
                    && [own_gpu, held(ResourceId::GPU)]
                        .map(left)
                        .iter()
                        .any(|left| left.is_none_or(|left| left < 0))
            };
            within.iter().any(|&r| {
                // So may those that went for another resource.
                let for_another = evicted.iter().filter(|other| {
                    let mut reclaimed = before
                        .sized_requests()
                        .into_iter()
                        .filter(|request| request.app.name() == other.beneficiary())
                        .flat_map(|request| {
                            after
                                .path(&request.app)
                                .flat_map(|queue| coverage(&then, queue, &request).0)
                                .collect::<Vec<_>>()
                        });
                    !cluster.tasks.iter().any(|task| Arc::ptr_eq(task, &other.run.task))
                        && reclaimed
                            .any(|other_r| other_r != r && borrows(&untouched, other, other_r))
                });
                let mut cluster = cluster.clone();
                cluster.tasks.extend(for_another.map(|other| other.run.task.clone()));
                borrows(&cluster, victim, r)
            })
        };
        require(
            owed.is_empty() || evicted.iter().any(was_above_before),
            "took guaranteed resources",
        )?;
    }
    Ok(())
}

/// For a victim of the app's priority. Each queue that it does not share with the app still has all its guarantee
/// of something that the victim held.
fn check_guarantees_kept(
    before: &Mirror,
    after: &Mirror,
    app: &App,
    victim: &Evicted,
    evicted: &[Evicted],
) -> Checked {
    let (partition, taken) = (&app.request.partition, together(after, victim, evicted));
    let holds = |r| taken.iter().any(|task| task.shape.demand.resources()[r] > 0);
    let apart =
        after.path(&victim.run.task.app).filter(|above| !is_within(&app.queue, &above.path));
    for guard in apart {
        let listed: Vec<_> = guard.guaranteed.bounds().map(|(resource, _)| resource).collect();
        // The log does not give the order of choice. Others may have gone later for another app or resource.
        let has_one_resource = listed.len() == 1 && listed[0] != ResourceId::GPU;
        let is_gone = |run: &Run| {
            let stopped_earlier = before
                .running
                .get(&(run.task.app.id, run.task.task))
                .is_some_and(|run| run.stopping);
            let went_likewise = |other: &Evicted| {
                Arc::ptr_eq(&other.run.task, &run.task) && other.reason == victim.reason
            };
            stopped_earlier
                || Arc::ptr_eq(&run.task, &victim.run.task)
                || has_one_resource && evicted.iter().any(went_likewise)
        };
        let cluster = without(after, is_gone);
        let held = ResourceId::all().filter(|&r| holds(r));
        let left: Vec<_> = held
            .filter_map(|r| cluster.guarantee_left(partition, guard, r, holds(ResourceId::GPU)))
            .collect();
        require(
            left.is_empty() || left.iter().any(|&left| left <= 0),
            "a priority took guaranteed resources",
        )?;
    }
    Ok(())
}

/// The resources in which the request stays within the guarantee, and those in which it passes it.
fn coverage(
    cluster: &Cluster,
    queue: &QueueConfig,
    request: &Request,
) -> (Vec<ResourceId>, Vec<ResourceId>) {
    let asked = |r| request.tasks.iter().map(|(_, shape)| shape.demand.resources()[r]).sum::<i64>();
    let with_gpus = || {
        request
            .tasks
            .iter()
            .map(|(_, shape)| shape.demand.resources())
            .filter(|asked| asked[ResourceId::GPU] > 0)
    };
    let beside_gpus = |r| with_gpus().map(|asked| asked[r]).sum::<i64>();
    let (mut within, mut passed) = (Vec::new(), Vec::new());
    for r in ResourceId::all().filter(|&r| asked(r) > 0) {
        match cluster.guarantee_left(
            &request.app.request.partition,
            queue,
            r,
            asked(ResourceId::GPU) > 0,
        ) {
            Some(left) if asked(r) <= left => within.push(r),
            Some(left)
                if queue.guaranteed.bounds().all(|(listed, _)| listed != r)
                    && beside_gpus(r) <= left =>
            {
                within.push(r)
            }
            None if r != ResourceId::GPU => {}
            _ => passed.push(r),
        }
    }
    (within, passed)
}

/// The request would fit if its victims kept what it passes its guarantee in.
fn check_not_short_of_passed(
    before: &Mirror,
    after: &Mirror,
    request: &Request,
    evicted: &[Evicted],
) -> Checked {
    let entitled = evicted.iter().find_map(|victim| match &*victim.reason {
        Eviction::Guarantee { queue, .. } => {
            after.path(&request.app).find(|above| above.path == *queue)
        }
        _ => None,
    });
    let Some(entitled) = entitled else { return Ok(()) };
    let (_, passed) = coverage(&before.cluster(), entitled, request);
    // What a victim keeps takes a slot too.
    let mut after = after.clone();
    after.nodes.values_mut().for_each(|node| node.capacity[ResourceId::SLOTS] = UNLIMITED);
    let mut cluster = staying(&after).when_evicting();
    let could_start = cluster.fits(request);
    // A victim that keeps nothing would still be in an exclusive task's way.
    let stays = |victim: &&Evicted| {
        !request.app.request.exclusive
            || victim.run.task.shape.demand.amounts().any(|(r, _)| passed.contains(&r))
    };
    cluster.tasks.extend(evicted.iter().filter(stays).map(|victim| {
        let task = &victim.run.task;
        let kept = task.shape.demand.amounts().filter(|(r, _)| passed.contains(r)).collect();
        let shape = Shape {
            demand: Demand::new(kept, task.shape.demand.devices()),
            program: None,
            require: None,
            affinity_terms: None,
            preferring: None,
            with_soft_rules: Box::default(),
            replica_set: None,
            compact: None,
            fallbacks: None,
            asked: None,
            ..*task.shape
        };
        let devices = task
            .devices
            .iter()
            .copied()
            .filter(|device| passed.contains(&device.resource))
            .collect();
        Arc::new(Allocation { shape: Arc::new(shape), devices, ..Allocation::clone(task) })
    }));
    let has_rules = |shape: &Shape| shape.affinity_terms.is_some();
    let is_for_rules = request.tasks.iter().any(|(_, shape)| has_rules(shape))
        || evicted.iter().any(|victim| has_rules(&victim.run.task.shape));
    require(
        is_for_rules || !could_start || cluster.fits(request),
        "reclaimed what passes a guarantee",
    )
}

fn staying(mirror: &Mirror) -> Cluster<'_> {
    let runs = mirror.running.values().filter(|run| !run.stopping);
    Cluster::new(mirror, runs.map(|run| run.task.clone()).collect())
}

/// The victims that can only be spared together with this one: all of a gang that broke.
fn together(after: &Mirror, victim: &Evicted, evicted: &[Evicted]) -> Vec<Arc<Allocation>> {
    let app = &victim.run.task.app;
    let broke = after.missing(app).iter().any(|(_, count)| *count > 0);
    let joined =
        |other: &&Evicted| std::ptr::eq(*other, victim) || broke && other.run.task.app.id == app.id;
    evicted.iter().filter(joined).map(|other| other.run.task.clone()).collect()
}

/// The cluster without the tasks that are `gone`.
fn without<'a>(mirror: &'a Mirror, gone: impl Fn(&Run) -> bool) -> Cluster<'a> {
    let runs = mirror.running.values().filter(|run| !gone(run));
    Cluster::new(mirror, runs.map(|run| run.task.clone()).collect())
}

fn check_no_spare_victim(after: &Mirror, request: &Request, evicted: &[Evicted]) -> Checked {
    evicted.iter().try_for_each(|victim| {
        let is_victim = |run: &Run| evicted.iter().any(|v| Arc::ptr_eq(&v.run.task, &run.task));
        let mut cluster = without(after, is_victim).when_evicting();
        cluster.tasks.extend(together(after, victim, evicted));
        require(!cluster.fits(request), "a victim could have been spared")
    })
}

/// Tries again with the tasks that the same right certainly covers and nothing protects.
fn check_protected_go_last(after: &Mirror, request: &Request, evicted: &[Evicted]) -> Checked {
    let Some(protected) = evicted.iter().find(|victim| !victim.run.task.shape.preemptible) else {
        return Ok(());
    };
    let leaf = &protected.run.task.app.queue;
    if matches!(*protected.reason, Eviction::Minimum { .. }) {
        return Ok(());
    }
    let unguarded = after.path(&protected.run.task.app).all(|queue| {
        is_within(&request.app.queue, &queue.path) || queue.guaranteed.bounds().count() == 0
    });
    let would_do = |run: &Run| {
        let (task, other) = (&run.task, &protected.run.task);
        // Elsewhere the request may not be short of what its guarantee lists.
        let by_priority = matches!(*protected.reason, Eviction::Priority { .. });
        task.app.queue == *leaf
            && (by_priority || task.node.name == other.node.name)
            && task.shape.preemptible
            && !task.app.request.gang
            && task.app.request.priority <= other.app.request.priority
            && run.since <= protected.run.since
    };
    let needless = unguarded && without(after, would_do).when_evicting().fits(request);
    require(!needless, "a protected task went while others would have done")
}
