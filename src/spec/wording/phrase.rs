//! Words in which the names of apps and nodes stay apart from the rest, so that a page can link them.

use std::fmt::{self, Display, Formatter};
use std::ops::Add;

use serde::Serialize;
use utoipa::ToSchema;

use crate::spec::redaction::HIDDEN;

/// `Display` puts the names in backticks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
pub struct Phrase(Vec<PhrasePart>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(untagged)]
enum PhrasePart {
    Text(String),
    App { app: String },
    Node { node: String },
}

impl Phrase {
    /// An app's name, unless it has been redacted.
    pub fn app(name: &str) -> Self {
        if name == HIDDEN {
            return "an app of another namespace".into();
        }
        Self(vec![PhrasePart::App { app: name.into() }])
    }

    pub fn node(name: &str) -> Self {
        Self(vec![PhrasePart::Node { node: name.into() }])
    }
}

impl From<String> for Phrase {
    fn from(text: String) -> Self {
        Self(vec![PhrasePart::Text(text)])
    }
}

impl From<&str> for Phrase {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl<Rest: Into<Phrase>> Add<Rest> for Phrase {
    type Output = Self;

    fn add(mut self, rest: Rest) -> Self {
        for part in rest.into().0 {
            match (self.0.last_mut(), part) {
                (Some(PhrasePart::Text(text)), PhrasePart::Text(more)) => text.push_str(&more),
                (_, part) => self.0.push(part),
            }
        }
        self
    }
}

impl Display for Phrase {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|part| match part {
            PhrasePart::Text(text) => f.write_str(text),
            PhrasePart::App { app: name } | PhrasePart::Node { node: name } => {
                write!(f, "`{name}`")
            }
        })
    }
}
