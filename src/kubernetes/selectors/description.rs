//! The variable `device`.

use std::any::Any;
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use cel::ExecutionError;
use cel::common::traits::{self, Container, Indexer, Iterable, Sizer};
use cel::common::types::{CelBool, CelInt, CelString, Kind, MAP_TYPE, Type};
use cel::common::value::{CowVal, StaticVal, Val};
use serde::{Deserialize, Deserializer};

use super::quantity::Quantity;
use super::version::Version;

/// An entry of a ResourceSlice's `attributes`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Attribute {
    Int(i64),
    Bool(bool),
    String(String),
    Version(String),
    /// Any other kind of value, so that one odd slice cannot stop the watch.
    Unknown,
}

impl<'de> Deserialize<'de> for Attribute {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let entry = serde_json::Value::deserialize(deserializer)?;
        let text = |key: &str| entry[key].as_str().map(str::to_owned);
        Ok((entry["int"].as_i64().map(Self::Int))
            .or_else(|| entry["bool"].as_bool().map(Self::Bool))
            .or_else(|| text("string").map(Self::String))
            .or_else(|| text("version").map(Self::Version))
            .unwrap_or(Self::Unknown))
    }
}

/// What selectors see of a device. A clone shares its content.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Description(Table);

impl Description {
    /// A name without `DOMAIN/` is in the driver's domain.
    pub fn new(
        driver: &str,
        attributes: BTreeMap<String, Attribute>,
        capacity: BTreeMap<String, String>,
    ) -> Self {
        let attribute = |it: Attribute| match &it {
            Attribute::Version(text) => {
                Version::parse(text).map_or(Field::Plain(it), Field::Version)
            }
            _ => Field::Plain(it),
        };
        let quantity = |text: String| {
            Quantity::parse(&text).map_or(Field::Plain(Attribute::Unknown), Field::Quantity)
        };
        let fields = [
            ("allowMultipleAllocations", Field::Plain(Attribute::Bool(false))),
            ("attributes", by_domain(driver, attributes, attribute)),
            ("capacity", by_domain(driver, capacity, quantity)),
            ("driver", Field::Plain(Attribute::String(driver.to_owned()))),
        ];
        Self(Table::new(fields.map(|(name, field)| (name.to_owned(), field)).into()))
    }

    /// By its qualified name. Kubernetes' allocator compares versions as text, with their build
    /// metadata, and so does `==` on the result.
    pub fn attribute(&self, name: &str) -> Option<Attribute> {
        let (domain, name) = name.split_once('/')?;
        match self.0.table("attributes")?.table(domain)?.field(name)? {
            Field::Plain(attribute) => Some(attribute.clone()),
            Field::Version(version) => Some(Attribute::Version(version.0.to_string())),
            Field::Quantity(_) | Field::Table(_) => None,
        }
    }

    pub(super) fn value(&self) -> Box<dyn Val> {
        Box::new(self.0.clone())
    }
}

fn by_domain<T>(driver: &str, values: BTreeMap<String, T>, field: impl Fn(T) -> Field) -> Field {
    let mut domains = BTreeMap::<String, BTreeMap<String, Field>>::new();
    for (name, value) in values {
        let qualified = name.split_once('/');
        let (domain, name) = qualified.unwrap_or((driver, &name));
        let fields = domains.entry(domain.to_owned()).or_default();
        // Of two spellings of one name, Kubernetes' allocator takes the qualified one.
        if qualified.is_some() || !fields.contains_key(name) {
            fields.insert(name.to_owned(), field(value));
        }
    }
    let domains = domains.into_iter().map(|(name, it)| (name, Field::Table(Table::new(it))));
    Field::Table(Table { is_of_domains: true, ..Table::new(domains.collect()) })
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Field {
    Plain(Attribute),
    Version(Version),
    Quantity(Quantity),
    Table(Table),
}

#[derive(Debug, PartialEq, Eq)]
struct Key(CelString<'static>);

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.inner().hash(state);
    }
}

/// A CEL map that is shared and not copied, and is smaller than the interpreter's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Table {
    /// Sorted by key.
    fields: Arc<[(Key, Field)]>,
    /// An unknown domain is an empty map.
    is_of_domains: bool,
}

impl Table {
    fn new(fields: BTreeMap<String, Field>) -> Self {
        let fields = fields.into_iter().map(|(name, field)| (Key(name.into()), field)).collect();
        Self { fields, is_of_domains: false }
    }

    fn field(&self, name: &str) -> Option<&Field> {
        let found = self.fields.binary_search_by(|(key, _)| key.0.inner().cmp(name));
        found.ok().map(|index| &self.fields[index].1)
    }

    fn table(&self, name: &str) -> Option<&Self> {
        if let Field::Table(table) = self.field(name)? { Some(table) } else { None }
    }
}

impl Indexer for Table {
    fn get<'b, 'v>(&'b self, key: &dyn Val) -> Result<CowVal<'b, 'v>, ExecutionError>
    where
        Self: 'v,
    {
        let Some(name) = key.downcast_ref::<CelString>() else {
            return Err(ExecutionError::no_such_key(key.get_type().name()));
        };
        Ok(match self.field(name) {
            Some(Field::Table(table)) => CowVal::Borrowed(table),
            Some(Field::Version(version)) => CowVal::Borrowed(version),
            Some(Field::Quantity(quantity)) => CowVal::Borrowed(quantity),
            Some(Field::Plain(Attribute::Int(it))) => CowVal::owned(CelInt::from(*it)),
            Some(Field::Plain(Attribute::Bool(it))) => CowVal::owned(CelBool::from(*it)),
            Some(Field::Plain(Attribute::String(it))) => CowVal::owned(CelString::from(it.clone())),
            Some(Field::Plain(Attribute::Version(_) | Attribute::Unknown)) => {
                return Err(ExecutionError::function_error(name, "the value cannot be read"));
            }
            None if self.is_of_domains => CowVal::owned(Self::default()),
            None => return Err(ExecutionError::no_such_key(name)),
        })
    }

    fn steal<'v>(self: Box<Self>, key: &dyn Val) -> Result<Box<dyn Val + 'v>, ExecutionError>
    where
        Self: 'v,
    {
        self.get(key).map(CowVal::into_owned)
    }
}

impl Container for Table {
    fn contains(&self, key: &dyn Val) -> Result<bool, ExecutionError> {
        Ok(key.downcast_ref::<CelString>().is_some_and(|name| self.field(name).is_some()))
    }
}

impl Sizer for Table {
    fn size(&self) -> CelInt {
        CelInt::from(self.fields.len() as i64)
    }
}

struct Keys<'b>(std::slice::Iter<'b, (Key, Field)>);

impl<'b, 'v> traits::Iterator<'b, 'v> for Keys<'b> {
    fn next(&mut self) -> Option<&'b (dyn Val + 'v)> {
        Some(&self.0.next()?.0.0)
    }
}

impl Iterable for Table {
    fn iter<'b, 'v>(&'b self) -> Box<dyn traits::Iterator<'b, 'v> + 'b>
    where
        Self: 'v,
    {
        Box::new(Keys(self.fields.iter()))
    }
}

impl StaticVal for Table {}

impl Val for Table {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        static TYPE: Type = MAP_TYPE;
        &TYPE
    }

    fn as_container(&self) -> Option<&dyn Container> {
        Some(self)
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn as_iterable<'b, 'v>(&'b self) -> Option<&'b (dyn Iterable + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn as_sizer(&self) -> Option<&dyn Sizer> {
        Some(self)
    }

    fn equals(&self, other: &dyn Val) -> bool {
        if let Some(other) = other.downcast_ref::<Self>()
            && Arc::ptr_eq(&self.fields, &other.fields)
        {
            return true;
        }
        let is_map = other.get_type().kind() == Kind::Map;
        let (true, Some(size), Some(other)) = (is_map, other.as_sizer(), other.as_indexer()) else {
            return false;
        };
        let agree = |key| matches!((self.get(key), other.get(key)), (Ok(a), Ok(b)) if a == b);
        size.size() == self.size() && self.fields.iter().all(|(key, _)| agree(&key.0))
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}
