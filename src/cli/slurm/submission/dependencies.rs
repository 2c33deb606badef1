//! `--dependency` as an app's `after`.

use miette::{Result, miette};

use crate::cli::slurm::command_line::refusal;
use crate::cli::slurm::ids::{JobId, Part};
use crate::client::Client;
use crate::spec::wording::quoted;
use crate::spec::{AppReference, ConditionName, DependencySpec, DependencyTable, Several};
use crate::wire::AppFilter;

pub fn read(text: Option<&str>, name: &str, client: &Client) -> Result<Several<DependencySpec>> {
    let text = text.unwrap_or_default();
    if text.contains('?') {
        return Err(refusal("--dependency with `?`", "all of a job's dependencies must hold"));
    }
    let mut after = Vec::new();
    let mut add = |reference: String, on| {
        after.push(DependencySpec::Table(DependencyTable { app: AppReference(reference), on }));
    };
    for term in text.split(',').filter(|term| !term.is_empty()) {
        if term.eq_ignore_ascii_case("singleton") {
            let filter = AppFilter {
                user: Some(client.caller()?.user),
                title: Some(name.into()),
                ended: Some(0),
                ..AppFilter::default()
            };
            for app in client.apps(&filter)? {
                add(app.reference(), ConditionName::End);
            }
            continue;
        }
        let (kind, ids) = term.split_once(':').unwrap_or(("afterany", term));
        let on = condition(kind)?;
        for id in ids.split(':') {
            add(whole_job(id)?.reference(), on);
        }
    }
    Ok(Several::List(after))
}

fn condition(kind: &str) -> Result<ConditionName> {
    match kind.to_ascii_lowercase().as_str() {
        "after" => Ok(ConditionName::Start),
        "afterany" => Ok(ConditionName::End),
        "afterok" => Ok(ConditionName::Success),
        "afternotok" => Ok(ConditionName::Failure),
        _ => Err(refusal(
            format_args!("--dependency {}", quoted(kind)),
            "use after, afterany, afterok, afternotok or singleton",
        )),
    }
}

fn whole_job(text: &str) -> Result<JobId> {
    if text.contains('+') {
        return Err(refusal("--dependency with a delay", "leave out the `+` and its minutes"));
    }
    let id: JobId = text.parse().map_err(|error| miette!("Job dependency problem: {error}"))?;
    if id.part != Part::Whole {
        return Err(refusal("--dependency on an array's element", "depend on the whole array"));
    }
    Ok(id)
}
