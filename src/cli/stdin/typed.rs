//! Input for a task with a terminal: each key as it is typed, and the window's size.

use miette::Result;

use super::channel::{Channel, Delivery};
use crate::cli::console::notice;
use crate::cli::terminal::{self, Mode};
use crate::wire::{InputPiece, InputState, InputTaken};

pub(super) fn pass_on(channel: &Channel) -> Result<()> {
    let mut has_run = false;
    loop {
        let Some(placement) = channel.placement() else {
            // While the task waits, Ctrl-C cancels it.
            if has_run {
                terminal::set_mode(Mode::Usual);
            }
            channel.await_change();
            continue;
        };
        if std::mem::replace(&mut has_run, true) {
            // It was meant for the earlier run, and may be a password.
            terminal::discard_typed();
        }
        terminal::set_mode(Mode::Raw);
        pass_on_to_run(channel, placement)?;
    }
}

/// Returns when that run is over.
fn pass_on_to_run(channel: &Channel, placement: u64) -> Result<()> {
    let (mut taken, mut typed) = (InputTaken::default(), Vec::new());
    while channel.placement() == Some(placement) {
        let size = Some(terminal::window_size());
        let piece = InputPiece { offset: taken.bytes, bytes: typed.clone(), end: false, size };
        if taken.state != InputState::Open {
            channel.await_change();
        } else if piece.adds_to(&taken) {
            match channel.send(placement, piece)? {
                Delivery::Taken(now) => {
                    (taken, typed) = (now, Vec::new());
                    terminal::set_mode(Mode::Raw);
                }
                Delivery::Stalled if terminal::set_mode(Mode::Interruptible) => {
                    notice("keys are not reaching the command; until they do, Ctrl-C cancels it");
                }
                Delivery::Stalled | Delivery::RunIsOver => {}
            }
        } else {
            match channel.read(|| true)? {
                // The terminal has hung up.
                Some(keys) if keys.is_empty() => channel.await_change(),
                keys => typed = keys.unwrap_or_default(),
            }
        }
    }
    Ok(())
}
