//! Reads bodies and queries so that every error names its field.

pub mod groups;
pub mod inheritance;

use std::future::{Ready, ready};
use std::time::Duration;

use actix_web::dev::Payload;
use actix_web::http::StatusCode;
use actix_web::http::header::ContentLength;
use actix_web::web::{self, BytesMut};
use actix_web::{FromRequest, HttpMessage, HttpRequest};
use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use tokio::sync::Semaphore;
use utoipa::IntoParams;

use super::Caller;
use super::problem::in_entry;
use crate::spec::size::check_json;
use crate::spec::{FieldError, Keyed};
use crate::wire::{BODY_BYTES_MAX, PAGE_ITEMS_MAX, Problem};

/// A sender that takes longer gets 408, and gives up its permits.
const BODY_WAIT: Duration = Duration::from_secs(60);

/// A user's body with more values is parsed only with a permit, which lasts until the call's end.
/// So calls in flight do not multiply what the largest takes.
const SMALL_BODY_VALUES_MAX: usize = 50_000;
static LARGE_BODY_PERMITS: Semaphore = Semaphore::const_new(2);
const LARGE_BODY_WAIT: Duration = Duration::from_secs(10);

const PAGE_ITEMS_DEFAULT: usize = 1000;

/// Each value of a filter is tried on every item, under the read model's lock.
const FILTER_BYTES_MAX: usize = 1024;

/// A JSON body, whatever its `Content-Type` says.
#[derive(Debug)]
pub struct Body<T>(pub T);

impl<T: DeserializeOwned> FromRequest for Body<T> {
    type Error = Problem;
    type Future = LocalBoxFuture<'static, Result<Self, Problem>>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        let announced = request.get_header::<ContentLength>().map_or(0, usize::from);
        let receiving = tokio::time::timeout(BODY_WAIT, receive(payload.take(), announced));
        let request = request.clone();
        Box::pin(async move {
            let late = |_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly");
            let body = receiving.await.map_err(late)??;
            let values = check_json(&body)
                .map_err(|error| Problem::at(StatusCode::PAYLOAD_TOO_LARGE, error))?;
            if values > SMALL_BODY_VALUES_MAX {
                take_large_body_permit(&request).await?;
            }
            parse(&body).map(Self)
        })
    }
}

/// A body that is an array of objects.
#[derive(Debug)]
pub struct Batch<T>(pub Vec<T>);

impl<T: DeserializeOwned + 'static> FromRequest for Batch<T> {
    type Error = Problem;
    type Future = LocalBoxFuture<'static, Result<Self, Problem>>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        let body = Body::<Vec<Keyed<T>>>::from_request(request, payload);
        Box::pin(async { Ok(Self(body.await?.0.into_iter().map(|Keyed(entry)| entry).collect())) })
    }
}

async fn receive(mut payload: Payload, announced: usize) -> Result<BytesMut, Problem> {
    let check = |length| {
        if length <= BODY_BYTES_MAX {
            return Ok(());
        }
        let detail = format!("the body is larger than {} MiB", BODY_BYTES_MAX >> 20);
        Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail).help("send it in smaller batches"))
    };
    check(announced)?;
    let mut body = BytesMut::with_capacity(announced);
    while let Some(chunk) = payload.next().await {
        let chunk = chunk.map_err(|error| bad_request(format!("cannot read the body: {error}")))?;
        check(body.len() + chunk.len())?;
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

async fn take_large_body_permit(request: &HttpRequest) -> Result<(), Problem> {
    if request.extensions().get::<Caller>().is_some_and(|caller| !caller.role.shares_limits()) {
        return Ok(());
    }
    let Ok(Ok(permit)) = tokio::time::timeout(LARGE_BODY_WAIT, LARGE_BODY_PERMITS.acquire()).await
    else {
        let detail =
            format!("other users' calls of more than {SMALL_BODY_VALUES_MAX} values are under way");
        return Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, detail).help("try again shortly"));
    };
    request.extensions_mut().insert(permit);
    Ok(())
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    // Keeping track of the path costs an allocation a key, so only a bad body pays for it.
    serde_json::from_slice(body).map_err(|error| {
        let traced = serde_path_to_error::deserialize::<_, T>(
            &mut serde_json::Deserializer::from_slice(body),
        );
        let field = traced.err().map(|traced| field_of(traced.path())).unwrap_or_default();
        if error.is_data() {
            // The field says where, and better.
            let place = format!(" at line {} column {}", error.line(), error.column());
            let message = error.to_string();
            FieldError::from_serde(message.trim_end_matches(&place), &[]).within(field).into()
        } else {
            bad_request(format!("the body is not JSON: {error}"))
        }
    })
}

fn field_of(path: &serde_path_to_error::Path) -> String {
    if path.iter().len() == 0 { String::new() } else { path.to_string() }
}

pub fn bad_request(detail: impl Into<String>) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, detail)
}

pub fn bad_parameter(name: &str, error: FieldError) -> Problem {
    Problem::at(StatusCode::BAD_REQUEST, error.within(name))
}

/// The values of a filter, which has commas between them. There are none only if it was not given: an
/// empty one is most likely an unset variable, and must not come to mean everything.
pub fn values_of<T>(
    name: &str,
    filter: Option<&str>,
    parse: impl Fn(&str) -> Result<T, FieldError>,
) -> Result<Vec<T>, Problem> {
    if filter.is_some_and(|text| text.len() > FILTER_BYTES_MAX) {
        return Err(bad_request(format!("longer than {FILTER_BYTES_MAX} bytes")).field(name));
    }
    let parse = |value: &str| match value.trim() {
        "" => Err(FieldError::new("a value is empty")),
        value => parse(value),
    };
    let values = filter.into_iter().flat_map(|text| text.split(',')).map(parse);
    values.collect::<Result<_, _>>().map_err(|error| bad_parameter(name, error))
}

/// The one of `all` that is called `name`.
pub fn one_of<T: Copy, const N: usize>(
    what: &str,
    name: &str,
    all: [T; N],
    name_of: fn(T) -> &'static str,
) -> Result<T, FieldError> {
    let found = all.into_iter().find(|&one| name_of(one) == name);
    found.ok_or_else(|| FieldError::unknown(what, name, all.map(name_of)))
}

/// Converts each entry of a body's array, and stops at the first that is bad.
pub fn resolve_each<S, T>(
    entries: impl IntoIterator<Item = S>,
    mut resolve: impl FnMut(S) -> Result<T, FieldError>,
) -> Result<Vec<T>, Problem> {
    let resolve = |(entry, spec)| resolve(spec).map_err(|error| in_entry(entry, error).into());
    entries.into_iter().enumerate().map(resolve).collect()
}

#[derive(Debug)]
pub struct Query<T>(pub T);

/// Carries a failure out through `web::Query`, which would drop its path.
struct Traced<T>(Result<T, Problem>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Traced<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let traced = serde_path_to_error::deserialize(deserializer);
        Ok(Self(traced.map_err(|error| {
            let worded = FieldError::from_serde(&error.inner().to_string(), &[]);
            Problem::at(StatusCode::BAD_REQUEST, worded.within(field_of(error.path())))
        })))
    }
}

impl<T: DeserializeOwned> FromRequest for Query<T> {
    type Error = Problem;
    type Future = Ready<Result<Self, Problem>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(match web::Query::<Traced<T>>::from_query(request.query_string()) {
            Ok(web::Query(Traced(query))) => query.map(Self),
            Err(error) => Err(bad_request(error.to_string())),
        })
    }
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct Paging {
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// Items in a page: 1,000 by default, and never more than 10,000.
    #[param(minimum = 1)]
    pub limit: Option<usize>,
}

impl Paging {
    /// The first key to list, and how many items.
    pub fn bounds(&self) -> Result<(u64, usize), Problem> {
        let (from, limit) = self.bounds_by(|cursor| cursor.parse().ok())?;
        Ok((from.unwrap_or(0), limit))
    }

    /// For a list whose keys are not numbers. The first page has no key.
    pub fn bounds_by<'a, K>(
        &'a self,
        key: impl FnOnce(&'a str) -> Option<K>,
    ) -> Result<(Option<K>, usize), Problem> {
        let cursor = self.cursor.as_deref().filter(|cursor| !cursor.is_empty());
        let unknown = || bad_request("not the `next` of any page").field("cursor");
        let from = cursor.map(|cursor| key(cursor).ok_or_else(unknown)).transpose()?;
        Ok((from, page_size(self.limit, PAGE_ITEMS_DEFAULT, PAGE_ITEMS_MAX)?))
    }
}

pub fn page_size(asked: Option<usize>, default: usize, max: usize) -> Result<usize, Problem> {
    match asked {
        Some(0) => Err(bad_request("must be at least 1").field("limit")),
        asked => Ok(asked.unwrap_or(default).min(max)),
    }
}
