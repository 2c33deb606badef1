//! What `config plan` and `submit --dry-run` share.

use std::process::ExitCode;

use miette::Result;

use super::Format;
use super::console::{note, print, print_json};
use crate::spec::Span;
use crate::spec::wording::printable;
use crate::wire::preview::Preview;

#[derive(Debug, clap::Args)]
pub struct Ahead {
    /// How far to look, up to a day [default: a minute beyond preemption_delay]
    #[arg(long, value_name = "DURATION")]
    pub ahead: Option<Span>,
}

pub fn show(preview: &Preview, output: Format) -> Result<ExitCode> {
    preview.notes.iter().for_each(|text| note(printable(text)));
    match output {
        Format::Json => print_json(preview),
        Format::Table => print(preview),
    }
}
