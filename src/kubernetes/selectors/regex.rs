//! Regular expressions, charged by their compiled size. `regex_lite` compiles in linear time, and
//! its `\d`, `\w` and `\b` are ASCII, as in Kubernetes.

use cel::ExecutionError;
use regex_lite::{Regex, RegexBuilder};

use super::work::{self, BYTES_PER_UNIT};

/// The library does not tell a compiled size, so these limits are tried in turn, in bytes.
const SIZE_LIMITS: [usize; 5] = [1 << 10, 1 << 12, 1 << 14, 1 << 16, 1 << 18];

/// About the size of one state of the automaton.
const STATE_BYTES: usize = 32;

/// The first `limit` matches.
pub fn find<'t>(
    pattern: &str,
    text: &'t str,
    limit: usize,
) -> Result<Vec<&'t str>, ExecutionError> {
    let (regex, states) = compile(pattern)?;
    // A search may visit every state at every byte, and each state has a slot for each group.
    let slots = states * regex.captures_len() as u64;
    let search = slots + (states * 4 + slots / 4) * text.len() as u64 / BYTES_PER_UNIT;
    let (mut found, mut matches) = (Vec::new(), regex.find_iter(text));
    while found.len() < limit {
        work::charge(search)?;
        let Some(next) = matches.next() else { break };
        found.push(next.as_str());
    }
    Ok(found)
}

/// Also returns a bound on the number of states.
fn compile(pattern: &str) -> Result<(Regex, u64), ExecutionError> {
    let mut cause = String::new();
    for limit in SIZE_LIMITS {
        let states = (limit / STATE_BYTES) as u64;
        work::charge(pattern.len() as u64 + states)?;
        match RegexBuilder::new(pattern).size_limit(limit).build() {
            Ok(regex) => return Ok((regex, states)),
            Err(error) => cause = error.to_string(),
        }
    }
    Err(ExecutionError::function_error("regular expression", cause))
}
