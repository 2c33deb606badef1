//! What the users and operators of a simulated cluster do.

use std::sync::Arc;

use allotter_actors::Engine;
use allotter_actors::model::{
    AppRequest, Command, ManagedTasks, Receipt, TaskGroup, TaskId, TaskRequest, UpdateRequest,
};

use super::{OUR_FAULT, Simulation, on_one_arbiter};
use crate::simulate::plan::{Action, Arrival, Script};
use crate::simulate::reports::Reports;
use crate::simulate::summary::{AppReason, Reload};
use crate::spec::{Document, FieldError, Within, differences, wording};

impl Simulation {
    pub(super) fn note_action(&mut self) {
        self.note_activity();
        self.tell_reports(Reports::note_change);
    }

    pub(super) fn act(&mut self, action: Action) -> Result<(), FieldError> {
        self.note_action();
        match action {
            Action::Change { change, path } => {
                let command = change.command(&self.settings.catalog);
                command.and_then(|command| self.change(command)).within(path)?;
            }
            Action::Execute(command) => drop(self.change(*command)?),
            Action::AddTasks(app, first, group) => self.add_tasks(app, first, *group),
            // An app that was rejected has nothing to close, or to suspend.
            Action::Close(app) => drop(self.change(Command::Close(app))),
            Action::Suspend { app, suspended } => {
                drop(self.change(Command::Suspend { app, suspended }))
            }
            Action::Reload(text) => self.reload(&text),
            Action::Submit(arrival) => self.submit(arrival),
            Action::Offer(arrival) => self.offer(arrival),
            Action::Cancel(app) => self.cancel(app),
            Action::CancelTask(app, task) => {
                let managed = ManagedTasks::AwaitReport;
                self.change_app(app.clone(), Command::CancelTask { app, task, managed });
            }
            Action::Requeue(requeue) => {
                self.change_app(requeue.app.clone(), Command::Requeue(requeue))
            }
            Action::Update(app, change) => {
                let request = UpdateRequest { app: app.clone(), change, may_delay_holds: false };
                self.change_app(app, Command::Update(Box::new(request)));
            }
            Action::Use(app, uses) => {
                self.cluster.set_use(&app, uses);
                self.tell_reports(Reports::note_new_use);
            }
            Action::Restart => {
                self.restart_due = true;
                self.tell_reports(Reports::note_start);
            }
        }
        Ok(())
    }

    /// The scheduler loses all that it has not stored. The cluster runs on.
    pub(super) fn restart_if_due(&mut self) -> Result<(), FieldError> {
        let due = std::mem::take(&mut self.restart_due);
        let clock = self.clock();
        let Some(disk) = self.disk.as_mut().filter(|_| due) else { return Ok(()) };
        let failed = |error: &dyn std::error::Error| {
            FieldError::new(format!("at {clock}, the restart failed: {error}")).with_help(OUR_FAULT)
        };
        let records = disk.read_back(&self.settings.catalog).map_err(|error| failed(&error))?;
        let recovered =
            Engine::recover(on_one_arbiter(&self.settings, self.calendar), records, self.now);
        (self.engine, _) = recovered.map_err(|error| failed(&error))?;
        self.resume_nodes();
        self.settle();
        self.audit();
        Ok(())
    }

    /// After a recovery, a node that runs commands waits for its agent, which is here at once.
    pub(super) fn resume_nodes(&mut self) {
        for node in self.cluster.usage.nodes().cloned() {
            let resumed = self.engine.execute(Command::SuspendNode { node, suspended: false });
            resumed.expect("the scheduler has recovered every node");
        }
    }

    pub(super) fn change(&mut self, command: Command) -> Result<Receipt, FieldError> {
        let answer = self.engine.execute(command);
        answer.map_err(|refusal| wording::refusal(&refusal, &self.settings.catalog))
    }

    /// Under another configuration the same change may be refused, which is a result and no error.
    fn change_app(&mut self, app: Arc<str>, command: Command) {
        if let Err(reason) = self.change(command) {
            self.refused_changes.push(AppReason { app, reason: reason.to_string() });
        }
    }

    fn reload(&mut self, text: &str) {
        let read = self.settings.successor(&Document::new("reload", text));
        let taken = read.map_err(|report| report.to_string()).and_then(|new| {
            let command = Command::Reload(Box::new(on_one_arbiter(&new, self.calendar)));
            self.change(command).map(|_| new).map_err(|error| error.to_string())
        });
        let mut reload = Reload { at: self.now.as_secs_f64(), ..Reload::default() };
        match taken {
            Ok(new) => {
                reload.differences = differences(&self.settings, &new);
                self.reports.iter_mut().for_each(|all| all.configure(&new.scheduler, self.now));
                self.settings = new;
            }
            Err(reason) => reload.refused = Some(reason),
        }
        self.reloads.push(reload);
    }

    fn submit(&mut self, arrival: Arrival) {
        let request = arrival.request(&self.settings.catalog);
        let receipt = request.and_then(|request| self.send(request, &arrival.script));
        match receipt {
            Ok(receipt) if receipt.repeated.is_empty() => self.cluster.admit(arrival),
            // As on a server, an identical submission changes nothing.
            Ok(_) => {}
            Err(reason) => self.engine.reject(arrival.name, reason.to_string()),
        }
    }

    /// A merged gang that is refused is sent again as it was written, so that the reason speaks of a gang.
    fn send(&mut self, request: AppRequest, script: &Script) -> Result<Receipt, FieldError> {
        if let Some(task) = script.merged_task() {
            let merged = AppRequest { groups: vec![task.clone()], ..request.clone() };
            if let Ok(receipt) = self.change(Command::Submit(vec![merged])) {
                return Ok(receipt);
            }
        }
        self.change(Command::Submit(vec![request]))
    }

    fn add_tasks(&mut self, app: Arc<str>, first_in_script: TaskId, group: TaskGroup) {
        let (count, request) = (group.count, TaskRequest { app: app.clone(), first: None, group });
        match self.change(Command::AddTasks(vec![request])) {
            Ok(_) => self.cluster.app_mut(&app).add_tasks(first_in_script, count, self.now),
            Err(_) => self.cluster.refused_tasks += u64::from(count),
        }
    }

    pub(super) fn cancel_those_due(&mut self) {
        for app in self.cluster.take_cancellations(self.now) {
            self.note_activity();
            self.cancel(app);
        }
    }

    pub(super) fn requeue_those_due(&mut self) {
        for requeue in self.cluster.take_requeues(self.now) {
            self.note_activity();
            // The app may have been cancelled at this instant.
            drop(self.change(Command::Requeue(Box::new(requeue))));
        }
    }

    fn offer(&mut self, arrival: Arrival) {
        let name = arrival.name.clone();
        self.submit(arrival);
        self.settle();
        if let Some(AppReason { reason, .. }) = self.why_waiting([&name], 1).pop() {
            self.cluster.app_mut(&name).dropped = true;
            self.cancel(name.clone());
            self.engine.reject(name, reason);
        }
    }

    fn cancel(&mut self, app: Arc<str>) {
        // Capacity that frees at this instant must be free before anything is placed at it.
        let ends = Command::Report(self.cluster.prompt_ends(&app));
        // An app that was rejected, or ended long ago, has nothing to cancel.
        if self.engine.execute(Command::Cancel { app, managed: ManagedTasks::AwaitReport }).is_ok()
        {
            self.engine.execute(ends).expect("only running tasks are reported");
        }
    }
}
