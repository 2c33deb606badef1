//! The charts over time.

use allotter_actors::model::{ResourceId, Time};
use maud::{Markup, html};

use super::Page;
use super::axis::Axis;
use super::chart::{Curve, Key, Style, chart, legend};
use crate::simulate::comparison::Run;
use crate::simulate::history::{Bins, History, QueueHistory, Series, means};
use crate::spec::wording::span;

struct Timeline<'a> {
    page: &'a Page<'a>,
    /// Both reach the end of the longest run, so that all charts line up.
    bins: Bins,
    time: Axis,
}

pub fn sections(page: &Page) -> Markup {
    let end = page.runs.iter().map(|run| run.outcome.history.end).max().unwrap_or_default();
    if end == Time::ZERO {
        return html! { section { h2 { "Over time" } p { "No time passed, so there is nothing to draw." } } };
    }
    let timeline =
        Timeline { page, bins: Bins::covering(end), time: Axis::time(end.as_secs_f64()) };
    let steps = format!("Each step is the mean over {}.", span(timeline.bins.width.as_secs_f64()));
    let is_held = |resource: &&str| {
        page.runs.iter().filter_map(|run| run.utilisation(resource)).any(|row| row.peak > 0.0)
    };
    html! {
        @if !page.resources.is_empty() {
            section {
                h2 { "Utilisation" }
                p { "The share of all nodes' capacity that guaranteed tasks hold. " (steps) }
                (page.legend())
                .charts { @for resource in &page.resources { (timeline.utilisation(resource)) } }
            }
        }
        @if page.resources.iter().any(is_held) {
            section {
                h2 { "Queue shares" }
                p { "The same share, split by queue, with the largest at the bottom." }
                (legend(page.groups.iter().map(|group| &group.key), Style::Stack))
                .charts {
                    @for resource in page.resources.iter().copied().filter(|resource| is_held(resource)) {
                        @for run in page.runs { (timeline.queue_shares(resource, run)) }
                    }
                }
            }
        }
        section {
            h2 { "Waiting work" }
            p { "An app waits while any of its tasks does. " (steps) }
            (page.legend())
            .charts {
                (timeline.waiting("Apps waiting", |history| &history.waiting_apps))
                (timeline.waiting("Tasks waiting", |history| &history.waiting_tasks))
            }
        }
    }
}

impl Timeline<'_> {
    fn utilisation(&self, resource: &str) -> Markup {
        let curves = self.page.keyed_runs().filter_map(|(key, run)| {
            let queues = run.outcome.history.queues.values();
            Some(self.share(key, run, run.utilisation(resource)?.id, queues))
        });
        chart(
            &format!("{resource} in use"),
            &self.time,
            Axis::share,
            Style::Lines,
            curves.collect(),
        )
    }

    fn queue_shares(&self, resource: &str, run: &Run) -> Markup {
        let Some(row) = run.utilisation(resource) else { return html! {} };
        let groups = self.page.groups.iter();
        let curves =
            groups.map(|group| self.share(group.key.clone(), run, row.id, group.members(run)));
        let title = match self.page.runs {
            [_] => format!("{resource} by queue"),
            _ => format!("{resource} by queue, under {}", run.name),
        };
        chart(&title, &self.time, Axis::share, Style::Stack, curves.collect())
    }

    fn waiting(&self, title: &str, series: fn(&History) -> &Series) -> Markup {
        let curves = self.page.keyed_runs().map(|(key, run)| {
            let history = &run.outcome.history;
            let bins = self.bins.until(history.end);
            curve(key, bins, means([series(history)], bins))
        });
        chart(title, &self.time, Axis::count, Style::Lines, curves.collect())
    }

    fn share<'a>(
        &self,
        key: Key,
        run: &Run,
        resource: ResourceId,
        queues: impl Iterator<Item = &'a QueueHistory>,
    ) -> Curve {
        let history = &run.outcome.history;
        let bins = self.bins.until(history.end);
        let held = means(queues.filter_map(|queue| queue.held.get(&resource)), bins);
        let capacity = means(history.capacity.get(&resource), bins);
        let share = |(held, all): (f64, f64)| if all > 0.0 { held / all } else { 0.0 };
        curve(key, bins, held.into_iter().zip(capacity).map(share))
    }
}

fn curve(key: Key, bins: Bins, values: impl IntoIterator<Item = f64>) -> Curve {
    Curve { key, steps: bins.spans().map(|(_, end)| end.as_secs_f64()).zip(values).collect() }
}
