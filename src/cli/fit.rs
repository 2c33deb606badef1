//! Fits a table to a terminal: it leaves out the columns that matter least, and cuts the widest.

use textwrap::core::display_width;

use crate::spec::table::{GAP, table_of};
use crate::spec::wording::printable;

#[derive(Clone, Copy, Debug)]
pub struct Column {
    heading: &'static str,
    width_min: usize,
    /// Columns are left out in this order. One with none always stays.
    drop_order: Option<u8>,
    is_only_if_used: bool,
}

impl Column {
    /// A column that is neither cut nor left out.
    pub const fn new(heading: &'static str) -> Self {
        Self { heading, width_min: usize::MAX, drop_order: None, is_only_if_used: false }
    }

    pub const fn cut_to(self, width_min: usize) -> Self {
        Self { width_min, ..self }
    }

    pub const fn dropped(self, order: u8) -> Self {
        Self { drop_order: Some(order), ..self }
    }

    /// It is left out at any width if all its cells are empty.
    pub const fn only_if_used(self) -> Self {
        Self { is_only_if_used: true, ..self }
    }
}

/// A column that is in the table.
struct Shown {
    position: usize,
    width: usize,
    width_min: usize,
}

/// With no `width`, nothing is cut.
pub fn fitted<const N: usize>(
    columns: [Column; N],
    rows: Vec<[String; N]>,
    width: Option<usize>,
) -> String {
    let mut shown = Vec::new();
    for (position, column) in columns.iter().enumerate() {
        let cells = rows.iter().map(|row| display_width(&printable(&row[position])));
        let widest = cells.max().unwrap_or(0);
        if widest > 0 || !column.is_only_if_used {
            let width = widest.max(column.heading.len());
            shown.push(Shown { position, width, width_min: width.min(column.width_min) });
        }
    }
    let room = width.map_or(usize::MAX, |width| width + GAP);
    let needed = |shown: &[Shown], width_of: fn(&Shown) -> usize| {
        shown.iter().map(|column| width_of(column) + GAP).sum::<usize>()
    };
    while needed(&shown, |column| column.width_min) > room
        && let Some(first) = shown.iter().filter_map(|one| columns[one.position].drop_order).min()
    {
        shown.retain(|column| columns[column.position].drop_order != Some(first));
    }
    while needed(&shown, |column| column.width) > room {
        // A column goes below its minimum only when all are at theirs.
        let rank = |column: &&mut Shown| (column.width > column.width_min, column.width);
        match shown.iter_mut().max_by_key(rank) {
            Some(widest) if widest.width > 1 => widest.width -= 1,
            _ => break,
        }
    }
    let line = |cells: &[String; N]| {
        shown.iter().map(|column| cut(&printable(&cells[column.position]), column.width)).collect()
    };
    table_of(line(&columns.map(|column| column.heading.into())), rows.iter().map(line))
}

fn cut(text: &str, width: usize) -> String {
    if display_width(text) <= width {
        return text.into();
    }
    let mut used = 0;
    let fits = |c: &char| {
        used += display_width(c.encode_utf8(&mut [0; 4]));
        used < width
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(width: Option<usize>) -> Vec<String> {
        let columns = [
            Column::new("ID"),
            Column::new("USER").dropped(1),
            Column::new("NOTE").only_if_used(),
            Column::new("WHY").cut_to(8),
        ];
        let rows = vec![["7", "ann", "", "no node has room"].map(String::from)];
        fitted(columns, rows, width).lines().map(String::from).collect()
    }

    #[test]
    fn a_table_is_cut_before_it_loses_a_column() {
        assert_eq!(at(None), ["ID  USER  WHY", "7   ann   no node has room"]);
        assert_eq!(at(Some(26)), at(None));
        assert_eq!(at(Some(20)), ["ID  USER  WHY", "7   ann   no node h…"]);
        assert_eq!(at(Some(17)), ["ID  WHY", "7   no node has …"]);
        assert_eq!(at(Some(8)), ["ID  WHY", "7   no …"]);
    }
}
