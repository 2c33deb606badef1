//! A CSV file whose columns are found by the names in its header.

use std::collections::HashMap;
use std::path::Path;

use csv::{ReaderBuilder, StringRecord, Trim};
use miette::{Report, miette};

use crate::spec::file::{decode, line_of, name_of};
use crate::spec::wording::{list, quoted};
use crate::spec::{FieldError, Within, names};

pub struct Sheet {
    name: String,
    text: String,
    delimiter: u8,
    /// In lower case.
    header: Vec<String>,
}

impl Sheet {
    /// `what` says what the file should be, such as "a list of pods".
    pub fn new(path: &Path, bytes: Vec<u8>, what: &str, required: &[&str]) -> miette::Result<Self> {
        Self::split_by(b',', path, bytes, what, required)
    }

    pub fn split_by(
        delimiter: u8,
        path: &Path,
        bytes: Vec<u8>,
        what: &str,
        required: &[&str],
    ) -> miette::Result<Self> {
        let (name, text) = (name_of(path), decode(path, bytes)?);
        let mut sheet = Self { name, text, delimiter, header: Vec::new() };
        let header = sheet.records().next().unwrap_or_default();
        sheet.header = header.iter().map(str::to_lowercase).collect();
        sheet.check_header(what, required).map_err(|error| sheet.blame(&header, &error))?;
        Ok(sheet)
    }

    pub fn has(&self, column: &str) -> bool {
        self.header.iter().any(|name| name == column)
    }

    /// Reads every row, each of which has its own name in the column `key`.
    pub fn read<T>(
        &self,
        key: &str,
        rule: &names::Rule,
        mut read: impl FnMut(&str, &Row<'_>) -> Result<T, FieldError>,
    ) -> miette::Result<Vec<T>> {
        let mut offsets = HashMap::new();
        self.rows(|row| {
            let name = row.cell(key)?;
            rule.check(name).within(key)?;
            if name.eq_ignore_ascii_case("total") {
                let error =
                    FieldError::new("this looks like a spreadsheet's sum of the other rows");
                return Err(error.with_help("delete the row, or rename it").within(key));
            }
            if let Some(first) = offsets.insert(name.to_owned(), offset(row.record)) {
                let first = self.line(first);
                let error = FieldError::new(format!("`{name}` is also on line {first}"));
                return Err(error.with_help("give each row its own name").within(key));
            }
            read(name, row)
        })
    }

    pub fn rows<T>(
        &self,
        mut read: impl FnMut(&Row<'_>) -> Result<T, FieldError>,
    ) -> miette::Result<Vec<T>> {
        let mut items = Vec::new();
        for record in self.records().skip(1) {
            let row = Row { header: &self.header, record: &record };
            let item = row.check_shape().and_then(|()| read(&row));
            items.push(item.map_err(|error| self.blame(&record, &error))?);
        }
        if items.is_empty() {
            return Err(miette!("{} has no rows below its header", self.name));
        }
        Ok(items)
    }

    /// Skips rows with nothing in them.
    fn records(&self) -> impl Iterator<Item = StringRecord> {
        let mut builder = ReaderBuilder::new();
        builder.delimiter(self.delimiter).has_headers(false).flexible(true).trim(Trim::All);
        (builder.from_reader(self.text.as_bytes()).into_records())
            .map(|record| record.expect("rows of any length can be read from text in memory"))
            .filter(|record| !record.as_slice().is_empty())
    }

    fn check_header(&self, what: &str, required: &[&str]) -> Result<(), FieldError> {
        if let Some(missing) = required.iter().find(|column| !self.has(column)) {
            let marks = if self.delimiter == b';' { "semicolons" } else { "commas" };
            let found = list(self.header.iter().map(String::as_str));
            return Err(FieldError::new(format!("the header has no column `{missing}`")).with_help(format!(
                "{what} starts with a header, split by {marks}, that has {}; this one has: {found}",
                list(required.iter().copied())
            )));
        }
        let mut named: Vec<_> = self.header.iter().filter(|name| !name.is_empty()).collect();
        named.sort();
        match named.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(FieldError::new(format!("the header has {} twice", quoted(pair[0])))),
            None => Ok(()),
        }
    }

    fn blame(&self, record: &StringRecord, error: &FieldError) -> Report {
        error.at(format_args!("{}:{}", self.name, self.line(offset(record)))).into()
    }

    /// A record's offset is before the blank lines, and the end of a CRLF, that precede it.
    fn line(&self, offset: usize) -> usize {
        let breaks = self.text.bytes().skip(offset).take_while(|byte| b"\r\n".contains(byte));
        line_of(&self.text, offset + breaks.count())
    }
}

fn offset(record: &StringRecord) -> usize {
    record.position().map_or(0, |position| position.byte() as usize)
}

pub struct Row<'a> {
    header: &'a [String],
    record: &'a StringRecord,
}

impl Row<'_> {
    /// Empty if the file or this row lacks the column.
    pub fn optional(&self, column: &str) -> &str {
        self.get(column).unwrap_or_default()
    }

    /// A whole number from 0 to `max`, or `None` for an empty cell.
    pub fn number(&self, column: &str, max: i64) -> Result<Option<i64>, FieldError> {
        let cell = self.cell(column)?;
        // Data frames write a column of integers this way once it has an empty cell.
        match cell.strip_suffix(".0").unwrap_or(cell).parse() {
            _ if cell.is_empty() => Ok(None),
            Ok(number) if (0..=max).contains(&number) => Ok(Some(number)),
            _ => Err(FieldError::new(format!(
                "{} is not a whole number from 0 to {max}",
                quoted(cell)
            ))
            .with_help("write digits alone, with no unit or separator")
            .within(column)),
        }
    }

    /// From 0 to `max`.
    pub fn decimal(&self, column: &str, max: f64) -> Result<f64, FieldError> {
        let cell = self.cell(column)?;
        cell.parse().ok().filter(|number| (0.0..=max).contains(number)).ok_or_else(|| {
            FieldError::new(format!("{} is not a number from 0 to {max}", quoted(cell)))
                .with_help("write digits and a point, with no unit or comma")
                .within(column)
        })
    }

    fn get(&self, column: &str) -> Option<&str> {
        self.record.get(self.header.iter().position(|name| name == column)?)
    }

    fn cell(&self, column: &str) -> Result<&str, FieldError> {
        self.get(column).ok_or_else(|| FieldError::new(format!("the row stops before `{column}`")))
    }

    /// Either fault means that cells are not in the columns that they seem to be in.
    fn check_shape(&self) -> Result<(), FieldError> {
        if self.record.iter().skip(self.header.len()).any(|cell| !cell.is_empty()) {
            return Err(FieldError::new("the row has more cells than the header")
                .with_help("look for a comma inside a cell"));
        }
        if self.record.as_slice().contains('\n') {
            return Err(FieldError::new("a cell runs on to the next line")
                .with_help("look for a quote that is not closed"));
        }
        Ok(())
    }
}
