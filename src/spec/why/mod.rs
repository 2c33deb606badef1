//! The full answer to why an app waits, as the server sends it and `allotter why` prints it.

mod blockers;
mod text;

use allotter_actors::model::{
    Blocker, Explanation, NoLoan, Occupant, Remedy, ResourceId, Resources, Time,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use self::blockers::BlockerRecord;
pub use self::text::{WhySection, headed_lines};
use super::redaction::{HIDDEN, Redaction};
use super::wording::Phrase;
use super::{BaseUnits, Catalog, wording};

/// About an app's next request: one task, or its gang's minimum. Times are as in decisions, and
/// amounts are base units. `Display` gives it as lines for people.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Why {
    /// When it was asked.
    pub at: f64,
    pub waiting_since: f64,
    pub request: Amount,
    /// All of them. With none, it starts in its next turn.
    pub blockers: Vec<BlockerRecord>,
    /// The apps that hold most of what it lacks, most first.
    pub occupants: Vec<OccupantRecord>,
    /// Null while it is not eligible, or waits only for tasks to stop.
    pub place: Option<Place>,
    /// The smallest changes that would let it start. It needs one from each inner list.
    pub remedies: Vec<Vec<String>>,
    /// When it starts if every task runs to its time limit and nothing new overtakes it. Null where
    /// time limits do not tell.
    pub expected_start: Option<f64>,
    /// Whether capacity or quota is held for it as it frees.
    pub holds: bool,
    /// From when it may evict, if a guarantee or its priority entitles it to.
    pub may_evict_from: Option<f64>,
    /// If it may be opportunistic, why it has not been lent capacity.
    pub no_loan: Option<NoLoanRecord>,
    /// Whether its tasks stand for Kubernetes pods.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pods: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NoLoanRecord {
    /// `queue-opts-out` or `no-idle-room`.
    pub kind: String,
    /// For `no-idle-room`: the nodes that may lend and have a fresh measurement.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measured_nodes: Option<u32>,
    pub reason: String,
}

impl From<NoLoan> for NoLoanRecord {
    fn from(cause: NoLoan) -> Self {
        let (kind, measured_nodes) = match cause {
            NoLoan::QueueOptsOut => ("queue-opts-out", None),
            NoLoan::NoIdleCapacity { measured } => ("no-idle-room", Some(measured)),
        };
        let reason = match measured_nodes {
            None => "its queue has `overcommit = false`".into(),
            Some(0) => "no node has a fresh measurement and takes opportunistic tasks".into(),
            Some(nodes) => format!(
                "of {}, none that it may use is idle enough, or a quota is in the way",
                wording::counted(nodes, "measured node")
            ),
        };
        Self { kind: kind.into(), measured_nodes, reason }
    }
}

/// Some tasks, and what they take together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Amount {
    pub tasks: u32,
    #[schema(value_type = std::collections::BTreeMap<String, i64>)]
    pub resources: BaseUnits,
    /// The same for people.
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct OccupantRecord {
    pub app: String,
    pub user: String,
    pub queue: String,
    /// Its tasks that are in the way.
    pub holds: Amount,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Place {
    /// Among the waiting apps of its queue, from 1.
    pub position: u32,
    pub waiting_apps: u32,
    /// The first few queues with waiting work whose turn comes before its own queue's.
    pub queues_ahead: Vec<String>,
    /// Its queue's part of the partition in the recent past, from 0 to 1.
    #[serde(default)]
    pub past_share: f64,
    /// Likewise for its user in that queue. Null unless the queue's order is `fair`.
    pub user_past_share: Option<f64>,
}

impl Why {
    pub fn new(explanation: &Explanation, catalog: &Catalog, now: Time) -> Self {
        Self::redacted(explanation, Redaction::None, catalog, now)
    }

    pub fn redacted(
        explanation: &Explanation,
        redaction: Redaction<'_>,
        catalog: &Catalog,
        now: Time,
    ) -> Self {
        let Explanation { blockers, occupants, place, remedies, .. } = explanation;
        let blocker =
            |blocker: &Blocker| BlockerRecord::new(&redaction.blocker(blocker.clone()), catalog);
        let texts = |choices: Vec<Phrase>| -> Vec<String> {
            choices.iter().map(Phrase::to_string).collect()
        };
        Self {
            at: now.as_secs_f64(),
            waiting_since: explanation.waiting_since.as_secs_f64(),
            request: Amount::new(explanation.tasks, &explanation.asked, catalog),
            blockers: blockers.iter().map(blocker).collect(),
            occupants: occupant_records(occupants, redaction, catalog),
            place: (place.position > 0).then(|| Place {
                position: place.position,
                waiting_apps: place.waiting_apps,
                queues_ahead: place
                    .queues_ahead
                    .iter()
                    .map(|it| redaction.other_queue(it))
                    .collect(),
                past_share: place.past_share,
                user_past_share: place.user_past_share,
            }),
            remedies: remedy_phrases(remedies, redaction, catalog, now)
                .into_iter()
                .map(texts)
                .collect(),
            expected_start: explanation.expected_start.map(Time::as_secs_f64),
            holds: explanation.holds,
            may_evict_from: explanation.may_evict_from.map(Time::as_secs_f64),
            no_loan: explanation.no_loan.map(NoLoanRecord::from),
            pods: catalog.is_for_pods,
        }
    }

    /// The sections that have anything to say, with the apps and nodes in them typed.
    pub fn phrased(
        explanation: &Explanation,
        redaction: Redaction<'_>,
        catalog: &Catalog,
        now: Time,
    ) -> Vec<WhySection> {
        let blocker =
            |one: &Blocker| wording::blocker_phrase(&redaction.blocker(one.clone()), catalog);
        let blockers = explanation.blockers.iter().map(blocker).collect();
        let remedies = remedy_phrases(&explanation.remedies, redaction, catalog, now);
        let sections =
            Self::redacted(explanation, redaction, catalog, now).sections_with(blockers, remedies);
        sections.into_iter().filter(|section| !section.is_empty()).collect()
    }
}

fn remedy_phrases(
    remedies: &[Vec<Remedy>],
    redaction: Redaction<'_>,
    catalog: &Catalog,
    now: Time,
) -> Vec<Vec<Phrase>> {
    let applies = |remedy: &&Remedy| match remedy {
        // A pod has no time limit to shorten, and nothing runs in less than a second.
        Remedy::LimitTime { at_most } => !catalog.is_for_pods && at_most.as_secs() > 0,
        _ => true,
    };
    let choices = |choices: &Vec<Remedy>| {
        let remedies = choices.iter().filter(applies).map(|one| redaction.remedy(one.clone()));
        let mut phrases: Vec<_> = remedies.map(|one| wording::remedy(&one, catalog, now)).collect();
        phrases.dedup();
        phrases
    };
    remedies.iter().map(choices).filter(|list| !list.is_empty()).collect()
}

/// The apps that are redacted share the last record.
fn occupant_records(
    occupants: &[Occupant],
    redaction: Redaction<'_>,
    catalog: &Catalog,
) -> Vec<OccupantRecord> {
    let (mut records, mut hidden_tasks, mut hidden_use) = (Vec::new(), 0, Resources::ZERO);
    for Occupant { app, tasks, used } in occupants {
        if redaction.shows(app) {
            records.push(OccupantRecord {
                app: app.name().to_string(),
                user: app.request.owner.user.clone(),
                queue: app.queue.to_string(),
                holds: Amount::new(*tasks, used, catalog),
            });
        } else {
            hidden_tasks += tasks;
            hidden_use = hidden_use.saturating_add(used);
        }
    }
    if hidden_tasks > 0 {
        let [app, user, queue] = [HIDDEN; 3].map(String::from);
        let holds = Amount::new(hidden_tasks, &hidden_use, catalog);
        records.push(OccupantRecord { app, user, queue, holds });
    }
    records
}

impl Amount {
    fn new(tasks: u32, resources: &Resources, catalog: &Catalog) -> Self {
        // Every task takes one slot, so it goes unsaid.
        let resources = resources.with(ResourceId::SLOTS, 0);
        let text = match (wording::tasks(tasks, catalog.is_for_pods), catalog.show_all(&resources))
        {
            (tasks, amounts) if amounts.is_empty() => tasks,
            (one, amounts) if tasks == 1 => format!("{one} with {amounts}"),
            (several, amounts) => format!("{several} with {amounts} in all"),
        };
        Self { tasks, resources: catalog.amounts(&resources), text }
    }
}
