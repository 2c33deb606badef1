//! Input for a task without a terminal. A command that runs again starts from the beginning, and so
//! does its input.

use std::io;

use miette::{IntoDiagnostic, Result, WrapErr, ensure};
use rustix::fs::{FileType, SeekFrom, fstat, seek};

use super::channel::{Channel, Delivery};
use crate::cli::terminal;
use crate::wire::{INPUT_BYTES_MAX, InputPiece, InputState, InputTaken};

/// Input of up to this length is kept in memory for another run.
const KEPT_BYTES_MAX: usize = 16 << 20;

pub(super) fn pass_on(channel: &Channel) -> Result<()> {
    let (mut source, mut run, mut taken) = (Source::default(), None, InputTaken::default());
    loop {
        let Some(placement) = channel.placement() else {
            channel.await_change();
            continue;
        };
        if run.replace(placement) != Some(placement) {
            taken = InputTaken::default();
            source.rewind()?;
        }
        if taken.state != InputState::Open {
            channel.await_change();
            continue;
        }
        let piece = source.piece_at(taken.bytes)?;
        if piece.bytes.is_empty() && !piece.end {
            if let Some(bytes) = channel.read(|| !terminal::is_read_by_key())? {
                source.add(bytes);
            }
            continue;
        }
        let length = piece.offset + piece.bytes.len() as u64;
        if let Delivery::Taken(now) = channel.send(placement, piece)? {
            ensure!(
                now.state != InputState::Ended || now.bytes == length,
                "the command's input was ended early, while this process could not reach the server"
            );
            taken = now;
        }
    }
}

/// The latest of what has been read from stdin.
#[derive(Default)]
struct Source {
    /// The offset of `kept`.
    start: u64,
    kept: Vec<u8>,
    has_ended: bool,
}

impl Source {
    /// Call it only once all that is kept has been taken. No bytes mean the end.
    fn add(&mut self, bytes: Vec<u8>) {
        self.has_ended = bytes.is_empty();
        if self.start > 0 || self.kept.len() + bytes.len() > KEPT_BYTES_MAX {
            self.start += std::mem::replace(&mut self.kept, bytes).len() as u64;
        } else {
            self.kept.extend(bytes);
        }
    }

    fn piece_at(&self, offset: u64) -> Result<InputPiece> {
        let rest = offset.checked_sub(self.start).and_then(|skip| self.kept.get(skip as usize..));
        let rest =
            rest.ok_or_else(|| miette::miette!("another program writes to the task's input"))?;
        let bytes = rest[..rest.len().min(INPUT_BYTES_MAX)].to_vec();
        let end = self.has_ended && bytes.len() == rest.len();
        Ok(InputPiece { offset, bytes, end, size: None })
    }

    fn rewind(&mut self) -> Result<()> {
        if self.start == 0 {
            return Ok(());
        }
        let stat = fstat(io::stdin()).into_diagnostic()?;
        ensure!(
            FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile,
            help = "give it a file, as in `allotter run COMMAND < FILE`",
            "the command must run again, and has had more than the {} MiB of input that are kept",
            KEPT_BYTES_MAX >> 20
        );
        let Self { start, kept, .. } = std::mem::take(self);
        let back = SeekFrom::Current(-(start + kept.len() as u64).cast_signed());
        seek(io::stdin(), back).map(drop).into_diagnostic().wrap_err("cannot rewind stdin")
    }
}
