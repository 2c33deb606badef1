use std::sync::Arc;

use super::Engine;
use crate::model::*;
use crate::registry::STORED_BYTES_MAX;

#[test]
fn a_user_with_too_many_stored_commands_is_refused_until_they_end() {
    let (command, environment) = (vec!["x".repeat(1 << 20)], Default::default());
    let launch =
        Arc::new(Launch { command, directory: None, environment, umask: None, attached: false });
    let submit = |name: &str, user: &str, groups: usize| {
        let group =
            TaskGroup { launch: Some(launch.clone()), ..TaskGroup::new(1, Resources::ZERO) };
        let owner = Arc::new(Identity { user: user.into(), groups: Vec::new() });
        Command::Submit(vec![AppRequest::new(name.into(), owner, vec![group; groups])])
    };
    let mut engine = Engine::new(Config::default());
    engine.execute(submit("huge", "a", STORED_BYTES_MAX >> 20)).unwrap();
    let refusal = engine.execute(submit("more", "a", 1)).unwrap_err();
    assert!(matches!(refusal.fault, Fault::TooManyBytes { .. }), "{refusal:?}");
    engine.execute(submit("other", "b", 1)).unwrap();

    for app in ["huge", "other"] {
        engine
            .execute(Command::Cancel { app: app.into(), managed: ManagedTasks::ReleaseNow })
            .unwrap();
        engine.settle();
    }
    engine.execute(submit("more", "a", 1)).unwrap();
    let forgot =
        |event: &Event| matches!(event, Event::AppForgotten(app) if &**app.name() == "huge");
    assert!(engine.take_events().iter().any(forgot));
}
