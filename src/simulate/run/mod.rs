//! The simulation's loop: move the clock to the next instant, apply all that happens then, let the
//! scheduler settle, and judge what is expected.

mod act;
mod judge;
mod past;
mod progress;
mod submissions;

use std::time::Duration;

use allotter_actors::Engine;
use allotter_actors::model::{Calendar, Command, Config, Decision, DecisionKind, Event, Time};

use self::progress::Progress;
use super::cluster::Cluster;
use super::disk::Disk;
use super::history::History;
use super::plan::{Action, Plan, Step};
use super::reports::Reports;
use super::summary::{AppReason, Reload, Summary};
use crate::spec::{Catalog, FieldError, Settings, Within};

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
    pub(super) log: Log,
    pub decisions: Vec<Decision>,
    /// Missed expectations and failed audits.
    pub failures: Vec<FieldError>,
    /// Empty unless it comes from [`run_with_history`].
    pub(super) history: History,
}

/// `show` is often told the share of the run that is done, which rises to 1.
pub fn run(plan: Plan, log: Log, show: impl FnMut(f64)) -> Result<Outcome, FieldError> {
    play(plan, log, None, show)
}

/// As [`run`], and gathers what a page draws.
pub fn run_with_history(
    plan: Plan,
    log: Log,
    show: impl FnMut(f64),
) -> Result<Outcome, FieldError> {
    play(plan, log, Some(History::default()), show)
}

fn play(
    plan: Plan,
    log: Log,
    history: Option<History>,
    mut show: impl FnMut(f64),
) -> Result<Outcome, FieldError> {
    let restarts = plan.steps.iter().any(|step| matches!(step.action, Action::Restart));
    let range = plan.past.as_ref().map(|past| past.range.clone());
    let start = range.as_ref().map_or(Time::ZERO, |range| range.start);
    let reports = plan.lends().then(|| Reports::new(&plan.settings.scheduler, start));
    let mut progress = Progress::new(&plan);
    let mut steps = plan.steps.into_iter().peekable();
    let mut expectations = plan.expectations.iter().peekable();
    let last = plan.expectations.last().map_or(Time::NEVER, |expectation| expectation.at);
    let mut simulation =
        Simulation::new(plan.settings, plan.calendar, log, restarts.then(Disk::default), reports);
    simulation.history = history;
    simulation.change(Command::AddNodes(plan.nodes)).within("nodes")?;
    let is_scheduled = plan.past.map_or(Ok(true), |past| simulation.take_up(past))?;
    let is_in_range = |at: &Time| range.as_ref().is_none_or(|range| *at < range.end);
    loop {
        let planned = [steps.peek().map(|step| step.at), expectations.peek().map(|next| next.at)];
        let next = simulation.next_instant(planned.into_iter().flatten().min());
        let Some(now) = next.filter(|&next| is_scheduled && next <= last).filter(is_in_range)
        else {
            break;
        };
        simulation.advance(now);
        let (mut together, mut afterwards) = (Vec::new(), Vec::new());
        while let Some(Step { action, .. }) = steps.next_if(|step| step.at == now) {
            match action {
                _ if together.is_empty() && !simulation.looks_ahead(&action) => {
                    simulation.act(action)?
                }
                Action::Submit(arrival) => together.push(arrival),
                _ => afterwards.push(action),
            }
            progress.note_step();
            show(progress.share(&simulation.cluster, now));
        }
        if !together.is_empty() {
            simulation.submit_together(together);
            afterwards.into_iter().try_for_each(|action| simulation.act(action))?;
        }
        simulation.requeue_those_due();
        simulation.cancel_those_due();
        simulation.report_use();
        simulation.settle();
        simulation.restart_if_due()?;
        while let Some(expectation) = expectations.next_if(|next| next.at == now) {
            simulation.judge(expectation);
        }
        show(progress.share(&simulation.cluster, now));
    }
    if let Some(range) = range {
        simulation.now = range.end;
        simulation.note_activity();
    }
    show(1.0);
    Ok(simulation.finish(is_scheduled))
}

/// Only on one arbiter does a run repeat exactly.
fn on_one_arbiter(settings: &Settings, calendar: Calendar) -> Config {
    let mut config = Config { calendar, ..settings.scheduler.clone() };
    config.tuning.threads = 1;
    config
}

struct Simulation {
    engine: Engine,
    /// Kept only if the plan has a restart.
    disk: Option<Disk>,
    restart_due: bool,
    /// The scheduler has taken up a history, and has yet to have its first instant.
    is_unsettled: bool,
    /// Made only if a task may be opportunistic.
    reports: Option<Reports>,
    /// The settings in force.
    settings: Settings,
    calendar: Calendar,
    cluster: Cluster,
    history: Option<History>,
    /// The figures count time from here.
    start: Time,
    now: Time,
    /// When something last happened. Timers that change nothing may fire long after it.
    end: Time,
    reloads: Vec<Reload>,
    refused_changes: Vec<AppReason>,
    log: Log,
    decisions: Vec<Decision>,
    failures: Vec<FieldError>,
    expectations_met: u64,
    expectations_missed: u64,
}

impl Simulation {
    fn new(
        settings: Settings,
        calendar: Calendar,
        log: Log,
        disk: Option<Disk>,
        reports: Option<Reports>,
    ) -> Self {
        Self {
            engine: Engine::new(on_one_arbiter(&settings, calendar)),
            disk,
            restart_due: false,
            is_unsettled: false,
            reports,
            settings,
            calendar,
            cluster: Cluster::default(),
            history: None,
            start: Time::ZERO,
            now: Time::ZERO,
            end: Time::ZERO,
            reloads: Vec::new(),
            refused_changes: Vec::new(),
            log,
            decisions: Vec::new(),
            failures: Vec::new(),
            expectations_met: 0,
            expectations_missed: 0,
        }
    }

    /// `None` when nothing more can happen.
    fn next_instant(&self, planned: Option<Time>) -> Option<Time> {
        if self.is_unsettled {
            return Some(self.now);
        }
        let outside = planned.into_iter().chain(self.cluster.next_end()).min();
        let report = |other| self.reports.as_ref().and_then(|reports| reports.next(other));
        let goes_on = outside.is_some() || !self.engine.is_idle() || report(None).is_some();
        let other = outside.into_iter().chain(self.engine.next_alarm().filter(|_| goes_on)).min();
        other.into_iter().chain(report(other)).min().map(|next| next.max(self.now))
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
        (self.now, self.is_unsettled) = (now, false);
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
                self.observe(event);
            }
            if !self.report_ends() {
                return;
            }
        }
    }

    fn observe(&mut self, event: Event) {
        self.cluster.apply(&event);
        let length = self.length();
        if let Some(history) = &mut self.history {
            history.note(&event, &self.cluster, length);
        }
        if let (Event::Decision(decision), Log::Keep) = (event, self.log)
            && decision.at >= self.start
        {
            self.decisions.push(decision);
        }
    }

    /// The time from the start until something last happened.
    fn length(&self) -> Time {
        Time::ZERO + self.end.since(self.start)
    }

    /// Only a scheduler that has had the apps can say why they wait.
    fn finish(mut self, is_scheduled: bool) -> Outcome {
        let length = self.length();
        self.audit();
        self.cluster.usage.hold(Duration::ZERO);
        let accepted = self.cluster.apps.iter().filter_map(|app| app.accepted.as_ref());
        let names: Vec<_> = accepted.map(|app| app.name().clone()).collect();
        let mut summary =
            Summary::new(&self.cluster, &self.settings.catalog, length, LISTED_APPS_MAX);
        if is_scheduled {
            summary.waiting = self.why_waiting(&names, LISTED_APPS_MAX);
        }
        summary.reloads = self.reloads;
        summary.refused_changes = self.refused_changes;
        summary.expectations.met = self.expectations_met;
        summary.expectations.missed = self.expectations_missed;
        summary.failures = self.failures.iter().map(FieldError::to_string).collect();
        Outcome {
            catalog: self.settings.catalog,
            summary,
            log: self.log,
            decisions: self.decisions,
            failures: self.failures,
            history: self.history.map(|history| history.ended(length)).unwrap_or_default(),
        }
    }

    fn clock(&self) -> humantime::FormattedDuration {
        humantime::format_duration(self.now.since(Time::ZERO))
    }
}
