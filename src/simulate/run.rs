//! The simulation's loop: move the clock to the next instant, apply all that happens then, let the
//! scheduler settle, and judge what is expected.

use std::sync::Arc;
use std::time::Duration;

use allotter_actors::Engine;
use allotter_actors::model::{
    Command, Config, Decision, DecisionKind, Event, ManagedTasks, Receipt, Time,
};

use super::cluster::Cluster;
use super::disk::Disk;
use super::expect::{Expectation, Miss};
use super::plan::{Action, Arrival, Plan};
use super::reports::Reports;
use super::summary::{AppReason, Reload, Summary};
use crate::spec::{Catalog, Document, FieldError, Settings, Within, differences, wording};

/// A missed expectation explains this many of its waiting apps.
const EXPLAINED_APPS_MAX: usize = 5;
/// The summary explains this many of the apps that still wait.
const LISTED_APPS_MAX: usize = 20;

const OUR_FAULT: &str = "this is a fault in Allotter, not in the file";

/// Whether to keep the decisions, which are most of a long run's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Log {
    Keep,
    Discard,
}

#[derive(Debug)]
pub struct Outcome {
    pub catalog: Catalog,
    pub summary: Summary,
    pub decisions: Vec<Decision>,
    /// Missed expectations and failed audits.
    pub failures: Vec<FieldError>,
}

/// `stepped` is called after each of the plan's steps.
pub fn run(plan: Plan, log: Log, mut stepped: impl FnMut()) -> Result<Outcome, FieldError> {
    let restarts = plan.steps.iter().any(|step| matches!(step.action, Action::Restart));
    let reports = plan.lends().then(|| Reports::new(&plan.settings.scheduler));
    let mut steps = plan.steps.into_iter().peekable();
    let mut expectations = plan.expectations.iter().peekable();
    let last = plan.expectations.last().map_or(Time::NEVER, |expectation| expectation.at);
    let mut simulation = Simulation::new(plan.settings, log, restarts.then(Disk::default), reports);
    simulation.change(Command::AddNodes(plan.nodes)).within("nodes")?;
    loop {
        let planned = [steps.peek().map(|step| step.at), expectations.peek().map(|next| next.at)];
        let next = simulation.next_instant(planned.into_iter().flatten().min());
        let Some(now) = next.filter(|&next| next <= last) else { break };
        simulation.advance(now);
        while let Some(step) = steps.next_if(|step| step.at == now) {
            simulation.act(step.action)?;
            stepped();
        }
        simulation.report_use();
        simulation.settle();
        simulation.restart_if_due()?;
        while let Some(expectation) = expectations.next_if(|next| next.at == now) {
            simulation.judge(expectation);
        }
    }
    Ok(simulation.finish())
}

/// Only on one arbiter does a run repeat exactly.
fn on_one_arbiter(settings: &Settings) -> Config {
    let mut config = settings.scheduler.clone();
    config.tuning.threads = 1;
    config
}

struct Simulation {
    engine: Engine,
    /// Kept only if the plan has a restart.
    disk: Option<Disk>,
    restart_due: bool,
    /// Made only if a task may be opportunistic.
    reports: Option<Reports>,
    /// Those in force.
    settings: Settings,
    cluster: Cluster,
    now: Time,
    /// When something last happened. Alarms that change nothing may ring long after it.
    end: Time,
    reloads: Vec<Reload>,
    log: Log,
    decisions: Vec<Decision>,
    failures: Vec<FieldError>,
    expectations_met: u64,
    expectations_missed: u64,
}

impl Simulation {
    fn new(settings: Settings, log: Log, disk: Option<Disk>, reports: Option<Reports>) -> Self {
        Self {
            engine: Engine::new(on_one_arbiter(&settings)),
            disk,
            restart_due: false,
            reports,
            settings,
            cluster: Cluster::default(),
            now: Time::ZERO,
            end: Time::ZERO,
            reloads: Vec::new(),
            log,
            decisions: Vec::new(),
            failures: Vec::new(),
            expectations_met: 0,
            expectations_missed: 0,
        }
    }

    /// `None` when nothing more can happen.
    fn next_instant(&self, planned: Option<Time>) -> Option<Time> {
        let outside = planned.into_iter().chain(self.cluster.next_end()).min();
        let report = |other| self.reports.as_ref().and_then(|reports| reports.next(other));
        let goes_on = outside.is_some() || !self.engine.is_idle() || report(None).is_some();
        let other = outside.into_iter().chain(self.engine.next_alarm().filter(|_| goes_on)).min();
        other.into_iter().chain(report(other)).min()
    }

    fn tell_reports(&mut self, note: fn(&mut Reports, Time)) {
        self.reports.iter_mut().for_each(|reports| note(reports, self.now));
    }

    fn report_use(&mut self) {
        if self.reports.as_mut().is_some_and(|reports| reports.take_due(self.now)) {
            for measurement in self.cluster.measurements() {
                // It is refused if the node was removed at this instant.
                let _ = self.engine.execute(Command::Measure(vec![measurement]));
            }
        }
    }

    /// Call it before the cluster changes.
    fn note_activity(&mut self) {
        if self.end < self.now {
            self.cluster.usage.hold(self.now.since(self.end));
            self.end = self.now;
        }
    }

    /// Tasks that end at an instant do so before its steps.
    fn advance(&mut self, now: Time) {
        self.now = now;
        self.engine.advance(now);
        self.report_ends();
    }

    fn report_ends(&mut self) -> bool {
        let ends = self.cluster.take_ends(self.now);
        let any = !ends.is_empty();
        if any {
            self.engine.execute(Command::Report(ends)).expect("only running tasks are reported");
        }
        any
    }

    /// Goes on while tasks end in no time.
    fn settle(&mut self) {
        loop {
            self.engine.settle();
            let events = self.engine.take_events();
            if let Some(disk) = &mut self.disk {
                disk.commit(&events, &self.settings.catalog);
            }
            for event in events {
                if let Event::Decision(Decision { kind, .. }) = &event {
                    self.note_activity();
                    self.tell_reports(match kind {
                        DecisionKind::Placed(_) => Reports::note_start,
                        _ => Reports::note_change,
                    });
                }
                self.cluster.apply(&event);
                if let (Event::Decision(decision), Log::Keep) = (event, self.log) {
                    self.decisions.push(decision);
                }
            }
            if !self.report_ends() {
                return;
            }
        }
    }

    fn act(&mut self, action: Action) -> Result<(), FieldError> {
        self.note_activity();
        self.tell_reports(Reports::note_change);
        match action {
            Action::Change { change, path } => {
                let command = change.command(&self.settings.catalog);
                command.and_then(|command| self.change(command)).within(path)?;
            }
            Action::Reload(text) => self.reload(&text),
            Action::Submit(arrival) => self.submit(arrival),
            Action::Offer(arrival) => self.offer(arrival),
            Action::Cancel(app) => self.cancel(app),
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
    fn restart_if_due(&mut self) -> Result<(), FieldError> {
        let due = std::mem::take(&mut self.restart_due);
        let clock = self.clock();
        let Some(disk) = self.disk.as_mut().filter(|_| due) else { return Ok(()) };
        let failed = |error: &dyn std::error::Error| {
            FieldError::new(format!("at {clock}, the restart failed: {error}")).with_help(OUR_FAULT)
        };
        let records = disk.read_back(&self.settings.catalog).map_err(|error| failed(&error))?;
        let recovered = Engine::recover(on_one_arbiter(&self.settings), records, self.now);
        (self.engine, _) = recovered.map_err(|error| failed(&error))?;
        self.settle();
        self.audit();
        Ok(())
    }

    fn change(&mut self, command: Command) -> Result<Receipt, FieldError> {
        let answer = self.engine.execute(command);
        answer.map_err(|refusal| wording::refusal(&refusal, &self.settings.catalog))
    }

    fn reload(&mut self, text: &str) {
        let read = self.settings.successor(&Document::new("reload", text));
        let taken = read.map_err(|report| report.to_string()).and_then(|new| {
            let command = Command::Reload(Box::new(new.scheduler.clone()));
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
        let receipt = request.and_then(|request| self.change(Command::Submit(vec![request])));
        match receipt {
            Ok(receipt) if receipt.repeated.is_empty() => self.cluster.admit(arrival),
            // As on a server, an identical submission changes nothing.
            Ok(_) => {}
            Err(reason) => self.engine.reject(arrival.name, reason.to_string()),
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
        // Room that frees at this instant must be free before anything is placed at it.
        let ends = Command::Report(self.cluster.prompt_ends(&app));
        // An app that was rejected, or ended long ago, has nothing to cancel.
        if self.engine.execute(Command::Cancel { app, managed: ManagedTasks::AwaitReport }).is_ok()
        {
            self.engine.execute(ends).expect("only running tasks are reported");
        }
    }

    fn judge(&mut self, expectation: &Expectation) {
        self.note_activity();
        let misses = expectation.misses(&self.cluster, &self.settings.catalog);
        self.expectations_met += u64::from(misses.is_empty());
        self.expectations_missed += u64::from(!misses.is_empty());
        for Miss { path, message, apps } in misses {
            let message = format!("at {}, {message}", self.clock());
            let help = self.explain(&apps);
            let error = FieldError { help, ..FieldError::new(message) };
            self.failures.push(error.within(path).within(&expectation.path));
        }
        self.audit();
    }

    /// Why the first few of these apps wait, or were rejected.
    fn explain(&mut self, apps: &[Arc<str>]) -> Option<String> {
        let waits = self.why_waiting(apps, EXPLAINED_APPS_MAX);
        let waits = waits.iter().map(|wait| format!("`{}` waits: {}", wait.app, wait.reason));
        let rejections = (self.cluster.rejections.iter())
            .filter(|(app, _)| apps.binary_search(app).is_ok())
            .map(|(app, reason)| format!("{} was rejected: {reason}", wording::quoted(app)));
        let lines: Vec<_> = waits.chain(rejections.take(EXPLAINED_APPS_MAX)).collect();
        (!lines.is_empty()).then(|| lines.join("\n"))
    }

    /// The first `count` of these apps that wait.
    fn why_waiting<'a>(
        &mut self,
        apps: impl IntoIterator<Item = &'a Arc<str>>,
        count: usize,
    ) -> Vec<AppReason> {
        let waits = |name: &&Arc<str>| self.cluster.app(name).is_some_and(|app| app.waiting() > 0);
        let names: Vec<_> = apps.into_iter().filter(waits).take(count).cloned().collect();
        // One question for each app, because an answer about many leaves out the census of nodes.
        let explain = |app: Arc<str>| {
            let blocker = self.engine.blockers(std::slice::from_ref(&app)).pop().flatten();
            let reason = blocker.map(|blocker| wording::blocker(&blocker, &self.settings.catalog));
            AppReason { app, reason: reason.unwrap_or_else(|| "its turn has not come".into()) }
        };
        names.into_iter().map(explain).collect()
    }

    fn audit(&mut self) {
        if let Err(fault) = self.engine.audit() {
            let error = FieldError::new(format!("at {}, the audit failed: {fault}", self.clock()));
            self.failures.push(error.with_help(OUR_FAULT));
        }
    }

    fn finish(mut self) -> Outcome {
        self.audit();
        self.cluster.usage.hold(Duration::ZERO);
        let accepted = self.cluster.apps.iter().filter_map(|app| app.accepted.as_ref());
        let names: Vec<_> = accepted.map(|app| app.name().clone()).collect();
        let mut summary =
            Summary::new(&self.cluster, &self.settings.catalog, self.end, LISTED_APPS_MAX);
        summary.waiting = self.why_waiting(&names, LISTED_APPS_MAX);
        summary.reloads = self.reloads;
        summary.expectations.met = self.expectations_met;
        summary.expectations.missed = self.expectations_missed;
        summary.failures = self.failures.iter().map(FieldError::to_string).collect();
        Outcome {
            catalog: self.settings.catalog,
            summary,
            decisions: self.decisions,
            failures: self.failures,
        }
    }

    fn clock(&self) -> humantime::FormattedDuration {
        humantime::format_duration(self.now.since(Time::ZERO))
    }
}
