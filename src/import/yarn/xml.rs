//! XML as a tree of settings, each of which knows where it stands and whether it was read.

use std::cell::Cell;
use std::fmt::Display;
use std::ops::Deref;

use miette::{Report, Result, miette};
use roxmltree::{Document, Node, ParsingOptions};

use crate::import::Source;
use crate::spec::names::QUEUE_DEPTH_MAX;
use crate::spec::wording::{printable, quoted};

/// Enough nesting for the deepest queue and its settings.
const DEPTH_MAX: usize = QUEUE_DEPTH_MAX + 4;

/// Comments and the text between elements count too.
const NODES_MAX: u32 = 2_000_000;

#[derive(Clone)]
pub struct Setting<'a> {
    pub key: String,
    /// The value as written. In an access list, a leading space has a meaning.
    pub raw: String,
    pub source: &'a Source,
    pub was_read: Cell<bool>,
    offset: usize,
}

pub struct Element<'a> {
    setting: Setting<'a>,
    attributes: Vec<(String, String)>,
    pub children: Vec<Element<'a>>,
}

pub fn parse(source: &Source) -> Result<Element<'_>> {
    let text = source.text.trim_start();
    // Entities could make a small file expand without bound.
    let options = ParsingOptions {
        allow_dtd: !text.contains("<!ENTITY"),
        nodes_limit: NODES_MAX,
        ..Default::default()
    };
    let document = Document::parse_with_options(text, options).map_err(|error| match error {
        roxmltree::Error::DtdDetected => {
            miette!("{} declares XML entities: write their text out", source.name)
        }
        roxmltree::Error::NodesLimitReached => {
            miette!("{} has more than {NODES_MAX} elements, texts and comments", source.name)
        }
        _ => miette!("{} is not valid XML: {}", source.name, printable(&error.to_string())),
    })?;
    Element::new(document.root_element(), source, source.text.len() - text.len(), 0)
}

impl Setting<'_> {
    pub fn text(&self) -> &str {
        self.raw.trim()
    }

    pub fn fault(&self, cause: impl Display) -> Report {
        let line = self.source.text[..self.offset].matches('\n').count() + 1;
        miette!("{}, line {line}: {}: {cause}", self.source.name, printable(&self.key))
    }

    pub fn is_not(&self, what: &str) -> Report {
        self.fault(format_args!("{} is not {what}", quoted(self.text())))
    }

    pub fn number(&self) -> Result<f64> {
        let number = self.text().trim_end_matches(['f', 'F']).parse::<f64>();
        number.ok().filter(|number| number.is_finite()).ok_or_else(|| self.is_not("a number"))
    }

    pub fn integer(&self) -> Result<i64> {
        self.text().parse().map_err(|_| self.is_not("a whole number"))
    }

    /// Java's largest integer stands for no limit.
    pub fn app_limit(&self) -> Result<Option<u32>> {
        match self.integer()? {
            ..0 => Err(self.is_not("a number of apps")),
            count => Ok((count < i32::MAX.into()).then_some(count as u32)),
        }
    }

    pub fn flag(&self) -> Result<bool> {
        self.text().to_lowercase().parse().map_err(|_| self.is_not("true or false"))
    }

    pub fn list(&self) -> impl Iterator<Item = &str> {
        self.raw.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty())
    }
}

impl<'a> Element<'a> {
    fn new(node: Node, source: &'a Source, skipped: usize, depth: usize) -> Result<Self> {
        let setting = Setting {
            key: node.tag_name().name().into(),
            raw: node.children().filter(Node::is_text).filter_map(|text| text.text()).collect(),
            source,
            was_read: Cell::new(false),
            offset: skipped + node.range().start,
        };
        if depth > DEPTH_MAX {
            return Err(setting.fault(format_args!("this is nested more than {DEPTH_MAX} deep")));
        }
        if setting.key == "include" {
            return Err(setting.fault("includes are not followed: put that file's text here"));
        }
        let children = node.children().filter(Node::is_element);
        let children = children.map(|child| Self::new(child, source, skipped, depth + 1));
        let attributes = node.attributes().map(|one| (one.name().into(), one.value().into()));
        Ok(Self {
            setting,
            attributes: attributes.collect(),
            children: children.collect::<Result<_>>()?,
        })
    }

    pub fn name(&self) -> &str {
        &self.key
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }

    /// The children that have one of these names, which then count as read.
    pub fn all(&self, names: &[&str]) -> Vec<&Self> {
        let found = self.children.iter().filter(|child| names.contains(&child.name()));
        found.inspect(|child| child.was_read.set(true)).collect()
    }

    /// The child of that name. Of several, the last counts.
    pub fn get(&self, name: &str) -> Option<&Self> {
        self.all(&[name]).pop()
    }

    /// The names of the elements that nothing has read, here and below.
    pub fn unread(&self) -> Vec<String> {
        let of_child = |child: &Self| match child.was_read.get() {
            true => child.unread(),
            false => vec![format!("<{}> in <{}>", child.key, self.key)],
        };
        self.children.iter().flat_map(of_child).collect()
    }
}

impl<'a> Deref for Element<'a> {
    type Target = Setting<'a>;

    fn deref(&self) -> &Setting<'a> {
        &self.setting
    }
}
