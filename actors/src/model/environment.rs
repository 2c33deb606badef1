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
#[derive(Clone, Default)]
pub struct Environment(Option<Arc<Shared>>);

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
        Self(Some(Arc::new(Shared { fingerprint, bytes, variables })))
    }

    /// As a stored record has it: without the variables, until [`Environment::refer_to`] is called.
    pub fn without_variables(fingerprint: Fingerprint, bytes: usize) -> Self {
        let variables = Mutex::new(Reference::Stored(Weak::new()));
        Self(Some(Arc::new(Shared { fingerprint, bytes, variables })))
    }

    /// `None` for the empty environment.
    pub fn fingerprint(&self) -> Option<Fingerprint> {
        self.0.as_ref().map(|shared| shared.fingerprint)
    }

    /// About what the variables take in memory, or took.
    pub fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |shared| shared.bytes)
    }

    /// `None` once the store has erased them.
    pub fn variables(&self) -> Option<Arc<Variables>> {
        let Some(shared) = &self.0 else { return Some(Arc::default()) };
        match &*shared.variables.lock() {
            Reference::Owned(variables) => Some(Arc::clone(variables)),
            Reference::Stored(variables) => variables.upgrade(),
        }
    }

    /// A handle that owns the variables anew, so that they outlast the app they came from. `None` once
    /// they have been erased.
    pub(crate) fn owned(&self) -> Option<Self> {
        let Some(shared) = &self.0 else { return Some(Self::default()) };
        let variables = Mutex::new(Reference::Owned(self.variables()?));
        Some(Self(Some(Arc::new(Shared { variables, ..**shared }))))
    }

    /// From now on the handle and its clones have the variables only while the owner of `stored` does.
    pub fn refer_to(&self, stored: &Arc<Variables>) {
        if let Some(shared) = &self.0 {
            *shared.variables.lock() = Reference::Stored(Arc::downgrade(stored));
        }
    }
}

impl PartialEq for Environment {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint() == other.fingerprint()
    }
}

impl Eq for Environment {}

/// Leaves out the variables, so that no log line can have them.
impl fmt::Debug for Environment {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Environment({:02x?}, {} bytes)", self.fingerprint(), self.bytes())
    }
}
