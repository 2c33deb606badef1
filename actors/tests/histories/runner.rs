//! Runs one history against the engine, and checks every instant.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::Engine;
use allotter_actors::model::*;
use proptest::sample::Index;

use crate::crashes::Crashes;
use crate::eligibility::Seen;
use crate::history::{History, Input, Instant, Mode};
use crate::mirror::{Checked, Mirror, Request, Run, require};
use crate::promises::{self, Evicted};
use crate::queries::{UnderWay, check_slices};
use crate::terms::ChangeCounts;
use crate::{loans, order, past, trace};

/// A cluster that is left alone and is not at rest after this many instants is in a loop.
const INSTANTS_TO_REST_MAX: usize = 2000;

/// Tasks that never end spend each period's budgets, so there may always be one that has yet to renew.
const IDLE_RENEWALS_MAX: usize = 70;

/// Evictions have stopped once so many unrelated apps in a row have brought on none. They come further
/// apart than any delay.
const QUIET_ARRIVALS: usize = 3;
const ARRIVALS_MAX: usize = 100;
const ARRIVAL_GAP: Duration = Duration::from_secs(31);

const STEPS_TO_SETTLE_MAX: usize = 1000;

/// Timeouts double at each lapse, and the clock ends after 584 years. So a hold in the way of work that
/// could first run later than this may have no time left to lapse in.
const LAPSES_FIT_UNTIL: Duration = Duration::from_secs(50 * 365 * 24 * 3600);

#[derive(Default)]
pub struct Coverage {
    /// In order, as the app, the task and the node.
    pub placements: Vec<(String, u32, String)>,
    pub crashes: usize,
    pub eligibility: Seen,
    pub changes: ChangeCounts,
    pub under_rules: usize,
    pub evictions: usize,
    /// Those for a priority in another leaf.
    pub evictions_across_queues: usize,
    /// Placements of replicas whose node was checked.
    pub spread: usize,
    pub loans: usize,
    /// Placements on a node that has a maintenance window to come.
    pub before_windows: usize,
    pub exclusive: usize,
    pub evictions_for_exclusive: usize,
    pub promotions: usize,
    pub recalls: usize,
    /// Instants after which some request could not afford to start.
    pub waits_for_budgets: usize,
    /// Evictions for a single request, which can be checked for spare victims.
    pub lone_plans: usize,
    /// Steps whose round placed tasks while new ones were taken in.
    pub overlapped_arrivals: usize,
    /// Steps whose round placed tasks while others were released.
    pub overlapped_releases: usize,
    /// Those of them that began with a request in the same partition that could not start.
    pub overlapped_releases_with_backlog: usize,
}

#[derive(Clone, Copy)]
pub struct Setup {
    pub threads: usize,
    pub round_size: usize,
}

pub struct Runner<'a> {
    history: &'a History,
    tuning: Tuning,
    engine: Engine,
    mirror: Mirror,
    /// The number of apps that have been submitted.
    apps: usize,
    /// The number of the last decision in the log.
    logged: Seq,
    /// Which of the waiting apps is asked why it waits.
    explained: Option<Index>,
    queries: UnderWay,
    /// The apps that have evicted, and have had nothing placed since.
    owed: BTreeSet<Arc<str>>,
    /// The apps that could run when [`LAPSES_FIT_UNTIL`] had passed.
    in_time: Option<BTreeSet<Arc<str>>>,
    /// The apps that have been nominated, which start even if a budget has run out since.
    nominated: BTreeSet<Arc<str>>,
    coverage: Coverage,
    crashes: Option<Crashes>,
    traces: bool,
}

impl<'a> Runner<'a> {
    pub fn new(history: &'a History, Setup { threads, round_size }: Setup, traces: bool) -> Self {
        let tuning = Tuning { threads, round_size, ended_apps_kept: 8, ..Tuning::default() };
        let config = Config { tuning, ..history.config.clone() };
        let mut mirror = Mirror::default();
        mirror.past_use.configure(Arc::new(config.clone()));
        Self {
            history,
            tuning,
            crashes: history.features.crashes.then(|| Crashes::new(config.clone())),
            engine: Engine::new(config),
            mirror,
            nominated: BTreeSet::new(),
            apps: 0,
            logged: Seq::default(),
            explained: None,
            queries: UnderWay::default(),
            owed: BTreeSet::new(),
            in_time: None,
            coverage: Coverage::default(),
            traces,
        }
    }

    pub fn run(mut self) -> Checked<Coverage> {
        let outcome = self.run_instants().and_then(|()| self.run_until_empty());
        if self.traces {
            trace::print_final_state(&self.mirror);
        }
        self.coverage.changes = self.mirror.terms.counts;
        self.coverage.crashes = self.crashes.map_or(0, |crashes| crashes.count);
        self.coverage.eligibility = self.mirror.eligibility.seen;
        outcome.map(|()| self.coverage)
    }

    /// Gives the engine as the history leaves it, with the change to try on it.
    pub fn run_up_to_change(mut self) -> Checked<(Engine, Vec<Command>)> {
        self.run_instants()?;
        let change = self.commands(&self.history.change);
        Ok((self.engine, change))
    }

    fn run_instants(&mut self) -> Checked {
        self.take_events()?.into_iter().try_for_each(|event| self.mirror.apply(event))?;
        self.history.instants.iter().try_for_each(|instant| self.run_instant(instant))
    }

    fn run_instant(&mut self, instant: &Instant) -> Checked {
        let now = self.mirror.now + instant.gap;
        let samples = instant.samples.as_ref().map(|samples| samples.to_command(&self.mirror));
        let mut commands: Vec<_> =
            samples.into_iter().chain(self.commands(&instant.inputs)).collect();
        self.explained = Some(instant.explained);
        if let Some(crashes) = &mut self.crashes {
            crashes.condense_after = instant.condense_after;
        }
        // After a crash the commands are sent again, as a client that had no answer would.
        if let Some(steps) = instant.crash_after {
            self.crash(now, commands.clone(), steps)?;
        }
        for inputs in &instant.late_inputs {
            self.begin(now, commands);
            let events = self.step()?;
            self.check_events(vec![events])?;
            self.engine.audit().map_err(|fault| fault.to_string())?;
            commands = self.commands(inputs);
        }
        // What was certain may not be after the next commands.
        self.owed.clear();
        self.instant(now, commands)?;
        if instant.victims_leave_promptly {
            self.let_victims_leave()?;
        }
        Ok(())
    }

    fn run_until_empty(&mut self) -> Checked {
        self.owed.clear();
        if self.history.features.mode == Mode::Contended {
            self.outlast_evictions()?;
        }
        self.come_to_rest()?;
        while !self.mirror.running.is_empty() {
            self.instant(self.mirror.now, self.ends(|_| true))?;
            self.come_to_rest()?;
        }
        Ok(())
    }

    /// Evictions must stop although apps keep arriving and ending, each of which lets a request evict again.
    fn outlast_evictions(&mut self) -> Checked {
        let mut quiet = 0;
        for number in 0..ARRIVALS_MAX {
            let (evictions, name) =
                (self.coverage.evictions, Arc::<str>::from(format!("unrelated{number}")));
            let owner = Arc::new(Identity { user: "unrelated".into(), groups: Vec::new() });
            let tasks = vec![TaskGroup::new(1, Resources::ZERO)];
            let queue = Some(QueuePath::new(["root.b", "root.c"][number % 2]));
            let request = AppRequest { queue, ..AppRequest::new(name.clone(), owner, tasks) };
            self.owed.clear();
            self.instant(self.mirror.now + ARRIVAL_GAP, vec![Command::Submit(vec![request])])?;
            self.let_victims_leave()?;
            self.owed.clear();
            self.instant(
                self.mirror.now,
                vec![Command::Cancel { app: name, managed: ManagedTasks::ReleaseNow }],
            )?;
            self.let_victims_leave()?;
            quiet = if self.coverage.evictions == evictions { quiet + 1 } else { 0 };
            if quiet == QUIET_ARRIVALS {
                return Ok(());
            }
        }
        Err("evictions go on for as long as apps arrive".into())
    }

    fn commands(&mut self, inputs: &[Input]) -> Vec<Command> {
        let commands =
            inputs.iter().filter_map(|input| input.to_command(&self.mirror, &mut self.apps));
        let mut commands: Vec<_> = commands.collect();
        for command in &mut commands {
            if let Command::Reload(config) = command {
                config.tuning = self.tuning;
            }
        }
        commands
    }

    /// Stores so many steps, and loses the next.
    fn crash(&mut self, now: Time, commands: Vec<Command>, steps: usize) -> Checked {
        let loses_a_reload =
            steps == 0 && commands.iter().any(|one| matches!(one, Command::Reload(_)));
        self.begin(now, commands);
        for _ in 0..steps {
            let events = self.step()?;
            let round = events.iter().position(begins_round);
            for (position, event) in events.into_iter().enumerate() {
                if Some(position) == round {
                    self.mirror.refresh_eligibility()?;
                }
                self.mirror.apply(event)?;
            }
            self.mirror.refresh_eligibility()?;
        }
        self.engine.step();
        if self.traces {
            println!("crash");
        }
        self.queries = UnderWay::default();
        self.engine =
            self.crashes.as_mut().expect("the history has crashes").restart(&self.mirror)?;
        self.mirror.eligibility.restart();
        self.mirror.refresh_eligibility()?;
        if loses_a_reload {
            self.mirror.past_use.take_over(&mut self.engine);
        }
        self.engine.audit().map_err(|fault| format!("after a restart, {fault}"))
    }

    fn begin(&mut self, now: Time, commands: Vec<Command>) {
        self.engine.advance(now);
        self.mirror.advance(now);
        self.mirror.broken.clear();
        for command in commands {
            // Some are refused on purpose. The mirror notices if those change anything.
            let taken = self.engine.execute(command.clone()).is_ok();
            if let (true, Command::Reload(config), Some(crashes)) =
                (taken, command, &mut self.crashes)
            {
                crashes.config = *config;
            }
        }
    }

    /// A round that overlaps its step's input must decide as if it had come before that input. So
    /// its placements are put first, wherever the log has them.
    fn step(&mut self) -> Checked<Vec<Event>> {
        let overlaps = self.engine.next_round_overlaps();
        // These clusters are so small that few steps would otherwise use a second thread.
        if self.tuning.threads > 1 && !self.logged.0.is_multiple_of(4) {
            self.engine.step_on_all_threads();
        } else {
            self.engine.step();
        }
        self.queries.resume(&mut self.engine)?;
        if self.history.features.mode == Mode::Contended || self.history.features.lends {
            self.nominated.extend(self.engine.nominated_tasks().into_iter().map(|task| task.app));
        }
        if self.traces {
            println!("step{}", if overlaps { ", with a round beside its input" } else { "" });
        }
        let mut events = self.take_events()?;
        if overlaps {
            events.sort_by_key(|event| placement(event).is_none());
            self.count_overlap(&events);
        }
        Ok(events)
    }

    fn count_overlap(&mut self, events: &[Event]) {
        let Some(placed) = events.first().and_then(placement) else { return };
        let partition = &placed.node.partition;
        let is_arrival = |event: &Event| matches!(event, Event::TasksAdded { .. });
        let is_release = |event: &Event| {
            matches!(event, Event::Decision(Decision { kind: DecisionKind::Released { allocation, .. }, .. })
                if allocation.node.partition == *partition)
        };
        self.coverage.overlapped_arrivals += usize::from(events.iter().any(is_arrival));
        if events.iter().any(is_release) {
            let (cluster, requests) = (self.mirror.cluster(), self.mirror.requests());
            let mut own =
                requests.iter().filter(|request| request.app.request.partition == *partition);
            self.coverage.overlapped_releases += 1;
            self.coverage.overlapped_releases_with_backlog +=
                usize::from(own.any(|request| !cluster.may_start(request)));
        }
    }

    fn take_events(&mut self) -> Checked<Vec<Event>> {
        let events = self.engine.take_events();
        if let Some(crashes) = &mut self.crashes {
            crashes.store(&events);
        }
        for event in &events {
            if self.traces {
                trace::print_event(event);
            }
            if let Event::Decision(decision) = event {
                require(decision.seq.0 == self.logged.0 + 1, "a gap in the log")?;
                self.logged = decision.seq;
            }
        }
        Ok(events)
    }

    fn let_victims_leave(&mut self) -> Checked {
        let owed = std::mem::take(&mut self.owed);
        let before = self.coverage.placements.len();
        self.instant(self.mirror.now, self.ends(|run| run.stopping))?;
        let placed = &self.coverage.placements[before..];
        // Its gang may break meanwhile, which takes its request out of the queue.
        let excused = |app: &str| self.mirror.broken.contains(app);
        let stranded = owed
            .iter()
            .find(|&app| !excused(app) && placed.iter().all(|(name, ..)| **name != **app));
        stranded.map_or(Ok(()), |app| Err(format!("{app} evicted and then did not start")))
    }

    /// With no arrival and no end but those that the scheduler asks for.
    fn come_to_rest(&mut self) -> Checked {
        let mut idle_renewals = 0;
        for _ in 0..INSTANTS_TO_REST_MAX {
            if self.mirror.running.values().any(|run| run.stopping) {
                self.let_victims_leave()?;
            } else if self.engine.is_idle() {
                return self.require_nothing_could_run();
            } else {
                if self.mirror.now > Time::ZERO + LAPSES_FIT_UNTIL && self.in_time.is_none() {
                    self.in_time = Some(self.could_run().into_iter().collect());
                }
                let alarm = self.engine.next_alarm().ok_or("busy, with no alarm")?;
                let logged = self.logged;
                self.instant(alarm, Vec::new())?;
                let is_midnight =
                    self.history.config.calendar.period_at(Period::Day, alarm).0 == alarm;
                idle_renewals = if self.logged == logged {
                    idle_renewals + usize::from(is_midnight)
                } else {
                    0
                };
                if idle_renewals > IDLE_RENEWALS_MAX {
                    return Ok(());
                }
            }
        }
        Err("evictions or alarms never stop".into())
    }

    fn ends(&self, which: impl Fn(&Run) -> bool) -> Vec<Command> {
        let runs = self.mirror.running.values().filter(|run| which(run));
        vec![Command::Report(runs.map(|run| run.end(Outcome::Finished)).collect())]
    }

    fn instant(&mut self, now: Time, commands: Vec<Command>) -> Checked {
        self.begin(now, commands);
        let overlaps = self.engine.next_round_overlaps();
        let mut steps = vec![self.step()?];
        if overlaps {
            // That round did not see the commands, so the promises are checked from the next one on.
            self.check_events(std::mem::take(&mut steps))?;
        }
        for _ in 1..STEPS_TO_SETTLE_MAX {
            if !self.engine.has_work() {
                break;
            }
            // A start may have made another app eligible, which the rounds so far did not see.
            if steps.iter().flatten().any(|event| matches!(event, Event::Dependency { .. })) {
                self.check_events(std::mem::take(&mut steps))?;
            }
            steps.push(self.step()?);
        }
        self.check_events(steps)?;
        require(!self.engine.has_work(), "an instant never settles")?;
        self.check_settled()
    }

    /// Checks the steps that followed one batch of input.
    fn check_events(&mut self, steps: Vec<Vec<Event>>) -> Checked {
        let mut due = VecDeque::new();
        let mut evicted = Vec::new();
        // The cluster as the first round found it.
        let mut before = None;
        let (mut is_first_step, mut round_has_begun) = (true, false);
        for (position, event) in steps.into_iter().flat_map(|step| step.into_iter().enumerate()) {
            if position == 0 {
                self.mirror.promoted.clear();
                round_has_begun = false;
                if !std::mem::take(&mut is_first_step) {
                    self.mirror.refresh_eligibility()?;
                }
            }
            if begins_round(&event) && !std::mem::replace(&mut round_has_begun, true) {
                self.mirror.refresh_eligibility()?;
            }
            if let Event::Decision(decision) = &event {
                let victim = Evicted::of(decision, &self.mirror);
                let is_pick =
                    matches!(decision.kind, DecisionKind::Placed(_) | DecisionKind::Promoted(_));
                if victim.is_some() || is_pick {
                    before.get_or_insert_with(|| self.mirror.clone());
                }
                if let DecisionKind::Placed(task) = &decision.kind
                    && !self.nominated.contains(task.app.name())
                {
                    past::check_spending(&self.mirror, task)?;
                }
                self.owed.extend(victim.iter().map(|victim| victim.beneficiary().clone()));
                evicted.extend(victim);
                match &decision.kind {
                    DecisionKind::Placed(lent) if lent.is_opportunistic() => {
                        self.coverage.loans += 1
                    }
                    DecisionKind::Placed(placed) => self.note_placement(placed, &mut due)?,
                    DecisionKind::Promoted(_) => self.coverage.promotions += 1,
                    DecisionKind::Stopping { eviction: Some(reason), .. } => {
                        if let Eviction::Recalled { app } = &**reason {
                            self.owed.insert(app.clone());
                            self.coverage.recalls += 1;
                        }
                    }
                    _ => {}
                }
            }
            self.mirror.apply(event)?;
        }
        self.mirror.refresh_eligibility()?;
        self.owed.retain(|app| !self.mirror.broken.contains(app));
        if let Some(before) = before {
            self.coverage.evictions += evicted.len();
            let exclusive =
                before.requests().into_iter().filter(|request| request.app.request.exclusive);
            let exclusive: BTreeSet<_> =
                exclusive.map(|request| request.app.name().clone()).collect();
            self.coverage.evictions_for_exclusive +=
                evicted.iter().filter(|victim| exclusive.contains(victim.beneficiary())).count();
            self.coverage.evictions_across_queues += evicted
                .iter()
                .filter(|victim| victim.is_outranked_from_another_leaf(&before))
                .count();
            let nominated = self.engine.nominated_tasks();
            self.coverage.lone_plans +=
                usize::from(promises::check(&before, &self.mirror, &evicted, &nominated)?);
        }
        Ok(())
    }

    /// `due` is what is left of the request whose turn it is.
    fn note_placement(
        &mut self,
        placed: &Allocation,
        due: &mut VecDeque<(AppId, TaskId)>,
    ) -> Checked {
        let (app, node) = (placed.app.name(), placed.node.name.to_string());
        self.coverage.placements.push((app.to_string(), placed.task.0, node));
        self.owed.remove(app);
        self.coverage.exclusive += usize::from(placed.app.request.exclusive);
        self.coverage.before_windows +=
            usize::from(self.mirror.nodes[&placed.node.name].has_window_in(self.mirror.now, None));
        self.coverage.under_rules += usize::from(placed.shape.affinity_terms.is_some());
        // A request that recalls loans starts later than its turn.
        if self.history.features.mode == Mode::Contended || self.history.features.lends {
            return Ok(());
        }
        let settled_for_less =
            !placed.app.request.gang && self.mirror.cluster().has_better_place_for(placed);
        require(!settled_for_less, "an earlier tier had capacity")?;
        if let Some(is_crowded) = self.mirror.cluster().has_less_crowded_place_for(placed) {
            require(!is_crowded, "a replica could have had a less crowded node")?;
            self.coverage.spread += 1;
        }
        let own = |&(app, _): &(AppId, TaskId)| app == placed.app.id;
        if !due.iter().any(own) {
            let next = order::next_request(&self.mirror, &placed.node.partition);
            due.extend(next.iter().flat_map(|next| next.tasks.iter().map(|t| (next.app.id, t.0))));
        }
        match due.pop_front() {
            Some(next) if next == (placed.app.id, placed.task) => Ok(()),
            next => Err(format!("{app}/{} was placed out of turn, before {next:?}", placed.task.0)),
        }
    }

    fn check_settled(&mut self) -> Checked {
        self.engine.audit().map_err(|fault| fault.to_string())?;
        self.mirror.check_gangs_and_time_limits()?;
        self.mirror.past_use.check(&mut self.engine)?;
        let requests = self.mirror.requests();
        self.coverage.waits_for_budgets +=
            usize::from(requests.iter().any(|request| !past::affords(&self.mirror, request, true)));
        let recalling =
            self.history.features.lends && self.mirror.running.values().any(|run| run.stopping);
        if self.history.features.mode == Mode::FairOrder && !recalling {
            self.require_nothing_could_run()?;
        }
        self.check_withheld(&requests)?;
        let mut waiting: Vec<_> =
            requests.iter().map(|request| request.app.name().clone()).collect();
        waiting.dedup();
        require(self.engine.blockers(&waiting).iter().all(Option::is_some), "waits for no reason")?;
        let Some(which) = self.explained.filter(|_| !waiting.is_empty()) else { return Ok(()) };
        let app = which.get(&waiting);
        let why = self.engine.explain(app).filter(|why| !why.blockers.is_empty());
        let why = why.ok_or("a wait was not explained")?;
        let request = requests.iter().find(|request| request.app.name() == app);
        self.mirror.eligibility.check_wait(request.expect("the app waits").app.id, &why)?;
        // Small slices are slow, so only some instants have them.
        if !self.logged.0.is_multiple_of(3) {
            return Ok(());
        }
        self.queries.begin(&mut self.engine, app, &waiting, self.logged.0 as usize % 16);
        check_slices(&mut self.engine, app)
    }

    /// An app that has waiting tasks and no request gives the right reason, and has booked no node.
    fn check_withheld(&mut self, requests: &[Request]) -> Checked {
        if !self.history.features.withholds {
            return Ok(());
        }
        self.mirror.eligibility.check_broken_have_ended()?;
        let is_withheld = |app: &&Arc<App>| {
            self.mirror.waiting_of(app).next().is_some()
                && requests.iter().all(|request| request.app.id != app.id)
        };
        let apps: Vec<_> =
            self.mirror.eligibility.live_apps().filter(is_withheld).cloned().collect();
        let names: Vec<_> = apps.iter().map(|app| app.name().clone()).collect();
        let nominated = self.engine.nominated_tasks();
        require(nominated.iter().all(|task| !names.contains(&task.app)), "withheld work evicts")?;
        for (app, blocker) in apps.iter().zip(self.engine.blockers(&names)) {
            let running = self.mirror.runs_of(app).count();
            // A gang that has failed keeps its waiting tasks in the mirror until it ends.
            if blocker.is_some() || !app.request.gang {
                self.mirror.eligibility.check_blocker(app, running, &blocker)?;
            }
        }
        Ok(())
    }

    fn could_run(&self) -> Vec<Arc<str>> {
        let requests = self.mirror.requests();
        let idle = requests.iter().filter(|request| loans::may_start(&self.mirror, request));
        let apps = idle.map(|request| &*request.app).chain(loans::promotable(&self.mirror));
        apps.map(|app| app.name().clone()).collect()
    }

    fn require_nothing_could_run(&mut self) -> Checked {
        let had_time = |app: &Arc<str>| self.in_time.as_ref().is_none_or(|apps| apps.contains(app));
        let Some(name) = self.could_run().into_iter().find(had_time) else { return Ok(()) };
        Err(format!("{name} could run: {:?}", self.engine.explain(&name)))
    }
}

/// Whether only a round gives such an event.
fn begins_round(event: &Event) -> bool {
    let Event::Decision(Decision { kind, .. }) = event else { return false };
    match kind {
        DecisionKind::Placed(_) | DecisionKind::Promoted(_) => true,
        DecisionKind::Stopping { eviction: Some(reason), .. } => {
            !matches!(**reason, Eviction::GangBroken { .. } | Eviction::Pressure { .. })
        }
        _ => false,
    }
}

fn placement(event: &Event) -> Option<&Allocation> {
    match event {
        Event::Decision(Decision { kind: DecisionKind::Placed(task), .. }) => Some(task),
        _ => None,
    }
}
