//! Two wire types that serde cannot derive: a task's number, and tasks for an open app.

use std::fmt;
use std::sync::Arc;

use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{self, DeserializeSeed, MapAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::openapi::schema::{ObjectBuilder, OneOfBuilder, Type};
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use crate::spec::TaskSpec;

/// Written as a string, as in decisions, and read from a string or a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskNumber(pub u32);

impl Serialize for TaskNumber {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for TaskNumber {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NumberVisitor).map(Self)
    }
}

struct NumberVisitor;

impl Visitor<'_> for NumberVisitor {
    type Value = u32;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a task's number")
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<u32, E> {
        number.try_into().map_err(|_| E::invalid_value(Unexpected::Unsigned(number), &self))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<u32, E> {
        text.parse().map_err(|_| E::invalid_value(Unexpected::Str(text), &self))
    }
}

impl PartialSchema for TaskNumber {
    fn schema() -> RefOr<Schema> {
        let digits = ObjectBuilder::new().schema_type(Type::String).pattern(Some("^[0-9]+$"));
        let described = Some("A task's number in its app, from 0. Replies give it as a string.");
        OneOfBuilder::new().item(digits).item(u32::schema()).description(described).into()
    }
}

impl ToSchema for TaskNumber {}

/// More tasks for an open app: `app` and `first` beside the keys of a group of tasks.
#[derive(Clone, Debug, Serialize)]
pub struct TaskAddition {
    pub app: Arc<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first: Option<TaskNumber>,
    #[serde(flatten)]
    pub tasks: TaskSpec,
}

// With `flatten`, serde would let unknown keys pass and lose the path of every error.
impl<'de> Deserialize<'de> for TaskAddition {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(AdditionVisitor)
    }
}

struct AdditionVisitor;

impl<'de> Visitor<'de> for AdditionVisitor {
    type Value = TaskAddition;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("tasks for an open app, with its name in `app`")
    }

    fn visit_map<M: MapAccess<'de>>(self, map: M) -> Result<TaskAddition, M::Error> {
        let mut key_filter = KeyFilter { map, app: None, first: None };
        let tasks = TaskSpec::deserialize(MapAccessDeserializer::new(&mut key_filter))?;
        let app = key_filter.app.ok_or_else(|| de::Error::missing_field("app"))?;
        Ok(TaskAddition { app, first: key_filter.first.flatten(), tasks })
    }
}

/// Keeps the addition's own keys, and lets the others through.
struct KeyFilter<M> {
    map: M,
    app: Option<Arc<str>>,
    first: Option<Option<TaskNumber>>,
}

impl<'de, M: MapAccess<'de>> MapAccess<'de> for KeyFilter<M> {
    type Error = M::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        mut seed: K,
    ) -> Result<Option<K::Value>, M::Error> {
        while let Some(key) = self.map.next_key_seed(KeySeed(seed))? {
            seed = match key {
                Key::App(seed) => {
                    set_once(&mut self.app, "app", self.map.next_value()?).map(|()| seed)?
                }
                Key::First(seed) => {
                    set_once(&mut self.first, "first", self.map.next_value()?).map(|()| seed)?
                }
                Key::OfGroup(key) => return Ok(Some(key)),
            };
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, M::Error> {
        self.map.next_value_seed(seed)
    }
}

/// Shows a key to the group's seed while the map is still reading it, so that the error for an
/// unknown key has that key in its path.
struct KeySeed<K>(K);

/// The addition's own keys give the seed back unused.
enum Key<K, V> {
    App(K),
    First(K),
    OfGroup(V),
}

impl<'de, K: DeserializeSeed<'de>> DeserializeSeed<'de> for KeySeed<K> {
    type Value = Key<K, K::Value>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        match String::deserialize(deserializer)?.as_str() {
            "app" => Ok(Key::App(self.0)),
            "first" => Ok(Key::First(self.0)),
            other => self.0.deserialize(StrDeserializer::new(other)).map(Key::OfGroup),
        }
    }
}

fn set_once<T, E: de::Error>(slot: &mut Option<T>, key: &'static str, value: T) -> Result<(), E> {
    slot.replace(value).map_or(Ok(()), |_| Err(E::duplicate_field(key)))
}

impl PartialSchema for TaskAddition {
    fn schema() -> RefOr<Schema> {
        let RefOr::T(Schema::Object(group)) = TaskSpec::schema() else {
            unreachable!("a struct's schema is an object")
        };
        let described = "More tasks for an open app. `first` is the number that the first of them \
                         must get, and makes the call safe to repeat.";
        ObjectBuilder::from(group)
            .property("app", String::schema())
            .required("app")
            .property("first", TaskNumber::schema())
            .description(Some(described))
            .into()
    }
}

impl ToSchema for TaskAddition {
    fn schemas(schemas: &mut Vec<(String, RefOr<Schema>)>) {
        TaskSpec::schemas(schemas);
    }
}
