//! YuniKorn's `queues.yaml`: bare, in a ConfigMap or in Helm values.

use miette::{Result, miette};

use super::Source;
use super::draft::Draft;

pub fn import(sources: &[Source]) -> Result<Draft> {
    Err(miette!("{} cannot be imported yet", sources[0].name))
}
