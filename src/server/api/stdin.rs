//! Writing to a task's input.

use std::sync::Arc;
use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::http::header::ContentType;
use actix_web::web::{Bytes, Data, ReqData};
use allotter_actors::model::{App, AppId, Stdin};
use tokio::time::sleep;

use super::input::Body;
use super::{Api, Caller, Problem};
use crate::server::view::Progress;
use crate::spec::wording::quoted;
use crate::wire::{INPUT_BYTES_MAX, INPUT_HOLD, InputOffer, InputPiece, InputReceipt};

/// A waiting call looks at its task at most this often, however many commits there are.
const LOOK_PAUSE: Duration = Duration::from_millis(20);

/// Write to the input of an app's first task
///
/// Only the app's owner may. The answer comes when the piece has been taken, when the task's run is
/// not the one that the call names, or after 5 s. Nothing of the input is stored.
#[utoipa::path(post, path = "/v1/apps/{name}/input", tag = "apps",
    params(("name" = String, Path)), request_body = InputOffer,
    responses((status = 200, description = "How far the input has got.", body = InputReceipt)))]
pub async fn write_input(
    api: Data<Api>,
    caller: ReqData<Caller>,
    allowed: ReqData<Arc<App>>,
    body: Result<Body<InputOffer>, Problem>,
) -> Result<HttpResponse, Problem> {
    let (app, owner) = (allowed.id, &allowed.request.owner.user);
    if caller.identity.user != *owner {
        let detail = format!("{} belongs to {}", quoted(allowed.name()), quoted(owner));
        let help = "only its owner may write to its input";
        return Err(Problem::new(StatusCode::FORBIDDEN, detail).help(help));
    }
    let (Body(InputOffer { placement, piece }), agents) = (body?, api.agents()?.clone());
    let launch = agents.launch(app, Stdin::TASK);
    check(launch.map_or(Stdin::Null, |launch| launch.stdin), piece.as_ref())?;

    let receipt = async move {
        let offer = async {
            match placement.zip(piece) {
                Some((placement, piece)) => agents.inputs.offer(placement, piece).await,
                None => std::future::pending().await,
            }
        };
        let taken = tokio::select! {
            // First, so that nothing is offered to a run that is not this app's.
            biased;
            () = await_other_run(&api, app, placement) => None,
            taken = offer => taken,
            () = sleep(INPUT_HOLD) => None,
        };
        let receipt = InputReceipt { placement: placement_of(&api, app), taken };
        serde_json::to_vec(&receipt).map(Bytes::from)
    };
    // As a stream, the wait takes none of the few permits that the caller's other calls need.
    let body = futures_util::stream::once(receipt);
    Ok(HttpResponse::Ok().content_type(ContentType::json()).streaming(body))
}

fn check(stdin: Stdin, piece: Option<&InputPiece>) -> Result<(), Problem> {
    let (detail, field) = match (stdin, piece) {
        (Stdin::Null, _) => {
            let problem = Problem::new(StatusCode::CONFLICT, "its first task takes no input");
            return Err(problem.help("submit it with `stdin` or `terminal`"));
        }
        (_, Some(piece)) if piece.bytes.len() > INPUT_BYTES_MAX => {
            (format!("a piece has at most {INPUT_BYTES_MAX} bytes"), "piece.bytes")
        }
        (Stdin::Pipe, Some(InputPiece { size: Some(_), .. })) => {
            ("the task has no terminal".into(), "piece.size")
        }
        (Stdin::Terminal { .. }, Some(InputPiece { end: true, .. })) => {
            ("a terminal's input has no end: send Ctrl-D".into(), "piece.end")
        }
        _ => return Ok(()),
    };
    Err(Problem::invalid(detail).field(field))
}

async fn await_other_run(api: &Api, app: AppId, known: Option<u64>) {
    let mut commits = api.view.commits();
    while placement_of(api, app) == known {
        let _ = tokio::join!(commits.changed(), sleep(LOOK_PAUSE));
    }
}

fn placement_of(api: &Api, app: AppId) -> Option<u64> {
    match api.view.read().apps.get(app)?.task(Stdin::TASK)?.progress {
        Progress::Placed { placement, .. } => Some(placement.0),
        _ => None,
    }
}
