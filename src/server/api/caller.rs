//! The caller that a token stands for.

use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{Identity, Time};
use tokio::sync::watch;

use crate::kubernetes::inquiries::ClusterUser;
use crate::spec::redaction::{Redaction, namespace_in};

/// Nothing tells of a cluster's token that has expired, so a stream that one has opened ends after this.
const CLUSTER_STREAMS_LAST: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Admin,
    User,
    Agent {
        node: Arc<str>,
    },
    /// Reads what a user may, and changes nothing. A Kubernetes user who may list every pod is one.
    Reader,
    /// Any other Kubernetes user, who sees only the namespaces whose pods they may list.
    Tenant,
}

impl Role {
    /// Whether the caller is under the bounds that all users share.
    pub(super) fn shares_limits(&self) -> bool {
        matches!(self, Self::User | Self::Reader | Self::Tenant)
    }
}

/// Who is calling. Handlers take it as `web::ReqData<Caller>`.
#[derive(Clone, Debug)]
pub struct Caller {
    pub identity: Arc<Identity>,
    pub role: Role,
    /// Set if the token is the cluster's.
    pub(super) cluster_user: Option<Arc<ClusterUser>>,
    /// Set if the token is in the keyring, or a task's.
    validity: Option<watch::Receiver<()>>,
    pub(super) expires_at: Option<Time>,
    /// Whether the token is a task's, which has none of its owner's rights as an admin of queues.
    pub(super) is_task: bool,
}

/// A token holds until this is dropped.
pub(super) type Validity = watch::Sender<()>;

impl Caller {
    pub(super) fn new(identity: Identity, role: Role) -> (Self, Validity) {
        let (sender, validity) = watch::channel(());
        (Self { validity: Some(validity), ..Self::outside_keyring(identity, role, None) }, sender)
    }

    pub(super) fn of_task(identity: Arc<Identity>, validity: watch::Receiver<()>) -> Self {
        let validity = Some(validity);
        Self {
            identity,
            role: Role::User,
            cluster_user: None,
            validity,
            expires_at: None,
            is_task: true,
        }
    }

    pub(super) fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|at| at <= Time::wall_clock())
    }

    pub(super) fn outside_keyring(
        identity: Identity,
        role: Role,
        cluster_user: Option<Arc<ClusterUser>>,
    ) -> Self {
        Self {
            identity: Arc::new(identity),
            role,
            cluster_user,
            validity: None,
            expires_at: None,
            is_task: false,
        }
    }

    /// `None` for a caller who sees every namespace.
    pub(super) fn tenant(&self) -> Option<&ClusterUser> {
        self.cluster_user.as_deref().filter(|_| self.role == Role::Tenant)
    }

    /// For an answer about the app of this name.
    pub(super) fn redaction<'a>(&self, app: &'a str) -> Redaction<'a> {
        self.redaction_in(namespace_in(app).unwrap_or_default())
    }

    pub(super) fn redaction_in<'a>(&self, namespace: &'a str) -> Redaction<'a> {
        if self.role == Role::Tenant { Redaction::Outside(namespace) } else { Redaction::None }
    }

    pub(super) async fn revoked(self) {
        let Some(mut validity) = self.validity else {
            return tokio::time::sleep(CLUSTER_STREAMS_LAST).await;
        };
        let removed = async { while validity.changed().await.is_ok() {} };
        match self.expires_at {
            Some(at) => _ = tokio::time::timeout(at.since(Time::wall_clock()), removed).await,
            None => removed.await,
        }
    }
}
