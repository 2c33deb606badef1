//! Where a task's output goes in this process: to stdout or stderr, as it is or in labelled lines.

use std::io::{self, Write};
use std::sync::Once;

use parking_lot::Mutex;

use super::terminal::{self, Mode};
use crate::wire::{Stream, TaskNumber};

/// A longer line is broken, so that a task that never ends one takes bounded memory.
const LINE_BYTES_MAX: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Style {
    Exact,
    /// The task has a terminal, which ours stands in for.
    Terminal,
    /// Whole lines, each after its task's number.
    Labelled,
}

pub(super) struct Sink {
    stream: Stream,
    style: Style,
    lines: Lines,
}

impl Sink {
    pub fn new(task: TaskNumber, stream: Stream, style: Style) -> Self {
        Self {
            stream,
            style,
            lines: Lines { label: format!("{}: ", task.0), unfinished: Vec::new() },
        }
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match (self.style, self.stream) {
            (Style::Exact, stream) => write_now(stream, bytes),
            (Style::Terminal, Stream::Stdout) => {
                // The first prompt may come before the news that the task has started.
                static FIRST_OUTPUT: Once = Once::new();
                FIRST_OUTPUT.call_once(|| _ = terminal::set_mode(Mode::Raw));
                write_now(Stream::Stdout, bytes)
            }
            (Style::Terminal, stream) => write_now(stream, &terminal::with_line_ends(bytes)),
            (Style::Labelled, stream) => {
                // Both streams may go to one pipe, which splits a long write.
                static WRITING: Mutex<()> = Mutex::new(());
                let (lines, _alone) = (self.lines.add(bytes), WRITING.lock());
                write_now(stream, &lines)
            }
        }
    }

    /// Ends a labelled line that the task has left unfinished.
    pub fn finish(mut self) -> io::Result<()> {
        if self.lines.unfinished.is_empty() { Ok(()) } else { self.write(b"\n") }
    }
}

fn write_now(stream: Stream, bytes: &[u8]) -> io::Result<()> {
    match stream {
        Stream::Stdout => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
        Stream::Stderr => io::stderr().write_all(bytes),
    }
}

struct Lines {
    label: String,
    unfinished: Vec<u8>,
}

impl Lines {
    /// Returns the lines that are now whole, with their labels.
    fn add(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut whole = Vec::new();
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.unfinished.extend(part);
            if !part.ends_with(b"\n") && self.unfinished.len() > LINE_BYTES_MAX {
                self.unfinished.push(b'\n');
            }
            if self.unfinished.ends_with(b"\n") {
                whole.extend(self.label.as_bytes());
                whole.append(&mut self.unfinished);
            }
        }
        whole
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_held_back_until_it_is_whole_or_too_long() {
        let mut lines = Lines { label: "3: ".into(), unfinished: Vec::new() };
        assert_eq!(lines.add(b"one\n\ntw"), b"3: one\n3: \n");
        assert_eq!(lines.add(b"o\n"), b"3: two\n");
        assert_eq!(lines.add(&vec![b'x'; LINE_BYTES_MAX]), b"");
        assert_eq!(lines.add(b"x").len(), "3: ".len() + LINE_BYTES_MAX + "x\n".len());
    }
}
