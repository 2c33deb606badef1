//! A preview as lines for people.

use std::fmt::{self, Display, Formatter};

use super::{AppChange, Fate, Holding, Newcomer, Preview, QueueChange};
use crate::spec::table::{qualified, table};
use crate::spec::wording::{counted, printable, span};

/// The most rows of apps, and of queues, that are printed. The JSON has them all.
const ROWS_MAX: usize = 30;

impl Display for Preview {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let differences: Vec<_> = self.differences.iter().map(|line| printable(line)).collect();
        let terms = format!(
            "In the next {}, if nothing else arrives or finishes, and evicted tasks stop at once:",
            span(self.ahead)
        );
        let mut parts = vec![differences.join("\n"), terms, self.newcomers()];
        parts.extend(self.submitted.iter().filter_map(explanation));
        parts.extend([self.totals(), self.apps(), self.queues()]);
        parts.retain(|part| !part.is_empty());
        f.write_str(&parts.join("\n\n"))
    }
}

impl Preview {
    fn totals(&self) -> String {
        let counts = |fate: &Fate| [fate.started, fate.evicted, fate.promoted, fate.timed_out];
        let rows = ["start", "are evicted", "are promoted", "time out"]
            .into_iter()
            .zip(counts(&self.alone).into_iter().zip(counts(&self.changed)))
            .enumerate()
            .filter(|&(position, (_, counts))| position < 2 || counts != (0, 0))
            .map(|(_, (what, (alone, changed)))| {
                [what.into(), alone.to_string(), changed.to_string()]
            });
        table(["TASKS THAT", "LEFT ALONE", "WITH THE CHANGE"], rows)
    }

    fn newcomers(&self) -> String {
        let row = |app: &Newcomer| {
            let Some(queue) = app.queue.clone() else {
                return [
                    app.name.clone(),
                    String::new(),
                    String::new(),
                    "there already".into(),
                    String::new(),
                ];
            };
            let outcome = if app.fate.started == 0 { "waits".into() } else { summary(&app.fate) };
            let reason = app.reason.clone().unwrap_or_default();
            [app.name.clone(), queue, app.tasks.to_string(), outcome, reason]
        };
        let header = ["NEW APP", "QUEUE", "TASKS", "OUTCOME", "STILL WAITS BECAUSE"];
        listing(header, self.submitted.iter().map(row).collect(), 0, "app")
    }

    fn apps(&self) -> String {
        let row = |app: &AppChange| {
            let why = app.changed.eviction_reason.clone().unwrap_or_default();
            let queue = qualified(&app.partition, &app.queue);
            [app.name.clone(), queue, summary(&app.alone), summary(&app.changed), why]
        };
        let differing = self.apps.iter().filter(|app| app.differs()).map(row).collect();
        let unlisted = self.apps.last().filter(|app| app.differs()).map_or(0, |_| self.more_apps);
        listing(
            ["APP", "QUEUE", "LEFT ALONE", "WITH THE CHANGE", "WHY"],
            differing,
            unlisted,
            "app",
        )
    }

    fn queues(&self) -> String {
        let row = |queue: &QueueChange| {
            let [now, alone, changed] = [&queue.now, &queue.alone, &queue.changed].map(holding);
            [qualified(&queue.partition, &queue.name), now, alone, changed]
        };
        let is_moved = |queue: &&QueueChange| queue.alone != queue.changed;
        let mut shown: Vec<_> = self.queues.iter().collect();
        if shown.len() > ROWS_MAX {
            shown.sort_by_key(|queue| !is_moved(queue));
        }
        let header = ["QUEUE", "SHARE NOW", "LEFT ALONE", "WITH THE CHANGE"];
        listing(header, shown.into_iter().map(row).collect(), 0, "queue")
    }
}

fn listing<const COLUMNS: usize>(
    header: [&str; COLUMNS],
    rows: Vec<[String; COLUMNS]>,
    unlisted: usize,
    thing: &str,
) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let more = rows.len().saturating_sub(ROWS_MAX) + unlisted;
    let shown = table(header, rows.into_iter().take(ROWS_MAX));
    match more {
        0 => shown,
        _ => {
            format!("{shown}\nand {}: see -o json", counted(more as u64, &format!("more {thing}")))
        }
    }
}

fn explanation(app: &Newcomer) -> Option<String> {
    Some(format!("{} at the end of that time:\n{}", printable(&app.name), app.why.as_ref()?))
}

fn summary(fate: &Fate) -> String {
    let when = |first: Option<f64>| match first.map(f64::ceil) {
        Some(seconds) if seconds > 0.0 => format!(" in {}", span(seconds)),
        _ => " at once".into(),
    };
    let parts = [
        (fate.evicted, "evicted", when(fate.first_eviction)),
        (fate.started, "started", when(fate.first_start)),
        (fate.promoted, "promoted", String::new()),
        (fate.timed_out, "timed out", String::new()),
    ];
    let happen = parts.iter().filter(|(count, ..)| *count > 0);
    let words: Vec<_> = happen.map(|(count, what, when)| format!("{count} {what}{when}")).collect();
    if words.is_empty() { "nothing".into() } else { words.join(", ") }
}

fn holding(Holding { share, running, waiting, .. }: &Holding) -> String {
    format!("{:5.1}% ({running} run, {waiting} wait)", share * 1e2)
}
