//! The columns of `sacct`: padded, or with a delimiter between them.

use std::io::{self, Write};

use miette::{Result, miette};

use super::super::format;
use super::fields::{Field, Line};
use crate::spec::wording::printable;

#[derive(Debug)]
pub struct Table {
    columns: Vec<Column>,
    style: Style,
}

#[derive(Debug)]
pub enum Style {
    Padded,
    Parsable { delimiter: String, ends_lines: bool },
}

#[derive(Debug)]
struct Column {
    field: &'static Field,
    width: usize,
    is_left_justified: bool,
}

impl Column {
    /// Reads `state`, `state%20` or `state%-20`.
    fn read(text: &str) -> Result<Self> {
        let (name, width) = text.split_once('%').map_or((text, None), |(a, b)| (a, Some(b)));
        let field = Field::named(name).ok_or_else(|| {
            miette!(help = "--helpformat lists the fields", "Invalid field requested: {name:?}")
        })?;
        let (width, is_left_justified) = match width {
            Some(width) => (format::width(width.trim_start_matches('-'))?, width.starts_with('-')),
            None => (field.width.unsigned_abs() as usize, field.width < 0),
        };
        Ok(Self { field, width, is_left_justified })
    }
}

impl Table {
    pub fn new(format: &str, style: Style) -> Result<Self> {
        let names = format.split([',', ' ']).filter(|name| !name.is_empty());
        Ok(Self { columns: names.map(Column::read).collect::<Result<_>>()?, style })
    }

    pub fn fields(&self) -> impl Iterator<Item = &'static Field> {
        self.columns.iter().map(|column| column.field)
    }

    pub fn write_header(&self, out: &mut impl Write) -> io::Result<()> {
        self.write(out, false, |column| column.field.name.into())?;
        match self.style {
            Style::Padded => self.write(out, false, |column| "-".repeat(column.width)),
            Style::Parsable { .. } => Ok(()),
        }
    }

    pub fn write_line(&self, out: &mut impl Write, line: Line<'_>) -> io::Result<()> {
        self.write(out, true, |column| column.field.value(line))
    }

    fn write(
        &self,
        out: &mut impl Write,
        marks_cuts: bool,
        cell: impl Fn(&Column) -> String,
    ) -> io::Result<()> {
        for (position, column) in self.columns.iter().enumerate() {
            let (text, width) = (cell(column), column.width);
            let text = printable(&text);
            let is_marked = marks_cuts && column.field.marks_a_cut() && width > 0;
            match &self.style {
                Style::Parsable { delimiter, ends_lines } => {
                    let is_followed = *ends_lines || position + 1 < self.columns.len();
                    write!(out, "{text}{}", if is_followed { delimiter.as_str() } else { "" })?;
                }
                Style::Padded if is_marked && text.chars().count() > width => {
                    write!(out, "{text:.*}+ ", width - 1)?;
                }
                Style::Padded if column.is_left_justified => write!(out, "{text:width$.width$} ")?,
                Style::Padded => write!(out, "{text:>width$.width$} ")?,
            }
        }
        writeln!(out)
    }
}
