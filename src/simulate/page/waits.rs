//! How the waits are spread, in all and in each queue.

use maud::{Markup, html};

use super::axis::Axis;
use super::chart::{Curve, Style, chart};
use super::{Page, cell};
use crate::simulate::comparison::Run;
use crate::simulate::history::{QueueHistory, Waits};
use crate::simulate::spread::{Samples, Spread};
use crate::spec::wording::span;

/// How many steps a distribution is drawn in.
const STEPS: u32 = 250;
const COLUMNS: [&str; 6] = ["Mean", "Median", "95th", "Most", "Started", "Not started"];

/// Picks a queue's apps or its tasks.
type Subject = fn(&QueueHistory) -> &Waits;

const SUBJECTS: [(&str, Subject); 2] =
    [("Apps", |queue| &queue.apps), ("Tasks", |queue| &queue.tasks)];

pub fn section(page: &Page) -> Markup {
    let queues = page.runs.iter().flat_map(|run| run.outcome.history.queues.values());
    let axis = Axis::waits(queues.flat_map(|queue| queue.tasks.started.values()));
    html! {
        section {
            h2 { "Waits" }
            @if page.runs.iter().all(|run| run.outcome.summary.waits.is_none()) {
                p { "No task started." }
            } @else {
                p {
                    "From submission to first start, of those that started, on a log scale. "
                    "Higher is better. An app starts with its first task."
                }
                (page.legend())
                .charts {
                    @for (name, subject) in SUBJECTS { (distribution(page, &axis, name, subject)) }
                }
                @for (name, subject) in SUBJECTS { (by_queue(page, name, subject)) }
            }
        }
    }
}

fn distribution(page: &Page, axis: &Axis, name: &str, subject: Subject) -> Markup {
    let bounds = axis.log_spaced(STEPS);
    let curves = page.keyed_runs().filter_map(|(key, run)| {
        let queues = run.outcome.history.queues.values();
        let waits: Samples = queues.map(|queue| &subject(queue).started).collect();
        let steps = bounds.iter().copied().zip(waits.shares_within(&bounds)).collect();
        (waits.count() > 0).then_some(Curve { key, steps })
    });
    let title = format!("{name} that waited at most this long");
    chart(&title, axis, Axis::share, Style::Lines, curves.collect())
}

fn by_queue(page: &Page, name: &str, subject: Subject) -> Markup {
    let compares = page.runs.len() > 1;
    let title = format!("Waits of {} by queue", name.to_lowercase());
    html! {
        h3 { (title) }
        .scroll tabindex="0" role="region" aria-label=(title) {
            table {
                thead { tr {
                    th.name { "Queue" }
                    @if compares { th.name { "Configuration" } }
                    @for column in COLUMNS { th { (column) } }
                } }
                @for group in &page.groups {
                    tbody {
                        @for (position, run) in page.runs.iter().enumerate() {
                            tr {
                                @if position == 0 {
                                    th.name scope="rowgroup" rowspan=(page.runs.len()) {
                                        (group.key.label(Style::Stack))
                                    }
                                }
                                (figures(compares.then_some(run), group.members(run).map(subject).collect()))
                            }
                        }
                    }
                }
            }
        }
    }
}

fn figures(named: Option<&Run>, queues: Vec<&Waits>) -> Markup {
    let submitted: u64 = queues.iter().map(|waits| waits.submitted).sum();
    let waits: Samples = queues.iter().map(|waits| &waits.started).collect();
    let started = waits.count();
    html! {
        @if let Some(run) = named { th.name scope="row" { (run.name) } }
        @for text in Spread::cells(waits.spread(), span) { (cell(&text)) }
        td { (started) }
        td { (submitted - started) }
    }
}
