//! Sending a signal to an app's running commands.

use std::sync::Arc;

use actix_web::web::{Data, Json, ReqData};
use allotter_actors::model::{App, Fault, TaskId};

use super::input::Body;
use super::{Api, Problem, Reply};
use crate::spec::{Keyed, SignalName, Within};
use crate::wire::{SignalRequest, Signalled};

/// Send a signal to an app's running tasks
///
/// Each gets it once. Tasks that wait, or have no command, get nothing.
#[utoipa::path(post, path = "/v1/apps/{name}/signal", tag = "apps",
    params(("name" = String, Path)), request_body = SignalRequest,
    responses((status = 200, description = "How many tasks have it.", body = Signalled)))]
pub async fn send_signal(
    api: Data<Api>,
    app: ReqData<Arc<App>>,
    Body(Keyed(request)): Body<Keyed<SignalRequest>>,
) -> Reply<Signalled> {
    let signal = request.signal.parse::<SignalName>().within("signal")?;
    let task = request.task.map(|number| TaskId(number.0));
    if let Some(task) = task
        && api.view.read().apps.get(app.id).is_none_or(|entry| entry.group(task).is_none())
    {
        let unknown = Fault::UnknownTask { app: app.name().clone(), task };
        return Err(Problem::refused(unknown, &api.session().await.catalog).field("task"));
    }
    let key = request.key.unwrap_or_else(|| rand::random::<u64>().to_string());
    Ok(Json(api.agents()?.signal(app.id, task, signal, request.to, &key).await))
}
