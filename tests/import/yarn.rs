//! Imports from YARN.
