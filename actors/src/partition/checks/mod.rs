//! The two tests that a request must pass, each written once. Each returns a typed reason, which is
//! what `why` puts into words.

pub(super) mod admission;
pub(super) mod filter;
