//! An app's peak use against its request, for people.

use crate::spec::wording::counted;
use crate::spec::{Kind, TELLING_RUN_MIN};
use crate::wire::{PeakRecord, Units};

/// `used at most cpu 120m, memory 30Mi, against a request of cpu 2; --cpu 200m would fit better`.
/// `None` for a run that was too short to tell anything.
pub fn of_run(record: &PeakRecord) -> Option<String> {
    let telling = record.longest_run >= TELLING_RUN_MIN.as_secs_f64();
    (telling || record.suggested.is_some()).then(|| sentence(record, ("--", " ")))
}

pub fn of_tasks(record: &PeakRecord) -> String {
    format!("{} {}", counted(record.tasks, "task"), sentence(record, PLAIN))
}

/// What goes before each resource's name, and between resources.
type Style = (&'static str, &'static str);
const PLAIN: Style = ("", ", ");

fn sentence(record: &PeakRecord, suggestion_style: Style) -> String {
    let [peak, requested] = [&record.peak, &record.requested].map(|units| show(units, PLAIN));
    let requested = if requested.is_empty() { "nothing" } else { &requested };
    let advice = |better| format!("; {} would fit better", show(better, suggestion_style));
    let advice = record.suggested.as_ref().map(advice).unwrap_or_default();
    format!("used at most {peak}, against a request of {requested}{advice}")
}

fn show(Units(amounts): &Units, (prefix, joint): Style) -> String {
    let one = |(name, kind): (&str, Kind)| {
        Some(format!("{prefix}{name} {}", kind.show(*amounts.get(name)?)))
    };
    let measured = [("cpu", Kind::Cpu), ("memory", Kind::Bytes)];
    measured.into_iter().filter_map(one).collect::<Vec<_>>().join(joint)
}
