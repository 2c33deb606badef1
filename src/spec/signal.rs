//! Signals as users name them, and an app's `warn`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use allotter_actors::model::{self, Warning};
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::wording::quoted;
use super::{FieldError, Span, Within};

const DEFAULT_BEFORE: Duration = Duration::from_secs(60);

/// A process that has this variable in its environment belongs to a step, as do its descendants.
pub const STEP_VARIABLE: &str = "ALLOTTER_STEP";

/// Read from `USR1`, `sigusr1` or `10`. It is written by name, since the numbers differ between machines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct SignalName(pub Signal);

impl FromStr for SignalName {
    type Err = FieldError;

    fn from_str(text: &str) -> Result<Self, FieldError> {
        let name = text.to_ascii_uppercase();
        let signal = match text.parse::<i32>() {
            Ok(number) => Signal::try_from(number),
            Err(_) => format!("SIG{}", name.strip_prefix("SIG").unwrap_or(&name)).parse(),
        };
        signal.map(Self).map_err(|_| {
            FieldError::new(format!("{} is not a signal", quoted(text)))
                .with_help("name one like USR1 or TERM; real-time signals cannot be sent")
        })
    }
}

impl fmt::Display for SignalName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_str().trim_start_matches("SIG"))
    }
}

impl TryFrom<String> for SignalName {
    type Error = FieldError;

    fn try_from(text: String) -> Result<Self, FieldError> {
        text.parse()
    }
}

impl From<SignalName> for String {
    fn from(name: SignalName) -> Self {
        name.to_string()
    }
}

/// Which of a task's processes get a signal.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    ToSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Recipients {
    /// Those that handle it.
    #[default]
    Handlers,
    /// The one that the task's command started as.
    Main,
    /// Those with ALLOTTER_STEP in their environment, and their descendants.
    Steps,
    /// Every process.
    All,
}

impl Recipients {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

impl From<Recipients> for model::Recipients {
    fn from(to: Recipients) -> Self {
        match to {
            Recipients::Handlers => Self::Handlers,
            Recipients::Main => Self::Main,
            Recipients::Steps => Self::Steps,
            Recipients::All => Self::All,
        }
    }
}

impl From<model::Recipients> for Recipients {
    fn from(to: model::Recipients) -> Self {
        match to {
            model::Recipients::Handlers => Self::Handlers,
            model::Recipients::Main => Self::Main,
            model::Recipients::Steps => Self::Steps,
            model::Recipients::All => Self::All,
        }
    }
}

/// A signal that tells each task to save its work: ahead of its time limit, and when it is evicted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a warning, like { signal = \"USR1\", before = \"90s\" }")]
pub struct WarnSpec {
    /// Like `USR1`.
    pub signal: String,
    /// How long before SIGTERM. `60s` if omitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub before: Option<Span>,
    #[serde(default, skip_serializing_if = "Recipients::is_default")]
    pub to: Recipients,
}

impl WarnSpec {
    pub(super) fn resolve(&self) -> Result<Warning, FieldError> {
        let signal = self.signal.parse::<SignalName>().within("signal")?;
        if matches!(signal.0, Signal::SIGKILL | Signal::SIGSTOP) {
            let error = FieldError::new(format!("no program can handle {signal}"));
            return Err(error.with_help("use one like USR1").within("signal"));
        }
        let before = self.before.map_or(Ok(DEFAULT_BEFORE), Span::above_zero).within("before")?;
        Ok(Warning { signal: signal.to_string(), before, to: self.to.into() })
    }
}

/// As a file has it.
impl fmt::Display for WarnSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let before = self.before.unwrap_or(Span(DEFAULT_BEFORE));
        write!(f, "{{ signal = {:?}, before = \"{before}\"", self.signal)?;
        if !self.to.is_default() {
            write!(f, ", to = {}", serde_json::json!(self.to))?;
        }
        f.write_str(" }")
    }
}

impl From<&Warning> for WarnSpec {
    fn from(Warning { signal, before, to }: &Warning) -> Self {
        Self { signal: signal.clone(), before: Some(Span(*before)), to: (*to).into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_is_read_by_any_of_its_names() {
        for text in ["TERM", "term", "SIGTERM", "SigTerm", "15"] {
            assert_eq!(text.parse::<SignalName>().unwrap().to_string(), "TERM");
        }
        for text in ["", "SIG", "SIGSIGTERM", "0", "-15", "40", "TERM "] {
            assert!(text.parse::<SignalName>().is_err(), "{text}");
        }
    }
}
