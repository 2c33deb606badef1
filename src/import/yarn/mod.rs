//! Hadoop YARN's scheduler, resource type and profile files.

use miette::{Result, miette};

use super::Source;
use super::draft::Draft;

/// They are XML or JSON.
pub fn claims(source: &Source) -> bool {
    source.text.trim_start().starts_with(['<', '{'])
}

pub fn import(sources: &[Source]) -> Result<Draft> {
    Err(miette!("{} cannot be imported yet", sources[0].name))
}
