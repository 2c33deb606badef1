//! Imports from YuniKorn.
