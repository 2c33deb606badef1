//! Why a pod's resource claims keep it from having a task.

#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    /// Its selectors have yet to be evaluated, which is soon done.
    Matching,
    /// A claim or a class is missing, or cannot be used now.
    Object(String),
    /// What is not implemented, in the plural.
    Unsupported(String),
    /// A selector has failed.
    Rejected(String),
    /// No node has such devices, even when it is empty.
    NoDevices(String),
}
