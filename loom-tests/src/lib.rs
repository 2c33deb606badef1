//! loom models of the node index.
