//! Tries a change on a copy of the live scheduler, beside another copy that is left alone.

mod projection;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{App, AppRequest, Command, Config, NodeRequest, Refusal};
use allotter_actors::{Engine, Fork};

use self::projection::Projection;
use crate::spec::{Catalog, Why, wording};
use crate::wire::preview::{AppChange, Newcomer, Preview, QueueChange};

/// How far ahead a preview looks at most.
pub const AHEAD_MAX: Duration = Duration::from_secs(24 * 3600);

/// A preview gives up once more tasks have started in one copy. Each takes memory and time, and a
/// few bytes of input can ask for millions.
pub const STARTS_MAX: u64 = 1_000_000;

/// Unless told how far, it looks this far beyond the longest `preemption_delay` that is not above
/// [`DELAY_AWAITED_MAX`].
const AHEAD_OF_DELAYS: Duration = Duration::from_secs(60);
const DELAY_AWAITED_MAX: Duration = Duration::from_secs(3600);

/// Further apps are only counted.
const APPS_LISTED_MAX: usize = 10_000;

/// Further new apps get their first reason only.
const APPS_EXPLAINED_MAX: usize = 10;

#[derive(Debug)]
pub enum Change {
    Reload(Box<Config>),
    Submit { nodes: Vec<NodeRequest>, apps: Vec<AppRequest> },
}

/// The part of a change that the scheduler would refuse, or the limit that the preview passed.
#[derive(Debug)]
pub enum Refused {
    Reload(Refusal),
    Nodes(Refusal),
    Apps(Refusal),
    TooManyStarts,
}

pub fn default_ahead<'a>(configs: impl IntoIterator<Item = &'a Config>) -> Duration {
    let partitions = configs.into_iter().flat_map(|config| &config.partitions);
    let delays = partitions.flat_map(|partition| {
        let templates = partition.queues().iter().filter_map(|queue| queue.template.as_deref());
        let of_queues =
            partition.queues().iter().chain(templates).filter_map(|queue| queue.preemption_delay);
        of_queues.chain([partition.contention.preemption_delay])
    });
    delays.filter(|&delay| delay <= DELAY_AWAITED_MAX).max().unwrap_or_default() + AHEAD_OF_DELAYS
}

/// `catalog` has the resources as they are after the change.
pub fn preview(
    fork: Fork,
    change: Change,
    ahead: Duration,
    catalog: &Catalog,
) -> Result<Preview, Refused> {
    let (second, now, changed, submitted) = fork.run_on_copy(|engine| {
        let (second, now) = (engine.fork(), Projection::current(engine));
        let names = make(engine, change)?;
        let changed = Projection::run(engine, ahead)?;
        let submitted = newcomers(engine, &names, &changed, catalog);
        Ok((second, now, changed, submitted))
    })?;
    let alone = second.run_on_copy(|engine| Projection::run(engine, ahead))?;

    let mut apps = app_changes(&alone, &changed);
    let more_apps = apps.len().saturating_sub(APPS_LISTED_MAX);
    apps.truncate(APPS_LISTED_MAX);
    let projections = [&now, &alone, &changed];
    let keys: BTreeSet<_> =
        projections.iter().flat_map(|projection| projection.queues.keys()).collect();
    let queues = keys.into_iter().map(|key| {
        let [now, alone, changed] = projections.map(|projection| projection.holding(key, catalog));
        QueueChange { partition: key.0.to_string(), name: key.1.to_string(), now, alone, changed }
    });
    Ok(Preview {
        ahead: ahead.as_secs_f64(),
        differences: Vec::new(),
        notes: Vec::new(),
        alone: alone.total(),
        changed: changed.total(),
        submitted,
        apps,
        more_apps,
        queues: queues.collect(),
    })
}

/// Returns the names of the apps that it submits.
fn make(engine: &mut Engine, change: Change) -> Result<Vec<Arc<str>>, Refused> {
    match change {
        Change::Reload(config) => {
            engine.execute(Command::Reload(config)).map(|_| Vec::new()).map_err(Refused::Reload)
        }
        Change::Submit { nodes, apps } => {
            let names = apps.iter().map(|app| Arc::clone(&app.name)).collect();
            engine.execute(Command::AddNodes(nodes)).map_err(Refused::Nodes)?;
            engine.execute(Command::Submit(apps)).map(|_| names).map_err(Refused::Apps)
        }
    }
}

fn newcomers(
    engine: &mut Engine,
    names: &[Arc<str>],
    projection: &Projection,
    catalog: &Catalog,
) -> Vec<Newcomer> {
    let mut explained = 0;
    let blockers = engine.blockers(names);
    let newcomer = |(name, blocker): (&Arc<str>, Option<_>)| {
        explained += usize::from(blocker.is_some());
        let explain = blocker.is_some() && explained <= APPS_EXPLAINED_MAX;
        let explanation = explain.then(|| engine.explain(name)).flatten();
        Newcomer {
            name: name.to_string(),
            queue: projection.accepted.get(name).map(|app| app.queue.to_string()),
            tasks: projection.accepted.get(name).map_or(0, |app| {
                app.request.groups.iter().map(|group| u64::from(group.count)).sum()
            }),
            fate: projection.fate_of(name),
            reason: blocker.map(|blocker| wording::blocker(&blocker, catalog)),
            why: explanation.map(|found| Why::new(&found, catalog, engine.now())),
        }
    };
    names.iter().zip(blockers).map(newcomer).collect()
}

/// The apps that existed before. Those that the change affects come first, by their evictions.
fn app_changes(alone: &Projection, changed: &Projection) -> Vec<AppChange> {
    let only_changed = changed.apps.iter().filter(|(name, _)| !alone.apps.contains_key(*name));
    let old = only_changed.filter(|(name, _)| !changed.accepted.contains_key(*name));
    let change = |(name, (app, _)): (&Arc<str>, &(Arc<App>, _))| AppChange {
        name: name.to_string(),
        partition: app.request.partition.to_string(),
        queue: app.queue.to_string(),
        user: app.request.owner.user.clone(),
        alone: alone.fate_of(name),
        changed: changed.fate_of(name),
    };
    let mut apps: Vec<_> = alone.apps.iter().chain(old).map(change).collect();
    let weight = |app: &AppChange| (app.differs(), app.changed.evicted, app.changed.started);
    apps.sort_by(|a, b| weight(b).cmp(&weight(a)).then_with(|| a.name.cmp(&b.name)));
    apps
}
