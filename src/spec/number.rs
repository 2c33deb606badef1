//! Kubernetes' grammar for quantities, read exactly with integers alone.

/// A longer quantity is refused unread.
pub const QUANTITY_LENGTH_MAX: usize = 64;

/// Past this exponent any digits overflow, or vanish below one base unit.
const EXPONENT_MAX: i32 = 1000;

/// Each suffix with its power of ten and its power of two.
const SUFFIXES: [(&str, i32, u32); 16] = [
    ("", 0, 0),
    ("m", -3, 0),
    ("Mi", 0, 20),
    ("Gi", 0, 30),
    ("Ki", 0, 10),
    ("Ti", 0, 40),
    ("Pi", 0, 50),
    ("Ei", 0, 60),
    ("k", 3, 0),
    ("M", 6, 0),
    ("G", 9, 0),
    ("T", 12, 0),
    ("P", 15, 0),
    ("E", 18, 0),
    ("u", -6, 0),
    ("n", -9, 0),
];

/// An amount in base units, before it is rounded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exact {
    pub floor: i64,
    /// Whether a part of a base unit is left over.
    pub remainder: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreadable {
    Malformed,
    Negative,
    Overflow,
}

/// Splits `1.5Gi` into `1.5` and `Gi`.
pub fn split(text: &str) -> (&str, &str) {
    let sign = usize::from(text.starts_with(['+', '-']));
    let digits = text[sign..].bytes().take_while(|&b| b.is_ascii_digit() || b == b'.').count();
    text.split_at(sign + digits)
}

/// `number` with `suffix`, in units that have `decimals` decimal places.
pub fn read(number: &str, suffix: &str, decimals: i32) -> Result<Exact, Unreadable> {
    let unsigned = number.strip_prefix(['+', '-']).unwrap_or(number);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = whole.bytes().chain(fraction.bytes());
    let fits = (1..=QUANTITY_LENGTH_MAX).contains(&(whole.len() + fraction.len()));
    if !fits || !digits.clone().all(|digit| digit.is_ascii_digit()) {
        return Err(Unreadable::Malformed);
    }
    let (tens, twos) = powers(suffix).ok_or(Unreadable::Malformed)?;
    if digits.clone().all(|digit| digit == b'0') {
        return Ok(Exact { floor: 0, remainder: false });
    }
    if number.starts_with('-') {
        return Err(Unreadable::Negative);
    }
    let digit_at = |place: i32| {
        let byte = usize::try_from(place).ok().and_then(|place| digits.clone().nth(place));
        byte.map_or(0, |byte| u64::from(byte - b'0'))
    };
    let point = whole.len() as i32 + tens + decimals;
    let length = (whole.len() + fraction.len()) as i32;
    scale(digit_at, point, length, 1 << twos).ok_or(Unreadable::Overflow)
}

/// Long multiplication of the `length` digits, with the decimal point before place `point`.
fn scale(digit_at: impl Fn(i32) -> u64, point: i32, length: i32, factor: u64) -> Option<Exact> {
    let whole = (0..point)
        .try_fold(0_u64, |whole, place| whole.checked_mul(10)?.checked_add(digit_at(place)))?;
    let (mut carry, mut remainder) = (0, false);
    for place in (point..length).rev() {
        // The carry stays below the factor, and ten times the largest factor fits.
        let product = digit_at(place) * factor + carry;
        remainder |= !product.is_multiple_of(10);
        carry = product / 10;
    }
    let floor = i64::try_from(whole.checked_mul(factor)?.checked_add(carry)?).ok()?;
    // It must be possible to round up.
    floor.checked_add(remainder.into())?;
    Some(Exact { floor, remainder })
}

fn powers(suffix: &str) -> Option<(i32, u32)> {
    if let Some(&(_, tens, twos)) = SUFFIXES.iter().find(|(known, ..)| *known == suffix) {
        return Some((tens, twos));
    }
    let exponent = suffix.strip_prefix(['e', 'E'])?;
    let digits = exponent.strip_prefix(['+', '-']).unwrap_or(exponent);
    if digits.is_empty() || !digits.bytes().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let size = digits.parse().unwrap_or(EXPONENT_MAX).min(EXPONENT_MAX);
    Some((if exponent.starts_with('-') { -size } else { size }, 0))
}
