//! The `--format` and `--Format` of `squeue` and `sinfo`, for any kind of field and row.

use std::io::{self, Write};

use miette::{Result, miette};

use crate::cli::console::print_with;
use crate::spec::wording::{printable, quoted};

/// The width of a field of `--Format` that gives none.
const LONG_WIDTH: usize = 20;
const WIDTH_MAX: usize = 10_000;

#[derive(Debug)]
pub struct Format<Field> {
    prefix: String,
    pub columns: Vec<Column<Field>>,
}

#[derive(Debug)]
pub struct Column<Field> {
    pub field: Field,
    pub width: Width,
    pub is_right_justified: bool,
    suffix: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    /// Longer text is cut.
    Exactly(usize),
    AtLeast(usize),
    /// `#`: that of the longest cell.
    Fitted,
}

impl<Field> Format<Field> {
    /// Reads `%.18i %j`. `field` gives what a letter stands for.
    pub fn short(text: &str, field: impl Fn(char) -> Option<Field>) -> Result<Self> {
        let mut format = Self { prefix: String::new(), columns: Vec::new() };
        let mut rest = text;
        while let Some((literal, specification)) = rest.split_once('%') {
            format.push_literal(literal);
            if let Some(after) = specification.strip_prefix('%') {
                format.push_literal("%");
                rest = after;
                continue;
            }
            let (is_right_justified, width, after) = layout(specification)?;
            let mut letters = after.chars();
            let Some(field) = letters.next().and_then(&field) else {
                let end = specification.len() - letters.as_str().len();
                return Err(invalid(&format!("%{}", &specification[..end])));
            };
            format.columns.push(Column { field, width, is_right_justified, suffix: String::new() });
            rest = letters.as_str();
        }
        format.push_literal(rest);
        Ok(format)
    }

    /// Reads `jobid:.18,name:|,state`. `field` gets each name as it was typed.
    pub fn long(text: &str, field: impl Fn(&str) -> Option<Field>) -> Result<Self> {
        let column = |item: &str| {
            let (name, (is_right_justified, width, suffix)) = match item.split_once(':') {
                Some((name, rest)) => (name, layout(rest)?),
                None => (item, (false, Width::Exactly(LONG_WIDTH), "")),
            };
            let field = field(name.trim()).ok_or_else(|| invalid(name))?;
            Ok(Column { field, width, is_right_justified, suffix: suffix.into() })
        };
        let items = text.split(',').filter(|item| !item.is_empty());
        Ok(Self { prefix: String::new(), columns: items.map(column).collect::<Result<_>>()? })
    }

    /// Prints the fields' titles, unless `title` is `None`, and then a line for each row.
    pub fn print<Row>(
        &self,
        title: Option<impl Fn(&Field) -> String>,
        rows: &[Row],
        cell: impl Fn(&Field, &Row) -> String,
    ) -> Result<()> {
        print_with(|out| self.write(out, title, rows, cell))
    }

    fn write<Row>(
        &self,
        out: &mut impl Write,
        title: Option<impl Fn(&Field) -> String>,
        rows: &[Row],
        cell: impl Fn(&Field, &Row) -> String,
    ) -> io::Result<()> {
        let fit = |Column { field, width, .. }: &Column<Field>| match *width {
            Width::Fitted => {
                let titles = title.iter().map(|title| title(field));
                let texts = rows.iter().map(|row| cell(field, row)).chain(titles);
                Width::AtLeast(texts.map(|text| text.chars().count()).max().unwrap_or(0))
            }
            width => width,
        };
        let widths: Vec<_> = self.columns.iter().map(fit).collect();
        if let Some(title) = &title {
            let cut = |&width: &Width| match width {
                Width::AtLeast(width) if width > 0 => Width::Exactly(width),
                width => width,
            };
            self.write_line(out, &widths.iter().map(cut).collect::<Vec<_>>(), title)?;
        }
        rows.iter().try_for_each(|row| self.write_line(out, &widths, |field| cell(field, row)))
    }

    fn write_line(
        &self,
        out: &mut impl Write,
        widths: &[Width],
        text: impl Fn(&Field) -> String,
    ) -> io::Result<()> {
        out.write_all(self.prefix.as_bytes())?;
        for (column, width) in self.columns.iter().zip(widths) {
            let text = text(&column.field);
            let text = printable(&text);
            match (*width, column.is_right_justified) {
                (Width::Exactly(width), true) => write!(out, "{text:>width$.width$}")?,
                (Width::Exactly(width), false) => write!(out, "{text:width$.width$}")?,
                (Width::AtLeast(width), true) => write!(out, "{text:>width$}")?,
                (Width::AtLeast(width), false) => write!(out, "{text:width$}")?,
                (Width::Fitted, _) => write!(out, "{text}")?,
            }
            out.write_all(column.suffix.as_bytes())?;
        }
        writeln!(out)
    }

    fn push_literal(&mut self, text: &str) {
        self.columns.last_mut().map_or(&mut self.prefix, |last| &mut last.suffix).push_str(text);
    }
}

/// Reads the `.18` that a field may start with. Returns whether it is right-justified, its width, and the rest.
fn layout(text: &str) -> Result<(bool, Width, &str)> {
    let (is_right_justified, text) = text.strip_prefix('.').map_or((false, text), |it| (true, it));
    if let Some(rest) = text.strip_prefix('#') {
        return Ok((is_right_justified, Width::Fitted, rest));
    }
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let width = match text[..text.len() - rest.len()].trim_start_matches('0') {
        "" => Width::AtLeast(0),
        digits => Width::Exactly(width(digits)?),
    };
    Ok((is_right_justified, width, rest))
}

pub fn width(digits: &str) -> Result<usize> {
    let width = digits.parse().ok().filter(|&width| width <= WIDTH_MAX);
    width.ok_or_else(|| miette!("{} is not a width of up to {WIDTH_MAX}", quoted(digits)))
}

fn invalid(field: &str) -> miette::Report {
    miette!("Invalid or unsupported format specification: {}", quoted(field))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(format: Result<Format<char>>) -> String {
        let (mut out, title) = (Vec::new(), |_: &char| "TITLE".to_string());
        let cell = |_: &char, row: &&str| row.to_string();
        format.unwrap().write(&mut out, Some(title), &["é", "a\nlonger"], cell).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn cells_are_padded_cut_and_kept_on_one_line() {
        let short = |text| Format::short(text, |letter| (letter == 'j').then_some(letter));
        assert_eq!(
            shown(short("<%3j|%.2j%%%j>")),
            "<TIT|TI%TITLE>\n<é  | é%é>\n<a\\n|a\\%a\\nlonger>\n"
        );
        assert_eq!(shown(short("%#j|")).lines().nth(1), Some("é       |"));
        for text in ["%", "%q", "%-8j", "%99999j"] {
            assert!(short(text).is_err(), "{text}");
        }
        let long = |text| Format::long(text, |name| (name == "name").then_some('j'));
        assert_eq!(
            shown(long("name:.3|,name:,name")).lines().nth(1),
            Some("  é|éé                   ")
        );
        assert!(long("name,size").is_err());
    }
}
