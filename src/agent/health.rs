//! Runs the operator's health check, and keeps its last result for the heartbeats.

use std::io::{self, PipeReader, Read};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use super::protocol::Health;
use crate::spec::{NODE_REASON_CHARS_MAX, Span};
use crate::wire::TOKEN_VARIABLE;

/// How often a check that writes nothing is asked whether it has ended.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Later output is read and dropped.
const OUTPUT_BYTES_MAX: usize = 4096;

#[derive(Clone, Debug)]
pub struct HealthCheck {
    pub program: PathBuf,
    /// From the end of one run to the start of the next.
    pub interval: Duration,
    pub timeout: Duration,
}

impl HealthCheck {
    /// `report` is called before the process is reaped, since one that hangs on a dead mount outlasts its kill.
    pub(super) fn run(&self, node: &str, report: impl FnOnce(Health)) {
        let (mut child, pipe) = match self.start(node) {
            Ok(started) => started,
            Err(error) => return report(Health::Failed(format!("cannot run it: {error}"))),
        };
        let (pid, mut output) =
            (Pid::from_child(&child), Output { pipe: Some(pipe), bytes: Vec::new() });
        let deadline = Instant::now() + self.timeout;
        // The process stays unreaped, so that its id cannot pass to another before its group is killed.
        let ended = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let status = loop {
            let status = waitid(WaitId::Pid(pid), ended).ok().flatten();
            if status.is_some() || deadline <= Instant::now() {
                break status;
            }
            output.read(POLL_INTERVAL);
        };
        let _ = kill_process_group(pid, Signal::KILL);
        output.read(Duration::ZERO);
        let words = output.in_one_line();
        report(match status.map(|status| status.exit_status()) {
            Some(Some(0)) => Health::Good,
            Some(_) if !words.is_empty() => Health::Failed(words),
            Some(Some(code)) => Health::Failed(format!("it exited with {code}")),
            Some(None) => Health::Failed("a signal killed it".into()),
            None if words.is_empty() => {
                Health::Failed(format!("it took longer than {}", Span(self.timeout)))
            }
            None => Health::Failed(format!("it took longer than {}: {words}", Span(self.timeout))),
        });
        let _ = child.wait();
    }

    fn start(&self, node: &str) -> io::Result<(Child, PipeReader)> {
        let (reader, writer) = io::pipe()?;
        let mut command = Command::new(&self.program);
        command.env_remove(TOKEN_VARIABLE).env("ALLOTTER_NODE", node).process_group(0);
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        Ok((command.spawn()?, reader))
    }
}

/// A check's stdout and stderr together.
struct Output {
    /// `None` once every writer has closed it.
    pipe: Option<PipeReader>,
    bytes: Vec<u8>,
}

impl Output {
    /// Takes what comes within `wait`.
    fn read(&mut self, wait: Duration) {
        let Some(pipe) = &mut self.pipe else { return std::thread::sleep(wait) };
        let wait = Timespec::try_from(wait).unwrap_or_default();
        if poll(&mut [PollFd::new(pipe, PollFlags::IN)], Some(&wait)) != Ok(1) {
            return;
        }
        let mut chunk = [0; OUTPUT_BYTES_MAX];
        match pipe.read(&mut chunk) {
            Ok(0) => self.pipe = None,
            Ok(length) => {
                self.bytes.extend(&chunk[..length.min(OUTPUT_BYTES_MAX - self.bytes.len())])
            }
            Err(_) => {}
        }
    }

    fn in_one_line(&self) -> String {
        let text = String::from_utf8_lossy(&self.bytes);
        let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        format!("{:.NODE_REASON_CHARS_MAX$}", lines.join("; "))
    }
}
