//! The CEL selectors of device classes and resource claims, evaluated within a bound on work.
//!
//! | Module | Job |
//! |---|---|
//! | `rewrite` | Checks a parsed selector, and inserts the calls that count its work. |
//! | `functions` | Calls a function, and charges for it. |
//! | `description` | The variable `device`. |
//! | `lists`, `regex`, `quantity`, `version` | Kubernetes' own CEL libraries. |
//! | `work` | The work that an evaluation has left, and what values cost. |

mod description;
mod functions;
mod lists;
mod quantity;
mod regex;
mod rewrite;
#[cfg(test)]
mod tests;
mod version;
mod work;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use cel::common::types::CelBool;
use cel::{Context, ExecutionError, IdedExpr, Value};

pub use self::description::{Attribute, Description};
use self::functions::ENVIRONMENT;

/// The most work for one evaluation. A unit is about one operator, list element or 16 bytes of text.
pub const WORK_MAX: u64 = 1_000_000;

/// Kubernetes' own limit, in bytes.
const LENGTH_MAX: usize = 10 * 1024;

/// A deeper syntax tree is evaluated on a thread of its own, since the interpreter recurses.
/// In a debug build, this depth takes under 1 MiB of stack.
const INLINE_DEPTH_MAX: usize = 24;

/// The stack of such a thread, and of the parser's. Only the pages that are touched take memory.
const STACK_BYTES: usize = 128 << 20;

/// What starting a thread is charged.
const THREAD_WORK: u64 = 500;

/// A cause is cut to this many characters, since it may quote a value.
const CAUSE_LENGTH_MAX: usize = 200;

/// A compiled selector.
#[derive(Debug)]
pub struct Expression {
    tree: IdedExpr,
    is_deep: bool,
    /// The work of every evaluation, apart from loops and the sizes of values.
    fixed_work: u64,
}

impl Expression {
    pub fn compile(text: &str) -> Result<Self, String> {
        if text.len() > LENGTH_MAX {
            return Err(format!("the expression is longer than {LENGTH_MAX} bytes"));
        }
        on_large_stack(|| Self::parse(text)).flatten().map_err(shorten)
    }

    fn parse(text: &str) -> Result<Self, String> {
        let parsed = ENVIRONMENT.parser().max_recursion_depth(rewrite::DEPTH_MAX).parse(text);
        let mut tree = parsed.map_err(|all| match all.errors.first() {
            Some(first) if first.msg.contains("Recursion limit") => rewrite::too_deep(),
            Some(first) => format!("at {}:{}: {}", first.pos.0, first.pos.1, first.msg),
            None => "the expression cannot be parsed".to_owned(),
        })?;
        let size = rewrite::meter(&mut tree)?;
        let is_deep = size.depth > INLINE_DEPTH_MAX;
        Ok(Self { tree, is_deep, fixed_work: size.work + if is_deep { THREAD_WORK } else { 0 } })
    }

    /// Lowers `work` by what the evaluation took, which is at most [`WORK_MAX`].
    pub fn matches(&self, device: &Description, work: &mut u64) -> Result<bool, String> {
        let allowed = WORK_MAX.min(*work);
        let evaluate = || work::within(allowed, || self.evaluate(device));
        let outcome = if self.is_deep && allowed >= self.fixed_work {
            on_large_stack(evaluate)
        } else {
            catch_unwind(AssertUnwindSafe(evaluate)).map_err(|_| PANICKED.to_owned())
        };
        let (result, spent) = outcome.unwrap_or_else(|cause| (Err(cause), allowed));
        *work -= spent;
        result.map_err(shorten)
    }

    fn evaluate(&self, device: &Description) -> Result<bool, String> {
        work::charge(self.fixed_work).map_err(cause)?;
        let mut context = Context::with_env(ENVIRONMENT.clone());
        context.add_variable_as_val("device", device.value());
        let value = Value::resolve_val(&self.tree, &context).map_err(cause)?;
        match value.downcast_ref::<CelBool>() {
            Some(matches) => Ok(*matches.inner()),
            None => Err(format!("the result is of type {}, not bool", value.get_type().name())),
        }
    }
}

const PANICKED: &str = "the CEL interpreter failed";

fn on_large_stack<T: Send>(job: impl FnOnce() -> T + Send) -> Result<T, String> {
    thread::scope(|scope| {
        let builder = thread::Builder::new().name("selector".to_owned()).stack_size(STACK_BYTES);
        let thread = builder.spawn_scoped(scope, job);
        let thread = thread.map_err(|error| format!("cannot start a thread: {error}"))?;
        thread.join().map_err(|_| PANICKED.to_owned())
    })
}

fn cause(error: ExecutionError) -> String {
    match error {
        work::EXHAUSTED => "the expression takes too much work".to_owned(),
        ExecutionError::NoSuchKey(key) => format!("no such key: {key}"),
        ExecutionError::FunctionError { function, message } => format!("{function}: {message}"),
        other => other.to_string(),
    }
}

fn shorten(cause: String) -> String {
    match cause.char_indices().nth(CAUSE_LENGTH_MAX) {
        Some((end, _)) => format!("{}...", &cause[..end]),
        None => cause,
    }
}
