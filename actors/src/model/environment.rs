//! A command's environment variables, which may hold secrets and so do not last as long as their app.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

pub type Variables = BTreeMap<String, String>;

/// A hash of the variables. It outlasts them, so that a repeated submission is still recognized.
pub type Fingerprint = [u8; 16];

/// A handle whose clones share the variables. It owns them until the store takes them over, and
/// the store then decides when they go. The default has none.
///
/// Two are equal if their tasks declare the same variables. Those inherited from the submitter change
/// from one shell to the next, and must not keep a submission from being a repeat.
#[derive(Clone, Default)]
pub struct Environment {
    shared: Option<Arc<Shared>>,
    /// Set if the variables include the submitter's.
    pub inheritance: Option<Inheritance>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inheritance {
    /// The fingerprint of the variables that the task itself declares, if it has any.
    pub declared: Option<Fingerprint>,
}

struct Shared {
    fingerprint: Fingerprint,
    bytes: usize,
    variables: Mutex<Reference>,
}

enum Reference {
    Owned(Arc<Variables>),
    Stored(Weak<Variables>),
}

impl Environment {
    pub fn new(fingerprint: Fingerprint, variables: Variables) -> Self {
        if variables.is_empty() {
            return Self::default();
        }
        let words = variables.iter().flat_map(|(name, value)| [name, value]);
        let bytes = words.map(|word| size_of::<String>() + word.len()).sum();
        let variables = Mutex::new(Reference::Owned(Arc::new(variables)));
        Self { shared: Some(Arc::new(Shared { fingerprint, bytes, variables })), inheritance: None }
    }

    /// As a stored record has it: without the variables, until [`Environment::refer_to`] is called.
    pub fn without_variables(fingerprint: Fingerprint, bytes: usize) -> Self {
        let variables = Mutex::new(Reference::Stored(Weak::new()));
        Self { shared: Some(Arc::new(Shared { fingerprint, bytes, variables })), inheritance: None }
    }

    /// `None` for the empty environment.
    pub fn fingerprint(&self) -> Option<Fingerprint> {
        self.shared.as_ref().map(|shared| shared.fingerprint)
    }

    /// The fingerprint of the variables that its task declares, which equal environments share.
    pub fn declared(&self) -> Option<Fingerprint> {
        self.inheritance.map_or_else(|| self.fingerprint(), |inheritance| inheritance.declared)
    }

    /// About what the variables take in memory, or took.
    pub fn bytes(&self) -> usize {
        self.shared.as_ref().map_or(0, |shared| shared.bytes)
    }

    /// `None` once the store has erased them.
    pub fn variables(&self) -> Option<Arc<Variables>> {
        let Some(shared) = &self.shared else { return Some(Arc::default()) };
        match &*shared.variables.lock() {
            Reference::Owned(variables) => Some(Arc::clone(variables)),
            Reference::Stored(variables) => variables.upgrade(),
        }
    }

    /// A handle that owns the variables anew, so that they outlast the app they came from. `None` once
    /// they have been erased.
    pub(crate) fn owned(&self) -> Option<Self> {
        let Some(shared) = &self.shared else { return Some(Self::default()) };
        let variables = Mutex::new(Reference::Owned(self.variables()?));
        Some(Self { shared: Some(Arc::new(Shared { variables, ..**shared })), ..*self })
    }

    /// From now on the handle and its clones have the variables only while the owner of `stored` does.
    pub fn refer_to(&self, stored: &Arc<Variables>) {
        if let Some(shared) = &self.shared {
            *shared.variables.lock() = Reference::Stored(Arc::downgrade(stored));
        }
    }
}

impl PartialEq for Environment {
    fn eq(&self, other: &Self) -> bool {
        self.declared() == other.declared()
    }
}

impl Eq for Environment {}

/// Leaves out the variables, so that no log line can have them.
impl fmt::Debug for Environment {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (whole, declared) = (self.fingerprint(), self.declared());
        write!(formatter, "Environment({whole:02x?} of {declared:02x?}, {} bytes)", self.bytes())
    }
}
