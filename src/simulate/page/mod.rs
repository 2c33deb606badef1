//! One HTML page about a simulation, which needs no script and no other file.

mod axis;
mod chart;
mod file;
mod groups;
mod timeline;
mod totals;
mod waits;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use self::chart::{Key, Style};
pub use self::file::PageFile;
use self::groups::Group;
use super::comparison::{Comparison, Run};
use crate::spec::wording::counted;

/// The number of colours in the style sheet. Queues beyond them are drawn as one.
const COLOURS: usize = 8;
/// The most runs on one page, since each needs a colour.
pub const PAGE_RUNS_MAX: usize = COLOURS;

const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'";

struct Page<'a> {
    runs: &'a [Run],
    groups: Vec<Group<'a>>,
    /// The resources that the nodes of any run had.
    resources: Vec<&'a str>,
}

impl<'a> Page<'a> {
    fn new(runs: &'a [Run]) -> Self {
        let mut resources = Vec::new();
        for row in runs.iter().flat_map(|run| &run.outcome.summary.utilisation) {
            if !resources.contains(&&*row.resource) {
                resources.push(&*row.resource);
            }
        }
        Self { runs, groups: Group::all(runs), resources }
    }

    fn keyed_runs(&self) -> impl Iterator<Item = (Key, &'a Run)> {
        let runs = self.runs.iter().enumerate();
        runs.map(|(colour, run)| (Key { name: run.name.clone(), colour: Some(colour) }, run))
    }

    /// A single run needs none.
    fn legend(&self) -> Markup {
        let keys: Vec<_> = self.keyed_runs().map(|(key, _)| key).collect();
        html! { @if keys.len() > 1 { (chart::legend(&keys, Style::Lines)) } }
    }
}

fn render(Comparison { input, range, runs }: &Comparison) -> Markup {
    let page = Page::new(runs);
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (input) " · Allotter simulation" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                header {
                    h1 { (input) }
                    p {
                        "Simulated by Allotter " (env!("CARGO_PKG_VERSION"))
                        @match &runs[..] {
                            [_, replays @ ..] if range.is_some() => {
                                " under " (counted(replays.len() as u64, "configuration")) ", beside what really happened"
                            }
                            [only] => { @if only.name != *input { " under " (only.name) } }
                            _ => { " under " (runs.len()) " configurations" }
                        }
                        "."
                    }
                }
                main { (totals::section(&page)) (timeline::sections(&page)) (waits::section(&page)) }
            }
        }
    }
}

fn cell(text: &str) -> Markup {
    html! { td { @if text.is_empty() { "–" } @else { (text) } } }
}
