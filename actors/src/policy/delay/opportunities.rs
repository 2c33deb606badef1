//! The rack opens after `node` turns declined, and anywhere after a further `rack`.

use super::{Policy, step_by_step};
use crate::model::Setting;

pub const POLICY: Policy = Policy {
    name: "opportunities",
    parameters: &[("node", Setting::Count(40)), ("rack", Setting::Count(20))],
    open: |settings, waited| step_by_step(settings.iter().copied(), waited),
};
