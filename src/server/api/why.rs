//! `/v1/apps/{name}/why`.

use std::sync::Arc;

use actix_web::web::{Data, Json, ReqData};
use allotter_actors::model::{App, Explanation, Time};

use super::apps::detailed;
use super::{Api, Caller, Reply};
use crate::spec::Why;
use crate::wire::WhyRecord;

/// Say why an app waits
///
/// The answer comes from the tests that the scheduler itself applies.
#[utoipa::path(get, path = "/v1/apps/{name}/why", tag = "apps", params(("name" = String, Path)),
    responses((status = 200, description = "The app, and why it waits if it does.", body = WhyRecord)))]
pub async fn why(
    api: Data<Api>,
    caller: ReqData<Caller>,
    app: ReqData<Arc<App>>,
) -> Reply<WhyRecord> {
    let explanation = explain(&api, &app).await;
    let api = api.session().await;
    let (redaction, now) = (caller.redaction(app.name()), Time::wall_clock());
    let why = explanation.map(|found| Why::redacted(&found, redaction, &api.catalog, now));
    let reason = why.as_ref().and_then(|why| Some(why.blockers.first()?.reason.clone()));
    let mut app = detailed(&api, &caller, &app)?;
    app.reason = reason.or(app.reason);
    Ok(Json(WhyRecord { app, why }))
}

/// The scheduler goes by the name, which may be a newer app's once this one has ended.
pub(super) async fn explain(api: &Api, app: &App) -> Option<Explanation> {
    let explanation = api.scheduler.explain(app.name().clone()).await;
    explanation.filter(|_| !api.view.has_ended(app))
}
