//! Numbers as spreadsheets and data frames write them: `64`, `64.0`, `64,0` or `6.4e1`.

use crate::spec::FieldError;
use crate::spec::wording::quoted;

/// From here on, a float may stand for more than one whole number.
pub const EXACT_MAX: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

/// Reads a whole number from 0 to `max`.
pub fn whole(text: &str, max: i64) -> Result<i64, FieldError> {
    let exact = |number: &f64| number.fract() == 0.0 && number.abs() < EXACT_MAX;
    let number = match text.parse() {
        Ok(number) => Some(number),
        Err(_) => read(text, None)?.filter(exact).map(|number| number as i64),
    };
    number.filter(|number| (0..=max).contains(number)).ok_or_else(|| {
        FieldError::new(format!("{} is not a whole number from 0 to {max}", quoted(text)))
            .with_help("write digits alone, with no unit or separator")
    })
}

/// Reads a number from 0 to `max`. `mark` is what the file puts before its decimals.
pub fn decimal(text: &str, mark: char, max: f64) -> Result<f64, FieldError> {
    read(text, Some(mark))?.filter(|number| (0.0..=max).contains(number)).ok_or_else(|| {
        FieldError::new(format!("{} is not a number from 0 to {max}", quoted(text)))
            .with_help("write digits, with no unit and nothing between thousands")
    })
}

pub fn has_decimal_comma(text: &str) -> bool {
    text.contains(',') && matches!(read(text, None), Ok(Some(_)))
}

fn read(text: &str, decimal_mark: Option<char>) -> Result<Option<f64>, FieldError> {
    if let Some(mark) = doubtful_mark(text).filter(|&mark| Some(mark) != decimal_mark) {
        let cause = format!("in {}, `{mark}` may mark thousands or decimals", quoted(text));
        return Err(FieldError::new(cause)
            .with_help("save the file with nothing between thousands, and no decimals on counts"));
    }
    Ok(text.parse().or_else(|_| text.replace(',', ".").parse()).ok())
}

/// The mark that could be for thousands or decimals, as in `1,500` or `64.000`, but not in `0.125`
/// or `1500,25`.
fn doubtful_mark(text: &str) -> Option<char> {
    let digits = |part: &[u8]| part.iter().all(u8::is_ascii_digit);
    let (before, last) = text.as_bytes().split_last_chunk::<4>()?;
    let leads = matches!(before, [b'1'..=b'9', ..]) && before.len() <= 3 && digits(before);
    (leads && b".,".contains(&last[0]) && digits(&last[1..])).then_some(last[0].into())
}
