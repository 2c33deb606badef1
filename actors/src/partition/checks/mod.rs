//! The two tests that a request must pass, each written once. Each returns a typed reason, which is
//! what `why` puts into words. `extension` tests a longer time limit for tasks that have passed them.

pub(super) mod admission;
pub(super) mod extension;
pub(super) mod filter;
