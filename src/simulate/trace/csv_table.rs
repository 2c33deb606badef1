//! A CSV file whose columns are found by the names in its header.

use std::collections::HashMap;
use std::path::Path;

use csv::{ReaderBuilder, StringRecord, Trim};
use miette::{Report, miette};

use super::number;
use crate::spec::file::{decode, line_of, name_of, with_line_feeds};
use crate::spec::wording::{list, quoted};
use crate::spec::{FieldError, Within, names};

const DELIMITERS: [u8; 3] = [b',', b';', b'\t'];

pub struct CsvTable {
    name: String,
    text: String,
    delimiter: u8,
    /// The names of the columns, in lower case.
    header: Vec<String>,
}

impl CsvTable {
    /// `what` says what the file should be, such as "a list of pods".
    pub fn new(path: &Path, bytes: Vec<u8>, what: &str, required: &[&str]) -> miette::Result<Self> {
        let (name, text) = (name_of(path), with_line_feeds(&decode(path, bytes)?));
        let headers =
            DELIMITERS.map(|mark| (mark, records(&text, mark).next().unwrap_or_default()));
        let fit = |(_, header): &(u8, StringRecord)| {
            let is_required = |name: &&str| required.contains(&&*name.to_lowercase());
            (header.iter().filter(is_required).count(), header.len())
        };
        let (delimiter, header) = headers.into_iter().max_by_key(fit).expect("there are three");
        let mut csv_table = Self { name, text, delimiter, header: Vec::new() };
        csv_table.header = header.iter().map(str::to_lowercase).collect();
        csv_table.check_header(what, required).map_err(|error| csv_table.blame(&header, &error))?;
        Ok(csv_table)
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
            refuse_total(name).within(key)?;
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
        let (mut items, decimal_mark) = (Vec::new(), self.decimal_mark());
        for record in records(&self.text, self.delimiter).skip(1) {
            let row = Row { header: &self.header, record: &record, decimal_mark };
            let item = row.check_shape().and_then(|()| read(&row));
            items.push(item.map_err(|error| self.blame(&record, &error))?);
        }
        if items.is_empty() {
            return Err(miette!("{} has no rows below its header", self.name));
        }
        Ok(items)
    }

    /// A comma if any cell can only be read that way.
    fn decimal_mark(&self) -> char {
        let shows_comma = |record: StringRecord| record.iter().any(number::has_decimal_comma);
        let may_have_one = self.delimiter != b',' && self.text.contains(',');
        if may_have_one && records(&self.text, self.delimiter).any(shows_comma) { ',' } else { '.' }
    }

    fn check_header(&self, what: &str, required: &[&str]) -> Result<(), FieldError> {
        if let Some(missing) = required.iter().find(|column| !self.has(column)) {
            let found = list(self.header.iter().map(String::as_str));
            return Err(FieldError::new(format!("the header has no column `{missing}`"))
                .with_help(format!(
                    "{what} starts with a header that has {}; this one has: {found}",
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

    /// A record's offset is before the blank lines that precede it.
    fn line(&self, offset: usize) -> usize {
        let breaks = self.text.bytes().skip(offset).take_while(|&byte| byte == b'\n');
        line_of(&self.text, offset + breaks.count())
    }
}

/// Skips rows with nothing in them.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = StringRecord> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
    (builder.from_reader(text.as_bytes()).into_records())
        .map(|record| record.expect("rows of any length can be read from text in memory"))
        .filter(|record| !record.as_slice().is_empty())
}

pub fn refuse_total(name: &str) -> Result<(), FieldError> {
    if name.eq_ignore_ascii_case("total") {
        return Err(FieldError::new("this looks like a spreadsheet's sum of the other rows")
            .with_help("delete the row, or rename it"));
    }
    Ok(())
}

fn offset(record: &StringRecord) -> usize {
    record.position().map_or(0, |position| position.byte() as usize)
}

pub struct Row<'a> {
    header: &'a [String],
    record: &'a StringRecord,
    decimal_mark: char,
}

impl Row<'_> {
    /// A cell's text, which is empty if the file or this row lacks the column.
    pub fn optional(&self, column: &str) -> &str {
        self.get(column).unwrap_or_default()
    }

    /// A whole number from 0 to `max`, or `None` for an empty cell.
    pub fn number(&self, column: &str, max: i64) -> Result<Option<i64>, FieldError> {
        let cell = self.cell(column)?;
        (!cell.is_empty()).then(|| number::whole(cell, max)).transpose().within(column)
    }

    /// Reads a cell as a number from 0 to `max`.
    pub fn decimal(&self, column: &str, max: f64) -> Result<f64, FieldError> {
        number::decimal(self.cell(column)?, self.decimal_mark, max).within(column)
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
                .with_help("look for a separator inside a cell, such as a decimal comma"));
        }
        if self.record.as_slice().contains('\n') {
            return Err(FieldError::new("a cell runs on to the next line")
                .with_help("look for a quote that is not closed"));
        }
        Ok(())
    }
}
