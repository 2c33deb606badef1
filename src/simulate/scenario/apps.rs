//! An `[[app]]` in a scenario: a server's keys, with when it comes and how its tasks behave.

use std::sync::Arc;

use allotter_actors::model::{Identity, Time};
use serde::Deserialize;

use super::uses;
use crate::simulate::plan::{Action, Arrival, Ask, Script, Step, Timing, nobody};
use crate::spec::{
    Amounts, AppSpec, FieldError, SPAN_MAX, Span, Table, TaskSpec, Within, YEARS_MAX, check_count,
    names,
};

/// The most groups of tasks in a whole scenario, each copy of an app counted. An app with no tasks
/// counts as one.
const TASK_GROUPS_MAX: u64 = 5_000_000;

/// The keys that a scenario adds to an app.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Submitting {
    at: Span,
    user: Option<String>,
    groups: Vec<String>,
    repeat: Option<u32>,
    every: Option<Span>,
}

/// The keys that a scenario adds to a group of tasks.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Behaviour {
    duration: Option<Span>,
    failures: u32,
    stop_time: Span,
    uses: Amounts,
}

pub struct ScenarioApp {
    submitting: Submitting,
    spec: AppSpec,
    behaviours: Vec<Behaviour>,
}

impl ScenarioApp {
    pub fn read(mut table: Table<'_>) -> miette::Result<Self> {
        let (mut tasks, mut behaviours) = (Vec::new(), Vec::new());
        for mut group in table.take_tables("tasks")? {
            behaviours.push(group.take()?);
            let mut task = group.finish::<TaskSpec>()?;
            // A simulated task needs no command and writes no file. A bad pattern is still refused.
            if task.check_output_files().is_ok() {
                (task.output, task.error) = (None, None);
            }
            tasks.push(task);
        }
        let submitting = table.take()?;
        Ok(Self { submitting, spec: AppSpec { tasks, ..table.finish()? }, behaviours })
    }

    /// Adds its groups to the scenario's `total`.
    pub fn count_groups(&self, total: &mut u64) -> Result<(), FieldError> {
        check_count(self.copies().into(), TASK_GROUPS_MAX).within("repeat")?;
        *total += u64::from(self.copies()) * self.behaviours.len().max(1) as u64;
        if *total <= TASK_GROUPS_MAX {
            return Ok(());
        }
        Err(FieldError::new(format!(
            "the scenario has more than {TASK_GROUPS_MAX} groups of tasks"
        ))
        .with_help("lower `repeat`, and raise the tasks' `count` instead")
        .within("repeat"))
    }

    pub fn steps(&self) -> Result<Vec<Step>, FieldError> {
        self.check_spacing().within("every")?;
        let Submitting { at, user, groups, every, .. } = &self.submitting;
        let owner =
            Identity { user: user.clone().unwrap_or(nobody().user), groups: groups.clone() };
        names::check_identity(&owner)?;
        let ask = Ask::Written(self.spec.clone(), Arc::new(owner));
        let script = Script::new(ask, self.timings()?);
        let step = |number: u32| Step {
            at: Time::ZERO + (at.0 + every.unwrap_or_default().0 * (number - 1)),
            action: Action::Submit(Arrival {
                name: self.name_of(number).into(),
                script: script.clone(),
            }),
        };
        Ok((1..=self.copies()).map(step).collect())
    }

    fn timings(&self) -> Result<Vec<Timing>, FieldError> {
        let timing = |(position, group): (usize, &Behaviour)| {
            if group.failures > 0 && group.duration.is_none() {
                return Err(FieldError::new("a task fails at the end of its `duration`")
                    .with_help("give it one, or leave `failures` out")
                    .within(format_args!("tasks[{position}].failures")));
            }
            Ok(Timing {
                failures: group.failures,
                duration: group.duration.map(|span| span.0),
                stop_time: group.stop_time.0,
                uses: uses::read(&group.uses).within(format_args!("tasks[{position}].uses"))?,
                ..Timing::default()
            })
        };
        self.behaviours.iter().enumerate().map(timing).collect()
    }

    fn check_spacing(&self) -> Result<(), FieldError> {
        let Some(Span(every)) = self.submitting.every else { return Ok(()) };
        if self.submitting.repeat.is_none() {
            return Err(FieldError::new("there are no copies to space out")
                .with_help("add `repeat`, or leave `every` out"));
        }
        if self.submitting.at.0 + every * (self.copies() - 1) > SPAN_MAX {
            return Err(FieldError::new(format!("the last copy comes after {YEARS_MAX} years"))
                .with_help("lower `every` or `repeat`"));
        }
        Ok(())
    }

    fn copies(&self) -> u32 {
        self.submitting.repeat.unwrap_or(1)
    }

    fn name_of(&self, number: u32) -> String {
        // The name is checked only as a rejection, so an endless one must not be copied endlessly.
        let name = &self.spec.name;
        match self.submitting.repeat {
            Some(_) => {
                format!("{}{number}", &name[..name.ceil_char_boundary(names::NAME_LENGTH_MAX)])
            }
            None => name.clone(),
        }
    }
}
