//! Reads a struct only from keys and values. Left alone, serde also fills one from an array, by
//! position, so that `"tasks": [[]]` would start a task.

use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};

#[derive(Debug)]
pub struct Keyed<T>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Keyed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(MapsOnly(deserializer)).map(Self)
    }
}

/// Reads a list of [`Keyed`] values, for `deserialize_with`.
pub(crate) fn each<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    list: D,
) -> Result<Vec<T>, D::Error> {
    Ok(Vec::deserialize(list)?.into_iter().map(|Keyed(item)| item).collect())
}

/// Reads an optional [`Keyed`] value, for `deserialize_with`.
pub(super) fn optional<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    table: D,
) -> Result<Option<T>, D::Error> {
    Ok(Option::deserialize(table)?.map(|Keyed(item)| item))
}

/// Reads an optional list of [`Keyed`] values, for `deserialize_with`.
pub(super) fn optional_each<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    list: D,
) -> Result<Option<Vec<T>>, D::Error> {
    let unwrap = |list: Vec<_>| list.into_iter().map(|Keyed(item)| item).collect();
    Ok(Option::deserialize(list)?.map(unwrap))
}

/// Wraps a deserializer, and then the visitor that it is given.
struct MapsOnly<T>(T);

impl<'de, D: Deserializer<'de>> Deserializer<'de> for MapsOnly<D> {
    type Error = D::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_map(MapsOnly(visitor))
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for MapsOnly<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.expecting(f)
    }

    fn visit_map<M: MapAccess<'de>>(self, map: M) -> Result<V::Value, M::Error> {
        self.0.visit_map(map)
    }
}
