//! Plays one history against the engine, and checks every instant.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::Engine;
use allotter_actors::model::*;

use crate::crashes::Crashes;
use crate::history::{History, Mode};
use crate::mirror::{Checked, Mirror, Run, require};
use crate::promises::{self, Evicted};
use crate::{loans, order, trace};

const INSTANTS: usize = 40;

/// A cluster that is left alone and is not at rest after this many instants is in a loop.
const INSTANTS_TO_REST_MAX: usize = 2000;

const STEPS_TO_SETTLE_MAX: usize = 1000;

/// Timeouts double at each lapse, and the clock ends after 584 years. So a hold in the way of work that
/// could first run later than this may have no time left to lapse in.
const LAPSES_FIT_UNTIL: Duration = Duration::from_secs(50 * 365 * 24 * 3600);

#[derive(Default)]
pub struct Coverage {
    /// In order, as the app, the task and the node.
    pub placements: Vec<(String, u32, String)>,
    pub crashes: usize,
    pub under_rules: usize,
    pub evictions: usize,
    pub loans: usize,
    pub promotions: usize,
    pub recalls: usize,
    /// Evictions for a single request, which can be checked for spare victims.
    pub lone_plans: usize,
}

#[derive(Clone, Copy)]
pub struct Setup {
    pub mode: Mode,
    pub threads: usize,
    pub round_size: usize,
    pub crashing: bool,
    pub lends: bool,
}

impl Setup {
    pub fn new(mode: Mode, threads: usize, round_size: usize) -> Self {
        Self { mode, threads, round_size, crashing: false, lends: false }
    }
}

pub struct Runner {
    history: History,
    mode: Mode,
    lends: bool,
    engine: Engine,
    mirror: Mirror,
    /// The apps that have evicted, and have had nothing placed since.
    owed: BTreeSet<Arc<str>>,
    /// The apps that could run when [`LAPSES_FIT_UNTIL`] had passed.
    in_time: Option<BTreeSet<Arc<str>>>,
    coverage: Coverage,
    crashes: Option<Crashes>,
    traces: bool,
}

impl Runner {
    pub fn new(seed: u64, Setup { mode, threads, round_size, crashing, lends }: Setup) -> Self {
        let tuning = Tuning { threads, round_size, ended_apps_kept: 8, ..Tuning::default() };
        let mut history = Hitrace::new(seed, mode, lends, tuning);
        let config = history.config();
        let crashes = crashing.then(|| Crashes::new(seed, config.clone()));
        let engine = Engine::new(config);
        let (mirror, owed, in_time, coverage) = Default::default();
        Self {
            history,
            mode,
            lends,
            engine,
            mirror,
            owed,
            in_time,
            coverage,
            crashes,
            traces: false,
        }
    }

    pub fn run(mut self, traces: bool) -> Checked<Coverage> {
        self.traces = traces;
        let played = self.play();
        traces.then(|| trace::print_final_state(&self.mirror));
        self.coverage.crashes = self.crashes.map_or(0, |crashes| crashes.count);
        played.map(|()| self.coverage)
    }

    /// Plays so many instants, and gives the engine as it then stands, with a change to try on it.
    pub fn stop_after(mut self, instants: usize) -> Checked<(Engine, Vec<Command>)> {
        self.play_instants(instants)?;
        Ok((self.engine, self.history.change()))
    }

    fn play_instants(&mut self, instants: usize) -> Checked {
        for _ in 0..instants {
            let commands = self.history.commands(&self.mirror);
            let now = self.history.tick();
            // What was certain may not be after the next commands.
            self.owed.clear();
            if let Some(steps) = self.crashes.as_mut().and_then(Crashes::draw) {
                self.crash(now, commands.clone(), steps)?;
            }
            // After a crash they are sent again, as a client that had no answer would.
            self.instant(now, commands)?;
            if self.history.victims_leave_promptly() {
                self.let_victims_leave()?;
            }
        }
        Ok(())
    }

    fn play(&mut self) -> Checked {
        self.play_instants(INSTANTS)?;
        self.owed.clear();
        self.come_to_rest()?;
        while !self.mirror.running.is_empty() {
            self.instant(self.mirror.now, self.ends(|_| true))?;
            self.come_to_rest()?;
        }
        Ok(())
    }

    /// Stores so many steps, and loses the next.
    fn crash(&mut self, now: Time, commands: Vec<Command>, steps: usize) -> Checked {
        self.take_events().into_iter().try_for_each(|event| self.mirror.apply(event))?;
        self.begin(now, commands);
        for _ in 0..steps {
            self.engine.step();
            self.take_events().into_iter().try_for_each(|event| self.mirror.apply(event))?;
        }
        self.engine.step();
        self.traces.then(|| println!("crash"));
        self.engine = self.crashes.as_mut().expect("it drew this crash").restart(&self.mirror)?;
        self.engine.audit().map_err(|fault| format!("after a restart, {fault}"))
    }

    fn begin(&mut self, now: Time, commands: Vec<Command>) {
        self.engine.advance(now);
        (self.mirror.now, self.mirror.broken) = (now, BTreeSet::new());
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

    fn take_events(&mut self) -> Vec<Event> {
        let events = self.engine.take_events();
        self.crashes.iter_mut().for_each(|crashes| crashes.store(&events));
        events.iter().filter(|_| self.traces).for_each(trace::print_event);
        events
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
                self.instant(alarm, Vec::new())?;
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
        let mut steps = (0..STEPS_TO_SETTLE_MAX).map(|_| {
            self.engine.step();
            self.engine.has_work()
        });
        let settled = steps.any(|has_work| !has_work);

        let mut due = VecDeque::new();
        let mut evicted = Vec::new();
        // As the first round of the instant found it.
        let mut before = None;
        for event in self.take_events() {
            if let Event::Decision(decision) = &event {
                let victim = Evicted::of(decision, &self.mirror);
                if victim.is_some() || matches!(decision.kind, DecisionKind::Placed(_)) {
                    before.get_or_insert_with(|| self.mirror.clone());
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
        self.owed.retain(|app| !self.mirror.broken.contains(app));
        if let Some(before) = before {
            self.coverage.evictions += evicted.len();
            self.coverage.lone_plans +=
                usize::from(promises::check(&before, &self.mirror, &evicted)?);
        }
        require(settled, "an instant never settles")?;
        self.check_settled()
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
        self.coverage.under_rules += usize::from(placed.shape.affinity_terms.is_some());
        // A request that recalls loans starts later than its turn.
        if self.mode == Mode::Contended || self.lends {
            return Ok(());
        }
        let settled_for_less =
            !placed.app.request.gang && self.mirror.cluster().has_better_place_for(placed);
        require(!settled_for_less, "an earlier tier had capacity")?;
        let own = |&(app, _): &(AppId, TaskId)| app == placed.app.id;
        if !due.iter().any(own) {
            let next = order::next_request(&self.mirror, &placed.node.partition);
            due.extend(next.iter().flat_map(|next| next.tasks.iter().map(|t| (next.app.id, t.0))));
        }
        require(due.pop_front() == Some((placed.app.id, placed.task)), "out of turn")
    }

    fn check_settled(&mut self) -> Checked {
        self.engine.audit().map_err(|fault| fault.to_string())?;
        self.mirror.check_gangs_and_time_limits()?;
        let recalling = self.lends && self.mirror.running.values().any(|run| run.stopping);
        if self.mode == Mode::FairOrder && !recalling {
            self.require_nothing_could_run()?;
        }
        let mut waiting: Vec<_> =
            self.mirror.requests().iter().map(|request| request.app.name().clone()).collect();
        waiting.dedup();
        require(self.engine.blockers(&waiting).iter().all(Option::is_some), "waits for no reason")?;
        let Some(app) = self.history.choose(&waiting) else { return Ok(()) };
        let explained = self.engine.explain(app).is_some_and(|why| !why.blockers.is_empty());
        require(explained, "a wait was not explained")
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
