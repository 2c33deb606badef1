//! The options of `agent` and `serve` for a node's health check.

use std::path::PathBuf;
use std::time::Duration;

use miette::{IntoDiagnostic, Result, WrapErr, ensure};
use nix::unistd::{AccessFlags, access};

use crate::agent::HealthCheck;
use crate::spec::Span;

const SPAN_MIN: Duration = Duration::from_millis(100);

#[derive(Debug, clap::Args)]
pub(super) struct HealthArgs {
    /// A program to run at an interval. While it fails, the node is drained, with its output as the reason
    #[arg(long, value_name = "FILE")]
    health_check: Option<PathBuf>,
    /// The pause between two health checks
    #[arg(long, value_name = "DURATION", default_value = "1m", requires = "health_check")]
    health_interval: String,
    /// A health check that takes longer is killed, and has failed
    #[arg(long, value_name = "DURATION", default_value = "30s", requires = "health_check")]
    health_timeout: String,
}

impl HealthArgs {
    /// A program that cannot be run is refused here, or a slip would drain every node.
    pub fn resolve(&self) -> Result<Option<HealthCheck>> {
        let Some(program) = &self.health_check else { return Ok(None) };
        let problem = || format!("--health-check: cannot run {}", program.display());
        let program = std::path::absolute(program).into_diagnostic().wrap_err_with(problem)?;
        access(&program, AccessFlags::X_OK).into_diagnostic().wrap_err_with(problem)?;
        ensure!(program.is_file(), "{}: it is no file", problem());
        Ok(Some(HealthCheck {
            program,
            interval: duration(&self.health_interval, "--health-interval")?,
            timeout: duration(&self.health_timeout, "--health-timeout")?,
        }))
    }
}

fn duration(text: &str, option: &str) -> Result<Duration> {
    let Span(duration) = text.parse::<Span>().map_err(|error| error.within(option))?;
    ensure!(duration >= SPAN_MIN, "{option}: it must be at least {}", Span(SPAN_MIN));
    Ok(duration)
}
