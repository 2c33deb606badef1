//! Dependencies in words.

use allotter_actors::model::{AppOutcome, Condition, Dependency};

use super::{Phrase, counted};

pub(super) fn awaited(first: &Dependency, others: u32) -> Phrase {
    let first = Phrase::from("it waits for ") + Phrase::app(&first.app) + " to " + verb(first.on);
    if others == 0 { first } else { first + format!(", and for {}", counted(others, "more app")) }
}

/// Why an app was cancelled whose dependency ended with this outcome.
pub fn broken_dependency(Dependency { app, on }: &Dependency, outcome: AppOutcome) -> Phrase {
    let ended = match outcome {
        AppOutcome::Finished => "finished",
        AppOutcome::Failed => "failed",
        AppOutcome::Cancelled => "was cancelled",
    };
    Phrase::from("its dependency can never hold: ")
        + Phrase::app(app)
        + format!(" had to {}, and it {ended}", verb(*on))
}

fn verb(condition: Condition) -> &'static str {
    match condition {
        Condition::Success => "succeed",
        Condition::Failure => "fail",
        Condition::End => "end",
        Condition::Start => "start",
    }
}
