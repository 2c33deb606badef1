//! Works out the commands that bring the scheduler up to date, and takes in its answers.

use std::sync::Arc;

use allotter_actors::model::{Command, ExternalTaskRequest, Receipt, Refusal, TaskId, TaskRequest};

use super::State;
use super::apps::REFUSAL_LASTS;
use super::asks::TaskSpec;
use super::entry::{PodState, Task};
use super::wording::{self, PodCondition};
use crate::kubernetes::objects::{Name, Pod};
use crate::kubernetes::rules::keys;

#[derive(Debug, Default)]
pub(super) struct Plan {
    commands: Vec<Command>,
    purposes: Vec<Purpose>,
    /// Of the commands that have yet to be answered.
    asked: Vec<Purpose>,
    /// These may be refused, so they go last, and the numbers of adopted tasks are known ahead.
    additions: Vec<(Name, Name, Arc<TaskSpec>)>,
    /// A gang that had started asks again for the room that it held, so no task is added beside it.
    pub resumes_gang: bool,
}

#[derive(Debug)]
pub(super) enum Purpose {
    App(Name),
    Gang(Name),
    Node(Name),
    Task(Name, Arc<TaskSpec>),
    Other,
}

impl Plan {
    pub fn push(&mut self, command: Command, purpose: Purpose) {
        self.commands.push(command);
        self.purposes.push(purpose);
    }
}

impl State {
    /// It holds back the tasks that have ended, so that nothing is placed before all the news is in.
    pub fn plan_apps(&mut self) -> Vec<Command> {
        let held =
            (std::mem::take(&mut self.plan.commands), std::mem::take(&mut self.plan.purposes));
        let keys = std::mem::take(&mut self.asks.newly_mentioned);
        if !keys.is_empty() {
            let has = |pod: &Pod, key: &String| {
                key == keys::NAMESPACE
                    || key.starts_with(keys::OF_NAMESPACE)
                    || pod.template.labels.contains_key(key)
            };
            self.touch_all(|pod| keys.iter().any(|key| has(pod, key)));
        }
        for uid in self.changed_in_turn() {
            self.with_pod(&uid, |this, entry| this.prepare_app(entry));
        }
        let commands = std::mem::replace(&mut self.plan.commands, held.0);
        self.plan.asked = std::mem::replace(&mut self.plan.purposes, held.1);
        commands
    }

    pub fn plan_tasks(&mut self) -> Vec<Command> {
        self.plan_nodes();
        self.plan_gangs();
        let changed = self.changed_in_turn();
        self.changed = Default::default();
        changed.iter().for_each(|uid| _ = self.with_pod(uid, Self::plan_pod));
        if std::mem::take(&mut self.plan.resumes_gang) {
            self.changed.extend(self.plan.additions.drain(..).map(|(uid, ..)| uid));
        }
        for (uid, app, ask) in std::mem::take(&mut self.plan.additions) {
            let request = TaskRequest { app, first: None, group: ask.tasks(1) };
            self.plan.push(Command::AddTasks(vec![request]), Purpose::Task(uid, ask));
        }
        self.close_empty_apps();
        self.plan.asked = std::mem::take(&mut self.plan.purposes);
        std::mem::take(&mut self.plan.commands)
    }

    pub fn answered(&mut self, answers: Vec<Result<Receipt, Refusal>>) {
        for (purpose, answer) in std::mem::take(&mut self.plan.asked).into_iter().zip(answers) {
            let answer = answer.map_err(|refusal| wording::refused(&refusal, &self.catalog));
            match (purpose, answer) {
                (Purpose::Task(uid, ask), answer) => {
                    let id = answer.map(|receipt| receipt.first_tasks[0]);
                    self.with_pod(&uid, |this, entry| this.added(entry, ask, id));
                }
                (_, Ok(_)) => {}
                (Purpose::App(name), Err(condition)) => {
                    self.apps.refuse(&name, condition, self.now)
                }
                (Purpose::Gang(name), Err(condition)) => {
                    self.apps.names.remove(&name);
                    self.gangs.refuse(&name, condition, self.now + REFUSAL_LASTS);
                }
                (Purpose::Node(name), Err(PodCondition { message, .. })) => {
                    tracing::warn!("the node {name} is not used: {message}");
                    self.nodes.joined.remove(&name);
                }
                (Purpose::Other, Err(PodCondition { message, .. })) => {
                    tracing::error!("the scheduler refused news of the cluster: {message}");
                }
            }
        }
    }

    fn changed_in_turn(&self) -> Vec<Name> {
        let mut entries: Vec<_> =
            self.changed.iter().filter_map(|uid| self.pods.get(uid)).collect();
        entries.sort_unstable_by(|a, b| a.turn().cmp(&b.turn()));
        entries.into_iter().map(|entry| entry.pod.uid.clone()).collect()
    }

    /// The API server may tell of a pod before it tells of its namespace.
    pub(super) fn wants_node(&self, pod: &Pod) -> bool {
        !pod.is_gated
            && !pod.is_terminating
            && self.namespaces.contains_key(&*pod.template.namespace)
    }

    fn plan_pod(&mut self, entry: &mut PodState) {
        self.advance(entry);
        if entry.place.is_none() {
            self.line_up(entry);
        }
        if entry.place.is_some() {
            self.reside(entry);
        }
        self.post(entry);
    }

    fn line_up(&mut self, entry: &mut PodState) {
        let uid = entry.pod.uid.clone();
        (entry.eviction, entry.waits_with_gang) = (None, false);
        if !self.wants_node(&entry.pod) {
            entry.notice = None;
            self.reviews.unplaced.remove(&uid);
            return self.move_to_app(entry, None);
        }
        self.reviews.unplaced.insert(uid.clone());
        let Some(app) = self.own_app(entry) else {
            self.changed.insert(uid);
            return self.drop_task(entry);
        };
        self.move_to_app(entry, app.clone().ok());
        if app.is_err() {
            self.alarms.insert((self.now + REFUSAL_LASTS, uid.clone()));
        }
        let (app, ask) = match app.and_then(|app| Ok((app, self.ask(entry)?))) {
            Ok(both) => both,
            Err(condition) => {
                self.drop_task(entry);
                return entry.notify(condition, None);
            }
        };
        if !self.goes_alone(entry, &ask) {
            return;
        }
        let waits = |task: &Task| task.node.is_none() && !task.is_stale && task.ask == ask;
        if !entry.task.as_ref().is_some_and(waits) {
            self.drop_task(entry);
            self.plan.additions.push((uid, app, ask));
        }
    }

    fn added(
        &mut self,
        entry: &mut PodState,
        ask: Arc<TaskSpec>,
        id: Result<TaskId, PodCondition>,
    ) {
        match id {
            Ok(id) => {
                self.reviews.ask_about(&entry.pod.uid, ask.is_hopeful);
                self.record_task(
                    entry,
                    Task { id, ask, node: None, is_shielded: false, is_stale: false },
                );
            }
            Err(condition) => self.ban(entry, condition),
        }
    }

    pub(super) fn ban(&mut self, entry: &mut PodState, condition: PodCondition) {
        let until = self.now + REFUSAL_LASTS;
        entry.ban = Some(Box::new((condition, until)));
        self.alarms.insert((until, entry.pod.uid.clone()));
        self.changed.insert(entry.pod.uid.clone());
    }

    /// Has the scheduler count the pod on its node, as it now is.
    fn reside(&mut self, entry: &mut PodState) {
        let node = entry.place.as_ref().expect("it has a place").node.clone();
        self.volumes.hold(&entry.pod, &node);
        if self.needs_app(entry) {
            let app = self.app_for_running(entry);
            self.move_to_app(entry, Some(app));
        }
        let Some(&capacity) = self.nodes.joined.get(&node) else { return self.drop_task(entry) };
        let ask = self.presence(&entry.pod, &capacity);
        self.charge(entry, Some(&ask));
        // The room that is booked for whoever evicts it depends on its very task.
        let is_victim = entry.eviction.is_some();
        let stands = |task: &Task| {
            task.node.as_ref() == Some(&node)
                && !task.is_stale
                && (is_victim || task.ask.runs_as(&ask))
        };
        let app = entry.app.clone().expect("it has just been given one");
        if !entry.task.as_ref().is_some_and(stands) {
            self.drop_task(entry);
            // One that is leaving anyway has no work to lose, which makes it the first victim.
            let has_work = entry.pod.node.is_some() && !entry.pod.is_terminating;
            let since = if has_work { entry.pod.since } else { self.now };
            let running = ExternalTaskRequest {
                app: app.clone(),
                node: node.clone(),
                group: ask.tasks(1),
                since,
            };
            self.plan.push(Command::Adopt(Box::new(running)), Purpose::Other);
            let id = TaskId(self.apps.open[&app].next_task);
            self.record_task(
                entry,
                Task { id, ask, node: Some(node), is_shielded: false, is_stale: false },
            );
        }
        let shielded = self.is_protected(entry);
        if let Some(task) = entry.task.as_mut().filter(|task| task.is_shielded != shielded) {
            task.is_shielded = shielded;
            self.reviews.stir();
            self.plan.push(Command::Shield { app, task: task.id, shielded }, Purpose::Other);
        }
    }

    fn record_task(&mut self, entry: &mut PodState, task: Task) {
        let app = entry.app.as_ref().and_then(|app| self.apps.open.get_mut(app));
        let app = app.expect("an app stays open while it has pods");
        app.next_task = task.id.0 + 1;
        app.tasks.insert(task.id, entry.pod.uid.clone());
        entry.task = Some(task);
    }

    pub(super) fn drop_task(&mut self, entry: &mut PodState) {
        if let Some((Task { id, .. }, app)) = entry.task.take().zip(entry.app.clone()) {
            self.apps.open.get_mut(&app).and_then(|app| app.tasks.remove(&id));
            self.plan.push(Command::Drop { app, task: id }, Purpose::Other);
        }
    }
}
