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
pub struct Exact<T = i64> {
    pub floor: T,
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

/// `number` with `suffix`, in units that have `decimals` decimal places. The result can be rounded
/// up without overflow.
pub fn read(number: &str, suffix: &str, decimals: i32) -> Result<Exact, Unreadable> {
    if number.bytes().filter(u8::is_ascii_digit).count() > QUANTITY_LENGTH_MAX {
        return Err(Unreadable::Malformed);
    }
    let Exact { floor, remainder } = read_wide(number, suffix, decimals)?;
    let fits =
        i64::try_from(floor).ok().filter(|floor| floor.checked_add(remainder.into()).is_some());
    Ok(Exact { floor: fits.ok_or(Unreadable::Overflow)?, remainder })
}

/// Like [`read`], in 128 bits and for any number of digits.
pub fn read_wide(number: &str, suffix: &str, decimals: i32) -> Result<Exact<u128>, Unreadable> {
    let unsigned = number.strip_prefix(['+', '-']).unwrap_or(number);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let (whole, fraction) = (whole.as_bytes(), fraction.as_bytes());
    let length = i32::try_from(whole.len() + fraction.len()).unwrap_or(0);
    if length == 0 || !whole.iter().chain(fraction).all(u8::is_ascii_digit) {
        return Err(Unreadable::Malformed);
    }
    let (tens, twos) = powers(suffix).ok_or(Unreadable::Malformed)?;
    if whole.iter().chain(fraction).all(|&digit| digit == b'0') {
        return Ok(Exact { floor: 0, remainder: false });
    }
    if number.starts_with('-') {
        return Err(Unreadable::Negative);
    }
    let digit_at = |place: i32| {
        let place = usize::try_from(place).ok();
        let byte = place.and_then(|place| whole.iter().chain(fraction).nth(place));
        byte.map_or(0, |byte| u64::from(byte - b'0'))
    };
    let point = whole.len() as i32 + tens + decimals;
    scale(digit_at, point, length, 1 << twos).ok_or(Unreadable::Overflow)
}

/// Long multiplication of the `length` digits, with the decimal point before place `point`.
fn scale(
    digit_at: impl Fn(i32) -> u64,
    point: i32,
    length: i32,
    factor: u64,
) -> Option<Exact<u128>> {
    let append = |whole: u128, place| whole.checked_mul(10)?.checked_add(digit_at(place).into());
    let whole = (0..point).try_fold(0, append)?;
    let (mut carry, mut remainder) = (0, false);
    for place in (point..length).rev() {
        // The carry stays below the factor, and ten times the largest factor fits.
        let product = digit_at(place) * factor + carry;
        remainder |= !product.is_multiple_of(10);
        carry = product / 10;
    }
    let floor = whole.checked_mul(factor.into())?.checked_add(carry.into())?;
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
