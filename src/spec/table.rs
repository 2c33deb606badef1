//! Tables for people: one line a row and no borders, so that `grep` and `awk` work.

use allotter_actors::model::PartitionConfig;
use comfy_table::{Table, presets};

use super::wording::printable;

/// The spaces between two columns.
pub const GAP: usize = 2;

pub fn table<const COLUMNS: usize>(
    header: [&str; COLUMNS],
    rows: impl Iterator<Item = [String; COLUMNS]>,
) -> String {
    table_of(header.map(String::from).into(), rows.map(Vec::from))
}

/// For columns that are chosen at run time.
pub fn table_of(header: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let cell =
        |text: String| if text.is_empty() { "-".into() } else { printable(&text).into_owned() };
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(header)
        .add_rows(rows.map(|row| row.into_iter().map(cell)));
    for column in table.column_iter_mut() {
        column.set_padding((0, GAP as u16));
    }
    table.trim_fmt()
}

/// A queue's name, after its partition's unless that is the default.
pub fn qualified(partition: &str, queue: &str) -> String {
    match partition {
        PartitionConfig::DEFAULT_NAME => queue.into(),
        partition => format!("{partition}/{queue}"),
    }
}
