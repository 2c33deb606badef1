//! Reads YAML values, and says where a fault in one is.

use std::fmt::Display;

use miette::{Report, Result, miette};
use serde_json::Value;

use crate::import::draft::Remark;
use crate::spec::wording::{printable, quoted, suggest};

/// Two for each level of the deepest tree of queues, and some for what is around it.
const DEPTH_MAX: usize = 80;
const VALUES_MAX: usize = 4_000_000;
/// An unknown key this few edits from a known one is taken for it, misspelt.
const SLIPS_MAX: usize = 2;
/// A longer key is not taken for a misspelling.
const KEY_LENGTH_MAX: usize = 32;

/// The YAML documents in a text, without the empty ones.
pub fn documents(text: &str) -> Result<Vec<Value>> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: DEPTH_MAX,
            max_nodes: VALUES_MAX,
            max_events: 2 * VALUES_MAX,
            enforce_alias_anchor_ratio: false,
        },
        // A queue may be called `no` or `007`.
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        underscored_numbers_as_strings: true,
        with_snippet: false,
    };
    let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|error| miette!("{}", printable(&error.to_string())))?;
    Ok(documents.into_iter().filter(|document| !document.is_null()).collect())
}

/// A value and the keys that lead to it. One that is absent is null, and reads as empty.
pub struct Node<'a> {
    value: &'a Value,
    path: String,
    /// The scheduler whose file it is.
    owner: &'static str,
}

impl<'a> Node<'a> {
    pub fn top(value: &'a Value, owner: &'static str) -> Self {
        Self { value, path: String::new(), owner }
    }

    fn below(&self, key: &str, value: &'a Value) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        Self { value, path: format!("{}{dot}{key}", self.path), owner: self.owner }
    }

    pub fn fault(&self, cause: impl Display) -> Report {
        let path = if self.path.is_empty() { "the top level" } else { &self.path };
        miette!("{}", printable(&format!("{path}: {cause}")))
    }

    pub fn is_absent(&self) -> bool {
        self.value.is_null()
    }

    /// The value under a key, whatever other keys there are.
    pub fn at(&self, key: &str) -> Self {
        self.below(key, &self.value[key])
    }

    pub fn is_text(&self) -> bool {
        self.value.is_string()
    }

    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>> {
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Object(map) => {
                Ok(map.iter().map(|(key, value)| (key.as_str(), self.below(key, value))).collect())
            }
            _ => Err(self.fault("expected keys with values")),
        }
    }

    /// Letter case does not count. Any other key gets a remark.
    pub fn fields<const N: usize>(
        &self,
        keys: [&str; N],
        remarks: &mut Vec<Remark>,
    ) -> Result<[Self; N]> {
        let mut fields = keys.map(|key| self.below(key, &Value::Null));
        for (key, node) in self.entries()? {
            match keys.iter().position(|known| known.eq_ignore_ascii_case(key)) {
                Some(at) if fields[at].is_absent() => fields[at] = node,
                Some(_) => return Err(node.fault("the key is given twice")),
                None => remarks.push(node.unknown(key, &keys)),
            }
        }
        Ok(fields)
    }

    /// A quota that is misspelt or misplaced must not vanish with a mere note.
    fn unknown(&self, key: &str, known: &[&str]) -> Remark {
        let text = format!("{} is no key of {}'s, and is left out", self.path, self.owner);
        let key = key.to_lowercase();
        let may_bound = ["max", "limit", "capa", "resource", "quota", "filter", "vcore", "memory"];
        let is_near =
            |known: &&str| strsim::damerau_levenshtein(&key, &known.to_lowercase()) <= SLIPS_MAX;
        let is_misspelt = key.len() <= KEY_LENGTH_MAX && known.iter().any(is_near);
        match suggest(&key, known.iter().copied()) {
            Some(hint) if is_misspelt || may_bound.iter().any(|word| key.contains(word)) => {
                Remark::Loss(format!("{text}: {hint}"))
            }
            _ => Remark::Note(text),
        }
    }

    pub fn items(&self) -> Result<Vec<Self>> {
        let item =
            |(at, value)| Self { value, path: format!("{}[{at}]", self.path), owner: self.owner };
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) => Ok(items.iter().enumerate().map(item).collect()),
            _ => Err(self.fault("expected a list")),
        }
    }

    pub fn text(&self) -> Result<String> {
        match self.value {
            Value::Null => Ok(String::new()),
            Value::String(text) => Ok(text.clone()),
            Value::Bool(_) | Value::Number(_) => Ok(self.value.to_string()),
            _ => Err(self.fault("expected a single value")),
        }
    }

    pub fn texts(&self) -> Result<Vec<String>> {
        self.items()?.iter().map(Self::text).collect()
    }

    pub fn whole(&self) -> Result<Option<i32>> {
        let text = self.text()?;
        match text.trim().trim_end_matches(".0").parse() {
            Ok(number) => Ok(Some(number)),
            Err(_) if self.is_absent() => Ok(None),
            Err(_) => {
                Err(self.fault(format!("{} is not a whole number of 32 bits", quoted(&text))))
            }
        }
    }

    pub fn flag(&self) -> Result<Option<bool>> {
        match self.text()?.to_lowercase().as_str() {
            "" => Ok(None),
            "true" | "yes" | "y" | "on" => Ok(Some(true)),
            "false" | "no" | "n" | "off" => Ok(Some(false)),
            other => Err(self.fault(format!("{} is neither true nor false", quoted(other)))),
        }
    }
}
