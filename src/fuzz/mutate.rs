//! Small random edits, aimed at the places where a parser does sums or slices text.

use std::ops::Range;

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

const EDITS_MAX: usize = 4;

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

/// One of the samples, edited. The others lend it lines and words.
pub fn mutant(samples: &[Vec<u8>], rng: &mut ChaCha8Rng) -> Vec<u8> {
    let mut text = samples.choose(rng).unwrap().clone();
    for _ in 0..rng.random_range(1..=EDITS_MAX) {
        let donor = samples.choose(rng).unwrap();
        let at = rng.random_range(0..=text.len());
        let piece = PIECES.choose(rng).unwrap().as_bytes();
        let number = NUMBERS.split(' ').collect::<Vec<_>>().choose(rng).unwrap().as_bytes();
        let (place, new): (_, &[u8]) = match rng.random_range(0..12) {
            0..=3 => (run(&text, rng, u8::is_ascii_digit), number),
            4 => (at..at, piece),
            5 => (run(&text, rng, is_in_word), piece),
            6 | 7 => (run(&text, rng, is_in_word), &donor[run(donor, rng, is_in_word)]),
            8 => (run(&text, rng, is_in_line), &donor[run(donor, rng, is_in_line)]),
            9 => (run(&text, rng, is_in_line), b""),
            10 => (at..text.len().min(at + 1), &[rng.random()]),
            _ => (at..text.len(), b""),
        };
        text.splice(place, new.iter().copied());
    }
    text
}

fn is_in_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

fn is_in_line(byte: &u8) -> bool {
    *byte != b'\n'
}

/// A random stretch of such bytes, as long as it goes.
fn run(text: &[u8], rng: &mut ChaCha8Rng, belongs: fn(&u8) -> bool) -> Range<usize> {
    let from = rng.random_range(0..=text.len());
    let at = from + text[from..].iter().take_while(|byte| !belongs(byte)).count();
    let before = text[..at].iter().rev().take_while(|byte| belongs(byte)).count();
    at - before..at + text[at..].iter().take_while(|byte| belongs(byte)).count()
}
