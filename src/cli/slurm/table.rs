//! The columns of `sacct`, `sacctmgr` and `sshare`: padded, or with a delimiter between them.

use std::io::{self, Write};
use std::process::ExitCode;

use miette::Result;

use super::format;
use crate::cli::console::print_with;
use crate::spec::wording::printable;

#[derive(Debug)]
pub struct Table<Field> {
    columns: Vec<Column<Field>>,
    style: Style,
}

#[derive(Debug)]
pub enum Style {
    Padded,
    Parsable { delimiter: String, ends_lines: bool },
}

/// The options by which `sacctmgr` and `sshare` lay out their tables.
#[derive(Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Layout {
    /// Leave out the titles
    #[arg(short, long)]
    pub noheader: bool,
    /// Put | after each field
    #[arg(short, long, overrides_with = "parsable2")]
    parsable: bool,
    /// Put | between the fields
    #[arg(short = 'P', long)]
    parsable2: bool,
}

impl Layout {
    pub fn style(&self) -> Style {
        if self.parsable || self.parsable2 {
            Style::Parsable { delimiter: "|".into(), ends_lines: self.parsable }
        } else {
            Style::Padded
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Heading {
    pub title: &'static str,
    /// Below 0 for a column that is left-justified.
    pub width: i32,
    /// Whether a cell that is too long ends in `+`.
    pub marks_a_cut: bool,
}

impl Heading {
    pub const fn new(title: &'static str, width: i32) -> Self {
        Self { title, width, marks_a_cut: true }
    }
}

#[derive(Debug)]
struct Column<Field> {
    field: Field,
    heading: Heading,
    width: usize,
    is_left_justified: bool,
}

impl<Field: Copy> Table<Field> {
    /// Reads a list of `state`, `state%20` or `state%-20`. `named` gives what a name stands for.
    pub fn new(
        format: &str,
        style: Style,
        named: impl Fn(&str) -> Result<(Heading, Field)>,
    ) -> Result<Self> {
        let column = |text: &str| {
            let (name, width) = text.split_once('%').map_or((text, None), |(a, b)| (a, Some(b)));
            let (heading, field) = named(name)?;
            let (width, is_left_justified) = match width {
                Some(width) => {
                    (format::width(width.trim_start_matches('-'))?, width.starts_with('-'))
                }
                None => (heading.width.unsigned_abs() as usize, heading.width < 0),
            };
            Ok(Column { field, heading, width, is_left_justified })
        };
        let names = format.split([',', ' ']).filter(|name| !name.is_empty());
        Ok(Self { columns: names.map(column).collect::<Result<_>>()?, style })
    }

    pub fn fields(&self) -> impl Iterator<Item = Field> {
        self.columns.iter().map(|column| column.field)
    }

    pub fn print<Row>(
        &self,
        has_header: bool,
        rows: &[Row],
        cell: impl Fn(Field, &Row) -> String,
    ) -> Result<ExitCode> {
        print_with(|out| {
            if has_header {
                self.write_header(out)?;
            }
            rows.iter().try_for_each(|row| self.write_line(out, |field| cell(field, row)))
        })?;
        Ok(ExitCode::SUCCESS)
    }

    pub fn write_header(&self, out: &mut impl Write) -> io::Result<()> {
        self.write(out, false, |column| column.heading.title.into())?;
        match self.style {
            Style::Padded => self.write(out, false, |column| "-".repeat(column.width)),
            Style::Parsable { .. } => Ok(()),
        }
    }

    pub fn write_line(
        &self,
        out: &mut impl Write,
        cell: impl Fn(Field) -> String,
    ) -> io::Result<()> {
        self.write(out, true, |column| cell(column.field))
    }

    fn write(
        &self,
        out: &mut impl Write,
        marks_cuts: bool,
        cell: impl Fn(&Column<Field>) -> String,
    ) -> io::Result<()> {
        for (position, column) in self.columns.iter().enumerate() {
            let (text, width) = (cell(column), column.width);
            let text = printable(&text);
            let is_marked = marks_cuts && column.heading.marks_a_cut && width > 0;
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
