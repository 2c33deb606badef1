//! The JSON of a task's input. Each piece has its offset, and only the task's supervisor counts what
//! has been taken, so any call on the way may be lost or repeated.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::spec::WindowSize;

/// The most bytes in one piece, and so the most that the server holds for a task.
pub const INPUT_BYTES_MAX: usize = 256 << 10;

/// A call about input that has nothing to answer is held for this long.
pub const INPUT_HOLD: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct InputPiece {
    /// How many bytes of this run's input come before it.
    pub offset: u64,
    /// In Base64. At most 256 KiB.
    #[serde(with = "super::in_base64")]
    #[schema(value_type = String)]
    pub bytes: Vec<u8>,
    /// Whether the input ends after it. A terminal's does not.
    pub end: bool,
    /// The size that a terminal's window is to have.
    pub size: Option<WindowSize>,
}

impl InputPiece {
    /// The bytes that come after those that have been taken. `None` if there would be a gap, or if
    /// the piece is an old one.
    pub fn rest_after(&self, taken: &InputTaken) -> Option<&[u8]> {
        self.bytes.get(usize::try_from(taken.bytes.checked_sub(self.offset)?).ok()?..)
    }

    /// Whether the piece would change anything.
    pub fn adds_to(&self, taken: &InputTaken) -> bool {
        let is_resize = self.size.is_some() && self.size != taken.size;
        taken.state == InputState::Open
            && self.rest_after(taken).is_some_and(|rest| !rest.is_empty() || self.end || is_resize)
    }
}

/// What a run has been given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct InputTaken {
    pub bytes: u64,
    pub state: InputState,
    /// The last that a piece gave.
    pub size: Option<WindowSize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum InputState {
    #[default]
    Open,
    /// The task has been given the end of its input.
    Ended,
    /// The task has closed its stdin.
    Closed,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct InputOffer {
    /// The run that it is for, from an earlier answer. Null while the task does not run.
    pub placement: Option<u64>,
    /// Without one, the call waits for `placement` to change.
    pub piece: Option<InputPiece>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct InputReceipt {
    /// The task's present run, if it has one. Each run's input starts at offset 0.
    pub placement: Option<u64>,
    /// Null if the piece has not been taken yet, or was for another run.
    pub taken: Option<InputTaken>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_piece_adds_only_what_follows_the_bytes_taken() {
        let piece = InputPiece { offset: 2, bytes: b"cde".into(), ..InputPiece::default() };
        let taken = |bytes| InputTaken { bytes, ..InputTaken::default() };
        assert_eq!(piece.rest_after(&taken(3)), Some(&b"de"[..]));
        let adds = |piece: &InputPiece| [1, 2, 4, 5, 6].map(|bytes| piece.adds_to(&taken(bytes)));
        assert_eq!(adds(&piece), [false, true, true, false, false]);
        assert!(!piece.adds_to(&InputTaken { state: InputState::Closed, ..taken(2) }));
        assert_eq!(adds(&InputPiece { end: true, ..piece }), [false, true, true, true, false]);
    }
}
