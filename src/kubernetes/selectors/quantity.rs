//! Kubernetes' quantities as CEL values.

use std::any::Any;
use std::sync::LazyLock;

use cel::common::types::Type;
use cel::common::value::{StaticVal, Val};

use crate::spec::number;

/// Kubernetes rounds a quantity away from zero to this many decimal places.
const DECIMALS: u32 = 9;
const ONE: i128 = 10_i128.pow(DECIMALS);

/// In billionths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Quantity(i128);

impl Quantity {
    pub fn parse(text: &str) -> Option<Self> {
        let (digits, suffix) = number::split(text);
        let negated = digits.strip_prefix('-');
        let exact = number::read_wide(negated.unwrap_or(digits), suffix, DECIMALS as i32).ok()?;
        let size = i128::try_from(exact.floor).ok()?.checked_add(exact.remainder.into())?;
        Some(Self(if negated.is_some() { -size } else { size }))
    }

    pub fn as_integer(self) -> Option<i64> {
        i64::try_from(self.0 / ONE).ok().filter(|_| self.0 % ONE == 0)
    }

    pub fn as_float(self) -> f64 {
        (self.0 / ONE) as f64 + (self.0 % ONE) as f64 / ONE as f64
    }

    pub fn checked_add(self, other: Self) -> Option<Self> {
        self.0.checked_add(other.0).map(Self)
    }

    pub fn checked_sub(self, other: Self) -> Option<Self> {
        self.0.checked_sub(other.0).map(Self)
    }
}

impl From<i64> for Quantity {
    fn from(whole: i64) -> Self {
        Self(i128::from(whole) * ONE)
    }
}

impl StaticVal for Quantity {}

impl Val for Quantity {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        static TYPE: LazyLock<Type> =
            LazyLock::new(|| Type::new_opaque_type("kubernetes.Quantity"));
        &TYPE
    }

    fn equals(&self, other: &dyn Val) -> bool {
        other.downcast_ref() == Some(self)
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(*self)
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}
