//! Chooses which of a task's processes get a signal.
//!
//! A task is often a shell around a program. Signalling only the shell would miss the program, and
//! signalling both would kill the shell, which ends the task. So a signal that is meant as a message
//! goes to the processes that handle it, unless its sender names others.

use std::collections::HashSet;
use std::env;
use std::ffi::OsStr;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::Process;

use crate::agent::tree;
use crate::spec::{Recipients, STEP_VARIABLE};

/// These are sent for their default effect, so every process gets them.
const FOR_EVERY_PROCESS: [Signal; 7] = [
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGKILL,
    Signal::SIGSTOP,
    Signal::SIGTSTP,
    Signal::SIGCONT,
];

/// No script traps this one, so a process that catches or blocks it does so with all the rest.
const UNUSED: Signal = Signal::SIGVTALRM;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Handling {
    None,
    /// Bash with an `EXIT` trap catches every signal, and dies of those that have no trap of their own.
    Unknown,
    Handles,
}

/// Sends a user's signal. If it is for handlers and there are none, all get it.
pub(super) fn send(signal: Signal, to: Recipients, main: Pid) {
    if to != Recipients::Handlers {
        send_only_to(to, signal, main);
    } else if FOR_EVERY_PROCESS.contains(&signal) || !send_only_to(to, signal, main) {
        send_only_to(Recipients::All, signal, main);
    }
}

/// Returns false if the task has no such process.
pub(super) fn send_only_to(to: Recipients, signal: Signal, main: Pid) -> bool {
    let members = tree::members();
    let chosen = match to {
        Recipients::Handlers => handlers(members, signal),
        // Once the main process has been reaped, its id may be somebody else's.
        Recipients::Main => members.into_iter().filter(|&id| id == main).collect(),
        Recipients::Steps => steps(members),
        Recipients::All => members,
    };
    for &id in &chosen {
        // It may have gone.
        let _ = kill(id, signal);
    }
    !chosen.is_empty()
}

fn handlers(members: Vec<Pid>, signal: Signal) -> Vec<Pid> {
    let judge = |id| (id, handling(id, signal).unwrap_or(Handling::None));
    let mut members: Vec<_> = members.into_iter().map(judge).collect();
    let best = members.iter().map(|&(_, handling)| handling).max();
    members.retain(|&(_, handling)| handling != Handling::None && Some(handling) == best);
    members.into_iter().map(|(id, _)| id).collect()
}

/// `members` has each process after its parent.
fn steps(mut members: Vec<Pid>) -> Vec<Pid> {
    let mut in_steps = HashSet::new();
    members.retain(|id| {
        let Ok(process) = Process::new(id.as_raw()) else { return false };
        let belongs = process.stat().is_ok_and(|stat| in_steps.contains(&stat.ppid))
            || process.environ().is_ok_and(|all| all.contains_key(OsStr::new(STEP_VARIABLE)));
        belongs && in_steps.insert(id.as_raw())
    });
    members
}

fn handling(id: Pid, signal: Signal) -> Option<Handling> {
    let process = Process::new(id.as_raw()).ok()?;
    let status = process.status().ok().filter(|status| !status.state.starts_with('Z'))?;
    // The launcher has the supervisor's handlers until it becomes the command.
    if status.ppid == Pid::this().as_raw() && process.cmdline().ok()?.into_iter().eq(env::args()) {
        return None;
    }
    let has = |mask: u64, signal: Signal| mask & (1 << (signal as i32 - 1)) != 0;
    if has(status.sigcgt, signal) {
        let catches_all = has(status.sigcgt, UNUSED) && is_shell(&process);
        return Some(if catches_all { Handling::Unknown } else { Handling::Handles });
    }
    // A program that uses `signalfd` or `sigwait` blocks the signal, which does not show while it is
    // in `sigwait`. A shell blocks all signals for a moment as it starts a child.
    let awaits_it = has(status.sigblk, signal) && !is_shell(&process)
        || process.wchan().is_ok_and(|call| call.contains("sigtimedwait"));
    awaits_it.then_some(Handling::Handles)
}

fn is_shell(process: &Process) -> bool {
    let words = process.cmdline().unwrap_or_default();
    let program = words.first().and_then(|path| path.rsplit('/').next());
    matches!(program, Some("sh" | "bash" | "dash" | "ksh" | "zsh"))
}
