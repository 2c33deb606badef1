//! `allotter replay`: the server's real work of some time, under other configurations.

use std::path::PathBuf;
use std::process::ExitCode;

use allotter_actors::model::{PartitionConfig, QueueConfig};
use miette::{Report, Result, ensure};

use super::console::note;
use super::simulate::Outputs;
use crate::client::{Client, Target};
use crate::simulate::{self, Comparison, replay};
use crate::spec::file::name_of;
use crate::spec::wording::{counted, quoted};
use crate::spec::{FieldError, Settings, dates};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The first day, month or instant, as `usage` takes it. The default is 30 days before the end
    #[arg(long, value_name = "DATE")]
    from: Option<String>,
    /// The last day or month, which is included whole, or the instant at which to stop. The default is now
    #[arg(long, value_name = "DATE")]
    to: Option<String>,
    /// A configuration to replay the work under. Give several to compare them
    #[arg(long, value_name = "FILE", required = true, num_args = 1..)]
    config: Vec<PathBuf>,
    #[command(flatten)]
    outputs: Outputs,
    #[command(flatten)]
    pub(super) target: Target,
}

pub fn run(Args { from, to, config, outputs, target }: Args) -> Result<ExitCode> {
    let page = outputs.reserve_page(config.len(), 1, config.iter())?;
    // A faulty file is found before a long download.
    let mut settings: Vec<_> =
        config.iter().map(|path| Settings::load(path)).collect::<Result<_>>()?;
    let workload = Client::connect(&target)?.workload(from.as_deref(), to.as_deref())?;
    if workload.schedules_pods {
        settings =
            config.iter().map(|path| Settings::load_for_pods(path)).collect::<Result<_>>()?;
    }
    let range = replay::range(&workload);
    ensure!(
        !range.is_empty(),
        help = "give another --from and --to",
        "the server has no history of that time"
    );
    let title = format!("{} to {}", dates::show(range.start), dates::show(range.end));
    ensure!(
        !workload.apps.is_empty(),
        help = "give another --from and --to",
        "the history has no app from {title}"
    );
    note(format!("replaying {} from {title}", counted(workload.apps.len() as u64, "app")));

    let partitions = settings.iter().flat_map(|settings| &settings.scheduler.partitions);
    if partitions.flat_map(PartitionConfig::queues).any(has_budget) {
        note("budgets start unspent, so give a --from at the start of their period");
    }

    // The first plan is of what happened, and takes its names from the first file.
    let blame = |position: usize, error: &FieldError| {
        let path = &config[position.saturating_sub(1)];
        Report::from(error.clone()).wrap_err(format!("under {}", name_of(path)))
    };
    let actual = replay::actual(&workload, settings[0].clone());
    let replays = settings.into_iter().map(|settings| replay::under(&workload, settings));
    let plans = [actual].into_iter().chain(replays).enumerate();
    let plans = plans.map(|(position, plan)| plan.map_err(|error| blame(position, &error)));
    let plans = plans.collect::<Result<_>>()?;
    drop(workload);

    let outcomes = outputs.play(plans, true, blame)?;
    for (path, simulate::Outcome { summary, .. }) in config.iter().zip(&outcomes[1..]) {
        if let Some(first) = summary.rejected.first() {
            let (file, apps) = (name_of(path), counted(summary.apps.rejected, "app"));
            note(format!(
                "{file} rejects {apps}, such as {}: {}",
                quoted(&first.app),
                first.reason
            ));
        }
    }
    outputs.show(&Comparison::of_replay(title, range, &config, outcomes), page, blame)
}

fn has_budget(queue: &QueueConfig) -> bool {
    queue.budget.is_some()
        || queue.limits.iter().any(|limit| limit.budget.is_some())
        || queue.template.as_deref().is_some_and(has_budget)
}
