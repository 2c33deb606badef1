//! The header of an export, which says what each cell of a line is.

use super::{EXPORT_HELP, values};
use crate::spec::wording::{counted, list};
use crate::spec::{FieldError, Within};

/// An export needs a column of each of these sets.
const REQUIRED: [&[&str]; 4] = [
    &["JobID", "JobIDRaw"],
    &["Submit"],
    &["Elapsed", "ElapsedRaw", "End"],
    &["AllocTRES", "ReqTRES", "AllocCPUS", "NCPUS", "ReqCPUS"],
];

/// The columns that users fill. `sacct` does not escape a delimiter in them.
const FREE_TEXT: [&str; 12] = [
    "JobName",
    "Constraints",
    "Comment",
    "AdminComment",
    "SystemComment",
    "Extra",
    "SubmitLine",
    "WorkDir",
    "StdIn",
    "StdOut",
    "StdErr",
    "Licenses",
];

/// A line that could be split in more ways than this is refused.
const SPLITS_MAX: usize = 20_000;

pub struct Header {
    delimiter: String,
    /// The last is empty with `--parsable`, which ends each line with the delimiter.
    columns: Vec<String>,
}

/// Whether the line names a column that every export has.
pub fn is_header(line: &str) -> bool {
    let names_a_job = |word: &str| REQUIRED[0].iter().any(|name| name.eq_ignore_ascii_case(word));
    line.split(|c: char| !c.is_ascii_alphanumeric()).any(names_a_job)
}

impl Header {
    pub fn new(line: &str) -> Result<Self, FieldError> {
        let refuse = |message: String| Err(FieldError::new(message).with_help(EXPORT_HELP));
        if !line.starts_with(|c: char| c.is_ascii_alphabetic() || c == ' ') {
            return refuse("the export does not start with its header".into());
        }
        let mut marks = line.trim().split(|c: char| c.is_ascii_alphanumeric());
        let delimiter = marks.find(|mark| !mark.is_empty()).unwrap_or("|");
        // Spaces pad the cells of the default output, which are cut short. Commas are in TRES.
        if delimiter.contains([' ', ',']) {
            return refuse("the export's columns are not split by `|`".into());
        }
        let columns = line.trim().split(delimiter).map(str::to_owned).collect();
        let header = Self { delimiter: delimiter.into(), columns };
        let needs_start = !header.has("Elapsed") && !header.has("ElapsedRaw") && header.has("End");
        let required = REQUIRED.into_iter().chain(needs_start.then_some(&["Start"][..]));
        let missing = required.filter(|set| !set.iter().any(|column| header.has(column)));
        let missing: Vec<_> = missing.map(|set| set[0]).collect();
        if missing.is_empty() {
            Ok(header)
        } else {
            refuse(format!("the header lacks {}", list(missing)))
        }
    }

    pub fn has(&self, column: &str) -> bool {
        self.position(column).is_some()
    }

    fn position(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|name| name.eq_ignore_ascii_case(column))
    }

    /// Reads a line. If it has more cells than the header, the extra ones are parts of free text, and
    /// every way to split it that `read` accepts must give the same.
    pub fn read<T: PartialEq>(
        &self,
        line: &str,
        read: impl Fn(&Row) -> Result<T, FieldError>,
    ) -> Result<T, FieldError> {
        let cells: Vec<_> = line.split(&self.delimiter).map(str::trim).collect();
        if cells.len() == self.columns.len() {
            return read(&Row { header: self, cells });
        }
        let splits = self.splits(&cells).into_iter();
        let mut readings = splits.filter_map(|cells| read(&Row { header: self, cells }).ok());
        let first = readings.next();
        first.filter(|first| readings.all(|other| other == *first)).ok_or_else(|| {
            let found = counted(cells.len() as u64, "cell");
            FieldError::new(format!("the line has {found}, and the header {}", self.columns.len()))
                .with_help(format!(
                    "the line may be cut short, or text in it may have a line break or a `{}`; {}",
                    self.delimiter, EXPORT_HELP
                ))
        })
    }

    /// Each way to give the extra cells to the columns of free text, which keep only their first.
    fn splits<'a>(&self, cells: &[&'a str]) -> Vec<Vec<&'a str>> {
        let Some(extra) = cells.len().checked_sub(self.columns.len()) else { return Vec::new() };
        // The cells so far, and how many have been skipped.
        let mut splits = vec![(Vec::new(), 0)];
        for (position, column) in self.columns.iter().enumerate() {
            for (split, skipped) in &mut splits {
                split.push(cells[position + *skipped]);
            }
            if FREE_TEXT.iter().any(|name| name.eq_ignore_ascii_case(column)) {
                let longer = |(split, skipped): (Vec<_>, usize)| {
                    (skipped..=extra).map(move |skipped| (split.clone(), skipped))
                };
                splits = splits.into_iter().flat_map(longer).take(SPLITS_MAX).collect();
                if splits.len() == SPLITS_MAX {
                    return Vec::new();
                }
            }
        }
        splits
            .into_iter()
            .filter(|&(_, skipped)| skipped == extra)
            .map(|(split, _)| split)
            .collect()
    }
}

pub struct Row<'a> {
    pub header: &'a Header,
    cells: Vec<&'a str>,
}

impl Row<'_> {
    /// A cell's text, which is empty if the export lacks the column.
    pub fn text(&self, column: &str) -> &str {
        self.header.position(column).map_or("", |position| self.cells[position])
    }

    /// `None` if the export lacks the column, or the cell has no value.
    pub fn value<T>(
        &self,
        column: &str,
        read: impl FnOnce(&str) -> Result<T, FieldError>,
    ) -> Result<Option<T>, FieldError> {
        let text = Some(self.text(column)).filter(|text| !values::is_absent(text));
        text.map(read).transpose().within(column)
    }

    /// The first count above zero in these columns.
    pub fn count(&self, columns: [&str; 3]) -> Result<Option<u32>, FieldError> {
        let [first, second, third] = columns.map(|column| self.value(column, values::count));
        Ok([first?, second?, third?].into_iter().flatten().find(|&count| count > 0))
    }
}
