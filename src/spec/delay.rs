//! An app's or a partition's `delay`. Its keys come from the policies, so none is named here.

use std::collections::BTreeMap;
use std::fmt;

use allotter_actors::model::{Delay, Setting};
use allotter_actors::policy::delay::{DEFAULT, POLICIES, Policy};
use serde::de::{self, MapAccess, Unexpected, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::openapi::schema::{AdditionalProperties, ObjectBuilder, OneOfBuilder, Type};
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use super::wording::{list, quoted};
use super::{FieldError, Span};

const POLICY_KEY: &str = "policy";
/// The most scheduling opportunities that a delay may skip. Each takes a round, so at one a second
/// these last for over eleven days.
const TURNS_MAX: u32 = 1_000_000;

/// Checked as it is read, since it means the same under every configuration.
#[derive(Clone, Debug, PartialEq)]
pub struct DelaySpec(pub Delay);

impl DelaySpec {
    fn new(policy: &Policy, given: BTreeMap<&str, Setting>) -> Result<Self, FieldError> {
        let mut delay = policy.with_defaults();
        let name = quoted(policy.name);
        for (key, setting) in given {
            let Some(position) = keys_of(policy).position(|known| known == key) else {
                return Err(FieldError::new(format!("the policy {name} has no `{key}`"))
                    .with_help(format!(
                        "its keys are {}",
                        list([POLICY_KEY].into_iter().chain(keys_of(policy)))
                    )));
            };
            let wanted = match (std::mem::replace(&mut delay.settings[position], setting), setting)
            {
                (Setting::Span(_), Setting::Count(_)) => "a duration with a unit, like \"3s\"",
                (Setting::Count(_), Setting::Span(_)) => "a whole number",
                _ => continue,
            };
            return Err(FieldError::new(format!("under the policy {name}, `{key}` is {wanted}")));
        }
        Ok(Self(delay))
    }

    fn settings(&self) -> impl Iterator<Item = (&'static str, Setting)> {
        let keys = Policy::named(&self.0.policy).into_iter().flat_map(keys_of);
        keys.zip(self.0.settings.iter().copied())
    }
}

fn keys_of(policy: &Policy) -> impl Iterator<Item = &'static str> + Clone + use<> {
    policy.parameters.iter().map(|&(key, _)| key)
}

/// Much as a file has it.
impl fmt::Display for DelaySpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{ {POLICY_KEY} = {}", self.0.policy)?;
        self.settings().try_for_each(|(key, setting)| write!(f, ", {key} = {}", shown(setting)))?;
        f.write_str(" }")
    }
}

fn shown(setting: Setting) -> String {
    match setting {
        Setting::Span(span) => Span(span).to_string(),
        Setting::Count(count) => count.to_string(),
    }
}

impl Serialize for DelaySpec {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry(POLICY_KEY, &self.0.policy)?;
        for (key, setting) in self.settings() {
            match setting {
                Setting::Span(span) => map.serialize_entry(key, &Span(span))?,
                Setting::Count(count) => map.serialize_entry(key, &count)?,
            }
        }
        map.end()
    }
}

impl<'de> Deserialize<'de> for DelaySpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(DelayVisitor)
    }
}

struct DelayVisitor;

impl<'de> Visitor<'de> for DelayVisitor {
    type Value = DelaySpec;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a table like {{ {POLICY_KEY} = \"{}\" }}", DEFAULT.policy)
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<DelaySpec, M::Error> {
        let (mut policy, mut given) = (None, BTreeMap::new());
        while let Some(Key(key)) = map.next_key()? {
            let repeated = match key {
                POLICY_KEY => policy.replace(map.next_value::<Named>()?.0).is_some(),
                _ => given.insert(key, map.next_value::<Value>()?.0).is_some(),
            };
            if repeated {
                return Err(de::Error::duplicate_field(key));
            }
        }
        let policy = policy.or(Policy::named(&DEFAULT.policy)).expect("the default is a policy");
        DelaySpec::new(policy, given).map_err(de::Error::custom)
    }
}

/// A key of any policy, since `policy` may come last.
struct Key(&'static str);

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        let mut known: Vec<_> = POLICIES.iter().flat_map(keys_of).chain([POLICY_KEY]).collect();
        known.sort_unstable();
        known.dedup();
        let found = known.iter().find(|&&key| key == name).copied().map(Self);
        found.ok_or_else(|| de::Error::custom(FieldError::unknown("key", &name, known)))
    }
}

struct Named(&'static Policy);

impl<'de> Deserialize<'de> for Named {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        let known = POLICIES.iter().map(|policy| policy.name);
        let found = Policy::named(&name).map(Self);
        found.ok_or_else(|| de::Error::custom(FieldError::unknown("policy", &name, known)))
    }
}

struct Value(Setting);

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor).map(Self)
    }
}

struct ValueVisitor;

impl Visitor<'_> for ValueVisitor {
    type Value = Setting;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a duration like \"3s\", or a whole number from 0 to {TURNS_MAX}")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Setting, E> {
        text.parse().map(|Span(span)| Setting::Span(span)).map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, count: i64) -> Result<Setting, E> {
        let refused = |_| E::invalid_value(Unexpected::Signed(count), &self);
        let count = count.try_into().map_err(refused)?;
        self.visit_u64(count)
    }

    fn visit_u64<E: de::Error>(self, count: u64) -> Result<Setting, E> {
        let turns = u32::try_from(count).ok().filter(|&turns| turns <= TURNS_MAX);
        turns
            .map(Setting::Count)
            .ok_or_else(|| E::invalid_value(Unexpected::Unsigned(count), &self))
    }
}

impl PartialSchema for DelaySpec {
    fn schema() -> RefOr<Schema> {
        let described = Some("How long tasks hold out for the nodes that they prefer.");
        let choices = OneOfBuilder::new().description(described);
        POLICIES.iter().map(schema_of).fold(choices, OneOfBuilder::item).into()
    }
}

fn schema_of(policy: &Policy) -> ObjectBuilder {
    let text = || ObjectBuilder::new().schema_type(Type::String);
    let mut table = ObjectBuilder::new()
        .property(POLICY_KEY, text().enum_values(Some([policy.name])))
        .additional_properties(Some(AdditionalProperties::FreeForm(false)));
    if *policy.name != *DEFAULT.policy {
        table = table.required(POLICY_KEY);
    }
    policy.parameters.iter().fold(table, |table, &(key, default)| {
        let value = match default {
            Setting::Span(_) => text(),
            Setting::Count(_) => ObjectBuilder::new()
                .schema_type(Type::Integer)
                .minimum(Some(0))
                .maximum(Some(TURNS_MAX)),
        };
        table.property(key, value.description(Some(format!("`{}` if omitted.", shown(default)))))
    })
}

impl ToSchema for DelaySpec {}
