//! The fair scheduler's ways to write resources.

use miette::Result;

use crate::import::yarn::resources::{MEMORY, Types, VCORES};
use crate::import::yarn::shares::{self, Share, Shares};
use crate::import::yarn::units;
use crate::import::yarn::xml::Element;

/// `1024 mb, 2 vcores`, `memory-mb=1024, vcores=2`, `50% memory, 20% cpu` or `50%`.
pub fn read(element: Option<&Element>, types: &mut Types) -> Result<Shares> {
    let Some(element) = element else { return Ok(Shares::new()) };
    let (text, lowered) = (element.text(), element.text().to_lowercase());
    let entries: Vec<_> = if text.contains('=') {
        shares::entries(text, types).map_err(|cause| element.fault(cause))?.into_iter().collect()
    } else if units::split(text).1 == "%" {
        types.shared().map(|name| (name, text)).collect()
    } else {
        let what = "like `1024 mb, 2 vcores`, `memory-mb=1024, vcores=2` or `50% memory, 20% cpu`";
        with_words(&lowered).ok_or_else(|| element.is_not(what))?
    };
    let share = |name: &str, text: &str| match text.ends_with('%') {
        true => shares::percentage(text).map(Share::Part),
        false => types.read(name, text).map(Share::Amount),
    };
    let entry = |(name, text): (String, &str)| {
        let share = share(&name, text).map_err(|cause| element.fault(cause))?;
        Ok((name, share))
    };
    entries.into_iter().map(entry).collect()
}

/// Memory and cores in either order, and nothing else.
fn with_words(mut rest: &str) -> Option<Vec<(String, &str)>> {
    let mut entries = Vec::new();
    for _ in [MEMORY, VCORES] {
        let (amount, after) = rest.split_at(rest.find(char::is_alphabetic)?);
        let (word, after) =
            after.split_at(after.find(|c: char| !c.is_alphabetic()).unwrap_or(after.len()));
        let name = match (word, amount.trim().ends_with('%')) {
            ("mb", false) | ("memory", true) => MEMORY,
            ("vcores", false) | ("cpu", true) => VCORES,
            _ => return None,
        };
        entries.push((name.to_string(), amount.trim()));
        rest = after.trim_start().trim_start_matches(',');
    }
    (rest.trim().is_empty() && entries[0].0 != entries[1].0).then_some(entries)
}
