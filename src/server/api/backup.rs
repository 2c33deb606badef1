//! `/v1/backup`: a consistent copy of the store.

use std::io;

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::web::{self, Bytes, Data};
use tokio::io::AsyncReadExt;

use super::{Api, Problem};
use crate::history;
use crate::store::Error;

const CHUNK_BYTES: usize = 256 << 10;

/// Take a backup
///
/// The answer is a `state.redb` with all that was acknowledged before the call, and the history of
/// runs. It holds the environments that are still kept, so keep it private.
#[utoipa::path(post, path = "/v1/backup", tag = "server",
    responses((status = 200, description = "The file.", content_type = "application/octet-stream")))]
pub async fn back_up(api: Data<Api>) -> Result<HttpResponse, Problem> {
    let store = api.store.clone().ok_or_else(|| {
        Problem::new(
            StatusCode::CONFLICT,
            "this server schedules Kubernetes pods, and stores nothing but its history",
        )
        .help("copy history.sqlite from its volume with the `.backup` command of sqlite3")
    })?;
    let copy = web::block(move || {
        let file = store.back_up(|| history::backup::copy(&store).map_err(io::Error::other))?;
        Ok::<_, Error>((file.metadata()?.len(), file))
    });
    let (length, file) = copy.await.map_err(|_| Problem::failed())?.map_err(|error| {
        Problem::new(StatusCode::INSUFFICIENT_STORAGE, format!("cannot copy the store: {error}"))
            .help("the copy is made in the data directory, and needs space there")
    })?;
    let chunks =
        futures_util::stream::try_unfold(tokio::fs::File::from_std(file), async |mut file| {
            let mut chunk = Vec::with_capacity(CHUNK_BYTES);
            let read = file.read_buf(&mut chunk).await?;
            Ok::<_, io::Error>((read > 0).then(|| (Bytes::from(chunk), file)))
        });
    Ok(HttpResponse::Ok()
        .content_type("application/octet-stream")
        .no_chunking(length)
        .streaming(chunks))
}
