//! The keys that only a task's node reads outlast a crash. No drawn history has a command.

use std::sync::Arc;
use std::time::Duration;

use allotter_actors::Engine;
use allotter_actors::model::*;

use crate::crashes::Crashes;
use crate::mirror::Mirror;

/// The same app each time, but for the variable that it inherits.
fn app(inherited: u8) -> AppRequest {
    let variables = [("KEY".into(), inherited.to_string())].into();
    let mut environment = Environment::new([inherited; 16], variables);
    environment.inheritance = Some(Inheritance { declared: None });
    let (output, error) = (Some("%x.out".into()), Some("%x.err".into()));
    let command = vec!["true".into()];
    let launch = Launch { command, environment, output, error, ..Launch::default() };
    let group = TaskGroup { launch: Some(Arc::new(launch)), ..TaskGroup::new(2, Resources::ZERO) };
    let owner = Arc::new(Identity { user: "ann".into(), groups: Vec::new() });
    AppRequest {
        stop_grace: Some(Duration::from_secs(120)),
        warn: Some(Arc::new(Warning {
            signal: "USR1".into(),
            before: Duration::from_secs(90),
            to: Recipients::Main,
        })),
        ..AppRequest::new("job".into(), owner, vec![group])
    }
}

#[test]
fn after_a_crash_an_app_is_a_repeat_only_with_the_same_files_grace_and_warning() {
    for condense_after in [None, Some(0)] {
        let (mut engine, mut crashes) =
            (Engine::new(Config::default()), Crashes::new(Config::default()));
        crashes.condense_after = condense_after;
        engine.execute(Command::Submit(vec![app(1)])).unwrap();
        engine.settle();
        crashes.store(&engine.take_events());

        let mut engine = crashes.restart(&Mirror::default()).unwrap();
        let mut submit = |request| engine.execute(Command::Submit(vec![request]));
        assert_eq!(submit(app(2)).unwrap().repeated, [0]);
        let mut other_file = app(1);
        Arc::make_mut(other_file.groups[0].launch.as_mut().unwrap()).error = None;
        for other in [
            other_file,
            AppRequest { warn: None, ..app(1) },
            AppRequest { stop_grace: None, ..app(1) },
        ] {
            assert_eq!(submit(other).unwrap_err().fault, Fault::AppExists("job".into()));
        }
    }
}
