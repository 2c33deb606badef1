//! Every tier is open at once. The earlier ones are still preferred.

use super::{Opening, Policy};

pub const POLICY: Policy = Policy { name: "none", parameters: &[], open: |_, _| Opening::Full };
