//! Dependencies in words.

use allotter_actors::model::{AppOutcome, Condition, Dependency};

use super::{counted, quoted};

pub(super) fn awaited(first: &Dependency, others: u32) -> String {
    let first = format!("it waits for {} to {}", quoted(&first.app), verb(first.on));
    if others == 0 { first } else { format!("{first}, and for {}", counted(others, "more app")) }
}

/// Why an app was cancelled whose dependency ended with this outcome.
pub fn broken_dependency(Dependency { app, on }: &Dependency, outcome: AppOutcome) -> String {
    let ended = match outcome {
        AppOutcome::Finished => "finished",
        AppOutcome::Failed => "failed",
        AppOutcome::Cancelled => "was cancelled",
    };
    format!("its dependency can never hold: {} had to {}, and it {ended}", quoted(app), verb(*on))
}

fn verb(condition: Condition) -> &'static str {
    match condition {
        Condition::Success => "succeed",
        Condition::Failure => "fail",
        Condition::End => "end",
        Condition::Start => "start",
    }
}
