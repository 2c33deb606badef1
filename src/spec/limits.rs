//! A resource's `min`, `max` and `step`: what a task may ask for, and what it is then granted.

use allotter_actors::model::WHOLE_DEVICE;
use serde::Deserialize;

use super::{FieldError, Kind, Quantity, Within};

/// A `[resources.NAME]` table.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with kind, min, max or step")]
pub(super) struct ResourceSpec {
    pub kind: Option<DeclaredKind>,
    pub min: Option<Quantity>,
    pub max: Option<Quantity>,
    pub step: Option<Quantity>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum DeclaredKind {
    Count,
    Bytes,
    Device,
}

impl From<DeclaredKind> for Kind {
    fn from(declared: DeclaredKind) -> Self {
        match declared {
            DeclaredKind::Count => Self::Count,
            DeclaredKind::Bytes => Self::Bytes,
            DeclaredKind::Device => Self::Device,
        }
    }
}

/// The bounds on what one task may ask of a resource, in base units.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The least that is granted, a multiple of `step`.
    pub min: i64,
    /// The most that is granted, a multiple of `step`.
    pub max: Option<i64>,
    pub step: i64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { min: 0, max: None, step: 1 }
    }
}

impl Limits {
    /// `request` reads a quantity as a task's request for this resource.
    pub(super) fn new(
        spec: &ResourceSpec,
        kind: Kind,
        request: impl Fn(&Quantity) -> Result<i64, FieldError>,
    ) -> Result<Self, FieldError> {
        let step = spec.step.as_ref().map_or(Ok(1), |step| read_step(step, kind)).within("step")?;
        let min = spec.min.as_ref().map_or(Ok(0), &request).within("min")?;
        let round_down = |max| request(max).and_then(|_| Ok(kind.read(max)?.floor));
        let max = spec.max.as_ref().map(round_down).transpose().within("max")?;
        let show = |amount| kind.show_exactly(amount);
        if let Some(max) = max.filter(|&max| min > max) {
            let error = FieldError::new(format!("{} is above the max, {}", show(min), show(max)));
            return Err(error.with_help("lower `min` or raise `max`").within("min"));
        }
        if let Some(max) = max.filter(|max| max % step != 0) {
            let message = format!("{} is not a multiple of the step, {}", show(max), show(step));
            let nearest = show((max - max % step).max(step));
            let help = format!("write \"{nearest}\" or another multiple, or change `step`");
            return Err(FieldError::new(message).with_help(help).within("max"));
        }
        let limits = Self { min: 0, max, step };
        Ok(Self { min: limits.grant(min, kind).within("min")?, ..limits })
    }

    /// Checks `asked` against the max, then raises it to the min and the step.
    pub(super) fn grant(&self, asked: i64, kind: Kind) -> Result<i64, FieldError> {
        let show = |amount| kind.show_exactly(amount);
        if let Some(max) = self.max.filter(|&max| asked > max) {
            let message = format!("{} is above the max for one task, {}", show(asked), show(max));
            return Err(FieldError::new(message).with_help("ask for less, or split the task"));
        }
        let amount = asked.max(self.min);
        amount.checked_add((self.step - amount % self.step) % self.step).ok_or_else(|| {
            FieldError::new(format!("{} is too large to round up to the step", show(amount)))
                .with_help("ask for less")
        })
    }
}

fn read_step(step: &Quantity, kind: Kind) -> Result<i64, FieldError> {
    let exact = kind.read(step)?;
    let help = if exact.floor == 0 || exact.remainder {
        format!("a step is above 0 and a multiple of {}", kind.show(1))
    } else if kind == Kind::Device
        && WHOLE_DEVICE % exact.floor != 0
        && exact.floor % WHOLE_DEVICE != 0
    {
        // Any other step would round some request up to a fraction that spans devices.
        "a device's step is whole devices or divides one evenly, like 0.25".into()
    } else {
        return Ok(exact.floor);
    };
    Err(FieldError::new(format!("{step} cannot be a step")).with_help(help))
}
