//! A queue's `properties`.

use std::time::Duration;

use miette::Result;

use crate::import::draft::note_each;
use crate::import::draft::{Remark, Terms, never};
use crate::import::yaml::Node;
use crate::spec::Span;

pub const PREEMPTION_DELAY_DEFAULT: Duration = Duration::from_secs(30);

/// What a queue passes down. The default is what `root` starts from.
#[derive(Clone, Copy, Default)]
pub struct Inherited {
    is_fair: bool,
    ignores_priority: bool,
    is_protected: bool,
    pub preemption_delay: Option<Duration>,
}

pub fn read(
    node: &Node,
    above: Inherited,
    terms: &mut Terms,
    remarks: &mut Vec<Remark>,
) -> Result<Inherited> {
    let mut own = above;
    let mut left_out = Vec::new();
    for (key, value) in node.entries()? {
        let value = value.text()?;
        match (key, value.to_lowercase().as_str()) {
            ("application.sort.policy", "fifo") => own.is_fair = false,
            ("application.sort.policy", "fair") => own.is_fair = true,
            ("application.sort.policy", "stateaware") => {
                own.is_fair = false;
                remarks.push(Remark::Note("stateaware is fifo, as since YuniKorn 1.6".into()));
            }
            ("application.sort.priority", "enabled") => own.ignores_priority = false,
            ("application.sort.priority", "disabled") => {
                own.ignores_priority = true;
                let text = "application.sort.priority is disabled, so the priority.offset of \
                    the queues below is left out; apps' own priorities still count";
                remarks.push(Remark::Note(text.into()));
            }
            ("priority.policy", "default") => {}
            ("priority.policy", "fence") => {
                let text = "priority.policy needs no key: every queue fences its priorities";
                remarks.push(Remark::Note(text.into()));
            }
            ("priority.offset", text) if let Ok(offset) = text.parse() => {
                terms.priority = if above.ignores_priority { 0 } else { offset };
            }
            ("preemption.policy", policy @ ("default" | "fence" | "disabled")) => {
                terms.fence = policy == "fence";
                own.is_protected = policy == "disabled";
            }
            ("preemption.delay", text)
                if let Ok(Span(delay)) = text.parse()
                    && !delay.is_zero() =>
            {
                own.preemption_delay = Some(delay);
            }
            ("quota.preemption.delay", _) => remarks.push(Remark::Note(
                "quota.preemption.delay is left out: lowering a max evicts nothing".into(),
            )),
            _ => left_out.push(format!("{key} = {value}")),
        }
    }
    note_each(remarks, "these properties mean nothing here, and are left out", &left_out);
    if own.is_fair != above.is_fair {
        terms.order = Some(if own.is_fair { "fair" } else { "fifo" });
    }
    if own.is_protected != above.is_protected {
        terms.min_runtime = Some(if own.is_protected { never() } else { "0s".into() });
    }
    Ok(own)
}
