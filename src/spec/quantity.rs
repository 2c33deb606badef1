//! Quantities as they were written. What one means depends on its resource, so it is read later.

use std::fmt;

use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::ToSchema;

use super::wording::quoted;

/// A map with more entries is refused while it is read. No catalog has nearly as many resources.
const ENTRIES_MAX: usize = 64;

/// From here on, a float cannot hold every integer.
const FLOAT_INTEGER_MAX: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

/// An amount in Kubernetes' notation, such as `2`, `0.5`, `"500m"` or `"1.5Gi"`.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[serde(untagged)]
pub enum Quantity {
    Integer(i64),
    /// Stands for the shortest decimal that gives it, so that 0.1 is one tenth.
    Decimal(f64),
    Text(String),
}

/// Whether a decimal number has few enough digits to come back unchanged from a float.
pub(super) fn survives_as_float(decimal: &str) -> bool {
    let mantissa = decimal.split(['e', 'E']).next().unwrap_or_default();
    let digits = mantissa.trim_matches(|c| !matches!(c, '1'..='9')).replace('.', "");
    digits.is_empty()
        || digits.len() <= f64::DIGITS as usize && decimal.parse().is_ok_and(f64::is_normal)
}

impl Quantity {
    /// As a part of a whole: `0.75` or `"75%"`. `None` unless it is from 0 to 1.
    pub(super) fn fraction(&self) -> Option<f64> {
        let text = self.to_string();
        let (number, whole) =
            text.strip_suffix('%').map_or((&*text, 1.0), |number| (number, 100.0));
        let part = number.trim().parse::<f64>().ok().map(|number| number / whole);
        part.filter(|part| (0.0..=1.0).contains(part))
    }
}

impl From<i64> for Quantity {
    fn from(amount: i64) -> Self {
        Self::Integer(amount)
    }
}

impl From<&str> for Quantity {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Quantity {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(amount) => amount.fmt(f),
            // Unlike `Display`, this writes 1e300 with its exponent.
            Self::Decimal(amount) => write!(f, "{amount:?}"),
            Self::Text(text) => text.fmt(f),
        }
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(QuantityVisitor)
    }
}

struct QuantityVisitor;

impl Visitor<'_> for QuantityVisitor {
    type Value = Quantity;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number, or a quantity such as \"500m\" or \"4Gi\"")
    }

    fn visit_i64<E>(self, amount: i64) -> Result<Quantity, E> {
        Ok(amount.into())
    }

    fn visit_u64<E: de::Error>(self, amount: u64) -> Result<Quantity, E> {
        self.visit_i128(amount.into())
    }

    fn visit_i128<E>(self, amount: i128) -> Result<Quantity, E> {
        Ok(i64::try_from(amount).map_or_else(|_| amount.to_string().into(), Quantity::Integer))
    }

    fn visit_f64<E: de::Error>(self, amount: f64) -> Result<Quantity, E> {
        let in_range = (FLOAT_INTEGER_MAX..i64::MAX as f64).contains(&amount);
        if in_range && !survives_as_float(&format!("{amount:?}")) {
            return Err(E::custom("this number has too many digits to be exact: put it in quotes"));
        }
        Ok(Quantity::Decimal(amount))
    }

    fn visit_str<E>(self, text: &str) -> Result<Quantity, E> {
        Ok(text.into())
    }
}

/// Quantities by the name of their resource.
#[derive(Clone, Debug, Default, PartialEq, ToSchema)]
#[schema(value_type = std::collections::BTreeMap<String, Quantity>)]
pub struct Amounts(Vec<(String, Quantity)>);

impl Amounts {
    /// Replaces any amount that the resource had.
    pub fn insert(&mut self, resource: impl Into<String>, amount: impl Into<Quantity>) {
        let resource = resource.into();
        self.0.retain(|(other, _)| *other != resource);
        self.0.push((resource, amount.into()));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Quantity)> {
        self.0.iter().map(|(resource, amount)| (resource.as_str(), amount))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<R: Into<String>, Q: Into<Quantity>> FromIterator<(R, Q)> for Amounts {
    fn from_iter<I: IntoIterator<Item = (R, Q)>>(entries: I) -> Self {
        let mut amounts = Self::default();
        entries.into_iter().for_each(|(resource, amount)| amounts.insert(resource, amount));
        amounts
    }
}

impl Serialize for Amounts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Amounts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(AmountsVisitor)
    }
}

struct AmountsVisitor;

impl<'de> Visitor<'de> for AmountsVisitor {
    type Value = Amounts;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table of amounts by resource, such as cpu and memory")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Amounts, A::Error> {
        let mut entries: Vec<(String, Quantity)> = Vec::new();
        while let Some((resource, amount)) = map.next_entry::<String, _>()? {
            if entries.iter().any(|(other, _)| *other == resource) {
                return Err(de::Error::custom(format!("{} is given twice", quoted(&resource))));
            }
            if entries.len() == ENTRIES_MAX {
                return Err(de::Error::custom(format!("more than {ENTRIES_MAX} resources")));
            }
            entries.push((resource, amount));
        }
        Ok(Amounts(entries))
    }
}
