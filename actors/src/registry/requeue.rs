//! Checks a requeue as far as the app's request tells. The rest is for its Application.

use std::sync::Arc;

use super::{PartitionNumber, Registry};
use crate::messages::RequeuedTasks;
use crate::model::{AppId, Fault, Requeue, Seq, TaskId};

impl Registry {
    pub fn check_requeue(
        &self,
        Requeue { app, tasks, up_to, .. }: &Requeue,
    ) -> Result<(PartitionNumber, AppId, Arc<RequeuedTasks>), Fault> {
        let entry = &self.apps[self.apps.find(app)?];
        if !entry.is_live() {
            return Err(Fault::AppHasEnded(Arc::clone(app)));
        }
        if !entry.app.request.retry.rerun {
            return Err(Fault::NotRequeueable(Arc::clone(app)));
        }
        let with_shape = |&task: &TaskId| match entry.group_of(task) {
            Some(group) => Ok((Arc::clone(&group.shape), task.0..task.0 + 1)),
            None => Err(Fault::UnknownTask { app: Arc::clone(app), task }),
        };
        let named = tasks.as_ref().map(|tasks| tasks.iter().map(with_shape).collect());
        let mut tasks = named.transpose()?;
        if entry.app.request.gang {
            let groups = entry.groups.iter();
            tasks = Some(groups.map(|it| (Arc::clone(&it.shape), it.tasks.clone())).collect());
        }
        let requeued = RequeuedTasks { tasks, up_to: up_to.unwrap_or(Seq(u64::MAX)) };
        Ok((entry.partition, entry.app.id, Arc::new(requeued)))
    }
}
