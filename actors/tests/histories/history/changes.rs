//! Draws updates, cancellations of single tasks, requeues and reruns, and the bounds that queues put on them.

use std::sync::Arc;

use allotter_actors::model::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::{bool, option};

use super::{LEAVES, pick, seconds, sometimes};
use crate::mirror::Mirror;

/// Each names its app by its position among those that have not ended, or for a rerun that have.
#[derive(Clone, Debug)]
pub enum Change {
    Update { app: Index, change: AppChange, may_delay_holds: bool },
    CancelTask { app: Index, task: u32, managed: ManagedTasks },
    Requeue { app: Index, tasks: Option<Vec<TaskId>>, suspend: bool },
    Rerun { app: Index, change: AppChange, failed: bool },
}

impl Change {
    pub fn to_command(&self, mirror: &Mirror) -> Option<Command> {
        let among = |apps: Vec<&Arc<App>>, at: &Index| {
            (!apps.is_empty()).then(|| Arc::clone(at.get::<&Arc<App>>(&apps)))
        };
        // Few of the live apps run, so each is listed again for every task of it that does.
        let running = mirror.running.values().map(|run| &run.task.app);
        let apps: Vec<_> =
            mirror.terms.live.values().chain(running.clone()).chain(running).collect();
        let live = |at| Some(among(apps.clone(), at)?.name().clone());
        Some(match self.clone() {
            Self::Update { app, change, may_delay_holds } => {
                Command::Update(Box::new(UpdateRequest {
                    app: live(&app)?,
                    change,
                    may_delay_holds,
                }))
            }
            Self::CancelTask { app, task, managed } => {
                Command::CancelTask { app: live(&app)?, task: TaskId(task), managed }
            }
            Self::Requeue { app, tasks, suspend } => {
                // A task that is stopping is the harder case, so its app is listed once more.
                let stopping = mirror.running.values().filter(|run| run.stopping);
                let apps = apps.iter().copied().chain(stopping.map(|run| &run.task.app)).collect();
                let app = among(apps, &app)?.name().clone();
                Command::Requeue(Box::new(Requeue { app, tasks, up_to: None, suspend }))
            }
            Self::Rerun { app, change, failed } => {
                let app = among(mirror.terms.ended.values().collect(), &app)?;
                let earlier = mirror.earlier_tasks(app.id, failed);
                Command::Rerun(Box::new(RerunRequest { app, change, earlier, environment: None }))
            }
        })
    }
}

pub fn change() -> BoxedStrategy<Change> {
    let managed = pick(&[ManagedTasks::ReleaseNow, ManagedTasks::AwaitReport]);
    prop_oneof![
        5 => (any::<Index>(), terms(0.5), bool::ANY).prop_map(|(app, change, may_delay_holds)| {
            Change::Update { app, change, may_delay_holds }
        }),
        3 => (any::<Index>(), pick(&[0, 0, 1, 1, 3, 5]), managed)
            .prop_map(|(app, task, managed)| Change::CancelTask { app, task, managed }),
        4 => (any::<Index>(), option::of(vec(pick(&[0, 0, 1, 2]).prop_map(TaskId), 1..3)), bool::weighted(0.1))
            .prop_map(|(app, tasks, suspend)| Change::Requeue { app, tasks, suspend }),
        2 => (any::<Index>(), terms(0.2), bool::weighted(0.7))
            .prop_map(|(app, change, failed)| Change::Rerun { app, change, failed }),
    ]
    .boxed()
}

fn terms(chance: f64) -> impl Strategy<Value = AppChange> {
    let time_limit = option::weighted(chance, seconds(&[10, 60, 300, 1000]));
    (sometimes(chance, &[0, 2, 5, 9]), sometimes(chance / 2.0, &LEAVES), time_limit).prop_map(
        |(priority, queue, time_limit)| AppChange {
            owner: None,
            priority,
            queue: queue.map(QueuePath::new),
            time_limit,
        },
    )
}

pub fn bounds() -> impl Strategy<Value = AppBounds> {
    let limit = |choices| option::weighted(0.07, seconds(choices));
    (limit(&[60, 300]), limit(&[60, 300]), sometimes(0.07, &[2, 5])).prop_map(
        |(default_time_limit, max_time_limit, max_priority)| AppBounds {
            max_stop_grace: max_time_limit,
            default_time_limit,
            max_time_limit,
            max_priority,
        },
    )
}
