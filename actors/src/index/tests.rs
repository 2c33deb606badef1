//! The index on one thread, against a naive scan.
