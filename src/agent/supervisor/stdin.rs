//! Writes a task's input as the agent hands it over. The count of what has been written is kept here,
//! so a restart of the agent or the server neither repeats nor drops a byte.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::net::UnixListener;
use std::thread;

use rustix::termios::{SpecialCodeIndex, tcgetattr};

use crate::agent::protocol::InputOrder;
use crate::agent::retries::RETRY_PAUSE_MIN;
use crate::agent::spool::Spools;
use crate::agent::stdin::InputSocket;
use crate::agent::stdio;
use crate::wire::{InputPiece, InputState, InputTaken};

/// Starts a thread that never ends, so the supervisor takes no other run.
pub(super) fn start(listener: UnixListener, file: File, spools: &Spools) -> io::Result<()> {
    let mut input =
        Input { file: Some(file), taken: InputTaken::default(), spools: spools.clone() };
    let serve = move || {
        loop {
            // The error is that the agent has gone. Its successor connects anew.
            let _ = listener.accept().and_then(|(agent, _)| input.serve(InputSocket::new(agent)));
            thread::sleep(RETRY_PAUSE_MIN);
        }
    };
    thread::Builder::new().spawn(serve).map(drop)
}

struct Input {
    /// `None` once the input is no longer open.
    file: Option<File>,
    taken: InputTaken,
    spools: Spools,
}

impl Input {
    fn serve(&mut self, mut agent: InputSocket) -> io::Result<()> {
        loop {
            agent.send(&self.taken)?;
            match agent.receive()? {
                InputOrder::Piece(piece) => self.write(&piece),
                InputOrder::Abandoned => self.abandon(),
                InputOrder::Nothing | InputOrder::Over => {}
            }
        }
    }

    /// Waits for as long as the task does not read.
    fn write(&mut self, piece: &InputPiece) {
        let (Some(file), Some(rest)) = (&mut self.file, piece.rest_after(&self.taken)) else {
            return;
        };
        if let Some(size) = piece.size.filter(|_| piece.size != self.taken.size) {
            // The task goes on at the size that it had.
            let _ = stdio::resize(&*file, size);
            self.taken.size = Some(size);
        }
        if file.write_all(rest).is_err() {
            return self.close(InputState::Closed);
        }
        self.taken.bytes += rest.len() as u64;
        if piece.end {
            self.close(InputState::Ended);
        }
    }

    /// A terminal gets Ctrl-D, which ends a shell at its prompt. Hanging up would also end a program
    /// that needs no input.
    fn abandon(&mut self) {
        let Some(file) = &mut self.file else { return };
        if let Ok(modes) = tcgetattr(&*file) {
            let _ = file.write_all(&[modes.special_codes[SpecialCodeIndex::VEOF]]);
        } else {
            self.spools.remark("its input has ended, since its writer has gone");
            self.close(InputState::Ended);
        }
    }

    fn close(&mut self, state: InputState) {
        (self.file, self.taken.state) = (None, state);
    }
}
