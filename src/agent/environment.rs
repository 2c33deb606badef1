//! The variables that a task gets.

use super::protocol::Assignment;
use super::tree::MARK_VARIABLE;
use super::{gang, rendezvous};
use crate::spec::STEP_VARIABLE;
use crate::wire::TOKEN_VARIABLE;

/// The only variables that a task inherits from the agent, where it does not set them itself. The
/// rest of the agent's environment may hold secrets.
const INHERITED: [&str; 3] = ["PATH", "LANG", "TZ"];
const INHERITED_BY_THE_AGENTS_OWNER: [&str; 4] = ["HOME", "USER", "LOGNAME", "TMPDIR"];

pub(super) fn complete(task: &mut Assignment, node: &str, owner: &str, mark: &str) {
    let Assignment { environment, app, app_number, partition, queue, task, attempt, user, .. } =
        task;
    let owners = INHERITED_BY_THE_AGENTS_OWNER.into_iter().filter(|_| user == owner);
    for name in INHERITED.into_iter().chain(owners) {
        if let Ok(value) = std::env::var(name) {
            environment.entry(name.into()).or_insert(value);
        }
    }
    if environment.contains_key(gang::RANK) {
        // A member of a gang has submitted the task, with its own environment.
        environment.retain(|name, _| !rendezvous::is_given(name));
    }
    for name in gang::VARIABLES.into_iter().chain([TOKEN_VARIABLE, STEP_VARIABLE]) {
        environment.remove(name);
    }
    let fixed = [
        ("ALLOTTER_APP", app.clone()),
        ("ALLOTTER_APP_ID", app_number.to_string()),
        ("ALLOTTER_PARTITION", partition.clone()),
        ("ALLOTTER_QUEUE", queue.clone()),
        ("ALLOTTER_TASK", task.to_string()),
        ("ALLOTTER_ATTEMPT", attempt.to_string()),
        ("ALLOTTER_NODE", node.into()),
        (MARK_VARIABLE, mark.into()),
    ];
    environment.extend(fixed.map(|(name, value)| (name.into(), value)));
}
