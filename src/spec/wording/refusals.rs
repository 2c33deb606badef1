//! Why a command was not taken, in words.

use allotter_actors::model::{Fault, QueuePath, Refusal, Scope};

use super::{limit, list, quoted, suggest};
use crate::spec::{Catalog, FieldError, Span, pods};

/// The path is inside the offending entry, whose position is `refusal.entry`.
pub fn refusal(refusal: &Refusal, catalog: &Catalog) -> FieldError {
    let error = |path: &str, message: String, help: &str| {
        FieldError::new(message).with_help(help).within(path)
    };
    match &refusal.fault {
        Fault::UnknownPartition(name) => catalog.unknown_partition(name),
        Fault::UnknownNode(name) => FieldError::new(format!("no node is called {}", quoted(name))),
        Fault::UnknownApp(name) if let Some(id) = crate::spec::names::app_id(name) => {
            let called = if name.starts_with('@') { "" } else { "name or the " };
            FieldError::new(format!("no app has the {called}id {id}"))
        }
        Fault::UnknownApp(name) => FieldError::new(format!("no app is called {}", quoted(name))),
        Fault::UnknownTask { app, task } => {
            FieldError::new(format!("{} has no task {task}", quoted(app))).within("task")
        }
        Fault::UnknownQueue { queue, leaves } => unknown_queue(queue, leaves).within("queue"),
        Fault::NotALeaf { queue, leaves } => error(
            "queue",
            format!("`{queue}` has queues below it, and apps run only in leaves"),
            &match list(on_offer(leaves)) {
                none if none.is_empty() => "name a queue below it, or none".into(),
                some => format!("use one of {some}"),
            },
        ),
        Fault::NodeExists(name) => error(
            "name",
            format!("a different node is already called {}", quoted(name)),
            "choose another name, or resize or remove that node",
        ),
        Fault::AppExists(name) => error(
            "name",
            format!("a different app is already called {}, and has not ended", quoted(name)),
            "wait for it to end, cancel it, or choose another name",
        ),
        Fault::AppNotOpen(name) => FieldError::new(format!("{} is not open", quoted(name)))
            .with_help("only an app submitted as `open` takes more tasks, until it is closed"),
        Fault::AppHasEnded(name) => {
            FieldError::new(format!("{} has ended or been cancelled", quoted(name)))
                .with_help("a rerun can have a new priority, queue or time limit")
        }
        Fault::AppHasNotEnded(name) => FieldError::new(format!("{} has not ended", quoted(name)))
            .with_help("wait for its end, or cancel it"),
        Fault::AppHasStarted(name) => error(
            "queue",
            format!("{} has started in its queue, so it cannot move", quoted(name)),
            "cancel it, and rerun what has not finished in the other queue",
        ),
        Fault::RulesChooseOtherwise { asked, chosen } => error(
            "queue",
            format!("the placement rules put an app that names `{asked}` in `{chosen}`"),
            "see the partition's `placement`: an app's own `queue` counts only under the rule `named`",
        ),
        Fault::ExtensionOverBudget { limit: name, resource } => error(
            "time_limit",
            format!(
                "the further time of its running tasks does not fit in what is left of the {} budget of {}",
                catalog.name(*resource),
                limit(name)
            ),
            "ask for less time, or cancel other work under that budget",
        ),
        Fault::ExtensionIntoMaintenance(node) => error(
            "time_limit",
            format!("a task would run into the maintenance of {}", quoted(node)),
            "ask for less, or ask an admin: `allotter nodes` lists the windows",
        ),
        Fault::ExtensionDelays(holder) => error(
            "time_limit",
            format!(
                "its tasks were to end before {} starts, which has waited longer, and would delay it",
                quoted(holder)
            ),
            "ask for less time, or ask an admin to extend it",
        ),
        Fault::DependencyCannotHold(other) => {
            FieldError::new(format!("its dependency on {} cannot hold", quoted(other)))
                .with_help("run that app again first")
        }
        Fault::NotRequeueable(name) => FieldError::new(format!(
            "{} has `rerun = false`, so it cannot be requeued",
            quoted(name)
        ))
        .with_help("cancel it, and rerun it once it has ended"),
        Fault::TaskIsOver { app, task } => FieldError::new(format!(
            "task {task} of {} has finished or been cancelled",
            quoted(app)
        ))
        .with_help(
            "only a task that runs or has failed can be requeued; rerun the app once it has ended",
        ),
        Fault::NothingToRerun(name) => {
            FieldError::new(format!("{} has no task that did not finish", quoted(name)))
        }
        Fault::EnvironmentGone(name) => error(
            "env",
            format!("the environment of {} is no longer stored", quoted(name)),
            "its owner may give another, and anyone who may rerun it an empty one",
        ),
        Fault::NoTasks(name) => error(
            "tasks",
            format!("{} has no tasks", quoted(name)),
            "add a group of tasks, or make the app `open` to add them later",
        ),
        Fault::UnknownDependency { position, app } => error(
            &format!("after[{position}]"),
            format!("no app has the name or id {}", quoted(app)),
            "submit that app first, or together with this one; one that ended long ago is forgotten",
        ),
        Fault::DependencyCycle { position, app } => error(
            &format!("after[{position}]"),
            format!(
                "waiting for {} makes a cycle of dependencies, so none could start",
                quoted(app)
            ),
            "leave one dependency of the cycle out",
        ),
        Fault::TooManyTasks { app, max } => error(
            "tasks",
            format!("{} would have more than {max} tasks", quoted(app)),
            "split it into several apps",
        ),
        Fault::TaskNumberMismatch { app, first, next } => error(
            "first",
            format!("the next task of {} is number {next}, not {first}", quoted(app)),
            "a repeated request must be the same as the first",
        ),
        Fault::TooManyNodes { max } => FieldError::new(format!("there can be only {max} nodes")),
        Fault::TooManyDevices { node, max } => error(
            "resources",
            format!("{} would have had more than {max} devices", quoted(node)),
            "each kind counts at the most that the node ever had: remove it and add it again",
        ),
        Fault::TooManyWindows { node, max } => error(
            "from",
            format!("{} would have more than {max} maintenance windows", quoted(node)),
            "call some off, or plan this one when the next has ended",
        ),
        Fault::AboveMax { group, limit: name, resource, asked, max } => {
            let [asked, max] = [asked, max].map(|&n| catalog.kind(*resource).show_exactly(n));
            let resource = catalog.name(*resource);
            let whose = match name.scope {
                Scope::Queue => format!("`{}`", name.queue),
                _ => limit(name),
            };
            let above = format!("is above the max of {whose}, {max}, so it could never run");
            match group {
                Some(group) => error(
                    &format!("tasks[{group}].resources.{resource}"),
                    format!("{asked} {above}"),
                    "ask for less, or use another queue",
                ),
                None => error(
                    "tasks",
                    format!("the gang's minimum of {asked} {resource} {above}"),
                    "lower a `min`, ask for less, or use another queue",
                ),
            }
        }
        Fault::TimeLimitAboveMax { queue, asked, max } => error(
            "time_limit",
            format!("{} is above the max_time_limit of `{queue}`, {}", Span(*asked), Span(*max)),
            "ask for less time, or use another queue",
        ),
        Fault::StopGraceAboveMax { queue, asked, max } => error(
            "stop_grace",
            format!("{} is above the max_stop_grace of `{queue}`, {}", Span(*asked), Span(*max)),
            "ask for less, or have an admin raise the queue's max_stop_grace",
        ),
        Fault::PriorityAboveMax { queue, asked, max } => error(
            "priority",
            format!("{asked} is above the max_priority of `{queue}`, {max}"),
            "ask for a lower priority, or use another queue",
        ),
        Fault::GangOverflows(resource) => error(
            "tasks",
            format!("the gang needs more {} than can be counted", catalog.name(*resource)),
            "lower a `min`, or ask for less",
        ),
        Fault::NotAllowed { queue, user } => error(
            "queue",
            format!("{} may not submit to `{queue}`", quoted(user)),
            "use another queue, or ask to be added to its `submit` list",
        ),
        Fault::QueueDraining(queue) => error(
            "queue",
            format!("`{queue}` has been removed from the configuration, and takes no new apps"),
            "use another queue",
        ),
        Fault::NoRuleApplies => error(
            "queue",
            "no placement rule gives the app a queue that it may use".into(),
            "see the partition's `placement`: an app's own `queue` counts only under the rule `named`",
        ),
        Fault::TooManyQueues { max } => error(
            "queue",
            format!("placement rules have already created {max} queues that are in use"),
            "use a queue that exists, or wait for one to empty",
        ),
        Fault::TooManyApps { user, max } => error(
            "name",
            format!("{} would have more than {max} apps that have not ended", quoted(user)),
            "wait for some to end, or raise `scheduler.apps_per_user`",
        ),
        Fault::TooManyBytes { user, max } => error(
            "name",
            format!(
                "the commands and constraints of {} that have not ended come to {}Mi",
                quoted(user),
                max >> 20
            ),
            "wait for some to end, and give identical tasks one group with a `count`",
        ),
        Fault::PartitionInUse(name) => error(
            "partition",
            format!("the partition {} still has nodes or apps", quoted(name)),
            "keep it until its apps have ended and its nodes are removed",
        ),
        Fault::DiskFull => FieldError::new("the server's disk is full, or cannot be written")
            .with_help("try again once there is space for its data directory"),
        Fault::Unconfirmed => FieldError::new(
            "the server's disk stopped taking writes during this call, which may still take effect",
        )
        .with_help("repeat the same call once there is space for its data directory"),
        Fault::Stopped => FieldError::new("the scheduler has shut down"),
    }
}

fn on_offer(leaves: &[QueuePath]) -> impl Iterator<Item = &str> + Clone {
    leaves.iter().filter(|leaf| !pods::is_reserved(leaf)).map(QueuePath::as_str)
}

fn unknown_queue(queue: &QueuePath, leaves: &[QueuePath]) -> FieldError {
    let paths = on_offer(leaves);
    if *queue == QueuePath::default_leaf() {
        return FieldError::new("there is no `root.default` for apps that name no queue")
            .with_help(format!("name one of {}", list(paths)));
    }
    // Every path starts alike, which would make any two look near.
    let below_root = |path| str::strip_prefix(path, "root.").unwrap_or(path);
    let help = suggest(below_root(queue.as_str()), paths.map(below_root));
    let help = help.map(|help| help.replace(" `", " `root."));
    FieldError { help, ..FieldError::new(format!("unknown queue {}", quoted(queue.as_str()))) }
}
