//! A TOML file that can point at the line of any fault in it.

use std::ops::Range;
use std::path::Path;

use miette::{LabeledSpan, NamedSource, Report};
use serde::de::{DeserializeOwned, Error as _, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::FieldError;
use super::file::{line_of, read_text};
use super::quantity::survives_as_float;
use super::size::check_toml;
use super::wording::{printable, steers};

/// Where a line this long is near a fault, the place is named but not shown.
const SHOWN_LINE_BYTES_MAX: usize = 1000;
/// Their values are text, in which the version 1.10 is not 1.1.
const LABEL_TABLES: [&str; 2] = ["labels", "require"];

#[derive(Debug)]
pub struct Document {
    name: String,
    text: String,
}

impl Document {
    pub fn new(name: &str, text: &str) -> Self {
        // The parser would keep a CR in a multi-line string, where it breaks a shell script.
        Self { name: printable(name).into(), text: text.replace("\r\n", "\n") }
    }

    pub fn read(path: &Path) -> miette::Result<Self> {
        Ok(Self::new(&path.to_string_lossy(), &read_text(path)?))
    }

    pub fn root(&self) -> miette::Result<Table<'_>> {
        check_toml(&self.text).map_err(|error| self.report(&error, None))?;
        let mut root = DeTable::parse(&self.text).map_err(|error| self.toml_fault(&error, &[]))?;
        keep_digits_in(root.get_mut(), false);
        Ok(Table { document: self, entries: root, taken: Vec::new() })
    }

    /// Shows the error at the line of its path, or of as much of the path as the file has.
    pub fn blame(&self, error: &FieldError) -> Report {
        let root = DeTable::parse(&self.text).map(|root| DeValue::Table(root.into_inner()));
        self.report(error, root.ok().and_then(|root| locate(&root, &error.path)))
    }

    fn toml_fault(&self, error: &toml::de::Error, other_keys: &[&str]) -> Report {
        let mut fault = FieldError::from_serde(error.message(), other_keys);
        if error.message() == "invalid type: map, expected a sequence" {
            fault = not_a_list();
        }
        self.report(&fault, error.span())
    }

    fn report(&self, error: &FieldError, span: Option<Range<usize>>) -> Report {
        let Some(span) = span else { return error.at(&self.name).into() };
        let line = line_of(&self.text, span.start);
        let diagnostic = error.at(format_args!("{}:{line}", self.name));
        let mut near = self.text.lines().skip(line.saturating_sub(2)).take(3);
        if near.any(|line| line.len() > SHOWN_LINE_BYTES_MAX) {
            return diagnostic.into();
        }
        let first_line = self.text.get(span.clone()).and_then(|text| text.lines().next());
        let label =
            LabeledSpan::at(span.start..span.start + first_line.map_or(0, str::len), "here");
        Report::new(diagnostic.with_label(label))
            .with_source_code(NamedSource::new(&self.name, self.harmless_text()))
    }

    /// The text with its control characters blotted out, and every offset unchanged.
    fn harmless_text(&self) -> String {
        let mut text = String::with_capacity(self.text.len());
        for c in self.text.chars() {
            if steers(c) && !matches!(c, '\n' | '\t') {
                text.extend(std::iter::repeat_n('?', c.len_utf8()));
            } else {
                text.push(c);
            }
        }
        text
    }
}

fn keep_digits_in(table: &mut DeTable<'_>, are_labels: bool) {
    for (key, value) in table.iter_mut() {
        keep_digits(value.get_mut(), are_labels || LABEL_TABLES.contains(&&**key.get_ref()));
    }
}

/// Turns each number that a float would change into a string, which quantities read exactly.
fn keep_digits(value: &mut DeValue<'_>, is_label: bool) {
    match value {
        DeValue::Float(number) if is_label || !survives_as_float(number.as_str()) => {
            *value = DeValue::String(number.as_str().to_owned().into());
        }
        DeValue::Array(items) => {
            items.iter_mut().for_each(|item| keep_digits(item.get_mut(), is_label))
        }
        DeValue::Table(table) => keep_digits_in(table, is_label),
        _ => {}
    }
}

fn locate(value: &DeValue<'_>, path: &str) -> Option<Range<usize>> {
    let (inner, rest) = if let Some(indexed) = path.strip_prefix('[') {
        let (index, rest) = indexed.split_once(']')?;
        (value.get(index.parse::<usize>().ok()?)?, rest)
    } else {
        // A key may have dots of its own, so the longest that fits is the one meant.
        let fitting = value.as_table()?.iter().filter_map(|(key, inner)| {
            let rest = path.strip_prefix(&**key.get_ref())?;
            (rest.is_empty() || rest.starts_with(['.', '['])).then_some((inner, rest))
        });
        fitting.min_by_key(|(_, rest)| rest.len())?
    };
    locate(inner.get_ref(), rest.strip_prefix('.').unwrap_or(rest)).or(Some(inner.span()))
}

fn not_a_list() -> FieldError {
    FieldError::new("a list is expected here")
        .with_help("each table in a list has double brackets, like [[queue]] or [[app.tasks]]")
}

/// A table that is read in parts, so that a scenario can add keys to the types that it shares with
/// the server. Unlike serde's `flatten`, this keeps the lines and still refuses unknown keys.
#[derive(Debug)]
pub struct Table<'a> {
    document: &'a Document,
    entries: Spanned<DeTable<'a>>,
    /// The keys that earlier parts could have had.
    taken: Vec<&'static str>,
}

impl<'a> Table<'a> {
    pub fn document(&self) -> &'a Document {
        self.document
    }

    /// The offset at which the table starts in the file.
    pub fn offset(&self) -> usize {
        self.entries.span().start
    }

    /// Takes out the keys that are fields of the struct `T`.
    pub fn take<T: DeserializeOwned>(&mut self) -> miette::Result<T> {
        T::deserialize(Part(self)).map_err(|error| self.document.toml_fault(&error, &[]))
    }

    /// Takes out the list of tables under `key`.
    pub fn take_tables(&mut self, key: &'static str) -> miette::Result<Vec<Self>> {
        self.taken.push(key);
        let Some(list) = self.entries.get_mut().remove(key) else { return Ok(Vec::new()) };
        let (document, span) = (self.document, list.span());
        let DeValue::Array(items) = list.into_inner() else {
            return Err(document.report(&not_a_list(), Some(span)));
        };
        let table = |item: Spanned<DeValue<'a>>| match (item.span(), item.into_inner()) {
            (span, DeValue::Table(entries)) => {
                Ok(Self { document, entries: Spanned::new(span, entries), taken: Vec::new() })
            }
            (span, _) => {
                Err(document.report(&FieldError::new("a table is expected here"), Some(span)))
            }
        };
        items.into_iter().map(table).collect()
    }

    /// Reads all the keys that are left.
    pub fn finish<T: DeserializeOwned>(self) -> miette::Result<T> {
        T::deserialize(toml::de::ValueDeserializer::from(as_value(self.entries)))
            .map_err(|error| self.document.toml_fault(&error, &self.taken))
    }
}

fn as_value(table: Spanned<DeTable<'_>>) -> Spanned<DeValue<'_>> {
    Spanned::new(table.span(), DeValue::Table(table.into_inner()))
}

/// Hands a struct the entries that it names.
struct Part<'t, 'a>(&'t mut Table<'a>);

impl<'a> Deserializer<'a> for Part<'_, 'a> {
    type Error = toml::de::Error;

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        let Table { entries, taken, .. } = self.0;
        taken.extend(fields);
        let part = fields.iter().filter_map(|&key| entries.get_mut().remove_entry(key)).collect();
        toml::de::ValueDeserializer::from(as_value(Spanned::new(entries.span(), part)))
            .deserialize_any(visitor)
    }

    fn deserialize_any<V: Visitor<'a>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(Self::Error::custom("only a struct can be a part of a table"))
    }

    forward_to_deserialize_any! {
        <W: Visitor<'a>>
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}
