//! A task's output, as it stands or as it comes.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::http::header::{ContentType, X_CONTENT_TYPE_OPTIONS};
use actix_web::web::{Bytes, Data, Json, ReqData};
use allotter_actors::model::{App, AppId, Fault, Stdin, TaskId};
use serde::Deserialize;
use tokio::sync::watch;
use utoipa::IntoParams;

use super::input::{Body, Query};
use super::{Api, Problem, Reply};
use crate::agent::Log;
use crate::server::dispatch::Connection;
use crate::server::view::Progress;
use crate::wire::{LogPosition, LogWindow, Stream};

const START_HEADER: &str = "allotter-log-start";
const LENGTH_HEADER: &str = "allotter-log-length";

const CHUNK_BYTES: u64 = 256 << 10;

/// A followed log is looked at after the first pause, and ever less often while it stays quiet.
const PAUSE_MIN: Duration = Duration::from_millis(2);
const PAUSE_MAX: Duration = Duration::from_millis(50);

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct Selection {
    /// The task's number: 0 by default.
    task: u32,
    /// `stdout` by default.
    #[param(inline)]
    stream: Stream,
    /// Bytes to skip, counting any that were cut.
    offset: u64,
    /// Skips more, if need be, to start within this many bytes of the present end.
    tail: Option<u64>,
    /// Waits for the task to start, and sends its output, through any restarts, until it has ended.
    follow: bool,
    /// For the reader of an `attached` task, which counts as there while this call is open. The answer
    /// breaks off at a cut, and has no line for it.
    attached: bool,
}

/// Read a task's output
///
/// The header `Allotter-Log-Start` has the offset at which the answer starts, and `Allotter-Log-Length` the
/// log's length so far, which without `follow` is the next call's `offset`.
#[utoipa::path(get, path = "/v1/apps/{name}/logs", tag = "apps",
    params(("name" = String, Path), Selection),
    responses((status = 200, description = "The bytes as the task wrote them, with a line in place of any that were cut.",
        content_type = "application/octet-stream")))]
pub async fn read_log(
    api: Data<Api>,
    allowed: ReqData<Arc<App>>,
    Query(selection): Query<Selection>,
) -> Result<HttpResponse, Problem> {
    let (app, task) = (allowed.id, TaskId(selection.task));
    check_has_logs(&api, &allowed, task).await?;
    let logs = api.agents()?.logs.clone();
    let log = logs.log(app, task, selection.stream);
    let length = log.length();
    let end = (!selection.follow).then_some(length);
    let commits = api.view.commits();
    let near_end = selection.tail.map_or(0, |bytes| length.saturating_sub(bytes));
    let offset = selection.offset.max(near_end);
    let connection = selection.attached.then(|| logs.connect(app));
    let tail = Tail { api, app, task, log, offset, end, commits, connection };
    let chunks = futures_util::stream::try_unfold(tail, async |mut tail| {
        tail.next().await.map(|chunk| Some((chunk?, tail)))
    });
    let mut response = HttpResponse::Ok();
    response
        .insert_header(ContentType::octet_stream())
        .insert_header((X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .insert_header((START_HEADER, offset))
        .insert_header((LENGTH_HEADER, length));
    Ok(response.streaming(chunks))
}

/// Say how far an attached task's output has been read
///
/// The task is held back while its reader is a whole window behind. A reader that has neither an
/// open `attached` call nor made this one for a minute counts as gone.
#[utoipa::path(post, path = "/v1/apps/{name}/logs/position", tag = "apps",
    params(("name" = String, Path)), request_body = LogPosition,
    responses((status = 200, description = "How to read on.", body = LogWindow)))]
pub async fn acknowledge(
    api: Data<Api>,
    allowed: ReqData<Arc<App>>,
    Body(position): Body<LogPosition>,
) -> Reply<LogWindow> {
    let (logs, task) = (&api.agents()?.logs, TaskId(position.task.0));
    check_has_logs(&api, &allowed, task).await?;
    let next_kept = |stream, offset| {
        logs.acknowledge(allowed.id, task, stream, offset);
        logs.log(allowed.id, task, stream).next_kept(offset)
    };
    Ok(Json(LogWindow {
        window_bytes: logs.window(),
        stdout: next_kept(Stream::Stdout, position.stdout),
        stderr: next_kept(Stream::Stderr, position.stderr),
    }))
}

async fn check_has_logs(api: &Api, app: &App, task: TaskId) -> Result<(), Problem> {
    let session = api.session().await;
    let has_command = api
        .view
        .read()
        .apps
        .get(app.id)
        .and_then(|entry| Some(entry.group(task)?.shape.has_command));
    let unknown = || Fault::UnknownTask { app: app.name().clone(), task };
    if has_command.ok_or_else(|| Problem::refused(unknown(), &session.catalog).field("task"))? {
        return Ok(());
    }
    Err(Problem::invalid(format!("task {task} has no command, so it has no logs")).field("task"))
}

struct Tail {
    api: Data<Api>,
    app: AppId,
    task: TaskId,
    log: Log,
    offset: u64,
    /// Unknown while a followed task may write more.
    end: Option<u64>,
    commits: watch::Receiver<()>,
    /// Set if the reader is attached to the task.
    connection: Option<Connection>,
}

impl Tail {
    async fn next(&mut self) -> io::Result<Option<Bytes>> {
        let mut pause = PAUSE_MIN;
        loop {
            let written = self.end.unwrap_or_else(|| self.log.length());
            if written > self.offset {
                return self.read((written - self.offset).min(CHUNK_BYTES)).await.map(Some);
            }
            if self.end.is_some() {
                return Ok(None);
            }
            match self.progress() {
                // An end is reported only after the last byte is written.
                Some(Progress::Ended { .. } | Progress::Dropped) => {
                    self.end = Some(self.log.length())
                }
                // Only an app that has ended is forgotten, and the connection keeps its logs.
                None if self.connection.is_some() => self.end = Some(self.log.length()),
                None => return Err(io::Error::other("the app has been forgotten")),
                Some(Progress::Placed { .. }) => match &mut self.connection {
                    Some(connection) if self.task == Stdin::TASK => {
                        let _ = tokio::time::timeout(pause, connection.await_output()).await;
                    }
                    _ => tokio::time::sleep(pause).await,
                },
                Some(Progress::Waiting { .. }) => {
                    drop(tokio::join!(self.commits.changed(), tokio::time::sleep(pause)));
                }
            }
            pause = PAUSE_MAX.min(pause * 2);
        }
    }

    fn progress(&self) -> Option<Progress> {
        Some(self.api.view.read().apps.get(self.app)?.task(self.task)?.progress)
    }

    async fn read(&mut self, bytes: u64) -> io::Result<Bytes> {
        let (log, offset) = (self.log.clone(), self.offset);
        let read = move || {
            let length = log.length();
            let all_cut = (length > offset).then(|| (length, Vec::new()));
            log.read(offset, bytes).map(|kept| kept.or(all_cut))
        };
        let read = tokio::task::spawn_blocking(read).await??;
        let (from, bytes) = read.ok_or_else(|| io::Error::other("the log has been deleted"))?;
        if from > offset && self.connection.is_some() {
            return Err(io::Error::other("output has been cut"));
        }
        if from > offset {
            self.offset = from;
            let cut = from - offset;
            return Ok(format!("\n[allotter: {cut} bytes of output were cut here]\n").into());
        }
        self.offset += bytes.len() as u64;
        Ok(bytes.into())
    }
}
