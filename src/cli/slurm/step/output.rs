//! Writes the ranks' output where `srun` was told to, in whole lines and with their labels.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::rc::Rc;

use miette::{IntoDiagnostic, Result, WrapErr};

use super::plan::{Plan, Route};
use crate::cli::slurm::options::Srun;
use crate::cli::slurm::patterns::open_output;
use crate::wire::Stream;

/// A longer line is passed on in pieces.
const LINE_BYTES_MAX: usize = 1 << 20;

/// One stream of one rank.
#[derive(Debug, Default)]
struct Lines {
    label: String,
    /// Whether the start of a line waits for its end.
    is_buffered: bool,
    held: Vec<u8>,
    is_in_line: bool,
}

impl Lines {
    /// What can be written now.
    fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        if !self.is_buffered {
            return self.release(bytes);
        }
        let whole = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        let is_too_long = whole == 0 && self.held.len() + bytes.len() > LINE_BYTES_MAX;
        let due = if is_too_long { bytes.len() } else { whole };
        let (due, rest) = bytes.split_at(due);
        let text = if due.is_empty() { Vec::new() } else { self.release(due) };
        self.held.extend_from_slice(rest);
        text
    }

    /// What is left. A labelled line gets its end, so that the next label starts a line.
    fn finish(&mut self) -> Vec<u8> {
        let is_open = self.is_in_line || !self.held.is_empty();
        self.release(if is_open && !self.label.is_empty() { b"\n" } else { b"" })
    }

    fn release(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut text = std::mem::take(&mut self.held);
        text.extend_from_slice(bytes);
        if self.label.is_empty() {
            return text;
        }
        let mut labelled = Vec::new();
        for line in text.split_inclusive(|&byte| byte == b'\n') {
            if !self.is_in_line {
                labelled.extend_from_slice(self.label.as_bytes());
            }
            labelled.extend_from_slice(line);
            self.is_in_line = !line.ends_with(b"\n");
        }
        labelled
    }
}

/// A stream, and the file that it is written to.
type Sink = (Lines, Rc<File>);

#[derive(Debug)]
pub struct Output {
    /// Each rank's stdout and stderr, unless it goes to a file on its node.
    streams: Vec<[Option<Sink>; 2]>,
}

impl Output {
    pub fn open(srun: &Srun, plan: &Plan) -> Result<Self> {
        let own = [io::stdout().as_fd(), io::stderr().as_fd()].map(|fd| fd.try_clone_to_owned());
        let [stdout, stderr] = own.map(|fd| fd.map(|fd| Rc::new(File::from(fd))).into_diagnostic());
        let (stdout, stderr) = (stdout?, stderr?);
        let mut files: HashMap<PathBuf, Rc<File>> = HashMap::new();
        let width = (plan.routes.len() - 1).to_string().len();
        // A rank that is alone has nobody to split its lines, and its progress bars should show.
        let is_buffered = !srun.unbuffered && (plan.routes.len() > 1 || srun.label);
        let mut streams = Vec::new();
        for (rank, routes) in plan.routes.iter().enumerate() {
            let mut open = |route: &Route, own: &Rc<File>, name: &str| -> Result<_> {
                let file = match route {
                    Route::NodeFile(_) => return Ok(None),
                    Route::Srun => own.clone(),
                    Route::SrunFile(path) if files.contains_key(path) => files[path].clone(),
                    Route::SrunFile(path) => {
                        let file = open_output(path, plan.append)
                            .into_diagnostic()
                            .wrap_err_with(|| format!("Could not open {name} file {path:?}"))?;
                        files.entry(path.clone()).or_insert(file.into()).clone()
                    }
                };
                let label = if srun.label { format!("{rank:width$}: ") } else { String::new() };
                Ok(Some((Lines { label, is_buffered, ..Lines::default() }, file)))
            };
            streams.push([
                open(&routes.stdout, &stdout, "stdout")?,
                open(&routes.stderr, &stderr, "stderr")?,
            ]);
        }
        Ok(Self { streams })
    }

    pub fn write(&mut self, rank: u32, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        match &mut self.streams[rank as usize][usize::from(stream == Stream::Stderr)] {
            Some((lines, file)) => (&**file).write_all(&lines.push(bytes)),
            None => Ok(()),
        }
    }

    /// Writes the rank's unfinished lines.
    pub fn finish(&mut self, rank: u32) -> io::Result<()> {
        for (lines, file) in self.streams[rank as usize].iter_mut().flatten() {
            (&**file).write_all(&lines.finish())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_waits_for_its_end_unless_it_is_too_long() {
        let mut lines = Lines { label: "3: ".into(), is_buffered: true, ..Lines::default() };
        assert_eq!(lines.push(b"a"), b"");
        assert_eq!(lines.push(b"b\n\nc"), b"3: ab\n3: \n");
        assert_eq!(lines.push(&vec![b'x'; LINE_BYTES_MAX]).len(), "3: c".len() + LINE_BYTES_MAX);
        assert_eq!(lines.push(b"y\nz"), b"y\n");
        assert_eq!(lines.finish(), b"3: z\n");
        assert_eq!(lines.finish(), b"");
    }
}
