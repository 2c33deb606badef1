//! `allotter apps`.

use std::process::ExitCode;

use miette::Result;

use super::Format;
use super::console::{notice, print, print_json};
use super::fit::{Column, fitted};
use super::selection::Filters;
use super::tables::{Kinds, age, reasons};
use crate::client::{Client, Target};
use crate::spec::table::qualified;
use crate::wire::AppFilter;

/// So many of the apps that ended last are in the table by default.
const ENDED_SHOWN: usize = 20;

const COLUMNS: [Column; 12] = [
    Column::new("APP").cut_to(18),
    Column::new("ID"),
    Column::new("QUEUE").cut_to(12).dropped(7),
    Column::new("USER").cut_to(8).dropped(8),
    Column::new("STATE"),
    Column::new("RUNNING").dropped(6),
    Column::new("OPPORTUNISTIC").dropped(1),
    Column::new("WAITING").dropped(5),
    Column::new("AGE").dropped(4),
    Column::new("TITLE").cut_to(12).dropped(3).only_if_used(),
    Column::new("REQUESTED").cut_to(18).dropped(2),
    Column::new("REASON").cut_to(22),
];

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    filters: Filters,
    /// Every app that is remembered [default: those that have not ended and the last 20 that have, unless --state is given]
    #[arg(short, long)]
    all: bool,
    /// Do not cut the table to the terminal's width
    #[arg(short, long)]
    wide: bool,
    /// How to print the list. JSON has every app that matches, with amounts in base units
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value_t)]
    output: Format,
    #[command(flatten)]
    pub(super) target: Target,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (client, filter) = (Client::connect(&args.target)?, args.filters.query());
    if args.output == Format::Json {
        return print_json(&client.apps(&filter)?);
    }
    // One more than is shown tells whether any are left out.
    let ended = (!args.all && filter.state.is_none()).then_some(ENDED_SHOWN + 1);
    let mut apps = client.apps(&AppFilter { ended, ..filter })?;
    let ends: Vec<_> =
        apps.iter().enumerate().filter_map(|(row, app)| Some((app.ended_at?, row))).collect();
    let has_more = ended.is_some() && ends.len() > ENDED_SHOWN;
    if has_more && let Some((_, row)) = ends.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)) {
        apps.remove(row);
    }
    let kinds = Kinds::fetch(&client)?;
    let rows = apps.iter().map(|app| {
        [
            app.name.clone(),
            app.id.to_string(),
            qualified(&app.partition, &app.queue),
            app.user.clone(),
            app.state.as_str().into(),
            app.running.to_string(),
            app.opportunistic.to_string(),
            app.waiting.to_string(),
            age(app.submitted_at),
            app.title.clone().unwrap_or_default(),
            kinds.show(&app.requested),
            reasons(app).join("; "),
        ]
    });
    let width = comfy_table::Table::new().width().filter(|&width| width > 0 && !args.wide);
    print(fitted(COLUMNS, rows.collect(), width.map(usize::from)))?;
    if has_more {
        notice("apps that ended earlier are left out; --all lists them");
    }
    Ok(ExitCode::SUCCESS)
}
