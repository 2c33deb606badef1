//! Slurm's short form of a list of nodes: `login,gpu[01-03,7]`.

use std::fmt::Write;

use crate::spec::wording::quoted;

const HOSTS_MAX: usize = 1_000_000;

/// The longest name that brackets may make, as for any host.
const NAME_BYTES_MAX: usize = 255;

/// The parts of a list between the commas and blanks that are outside brackets.
pub fn items(text: &str) -> impl Iterator<Item = &str> {
    let mut is_in_brackets = false;
    let is_separator = move |c: char| {
        is_in_brackets = c == '[' || is_in_brackets && c != ']';
        !is_in_brackets && (c == ',' || c.is_whitespace())
    };
    text.split(is_separator).filter(|item| !item.is_empty())
}

pub fn expand(text: &str) -> Result<Vec<String>, String> {
    let mut hosts = Vec::new();
    for item in items(text) {
        hosts.extend(expand_item(item, HOSTS_MAX - hosts.len()).ok_or_else(|| {
            format!("{} is not a list of at most {HOSTS_MAX} nodes, like n[01-04,7]", quoted(item))
        })?);
    }
    Ok(hosts)
}

fn expand_item(mut rest: &str, most: usize) -> Option<Vec<String>> {
    let mut hosts = vec![String::new()];
    while let Some((prefix, after)) = rest.split_once('[') {
        let ranges;
        (ranges, rest) = after.split_once(']')?;
        let mut numbers = Vec::new();
        for range in ranges.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (width, first, last) =
                (first.len(), first.parse::<u32>().ok()?, last.parse().ok()?);
            let count = u32::checked_sub(last, first)? as usize + 1;
            ((numbers.len() + count) * hosts.len() <= most).then_some(())?;
            (hosts[0].len() + prefix.len() + width <= NAME_BYTES_MAX).then_some(())?;
            numbers.extend((first..=last).map(|number| format!("{prefix}{number:0width$}")));
        }
        hosts =
            hosts.iter().flat_map(|host| numbers.iter().map(move |n| host.clone() + n)).collect();
    }
    let is_short = hosts[0].is_empty() || hosts[0].len() + rest.len() <= NAME_BYTES_MAX;
    let is_valid = is_short && hosts.len() <= most && !rest.contains(']');
    is_valid.then(|| hosts.into_iter().map(|host| host + rest).collect())
}

/// Keeps the hosts' order, since rank 0 runs on the first.
pub fn compress<T: AsRef<str>>(hosts: &[T]) -> String {
    let hosts: Vec<_> = hosts.iter().map(|host| Host::new(host.as_ref())).collect();
    let mut text = String::new();
    for family in hosts.chunk_by(|a, b| a.prefix == b.prefix && a.number.and(b.number).is_some()) {
        let separator = if text.is_empty() { "" } else { "," };
        let range = |range: &[Host]| match range {
            [first, .., last] => format!("{}-{}", first.digits, last.digits),
            _ => range[0].digits.into(),
        };
        let ranges: Vec<_> = family.chunk_by(Host::is_followed_by).map(range).collect();
        let (open, close) = if family.len() > 1 { ("[", "]") } else { ("", "") };
        let _ = write!(text, "{separator}{}{open}{}{close}", family[0].prefix, ranges.join(","));
    }
    text
}

/// Orders `n2` before `n10`.
pub fn sort<T: AsRef<str>>(hosts: &mut [T]) {
    hosts.sort_by(|a, b| compare(a.as_ref(), b.as_ref()));
}

pub fn compare(a: &str, b: &str) -> std::cmp::Ordering {
    Host::new(a).cmp(&Host::new(b))
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Host<'a> {
    prefix: &'a str,
    number: Option<u32>,
    digits: &'a str,
}

impl<'a> Host<'a> {
    fn new(name: &'a str) -> Self {
        let prefix = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let digits = &name[prefix.len()..];
        Self { prefix, number: digits.parse().ok(), digits }
    }

    fn is_followed_by(&self, next: &Self) -> bool {
        let width = self.digits.len();
        let is_next = |number| format!("{:0width$}", u64::from(number) + 1) == next.digits;
        width <= NAME_BYTES_MAX && self.number.is_some_and(is_next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_survives_being_expanded_and_compressed() {
        for text in
            ["n1", "n[1-2]", "login,gpu[08-11,7],login", "n[9-10]", "n[2,1]", "a,b", "n[9,010]"]
        {
            assert_eq!(compress(&expand(text).unwrap()), text);
        }
        assert_eq!(
            expand("r[1-2]n[1,3]-ib x").unwrap().join(" "),
            "r1n1-ib r1n3-ib r2n1-ib r2n3-ib x"
        );
    }

    #[test]
    fn a_faulty_or_huge_list_is_refused() {
        for text in ["n[", "n]", "n[]", "n[3-1]", "n[a]", "n[0-4000000000]", "n[0-9999][0-9999]"] {
            assert!(expand(text).is_err(), "{text}");
        }
    }
}
