//! Adds up what is held over time: decayed for fair share, and by period for budgets.

use std::time::Duration;

use crate::model::{
    Calendar, FairShare, Period, RESOURCES_MAX, ResourceId, ResourceTime, Resources, Time,
};

/// The present, as meters see it.
#[derive(Clone, Debug)]
pub struct MeterClock {
    now: Time,
    /// In seconds, how long a second of use counts for in all.
    mean_life: f64,
    calendar: Calendar,
    /// The start and the end of each of [`Period::ALL`].
    periods: [(Time, Time); 3],
}

impl Default for MeterClock {
    fn default() -> Self {
        Self::new(FairShare::default().half_life, Calendar::default(), Time::ZERO)
    }
}

impl MeterClock {
    pub fn new(half_life: Duration, calendar: Calendar, now: Time) -> Self {
        let periods = Period::ALL.map(|period| calendar.period_at(period, now));
        Self { now, mean_life: half_life.as_secs_f64() / std::f64::consts::LN_2, calendar, periods }
    }

    pub fn now(&self) -> Time {
        self.now
    }

    /// Returns whether a new day has begun.
    #[inline]
    pub fn advance(&mut self, now: Time) -> bool {
        self.now = now;
        let is_new_day = now >= self.renewal(Period::Day) && now < Time::NEVER;
        if is_new_day {
            self.periods = Period::ALL.map(|period| self.calendar.period_at(period, now));
        }
        is_new_day
    }

    pub fn renewal(&self, period: Period) -> Time {
        self.periods[period as usize].1
    }

    /// What is left now of something from that time, and what a unit that was held ever since adds up to.
    fn decay_since(&self, time: Time) -> (f64, f64) {
        let exponent = -self.now.since(time).as_secs_f64() / self.mean_life;
        (exponent.exp(), -exponent.exp_m1() * self.mean_life)
    }

    /// Whether that time is in the present period, and how much of the period has passed since.
    fn period_since(&self, period: Period, time: Time) -> (bool, f64) {
        let start = self.periods[period as usize].0;
        (start <= time, self.now.since(start.max(time)).as_secs_f64())
    }
}

#[derive(Clone, Copy, Debug)]
struct Line {
    totals: ResourceTime,
    /// What has been held since, by guaranteed tasks and by all.
    guaranteed: i64,
    held: i64,
}

/// Totals as of one time, and the amounts that have been held since. So only a change of those costs anything.
#[derive(Clone, Debug, Default)]
pub struct Meter {
    at: Time,
    lines: Vec<Line>,
}

/// Decayed resource-seconds, by resource.
pub type Decayed = [f64; RESOURCES_MAX];

impl Meter {
    /// After this many half-lives, under a thousandth is left.
    const HALF_LIVES_KEPT: f64 = 10.0;

    /// Replaces the totals.
    pub fn restore(&mut self, at: Time, totals: &[ResourceTime], clock: &MeterClock) {
        let line = |&totals| Line { totals, guaranteed: 0, held: 0 };
        *self = Self { at: at.min(clock.now), lines: totals.iter().map(line).collect() };
    }

    pub fn totals(&self, clock: &MeterClock) -> impl Iterator<Item = ResourceTime> {
        let (left, gained) = clock.decay_since(self.at);
        let periods = Period::ALL.map(|period| clock.period_since(period, self.at));
        self.lines.iter().map(move |line| ResourceTime {
            resource: line.totals.resource,
            decayed: line.totals.decayed * left + line.guaranteed as f64 * gained,
            spent: Period::ALL.map(|period| line.spent(period, periods[period as usize])),
        })
    }

    pub fn has_totals(&self) -> bool {
        !self.lines.is_empty()
    }

    pub fn spent(&self, resource: ResourceId, period: Period, clock: &MeterClock) -> f64 {
        let line = self.lines.iter().find(|line| line.totals.resource == resource);
        line.map_or(0.0, |line| line.spent(period, clock.period_since(period, self.at)))
    }

    pub fn decayed(&self, clock: &MeterClock) -> Decayed {
        let mut decayed = Decayed::default();
        for totals in self.totals(clock) {
            decayed[totals.resource.index()] = totals.decayed;
        }
        decayed
    }

    /// It is rounded, so that equal histories give equal shares in whatever steps they were added up.
    pub fn past_share(&self, capacity: &Decayed, clock: &MeterClock) -> f32 {
        let shares = self.totals(clock).filter_map(|totals| {
            let whole = capacity[totals.resource.index()];
            (whole > 0.0).then(|| totals.decayed / whole)
        });
        shares.fold(0.0, f64::max).min(1.0) as f32
    }

    pub fn advance(&mut self, clock: &MeterClock) {
        if self.at < clock.now {
            let totals: smallvec::SmallVec<[_; 4]> = self.totals(clock).collect();
            for (line, totals) in self.lines.iter_mut().zip(totals) {
                line.totals = totals;
            }
            self.at = clock.now;
        }
    }

    /// What all tasks have held since the last change.
    pub fn held(&self, resource: ResourceId) -> i64 {
        self.lines.iter().find(|line| line.totals.resource == resource).map_or(0, |line| line.held)
    }

    /// From now on these amounts are held. Returns whether that is a change.
    pub fn hold(&mut self, guaranteed: &Resources, lent: &Resources, clock: &MeterClock) -> bool {
        let (held, lines) = (guaranteed.saturating_add(lent), self.lines.len());
        for (resource, _) in held.iter() {
            self.line_of(resource);
        }
        let amounts = |line: &Line| (guaranteed[line.totals.resource], held[line.totals.resource]);
        if self.lines.len() == lines
            && self.lines.iter().all(|line| (line.guaranteed, line.held) == amounts(line))
        {
            return false;
        }
        self.advance(clock);
        for line in &mut self.lines {
            (line.guaranteed, line.held) = amounts(line);
        }
        true
    }

    /// Counts amounts that it was not told of as held from then until now.
    pub fn backdate(&mut self, amounts: &Resources, is_lent: bool, from: Time, clock: &MeterClock) {
        self.advance(clock);
        let gained = if is_lent { 0.0 } else { clock.decay_since(from).1 };
        let periods = Period::ALL.map(|period| clock.period_since(period, from).1);
        for (resource, amount) in amounts.iter() {
            let totals = &mut self.line_of(resource).totals;
            totals.decayed += amount as f64 * gained;
            for (spent, seconds) in totals.spent.iter_mut().zip(periods) {
                *spent += amount as f64 * seconds;
            }
        }
    }

    /// For a meter under which nothing is held: whether it has ceased to matter.
    pub fn has_faded(&self, clock: &MeterClock) -> bool {
        clock.periods.iter().all(|&(start, _)| self.at < start)
            && clock.decay_since(self.at).0 < (-Self::HALF_LIVES_KEPT).exp2()
    }

    fn line_of(&mut self, resource: ResourceId) -> &mut Line {
        let found = self.lines.iter().position(|line| line.totals.resource == resource);
        let position = found.unwrap_or_else(|| {
            let totals = ResourceTime { resource, decayed: 0.0, spent: [0.0; 3] };
            self.lines.push(Line { totals, guaranteed: 0, held: 0 });
            self.lines.len() - 1
        });
        &mut self.lines[position]
    }
}

impl Line {
    fn spent(&self, period: Period, (is_same_period, seconds): (bool, f64)) -> f64 {
        let before = if is_same_period { self.totals.spent[period as usize] } else { 0.0 };
        before + self.held as f64 * seconds
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn at(hours: u32) -> MeterClock {
        MeterClock::new(24 * HOUR, Calendar::SIMULATED, Time::ZERO + hours * HOUR)
    }

    fn cpu(amount: i64) -> Resources {
        Resources::ZERO.with(ResourceId::CPU, amount)
    }

    fn meter(changes: &[(u32, i64)]) -> Meter {
        let mut meter = Meter::default();
        for &(hour, amount) in changes {
            meter.hold(&cpu(amount), &Resources::ZERO, &at(hour));
        }
        meter
    }

    fn share(meter: &Meter, hour: u32) -> f32 {
        meter.past_share(&self::meter(&[(0, 8)]).decayed(&at(hour)), &at(hour))
    }

    #[test]
    fn a_past_share_halves_in_a_half_life() {
        let stopped = meter(&[(0, 8), (2400, 0)]);
        assert_eq!([2400, 2424, 2448].map(|hour| share(&stopped, hour)), [1.0, 0.5, 0.25]);
    }

    #[test]
    fn equal_histories_give_equal_shares_in_whatever_steps() {
        let mut stepwise = meter(&[(1, 3)]);
        (2..100).for_each(|hour| stepwise.advance(&at(hour)));
        assert_eq!(share(&stepwise, 100), share(&meter(&[(1, 3)]), 100));
    }

    #[test]
    fn only_the_part_of_a_run_inside_a_period_is_spent_in_it() {
        let running = meter(&[(20, 2), (160, 1)]);
        let hours = |period| running.spent(ResourceId::CPU, period, &at(170)) / 3600.0;
        assert_eq!(Period::ALL.map(hours), [2.0, 2.0, 290.0]);
    }

    #[test]
    fn a_backdated_task_counts_as_if_it_had_been_known() {
        let mut late = Meter::default();
        late.backdate(&cpu(2), false, at(20).now, &at(30));
        let known = meter(&[(20, 2), (30, 0)]);
        assert_eq!(share(&late, 40), share(&known, 40));
        let spent = |meter: &Meter| meter.totals(&at(40)).next().unwrap().spent;
        assert_eq!(spent(&late), spent(&known));
    }

    #[test]
    fn a_loan_is_spent_but_gives_no_share() {
        let mut lent = Meter::default();
        lent.hold(&Resources::ZERO, &cpu(4), &at(0));
        assert_eq!(share(&lent, 2), 0.0);
        assert_eq!(lent.spent(ResourceId::CPU, Period::Day, &at(2)), 8.0 * 3600.0);
    }
}
