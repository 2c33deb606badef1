//! The span of time that `sacct` looks at.

use miette::{Result, miette};

use super::super::display::now;
use super::super::instants::instant;
use super::super::listing::{Row, State};

/// Both ends are included. `None` leaves a side open, so a clock that is behind the server's hides no job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub start: Option<i64>,
    pub end: Option<i64>,
}

/// The options that the default window depends on.
#[derive(Clone, Copy, Debug)]
pub struct Given<'a> {
    pub start: Option<&'a str>,
    pub end: Option<&'a str>,
    pub has_jobs: bool,
    pub has_states: bool,
}

impl Window {
    /// By default all time for named jobs, one instant for states, and otherwise today.
    pub fn new(given: Given<'_>) -> Result<Self> {
        let read = |text: Option<&str>| text.map(|text| instant(text, now())).transpose();
        let (start, end) = (read(given.start)?, read(given.end)?);
        let end = end.or(start.filter(|_| given.has_states));
        let start = match start {
            None if given.has_jobs => None,
            None if given.has_states => Some(now()),
            None => Some(instant("today", now())?),
            start => start,
        };
        if start.zip(end).is_some_and(|(start, end)| start > end) {
            return Err(miette!("the start time is after the end time"));
        }
        Ok(Self { start, end: end.filter(|&end| end < now()) })
    }

    /// Whether the job was in this state at some time in the window.
    pub fn has_in_state(self, row: &Row<'_>, state: State) -> bool {
        // One that has left a state within this very second is not in it now.
        let has_left = self.start >= Some(now()) && row.state() != state;
        match state {
            _ if has_left => false,
            State::Pending => self.overlaps(row.submitted(), row.start().or(row.end())),
            State::Running => row.start().is_some_and(|start| self.overlaps(start, row.end())),
            _ => row.state() == state && self.overlaps(row.end().unwrap_or_else(now), row.end()),
        }
    }

    fn overlaps(self, from: i64, to: Option<i64>) -> bool {
        self.end.is_none_or(|end| from <= end) && to.is_none_or(|to| Some(to) >= self.start)
    }
}
