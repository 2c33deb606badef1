//! Delay policies: how long a task holds out for a better place.
//!
//! Each is a pure function from the wait so far to the tiers that are open. To add one, write a file
//! with a `POLICY` and name it in the list below. The edges read its keys from its parameters.

use std::sync::LazyLock;
use std::time::Duration;

use crate::model::{Delay, Remaining, Setting};

macro_rules! policies {
    ($($file:ident,)*) => {
        $(mod $file;)*
        pub const POLICIES: &[Policy] = &[$($file::POLICY),*];
    };
}

policies! {
    time,
    opportunities,
    none,
}

/// For a partition that names none.
pub static DEFAULT: LazyLock<Delay> = LazyLock::new(|| time::POLICY.with_defaults());

#[derive(Debug)]
pub struct Policy {
    pub name: &'static str,
    /// Each key, with its default.
    pub parameters: &'static [(&'static str, Setting)],
    /// The tiers are the preferred nodes, their racks, and anywhere.
    pub open: fn(&[Setting], Waited) -> Opening,
}

/// Since any task of the group could first have been placed somewhere.
#[derive(Clone, Copy, Debug, Default)]
pub struct Waited {
    pub time: Duration,
    /// Turns on which it declined a node with room.
    pub turns: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opening {
    /// The first `tiers` are open, and the task should be looked at again after `next`.
    Partial {
        tiers: usize,
        next: Remaining,
    },
    Full,
}

impl Policy {
    pub fn named(name: &str) -> Option<&'static Self> {
        POLICIES.iter().find(|policy| policy.name == name)
    }

    pub fn with_defaults(&self) -> Delay {
        let settings = self.parameters.iter().map(|&(_, default)| default).collect();
        Delay { policy: self.name.into(), settings }
    }
}

pub fn open(delay: &Delay, waited: Waited) -> Opening {
    let policy = Policy::named(&delay.policy).expect("the edges know the policies");
    (policy.open)(&delay.settings, waited)
}

/// The general form: each step, of time or of turns, opens one more tier.
pub fn step_by_step(steps: impl IntoIterator<Item = Setting>, mut waited: Waited) -> Opening {
    for (tiers, step) in (1..).zip(steps) {
        match step {
            Setting::Span(span) if waited.time < span => {
                return Opening::Partial { tiers, next: Remaining::Time(span - waited.time) };
            }
            Setting::Count(count) if waited.turns < count => {
                return Opening::Partial { tiers, next: Remaining::Turns(count - waited.turns) };
            }
            Setting::Span(span) => waited.time -= span,
            Setting::Count(count) => waited.turns -= count,
        }
    }
    Opening::Full
}

#[cfg(test)]
mod tests {
    use super::*;

    fn opening(policy: &str, seconds: u64, turns: u32) -> Opening {
        let delay = Policy::named(policy).unwrap().with_defaults();
        open(&delay, Waited { time: Duration::from_secs(seconds), turns })
    }

    #[test]
    fn time_opens_the_rack_and_then_anywhere() {
        let next = |seconds| Remaining::Time(Duration::from_secs(seconds));
        assert_eq!(opening("time", 1, 99), Opening::Partial { tiers: 1, next: next(2) });
        assert_eq!(opening("time", 3, 99), Opening::Partial { tiers: 2, next: next(3) });
        assert_eq!(opening("time", 6, 0), Opening::Full);
    }

    #[test]
    fn opportunities_count_turns_alone() {
        let partial = |tiers, turns| Opening::Partial { tiers, next: Remaining::Turns(turns) };
        assert_eq!(opening("opportunities", 999, 39), partial(1, 1));
        assert_eq!(opening("opportunities", 999, 40), partial(2, 20));
        assert_eq!(opening("opportunities", 0, 60), Opening::Full);
    }
}
