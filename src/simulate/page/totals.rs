//! The summary table, with a column for each run.

use maud::{Markup, html};

use super::chart::Style;
use super::{Page, cell};
use crate::simulate::Summary;
use crate::simulate::comparison::{Run, SPREADS};
use crate::simulate::report::percent;
use crate::simulate::spread::Spread;
use crate::spec::wording::span;

type Count = (&'static str, fn(&Summary) -> u64);

const COUNTS: [Count; 4] = [
    ("Nodes at the end", |summary| summary.nodes as u64),
    ("Tasks submitted", |summary| summary.tasks.submitted),
    ("Apps submitted", |summary| summary.apps.submitted),
    ("Apps finished", |summary| summary.apps.finished),
];

/// Left out where every run has 0.
const RARE_COUNTS: [Count; 10] = [
    ("Apps failed", |summary| summary.apps.failed),
    ("Apps cancelled", |summary| summary.apps.cancelled),
    ("Apps rejected", |summary| summary.apps.rejected),
    ("Apps still running", |summary| summary.apps.running),
    ("Apps still waiting", |summary| summary.apps.waiting),
    ("Evictions", |summary| summary.evictions),
    ("Loans", |summary| summary.loans),
    ("Promotions", |summary| summary.promotions),
    ("Expectations met", |summary| summary.expectations.met),
    ("Failed checks", |summary| summary.failures.len() as u64),
];

pub fn section(page: &Page) -> Markup {
    let row = |title: &str, text: &dyn Fn(&Run) -> String| {
        html! { tr { th.name scope="row" { (title) } @for run in page.runs { (cell(&text(run))) } } }
    };
    let occurs = |(_, count): &&Count| page.runs.iter().any(|run| count(&run.outcome.summary) > 0);
    html! {
        section {
            h2 { "Summary" }
            .scroll tabindex="0" role="region" aria-label="Summary" {
                table.totals {
                    @if page.runs.len() > 1 {
                        thead { tr { td {} @for (key, _) in page.keyed_runs() { th { (key.label(Style::Lines)) } } } }
                    }
                    tbody {
                        (row("Simulated time", &|run| span(run.outcome.summary.seconds)))
                        @for (title, count) in COUNTS.iter().chain(RARE_COUNTS.iter().filter(occurs)) {
                            (row(title, &|run| count(&run.outcome.summary).to_string()))
                        }
                    }
                    tbody {
                        @for resource in &page.resources {
                            (row(&format!("{resource} in use, mean"), &|run| {
                                run.utilisation(resource).map(|row| percent(row.mean)).unwrap_or_default()
                            }))
                        }
                    }
                    @for (title, find, show) in SPREADS {
                        tbody {
                            @for (position, part) in ["mean", "median", "95th percentile", "most"].iter().enumerate() {
                                (row(&format!("{title}, {part}"), &|run| {
                                    Spread::cells(find(&run.outcome.summary), show)[position].clone()
                                }))
                            }
                        }
                    }
                }
            }
        }
    }
}
