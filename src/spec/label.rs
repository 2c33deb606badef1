//! A label's value, as a node has it or a task requires it.

use std::fmt;

use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::openapi::schema::{ObjectBuilder, SchemaType, Type};
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use super::{FieldError, names};

/// Always text, though a number or a boolean needs no quotes.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LabelValue(pub String);

impl LabelValue {
    pub(super) fn checked(&self) -> Result<String, FieldError> {
        if !self.0.is_empty() {
            names::LABEL.check(&self.0)?;
        }
        Ok(self.0.clone())
    }
}

impl<'de> Deserialize<'de> for LabelValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AsText).map(Self)
    }
}

struct AsText;

impl Visitor<'_> for AsText {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a label's value: a string, a number or a boolean")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<String, E> {
        Ok(text.into())
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<String, E> {
        Ok(value.to_string())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<String, E> {
        Ok(number.to_string())
    }

    /// Unlike `Display`, this keeps the `.0` of `12.0`.
    fn visit_f64<E: de::Error>(self, number: f64) -> Result<String, E> {
        Ok(format!("{number:?}"))
    }
}

impl PartialSchema for LabelValue {
    fn schema() -> RefOr<Schema> {
        ObjectBuilder::new()
            .schema_type(SchemaType::from_iter([Type::String, Type::Number, Type::Boolean]))
            .description(Some(
                "Compared as text. Quote a number whose last zeros count, like 1.10.",
            ))
            .into()
    }
}

impl ToSchema for LabelValue {}
