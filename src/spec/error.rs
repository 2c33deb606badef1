//! A fault in something that a user wrote, with the field that it is in.

use std::fmt::{self, Display};

use miette::MietteDiagnostic;

use super::wording::{printable, quoted, suggest};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldError {
    /// The field's path, such as `tasks[0].resources.memory`. Empty when the whole value is at
    /// fault.
    pub path: String,
    pub message: String,
    /// How to mend it.
    pub help: Option<String>,
}

impl FieldError {
    pub fn new(message: impl Into<String>) -> Self {
        Self { path: String::new(), message: message.into(), help: None }
    }

    /// `name` is not among the `known` names of this sort of thing.
    pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        Self { help: suggest(name, known), ..Self::new(format!("unknown {what} {}", quoted(name))) }
    }

    /// Rewords one of serde's messages, so that an unknown key or choice suggests the nearest.
    /// `other_keys` are valid there too, though serde does not know them.
    pub fn from_serde(message: &str, other_keys: &[&str]) -> Self {
        let unknown = |prefix, what, others: &[&str]| {
            let (name, expected) = message.strip_prefix(prefix)?.rsplit_once("`, expected ")?;
            let known = expected.split('`').skip(1).step_by(2).chain(others.iter().copied());
            Some(Self::unknown(what, name, known))
        };
        unknown("unknown field `", "key", other_keys)
            .or_else(|| unknown("unknown variant `", "choice", &[]))
            .unwrap_or_else(|| Self::new(printable(&in_users_terms(message))))
    }

    pub fn with_help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// The error for a terminal, with a place such as `file:line` in front.
    pub fn at(&self, place: impl Display) -> MietteDiagnostic {
        let headline = Self { help: None, ..self.clone() };
        MietteDiagnostic {
            help: self.help.clone(),
            ..MietteDiagnostic::new(format!("{place}: {headline}"))
        }
    }

    /// Puts a key, an `[index]` or a longer path in front of the path.
    pub fn within(mut self, outer: impl Display) -> Self {
        let dot = if self.path.is_empty() || self.path.starts_with('[') { "" } else { "." };
        self.path = format!("{}{dot}{}", printable(&outer.to_string()), self.path);
        self
    }
}

/// serde ends a message with the Rust type that it wanted.
fn in_users_terms(message: &str) -> String {
    let Some((found, wanted)) = message.rsplit_once(", expected ") else { return message.into() };
    let wanted = match wanted {
        "u32" => format!("a whole number from 0 to {}", u32::MAX),
        "i32" => format!("a whole number from {} to {}", i32::MIN, i32::MAX),
        "u64" | "usize" => "a whole number, 0 or more".into(),
        "i64" => "a whole number".into(),
        "a sequence" => "an array".into(),
        other => other.into(),
    };
    format!("{found}, expected {wanted}")
}

impl Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.path.is_empty() {
            write!(f, "{}: ", self.path)?;
        }
        f.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(f, "; {help}"))
    }
}

impl std::error::Error for FieldError {}

impl miette::Diagnostic for FieldError {}

/// [`FieldError::within`] for results. The path is only written on failure.
pub(crate) trait Within {
    fn within(self, outer: impl Display) -> Self;
}

impl<T> Within for Result<T, FieldError> {
    fn within(self, outer: impl Display) -> Self {
        self.map_err(|error| error.within(outer))
    }
}

/// Refuses a number outside `1..=max`.
pub(crate) fn check_count(count: u64, max: u64) -> Result<(), FieldError> {
    if (1..=max).contains(&count) {
        return Ok(());
    }
    Err(FieldError::new(format!("{count} is out of range"))
        .with_help(format!("give a number from 1 to {max}")))
}
