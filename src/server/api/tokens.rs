//! `/v1/tokens`: creating, listing and revoking.

use actix_web::web::{Data, Json, Path, ReqData};
use allotter_actors::model::Identity;

use super::input::{Body, Paging, Query};
use super::{Caller, Keyring, Reply, Role, blocking};
use crate::spec::Keyed;
use crate::wire::{CallerRecord, CreatedToken, Holder, List, TokenRecord};

/// Create a token
///
/// The token is in this answer only: the server keeps its hash.
#[utoipa::path(post, path = "/v1/tokens", tag = "tokens", request_body = Holder,
    responses((status = 200, description = "The new token.", body = CreatedToken)))]
pub(super) async fn create_token(
    keyring: Data<Keyring>,
    caller: ReqData<Caller>,
    Body(Keyed(holder)): Body<Keyed<Holder>>,
) -> Reply<CreatedToken> {
    let created = blocking(move || keyring.create(holder)).await?;
    log(&caller, "created", &created.record);
    Ok(Json(created))
}

/// List tokens, by id
///
/// That in `admin.token` is not among them.
#[utoipa::path(get, path = "/v1/tokens", tag = "tokens", params(Paging),
    responses((status = 200, description = "A page of tokens.", body = List<TokenRecord>)))]
pub async fn list_tokens(
    keyring: Data<Keyring>,
    Query(paging): Query<Paging>,
) -> Reply<List<TokenRecord>> {
    let (from, limit) = paging.bounds_by(Some)?;
    let mut items = blocking(move || Ok(keyring.list())).await?;
    items.retain(|token| token.id.as_str() >= from.unwrap_or_default());
    items.sort_unstable_by(|a, b| a.id.cmp(&b.id));
    let next = items.get(limit).map(|token| token.id.clone());
    items.truncate(limit);
    Ok(Json(List { items, next }))
}

/// Revoke a token
///
/// Its open streams are cut. The apps that it submitted go on.
#[utoipa::path(delete, path = "/v1/tokens/{id}", tag = "tokens", params(("id" = String, Path)),
    responses((status = 200, description = "The token as it was.", body = TokenRecord)))]
pub async fn revoke_token(
    keyring: Data<Keyring>,
    caller: ReqData<Caller>,
    id: Path<String>,
) -> Reply<TokenRecord> {
    // Kept to the end, so that a token that revokes itself still gets its answer.
    let (record, _validity) = blocking(move || keyring.revoke(&id)).await?;
    log(&caller, "revoked", &record);
    Ok(Json(record))
}

/// Show whom the token stands for
#[utoipa::path(get, path = "/v1/caller", tag = "tokens",
    responses((status = 200, description = "The caller.", body = CallerRecord)))]
pub async fn show_caller(caller: ReqData<Caller>) -> Json<CallerRecord> {
    let role = match caller.role {
        Role::Admin => "admin",
        _ if caller.is_task => "task",
        _ => "user",
    };
    let Identity { user, groups } = Identity::clone(&caller.identity);
    Json(CallerRecord { user, groups, role: role.into() })
}

fn log(caller: &Caller, done: &str, TokenRecord { id, holder, .. }: &TokenRecord) {
    let (role, name) = holder.role_and_name();
    tracing::info!("{} {done} token {id}, of the {role} {name}", caller.identity.user);
}
