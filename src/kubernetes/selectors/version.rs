//! Semantic versions as CEL values.

use std::any::Any;
use std::cmp::Ordering;
use std::sync::LazyLock;

use cel::common::types::Type;
use cel::common::value::{StaticVal, Val};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Version(pub semver::Version);

impl Version {
    pub fn parse(text: &str) -> Option<Self> {
        text.parse().ok().map(Self)
    }

    /// Also takes a leading `v`, leading zeros, and a missing minor or patch number.
    pub fn parse_normalized(text: &str) -> Option<Self> {
        let text = text.strip_prefix('v').unwrap_or(text);
        let (numbers, labels) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
        let numbers: Option<Vec<u64>> = numbers.split('.').map(|it| it.parse().ok()).collect();
        match (numbers?.as_slice(), labels) {
            (&[major], "") => Some(Self(semver::Version::new(major, 0, 0))),
            (&[major, minor], "") => Some(Self(semver::Version::new(major, minor, 0))),
            ([major, minor, patch], _) => Self::parse(&format!("{major}.{minor}.{patch}{labels}")),
            _ => None,
        }
    }

    /// Ignores build metadata.
    pub fn compare(&self, other: &Self) -> Ordering {
        self.0.cmp_precedence(&other.0)
    }

    /// The bytes of the pre-release label and the build metadata.
    pub fn labels_length(&self) -> usize {
        self.0.pre.len() + self.0.build.len()
    }
}

impl StaticVal for Version {}

impl Val for Version {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        static TYPE: LazyLock<Type> = LazyLock::new(|| Type::new_opaque_type("kubernetes.Semver"));
        &TYPE
    }

    fn equals(&self, other: &dyn Val) -> bool {
        other.downcast_ref().is_some_and(|other| self.compare(other).is_eq())
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}
