//! The rack opens after `node`, and anywhere after a further `rack`.

use std::time::Duration;

use super::{Policy, step_by_step};
use crate::model::Setting;

const WAIT: Setting = Setting::Span(Duration::from_secs(3));

pub const POLICY: Policy = Policy {
    name: "time",
    parameters: &[("node", WAIT), ("rack", WAIT)],
    open: |settings, waited| step_by_step(settings.iter().copied(), waited),
};
