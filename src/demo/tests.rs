use std::collections::HashSet;

use allotter_actors::model::ResourceId;

use super::*;
use crate::spec::{Document, Settings, differences};

fn settings(text: &str) -> Settings {
    Settings::from_table(Document::new("demo", text).root().unwrap()).unwrap()
}

#[test]
fn the_draft_changes_one_queue() {
    let found = differences(&settings(CONFIG), &settings(&draft()));
    assert!(!found.is_empty());
    assert!(found.iter().all(|line| line.contains("root.data.queries")), "{found:?}");
}

/// Ticks come as fast as they can, so the scheduler's own delays hardly pass.
#[tokio::test]
async fn every_kind_comes_and_the_cluster_stays_busy_with_a_bounded_backlog() {
    let settings = settings(CONFIG);
    let view = View::keeping(DECISIONS_KEPT, &settings.scheduler);
    let mirror = view.clone();
    let scheduler = Scheduler::start(settings.scheduler.clone(), move |batch| mirror.apply(batch));
    let configuration = Configuration::new(None, settings, scheduler.clone(), None, None);
    let mut driver =
        Driver::open(scheduler.clone(), view.clone(), configuration.into()).await.unwrap();
    let mut came = HashSet::new();
    // Long enough for all but the longest tasks of the opening to end.
    for tick in 0..420 {
        driver.tick().await;
        let point = view.point();
        let percent = 100 * point.allocated[ResourceId::CPU] / point.capacity[ResourceId::CPU];
        assert!(percent >= 80, "{percent}% of cpu is allocated at tick {tick}");
        view.each_app(|entry| _ = came.insert(kind_name(entry.summary().app.name()).to_owned()));
    }
    scheduler.audit().await.unwrap();
    let mut apps = Vec::new();
    view.each_app(|entry| apps.push(entry.summary().clone()));
    let kinds = driver.cluster.kinds.iter();
    for (kind, name) in kinds.flat_map(|kind| kind.apps().map(move |app| (kind, &app.name))) {
        let own = apps.iter().filter(|app| kind_name(app.app.name()) == name);
        assert!(came.contains(name), "no {name} was accepted");
        assert!(own.filter(|app| app.ended_at.is_none()).count() as u32 <= kind.at_once, "{name}");
    }
    assert!(apps.iter().filter(|app| app.ended_at.is_some()).count() > 20);
}
