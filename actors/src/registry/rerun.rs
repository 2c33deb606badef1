//! Runs an ended app's tasks again.
//!
//! A rerun is a new app to the scheduler, which takes over the old one's name and number. So it goes
//! to the back of its queue, has a row of its own in the history, and needs none of the old one's records.

use std::collections::HashMap;
use std::sync::Arc;

use super::Registry;
use super::dependencies::Binding;
use crate::messages::Instruction;
use crate::model::{
    AppRequest, Dependency, DependencyState, EarlierTask, Environment, Event, Fault, Launch,
    Receipt, RerunRequest, Stdin, Time,
};

impl Registry {
    pub(super) fn rerun(&mut self, rerun: RerunRequest, now: Time) -> Result<Receipt, Fault> {
        let RerunRequest { app, change, mut earlier, environment } = rerun;
        let name = || Arc::clone(app.name());
        match self.live_app(app.name()) {
            Some((_, live)) if live.number == app.number => {
                return Err(Fault::AppHasNotEnded(name()));
            }
            Some(_) => return Err(Fault::AppExists(name())),
            None => {}
        }
        let slot = self.apps.find_ended(&app).ok_or_else(|| Fault::UnknownApp(name()))?;
        let entry = &self.apps[slot];
        earlier.retain(|one| one.task.0 < entry.task_count());
        earlier.sort_unstable_by_key(|one| one.task);
        let finished = earlier.iter().filter(|one| one.finished.is_some()).count();
        if finished == entry.task_count() as usize {
            return Err(Fault::NothingToRerun(name()));
        }
        let groups = entry.asked_groups();
        let mut request =
            AppRequest { open: false, suspended: false, groups, ..entry.app.request.clone() };
        change.apply_to(&mut request);
        if request.gang {
            // A gang's members need each other, so none is left out.
            earlier =
                earlier.into_iter().map(|one| EarlierTask { finished: None, ..one }).collect();
        }
        let user = &app.request.owner.user;
        let is_known = |one: &&Dependency| self.find_dependency(&one.app, user).is_some();
        request.after = request.after.iter().filter(is_known).cloned().collect();
        let took_environment = relaunch(&mut request, environment)?;

        let partition = self.partition(&request.partition)?;
        let queues = &self.partitions[partition];
        let destination = match change.queue {
            Some(_) => queues.named_destination(&request)?,
            None => queues.destination(&request)?,
        };
        let mut admissions = [Some(self.check_at(&request, partition, destination)?)];
        self.check_new_queues(&admissions).map_err(|refusal| refusal.fault)?;
        let requests = std::slice::from_ref(&request);
        self.check_users(requests, &admissions).map_err(|refusal| refusal.fault)?;
        let bindings = self.bind_dependencies(requests, |_| true).map_err(|it| it.fault)?;
        // The app's results would be lost for a run that is cancelled at once.
        let is_broken =
            |binding: &Binding| matches!(binding, Binding::Known(DependencyState::Broken(_)));
        if let Some(position) = bindings.values().flatten().position(is_broken) {
            return Err(Fault::DependencyCannotHold(Arc::clone(&request.after[position].app)));
        }

        self.staged.events.extend(self.apps.forget(slot).map(Event::AppForgotten));
        let tasks: Arc<[EarlierTask]> = earlier.into();
        self.staged.instruct(partition, self.apps.next_id(), Instruction::Inherit(tasks.clone()));
        let admission = admissions[0].take().expect("it was just admitted");
        let slot = self.accept(request, app.number, admission, now);
        let new = Arc::clone(&self.apps[slot].app);
        self.staged.events.push(Event::AppRerun { app: new, earlier: app.id, tasks });
        self.await_dependencies(bindings, &[Some(slot)], now);
        Ok(Receipt { took_environment, ..Receipt::default() })
    }
}

/// Gives each command an environment that outlasts the old app, and no reader to wait for. Returns
/// whether any got the `fallback`.
fn relaunch(request: &mut AppRequest, fallback: Option<Environment>) -> Result<bool, Fault> {
    let mut kept = HashMap::new();
    for launch in request.groups.iter_mut().filter_map(|group| group.launch.as_mut()) {
        let own = &launch.environment;
        let own = kept.entry(own.fingerprint()).or_insert_with(|| own.owned()).clone();
        let environment = own.or_else(|| fallback.clone());
        let environment =
            environment.ok_or_else(|| Fault::EnvironmentGone(request.name.clone()))?;
        *launch = Arc::new(Launch {
            environment,
            attached: false,
            stdin: Stdin::Null,
            ..Launch::clone(launch)
        });
    }
    Ok(kept.values().any(Option::is_none))
}
