//! The input that bolero generates: a sample of good text, and a few edits to it. Raw bytes would
//! hardly ever get past the syntax, to the places where a parser does sums or slices text.

use std::ops::Range;

use bolero::{TypeGenerator, produce};

const NUMBERS: &str = "0 1 -1 -0 00 0.0 .5 5. 0.0001 1e-400 1e18 1e19 1e308 1e999 1e2147483647 \
    1e-2147483648 inf nan 0x10 1_0 64 65 255 256 2147483648 4294967295 4294967296 \
    9007199254740993 9223372036854775807 9223372036854775808 -9223372036854775808 \
    18446744073709551615 18446744073709551616 340282366920938463463374607431768211456 \
    0.00000000000000000000000000000000000000001 99999999999999999999.99999999999999999999";

const PIECES: [&str; 44] = [
    "",
    " ",
    "\t",
    "\n",
    "\r",
    "\r\n",
    "\0",
    "\u{1b}[2J",
    "\u{feff}",
    "\u{202e}",
    "é",
    "İ",
    "語",
    "🦀",
    "\"",
    "'",
    "\"\"\"",
    "\\",
    "\\u001b",
    ",",
    ";",
    ":",
    ".",
    "-",
    "+",
    "*",
    "%",
    "=",
    "#",
    "|",
    "[",
    "]",
    "[]",
    "{",
    "{}",
    "e",
    "m",
    "Ki",
    "Ei",
    "E",
    "ns",
    "years",
    "root",
    "true",
];

/// Each number in it is a choice or a position, and is taken modulo what there is.
#[derive(Debug, TypeGenerator)]
pub struct Mutant {
    sample: u16,
    #[generator(produce::<Vec<Edit>>().with().len(1_usize..=4))]
    edits: Vec<Edit>,
}

#[derive(Debug, TypeGenerator)]
struct Edit {
    at: u16,
    change: Change,
}

/// A `donor` is the sample that a word or a line is copied from.
#[derive(Debug, TypeGenerator)]
enum Change {
    NumberToExtreme { number: u8 },
    NumberToAny { number: i64 },
    InsertPiece { piece: u8 },
    WordToPiece { piece: u8 },
    CopyWord { donor: u16, from: u16 },
    CopyLine { donor: u16, from: u16 },
    ClearLine,
    SetByte { byte: u8 },
    Truncate,
}

impl Mutant {
    pub fn text(&self, samples: &[Vec<u8>]) -> Vec<u8> {
        let numbers: Vec<_> = NUMBERS.split(' ').collect();
        let copy = |donor: u16, from: u16, belongs: fn(&u8) -> bool| {
            let donor = pick(samples, donor);
            donor[span(donor, from, belongs)].to_vec()
        };
        let mut text = pick(samples, self.sample).clone();
        for Edit { at, change } in &self.edits {
            let around = |belongs: fn(&u8) -> bool| span(&text, *at, belongs);
            let at = position(&text, *at);
            let (place, new): (_, Vec<u8>) = match *change {
                Change::NumberToExtreme { number } => {
                    (around(u8::is_ascii_digit), (*pick(&numbers, number)).into())
                }
                Change::NumberToAny { number } => {
                    (around(u8::is_ascii_digit), number.to_string().into())
                }
                Change::InsertPiece { piece } => (at..at, (*pick(&PIECES, piece)).into()),
                Change::WordToPiece { piece } => {
                    (around(is_in_word), (*pick(&PIECES, piece)).into())
                }
                Change::CopyWord { donor, from } => {
                    (around(is_in_word), copy(donor, from, is_in_word))
                }
                Change::CopyLine { donor, from } => {
                    (around(is_in_line), copy(donor, from, is_in_line))
                }
                Change::ClearLine => (around(is_in_line), Vec::new()),
                Change::SetByte { byte } => (at..text.len().min(at + 1), vec![byte]),
                Change::Truncate => (at..text.len(), Vec::new()),
            };
            text.splice(place, new);
        }
        text
    }
}

fn pick<T>(choices: &[T], choice: impl Into<usize>) -> &T {
    &choices[choice.into() % choices.len()]
}

fn position(text: &[u8], choice: u16) -> usize {
    usize::from(choice) % (text.len() + 1)
}

fn is_in_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

fn is_in_line(byte: &u8) -> bool {
    *byte != b'\n'
}

/// The whole of the first stretch of bytes that belong, at or after the chosen position.
fn span(text: &[u8], choice: u16, belongs: fn(&u8) -> bool) -> Range<usize> {
    let from = position(text, choice);
    let at = from + text[from..].iter().take_while(|byte| !belongs(byte)).count();
    let before = text[..at].iter().rev().take_while(|byte| belongs(byte)).count();
    at - before..at + text[at..].iter().take_while(|byte| belongs(byte)).count()
}
