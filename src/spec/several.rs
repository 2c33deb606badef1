//! One value, or a list of them.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::MapAccessDeserializer;
use serde::de::{self, DeserializeSeed, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use super::{FieldError, Within};

/// One value, or a list of them.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[serde(untagged)]
pub enum Several<T> {
    One(T),
    List(Vec<T>),
}

impl<T> Default for Several<T> {
    fn default() -> Self {
        Self::List(Vec::new())
    }
}

impl<T> Several<T> {
    pub fn items(&self) -> &[T] {
        match self {
            Self::One(item) => std::slice::from_ref(item),
            Self::List(items) => items,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.items().is_empty()
    }

    /// An error has the item's position, if it is in a list.
    pub(super) fn read_each<U>(
        &self,
        read: impl Fn(&T) -> Result<U, FieldError>,
    ) -> Result<Vec<U>, FieldError> {
        let listed = |(position, item)| read(item).within(format_args!("[{position}]"));
        match self {
            Self::One(item) => Ok(vec![read(item)?]),
            Self::List(items) => items.iter().enumerate().map(listed).collect(),
        }
    }
}

// With `untagged`, serde would lose the line and the cause of every error.
impl<'de, T: Deserialize<'de>> Deserialize<'de> for Several<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Reader { in_list: false, item: PhantomData }.deserialize(deserializer)
    }
}

struct Reader<T> {
    in_list: bool,
    item: PhantomData<T>,
}

impl<'de, T: Deserialize<'de>> DeserializeSeed<'de> for Reader<T> {
    type Value = Several<T>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Several<T>, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! one_of_each {
    ($($visit:ident: $plain:ty,)*) => {$(
        fn $visit<E: de::Error>(self, value: $plain) -> Result<Several<T>, E> {
            T::deserialize(value.into_deserializer()).map(Several::One)
        }
    )*};
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Reader<T> {
    type Value = Several<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.in_list { "a single value" } else { "a value, or a list of them" })
    }

    one_of_each! {
        visit_bool: bool,
        visit_i64: i64,
        visit_u64: u64,
        visit_f64: f64,
        visit_str: &str,
    }

    fn visit_map<M: MapAccess<'de>>(self, map: M) -> Result<Several<T>, M::Error> {
        T::deserialize(MapAccessDeserializer::new(map)).map(Several::One)
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut list: S) -> Result<Several<T>, S::Error> {
        if self.in_list {
            return Err(de::Error::invalid_type(de::Unexpected::Seq, &self));
        }
        let mut items = Vec::new();
        while let Some(Several::One(item)) =
            list.next_element_seed(Self { in_list: true, ..self })?
        {
            items.push(item);
        }
        Ok(Several::List(items))
    }
}
