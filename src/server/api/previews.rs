//! `/v1/previews`: what a change would do, worked out on a copy of the scheduler.

use std::sync::Arc;
use std::time::Duration;

use actix_web::http::Method;
use actix_web::web::{Data, Json, ReqData};
use allotter_actors::Fork;
use allotter_actors::model::{AppRequest, Refusal};
use tokio::sync::Mutex;

use super::apps::Submitting;
use super::input::{Body, Query, groups};
use super::{Access, Api, Caller, Problem, Reply, blocking};
use crate::server::preview::{AHEAD_MAX, Change, Refused, STARTS_MAX, default_ahead, preview};
use crate::spec::{
    Catalog, Document, FieldError, NodeSpec, Settings, Span, Within, differences, wording,
};
use crate::wire::preview::Preview;
use crate::wire::{ConfigTrial, SubmissionTrial};

/// A copy is as large as the scheduler, so there is one at a time.
static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());

/// Say what a reload would do
///
/// Nothing changes. A file that a reload would refuse is refused here.
#[utoipa::path(post, path = "/v1/previews/config", tag = "configuration", request_body = ConfigTrial,
    responses((status = 200, description = "What would happen.", body = Preview)))]
pub async fn try_config(api: Data<Api>, Body(trial): Body<ConfigTrial>) -> Reply<Preview> {
    let ahead = check_ahead(trial.ahead)?;
    if let Some(replica) = &api.replica {
        replica.check_leads()?;
    }
    let configuration = api.configuration.clone();
    let rehearse = move || {
        let (old, fork) = configuration.fork()?;
        let document = Document::new(trial.name.as_deref().unwrap_or("the file"), &trial.toml);
        let new = old.reload_from(&document, configuration.file());
        let new = new.map_err(|error| Problem::in_file(&error))?;
        let ahead = ahead.unwrap_or_else(|| default_ahead([&old.scheduler, &new.scheduler]));
        let change = Change::Reload(Box::new(new.scheduler.clone()));
        let played = play(fork, change, ahead, &new.catalog, &[])?;
        let mut notes = new.warnings();
        notes.extend(configuration.file().is_none().then(|| NO_FILE.into()));
        Ok(Preview { differences: differences(&old, &new), notes, ..played })
    };
    one_at_a_time(rehearse).await
}

const NO_FILE: &str = "the server was started without --config, so it must restart to take a file";

/// Say what a submission would do
///
/// Nothing changes. What would be refused is refused here.
#[utoipa::path(post, path = "/v1/previews/submission", tag = "apps", params(Submitting),
    request_body = SubmissionTrial,
    responses((status = 200, description = "What would happen.", body = Preview)))]
pub async fn try_submission(
    api: Data<Api>,
    caller: ReqData<Caller>,
    Query(submitting): Query<Submitting>,
    Body(trial): Body<SubmissionTrial>,
) -> Reply<Preview> {
    let key = submitting.key()?;
    let ahead = check_ahead(trial.ahead)?;
    if !trial.node.is_empty() {
        Access::Admins.check(&caller, &Method::POST)?;
    }
    groups::check_app_specs(&trial.app)?;
    NodeSpec::check_total(&trial.node).within("node")?;
    let (configuration, owner) = (api.configuration.clone(), Arc::clone(&caller.identity));
    let rehearse = move || {
        let (Settings { catalog, scheduler, .. }, fork) = configuration.fork()?;
        let (mut nodes, mut ends, mut apps) = (Vec::new(), Vec::new(), Vec::new());
        for (entry, spec) in trial.node.into_iter().enumerate() {
            nodes.extend(spec.resolve(&catalog).within(format_args!("node[{entry}]"))?);
            ends.push(nodes.len());
        }
        for (entry, spec) in trial.app.into_iter().enumerate() {
            let request = spec.resolve(&catalog, owner.clone());
            let request = request.within(format_args!("app[{entry}]"))?;
            apps.push(AppRequest { submission_key: key.clone(), ..request });
        }
        groups::check_apps(&apps)?;
        let ahead = ahead.unwrap_or_else(|| default_ahead([&scheduler]));
        play(fork, Change::Submit { nodes, apps }, ahead, &catalog, &ends)
    };
    one_at_a_time(rehearse).await
}

/// Runs one preview at a time. The lock is held until the work ends, even if the call is given up.
async fn one_at_a_time(
    rehearse: impl FnOnce() -> Result<Preview, Problem> + Send + 'static,
) -> Reply<Preview> {
    let permit = ONE_AT_A_TIME.lock().await;
    let work = move || {
        let _permit = permit;
        rehearse()
    };
    blocking(work).await.map(Json)
}

/// `ends` has the number of nodes up to and with each entry, which may stand for many.
fn play(
    fork: Fork,
    change: Change,
    ahead: Duration,
    catalog: &Catalog,
    ends: &[usize],
) -> Result<Preview, Problem> {
    let in_list = |list: &str, refusal: Refusal| {
        let error = wording::refusal(&refusal, catalog);
        Problem::refused_at(&refusal, error.within(format_args!("{list}[{}]", refusal.entry)))
    };
    preview(fork, change, ahead, catalog).map_err(|refused| match refused {
        Refused::Reload(refusal) => Problem::refused(refusal.fault, catalog),
        Refused::TooManyStarts => {
            FieldError::new(format!("more than {STARTS_MAX} tasks would start in this preview"))
                .with_help("try it with fewer tasks, or look less far ahead")
                .into()
        }
        Refused::Apps(refusal) => in_list("app", refusal),
        Refused::Nodes(refusal) => {
            let entry = ends.partition_point(|&end| end <= refusal.entry);
            in_list("node", Refusal { entry, ..refusal })
        }
    })
}

fn check_ahead(ahead: Option<Span>) -> Result<Option<Duration>, FieldError> {
    match ahead {
        Some(Span(ahead)) if ahead > AHEAD_MAX => {
            Err(FieldError::new(format!("it must be at most {}", Span(AHEAD_MAX))).within("ahead"))
        }
        _ => Ok(ahead.map(|span| span.0)),
    }
}
