//! A [`Why`] as lines for people.

use std::fmt::{self, Display, Formatter};

use serde::Serialize;
use utoipa::ToSchema;

use super::blockers::{BlockerNumbers, BlockerRecord};
use super::{OccupantRecord, Place, Why};
use crate::spec::pods::OTHERS_QUEUE;
use crate::spec::redaction::HIDDEN;
use crate::spec::wording::{Phrase, counted, printable, share, span};

const HEADING_WIDTH: usize = 12;

impl Display for Why {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&headed_lines(self.sections()))
    }
}

/// Each section's lines, with its heading beside the first.
pub fn headed_lines(sections: impl IntoIterator<Item = (&'static str, Vec<String>)>) -> String {
    let mut lines = Vec::new();
    for (mut heading, section) in sections {
        for line in section {
            let heading = std::mem::take(&mut heading);
            lines.push(format!("{heading:HEADING_WIDTH$} {}", printable(&line)));
        }
    }
    lines.join("\n")
}

/// What is said under one heading.
#[derive(Debug, Serialize, ToSchema)]
pub struct WhySection {
    #[schema(value_type = String)]
    heading: &'static str,
    /// It takes one from each inner list.
    choices: Vec<Vec<Phrase>>,
    /// These follow the choices.
    lines: Vec<Phrase>,
}

impl WhySection {
    fn new(heading: &'static str, lines: impl IntoIterator<Item = impl Into<Phrase>>) -> Self {
        Self { heading, choices: Vec::new(), lines: lines.into_iter().map(Into::into).collect() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.choices.is_empty() && self.lines.is_empty()
    }

    fn text_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for choices in &self.choices {
            for (position, choice) in choices.iter().enumerate() {
                let joint = match position {
                    0 if lines.is_empty() => "",
                    0 => "and also ",
                    _ => "  or ",
                };
                lines.push(format!("{joint}{choice}"));
            }
        }
        lines.extend(self.lines.iter().map(Phrase::to_string));
        lines
    }
}

impl Why {
    /// Each heading with its lines, of which it may have none.
    pub fn sections(&self) -> [(&'static str, Vec<String>); 7] {
        let phrase = |text: &String| Phrase::from(text.as_str());
        let blockers = self.blockers.iter().map(|blocker| phrase(&blocker.reason)).collect();
        let remedies = self.remedies.iter().map(|list| list.iter().map(phrase).collect()).collect();
        self.sections_with(blockers, remedies)
            .map(|section| (section.heading, section.text_lines()))
    }

    /// The record has its blockers and remedies only as text, so the caller gives their phrases.
    pub(super) fn sections_with(
        &self,
        mut blockers: Vec<Phrase>,
        remedies: Vec<Vec<Phrase>>,
    ) -> [WhySection; 7] {
        if blockers.is_empty() {
            blockers.push("nothing: it starts in its next turn".into());
        }
        [
            WhySection::new("Waits for", self.request_lines()),
            WhySection::new("Blocked by", blockers),
            WhySection::new("Lent nothing", self.no_loan.iter().map(|cause| cause.reason.clone())),
            WhySection::new("In its way", self.occupants.iter().map(occupant)),
            WhySection::new("In line", self.place.iter().flat_map(place)),
            WhySection { choices: remedies, ..WhySection::new("To start it", self.work_ahead()) },
            WhySection::new("Outlook", self.outlook_lines()),
        ]
    }

    fn request_lines(&self) -> Vec<String> {
        let waited = span((self.at - self.waiting_since).max(0.0).floor());
        let line = || format!("{}, since {waited} ago", self.request.text);
        (self.request.tasks > 0).then(line).into_iter().collect()
    }

    /// A remedy makes room for one request, which need not go to this one.
    fn work_ahead(&self) -> Option<String> {
        let is_contended = |blocker: &BlockerRecord| {
            use BlockerNumbers::{Budget, Max, MaxApps, NoRoom, QuotaHeld};
            matches!(
                blocker.numbers,
                Max { .. } | MaxApps { .. } | Budget { .. } | QuotaHeld { .. } | NoRoom { .. }
            )
        };
        let applies = !self.remedies.is_empty() && self.blockers.iter().any(is_contended);
        let place = self.place.as_ref().filter(|_| applies)?;
        let apps = place.position.saturating_sub(1);
        let in_queue = format!("the {} ahead of it in its queue", counted(apps, "app"));
        let ahead = match (apps, place.queues_ahead.len()) {
            (0, 0) => return None,
            (0, _) => "the queues ahead of its own".into(),
            (_, 0) => in_queue,
            _ => format!("{in_queue}, and the queues ahead of that,"),
        };
        let advice = if apps > 0 {
            ": make room for that work too, or give this app a higher priority"
        } else {
            ""
        };
        Some(format!("but {ahead} may take what is freed or added first{advice}"))
    }

    fn outlook_lines(&self) -> Vec<String> {
        let from_now = |time: f64| (time > self.at).then(|| span((time - self.at).ceil()));
        let start = match self.expected_start.map(from_now) {
            Some(Some(wait)) if self.pods => {
                Some(format!("expected to start in {wait}, if pods run to their deadlines"))
            }
            Some(Some(wait)) => {
                Some(format!("expected to start in {wait}, if tasks run to their time limits"))
            }
            Some(None) => Some("expected to start now".into()),
            // Most pods have no deadline, and their blockers say what they wait for.
            None if self.pods => self.budget_outlook(),
            None if self.blockers.iter().any(|one| one.numbers.makes_ineligible()) => {
                Some(self.ineligible_outlook())
            }
            None if self.place.is_none() => Some("it goes on when those tasks have stopped".into()),
            None => self.budget_outlook().or_else(|| {
                Some("no start can be foreseen from the time limits of what runs".into())
            }),
        };
        let holds = self.holds.then(|| "what it needs is held for it as it frees".into());
        let evicts = self.may_evict_from.map(|time| match from_now(time) {
            Some(wait) => format!("in {wait} it may evict other work, if that would let it start"),
            None => "it may evict other work, but no eviction open to it would let it start".into(),
        });
        start.into_iter().chain(holds).chain(evicts).collect()
    }

    fn ineligible_outlook(&self) -> String {
        match self.blockers[..] {
            [BlockerRecord { numbers: BlockerNumbers::RetryDelay { seconds }, .. }] => {
                format!("it gets in line again in {}", span(seconds.ceil()))
            }
            [BlockerRecord { numbers: BlockerNumbers::StartAfter { seconds }, .. }] => {
                format!("it gets in line in {}", span(seconds.ceil()))
            }
            _ => "until that changes, its waiting tasks are not in line".into(),
        }
    }

    /// `None` unless a budget would stop it even if every running task ended now.
    fn budget_outlook(&self) -> Option<String> {
        let mut renewal = None;
        for blocker in &self.blockers {
            let BlockerNumbers::Budget { budget, needed, renewal_helps, .. } = &blocker.numbers
            else {
                continue;
            };
            if !renewal_helps {
                return Some("it cannot start under the present budget".into());
            }
            let unspent = budget.hours - budget.spent;
            if needed.map_or(unspent <= 0.0, |needed| unspent < needed) {
                renewal = Some(budget.renews_at.max(renewal.unwrap_or(self.at)));
            }
        }
        let wait = span((renewal? - self.at).ceil());
        Some(format!("it cannot start before the budget renews, in {wait}"))
    }
}

fn occupant(OccupantRecord { app, user, queue, holds }: &OccupantRecord) -> Phrase {
    match queue.as_str() {
        HIDDEN => format!("work of other namespaces or schedulers: {}", holds.text).into(),
        OTHERS_QUEUE => format!("work of other schedulers: {}", holds.text).into(),
        _ => Phrase::app(app) + format!(" of {user} in {queue}: {}", holds.text),
    }
}

fn place(place: &Place) -> Vec<String> {
    let Place { position, waiting_apps, queues_ahead, past_share, user_past_share } = place;
    let waiting = counted(*waiting_apps, "waiting app");
    let mut lines = vec![format!("number {position} of {waiting} in its queue")];
    if queues_ahead.iter().any(|queue| queue == HIDDEN) {
        lines.push("its queue's turn comes after that of other queues".into());
    } else if !queues_ahead.is_empty() {
        lines.push(format!("its queue's turn comes after {}", queues_ahead.join(", ")));
    }
    let user = user_past_share.map(|own| format!(", and its user's there is {}", share(own)));
    let user = user.unwrap_or_default();
    lines.push(format!("its queue's past share is {}{user}", share(*past_share)));
    lines
}
