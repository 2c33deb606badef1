//! Counts what a JSON or TOML text holds, before it is parsed. An empty object takes three bytes to
//! write and hundreds to hold, so a limit on bytes alone does not bound memory.

use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use super::FieldError;

pub const JSON_OBJECTS_MAX: usize = 500_000;
/// Strings, numbers, lists and objects together.
pub const JSON_VALUES_MAX: usize = 2_000_000;

/// Enough for the most queues that a configuration may have, with a few tables each.
pub const TOML_TABLES_MAX: usize = 1_000_000;
/// Words, strings, punctuation marks, runs of spaces, comments and line ends. The parser keeps each.
pub const TOML_TOKENS_MAX: usize = 12_000_000;

/// Returns the number of values. Malformed text is left for the parser to refuse.
pub fn check_json(text: &[u8]) -> Result<usize, FieldError> {
    let (mut objects, mut values, mut previous) = (0, 1, b' ');
    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        if byte.is_ascii_whitespace() {
            continue;
        }
        let is_first_item = matches!(previous, b'[' | b'{') && !matches!(byte, b']' | b'}');
        values += usize::from(is_first_item) + usize::from(byte == b',');
        objects += usize::from(byte == b'{');
        check(objects, JSON_OBJECTS_MAX, "JSON objects")?;
        check(values, JSON_VALUES_MAX, "JSON values")?;
        if byte == b'"' {
            skip_string(&mut bytes);
        }
        previous = byte;
    }
    Ok(values)
}

fn skip_string(bytes: &mut impl Iterator<Item = u8>) {
    while bytes.find(|byte| matches!(byte, b'"' | b'\\')) == Some(b'\\') {
        bytes.next();
    }
}

/// A table is made by a `{`, by a header, and by each dot in a key or a header.
pub(super) fn check_toml(text: &str) -> Result<(), FieldError> {
    let (mut tables, mut dots, mut starts_line) = (0, 0, true);
    for (position, token) in Source::new(text).lex().enumerate() {
        match token.kind() {
            TokenKind::Whitespace => {}
            TokenKind::Dot => dots += 1,
            TokenKind::Equals | TokenKind::RightSquareBracket => {
                tables += std::mem::take(&mut dots)
            }
            // Those were decimal points.
            TokenKind::Comma | TokenKind::Newline => dots = 0,
            TokenKind::LeftCurlyBracket => tables += 1,
            TokenKind::LeftSquareBracket if starts_line => tables += 1,
            _ => {}
        }
        if token.kind() != TokenKind::Whitespace {
            starts_line = token.kind() == TokenKind::Newline;
        }
        check(tables, TOML_TABLES_MAX, "tables")?;
        check(position, TOML_TOKENS_MAX, "TOML tokens")?;
    }
    Ok(())
}

fn check(count: usize, max: usize, things: &str) -> Result<(), FieldError> {
    if count > max {
        return Err(FieldError::new(format!("there are more than {max} {things}"))
            .with_help("split it up, or give identical nodes or tasks one entry with a `count`"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_values_are_counted_exactly_and_not_inside_strings() {
        for (text, values) in [
            ("7", 1),
            ("[ ]", 1),
            (r#"[{}, {"a": [1, 2]}]"#, 6),
            (r#"{"a,{": "[\",{", "b\\": ["\\", ","]}"#, 5),
        ] {
            assert_eq!(check_json(text.as_bytes()).unwrap(), values, "{text}");
        }
    }

    #[test]
    fn json_is_taken_up_to_each_limit() {
        for (item, most) in [("{}", JSON_OBJECTS_MAX), ("0", JSON_VALUES_MAX - 1)] {
            let list = |count| format!("[{}]", vec![item; count].join(","));
            assert!(check_json(list(most).as_bytes()).is_ok());
            assert!(check_json(list(most + 1).as_bytes()).is_err());
        }
    }

    #[test]
    fn every_way_to_make_a_toml_table_counts_and_nothing_else_does() {
        let nearly_full = "{".repeat(TOML_TABLES_MAX - 1) + "\n";
        for (text, fits) in [
            ("[[a]]\nb = 1.5\nc = [[1], '{.{'] # {{", true),
            ("a.b = 1.5", true),
            ("a = [{}, {}]", false),
            ("a.b.c = 1", false),
            (" [a.b]", false),
        ] {
            assert_eq!(check_toml(&format!("{nearly_full}{text}")).is_ok(), fits, "{text}");
        }
    }
}
