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
async fn every_kind_comes_and_work_ends_and_the_backlog_stays_bounded() {
    let settings = settings(CONFIG);
    let view = View::keeping(DECISIONS_KEPT, &settings.scheduler);
    let mirror = view.clone();
    let scheduler = Scheduler::start(settings.scheduler.clone(), move |batch| mirror.apply(batch));
    let configuration = Configuration::new(None, settings, scheduler.clone(), None, None);
    let mut driver =
        Driver::open(scheduler.clone(), view.clone(), configuration.into()).await.unwrap();
    for _ in 0..120 {
        driver.tick().await;
    }
    scheduler.audit().await.unwrap();
    let mut apps = Vec::new();
    view.each_app(|entry| apps.push(entry.summary().clone()));
    for kind in &driver.cluster.kinds {
        let name = &kind.app.name;
        let mut own = apps.iter().filter(|app| kind_name(app.app.name()) == name).peekable();
        assert!(own.peek().is_some(), "no {name} was accepted");
        assert!(own.filter(|app| app.ended.is_none()).count() as u32 <= kind.at_once, "{name}");
    }
    assert!(apps.iter().filter(|app| app.ended.is_some()).count() > 20);
}
