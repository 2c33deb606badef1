//! The names of the files in a task's `output` and `error`.

use super::FieldError;
use super::wording::quoted;

/// Linux takes no longer path.
const PATTERN_BYTES_MAX: usize = 4095;

/// What a pattern's placeholders stand for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Placeholders<'a> {
    pub app_id: u64,
    /// An app's name has no `/` and does not start with a dot, so it cannot lead to another directory.
    pub app_name: &'a str,
    pub task: u32,
}

impl Placeholders<'_> {
    pub fn expand(&self, pattern: &str) -> Result<String, FieldError> {
        let (mut path, mut rest) = (String::new(), pattern.chars());
        while let Some(next) = rest.next() {
            if next != '%' {
                path.push(next);
                continue;
            }
            match rest.next() {
                Some('%') => path.push('%'),
                Some('j') => path += &self.app_id.to_string(),
                Some('x') => path += self.app_name,
                Some('a') => path += &self.task.to_string(),
                other => {
                    let written: String = ['%'].into_iter().chain(other).collect();
                    let error = FieldError::new(format!("{} stands for nothing", quoted(&written)));
                    return Err(error.with_help(
                        "%j is the app's id, %x its name, %a the task's number, and %% a percent sign",
                    ));
                }
            }
        }
        Ok(path)
    }
}

pub(crate) fn check(pattern: &str) -> Result<(), FieldError> {
    let message = if pattern.is_empty() {
        "the path is empty".into()
    } else if pattern.len() > PATTERN_BYTES_MAX {
        format!("a path has at most {PATTERN_BYTES_MAX} bytes")
    } else if pattern.contains('\0') {
        "a path cannot have a NUL character".into()
    } else if pattern.ends_with('/') {
        format!("{} names a directory", quoted(pattern))
    } else {
        return Placeholders::default().expand(pattern).map(drop);
    };
    Err(FieldError::new(message).with_help("name a file, like \"%x-%a.out\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_placeholder_is_replaced_once() {
        let values = Placeholders { app_id: 12, app_name: "sweep", task: 3 };
        assert_eq!(values.expand("é/%x-%j.%a.%%j%%%a").unwrap(), "é/sweep-12.3.%j%3");
    }

    #[test]
    fn a_pattern_that_can_name_no_file_is_refused() {
        for pattern in ["", "a%", "%A", "%é", "logs/", "a\0b", &"x".repeat(4096)] {
            assert!(check(pattern).is_err(), "{pattern}");
        }
    }
}
