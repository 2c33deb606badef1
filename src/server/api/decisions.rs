//! `/v1/decisions`, as pages or as server-sent events.

use std::convert::Infallible;
use std::io::Write;
use std::time::Duration;

use actix_web::http::StatusCode;
use actix_web::http::header::{ACCEPT, CACHE_CONTROL};
use actix_web::web::{Bytes, Data};
use actix_web::{HttpRequest, HttpResponse};
use allotter_actors::model::Seq;
use serde::{Deserialize, Serialize, Serializer};
use tokio::sync::watch;
use utoipa::IntoParams;

use super::input::{Query, bad_request, page_size};
use super::{Api, Problem, long_answer};
use crate::server::view::{OutOfWindow, Span};
use crate::spec::{Catalog, DecisionRecord};
use crate::wire::DecisionPage;

const EVENT_STREAM: &str = "text/event-stream";
const LAST_EVENT_ID: &str = "Last-Event-ID";

const PAGE_DEFAULT: usize = 10_000;
const PAGE_MAX: usize = 100_000;

/// The most decisions that a thread which serves calls writes out before it turns to other calls.
const DECISIONS_AT_ONCE: usize = 512;

/// A comment is sent this often on a quiet stream, so that proxies keep it open.
const HEARTBEAT: Duration = Duration::from_secs(15);

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct Position {
    /// The `seq` last seen. Without it, reading starts at the oldest decision that is kept.
    after: Option<u64>,
    /// Decisions in a page: 10,000 by default, and never more than 100,000.
    #[param(minimum = 1)]
    limit: Option<usize>,
}

/// Read decisions in order
///
/// Answers at once, or with `Accept: text/event-stream` follows them as they are made. A position
/// outside the decisions that are kept gets 410.
#[utoipa::path(get, path = "/v1/decisions", tag = "decisions",
    params(Position, ("Last-Event-ID" = Option<u64>, Header, description = "Overrides `after`.")),
    responses((status = 200, description = "Decisions with no gap.", content(
        (DecisionPage<DecisionRecord> = "application/json"), (String = "text/event-stream")))))]
pub async fn read_decisions(
    api: Data<Api>,
    request: HttpRequest,
    Query(position): Query<Position>,
) -> Result<HttpResponse, Problem> {
    let limit = page_size(position.limit, PAGE_DEFAULT, PAGE_MAX)?;
    let given = last_event_id(&request)?.or(position.after).map(Seq);
    let (after, span) = {
        let decisions = &api.view.read().decisions;
        let after = given.unwrap_or(decisions.start());
        (after, decisions.after(after, limit).map_err(|window| gone(after, &window))?)
    };
    if !wants_events(&request) {
        let (latest, is_long) = (span.latest.0, span.len() > DECISIONS_AT_ONCE);
        let items = Records { span, catalog: api.configuration.catalog().await };
        let page = PageOut { items, latest };
        return if is_long {
            long_answer(|| page).await
        } else {
            Ok(HttpResponse::Ok().json(page))
        };
    }
    let commits = api.view.commits();
    let follower = Follower { api, after: Some(after), commits };
    let events = futures_util::stream::unfold(follower, async |mut follower| {
        Some((Ok::<_, Infallible>(follower.next().await?), follower))
    });
    let mut response = HttpResponse::Ok();
    Ok(response
        .content_type(EVENT_STREAM)
        .insert_header((CACHE_CONTROL, "no-cache"))
        .streaming(events))
}

fn wants_events(request: &HttpRequest) -> bool {
    let mut accepted = request.headers().get_all(ACCEPT).filter_map(|value| value.to_str().ok());
    accepted.any(|types| types.contains(EVENT_STREAM))
}

fn last_event_id(request: &HttpRequest) -> Result<Option<u64>, Problem> {
    let header = request.headers().get(LAST_EVENT_ID).filter(|value| !value.is_empty());
    let number = header.map(|value| value.to_str().ok().and_then(|text| text.parse().ok()));
    number
        .map(|seq| seq.ok_or_else(|| bad_request("not a decision's seq").field(LAST_EVENT_ID)))
        .transpose()
}

fn gone(Seq(after): Seq, window: &OutOfWindow) -> Problem {
    let (Seq(dropped), Seq(latest)) = (window.dropped, window.latest);
    let detail = if after > latest {
        format!(
            "there is no decision {after}: the latest is {latest}, so the server may have started from other data"
        )
    } else {
        format!("decisions {} to {dropped} are no longer kept", after + 1)
    };
    let help = format!("list the apps and their tasks again, then read on after {latest}");
    Problem::new(StatusCode::GONE, detail).field("after").help(help)
}

/// A [`DecisionPage`] whose records are made as they are written.
#[derive(Serialize)]
struct PageOut {
    items: Records,
    latest: u64,
}

struct Records {
    span: Span,
    catalog: Catalog,
}

impl Serialize for Records {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.span.records(&self.catalog))
    }
}

/// A stream's reader is only a position in the shared window, so a slow one holds nothing up.
struct Follower {
    api: Data<Api>,
    /// `None` once it has been told that it fell behind.
    after: Option<Seq>,
    commits: watch::Receiver<()>,
}

impl Follower {
    async fn next(&mut self) -> Option<Bytes> {
        let after = self.after?;
        let heartbeat = tokio::time::Instant::now() + HEARTBEAT;
        let mut text = Vec::new();
        while text.is_empty() {
            let span = self.api.view.read().decisions.after(after, DECISIONS_AT_ONCE);
            match span {
                Ok(span) if span.is_empty() => {
                    if tokio::time::timeout_at(heartbeat, self.commits.changed()).await.is_err() {
                        text.extend(b":\n\n");
                    }
                }
                Ok(span) => {
                    if span.len() == DECISIONS_AT_ONCE {
                        tokio::task::yield_now().await;
                    }
                    let api = self.api.session().await;
                    for record in span.records(&api.catalog) {
                        write_event(&mut text, format_args!("id: {}", record.seq), &record).ok()?;
                        self.after = Some(Seq(record.seq));
                    }
                }
                Err(window) => {
                    write_event(&mut text, format_args!("event: error"), &gone(after, &window))
                        .ok()?;
                    self.after = None;
                }
            }
        }
        Some(text.into())
    }
}

fn write_event(
    text: &mut Vec<u8>,
    head: std::fmt::Arguments,
    data: &impl Serialize,
) -> std::io::Result<()> {
    write!(text, "{head}\ndata: ")?;
    serde_json::to_writer(&mut *text, data)?;
    text.write_all(b"\n\n")
}
