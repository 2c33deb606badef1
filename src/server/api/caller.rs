//! The caller that a token stands for.

use std::sync::Arc;

use allotter_actors::model::Identity;
use tokio::sync::watch;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Admin,
    User,
    Agent { node: Arc<str> },
}

/// Who is calling. Handlers take it as `web::ReqData<Caller>`.
#[derive(Clone, Debug)]
pub struct Caller {
    pub identity: Arc<Identity>,
    pub role: Role,
    validity: watch::Receiver<()>,
}

/// A token holds until this is dropped.
pub(super) type Validity = watch::Sender<()>;

impl Caller {
    pub(super) fn new(identity: Identity, role: Role) -> (Self, Validity) {
        let (sender, validity) = watch::channel(());
        (Self { identity: Arc::new(identity), role, validity }, sender)
    }

    pub(super) async fn revoked(mut self) {
        while self.validity.changed().await.is_ok() {}
    }
}
