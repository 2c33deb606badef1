//! A server as one replica in a Kubernetes cluster: who its callers are there, and who answers them.

use std::sync::Arc;
use std::time::Duration;

use actix_web::http::StatusCode;
use actix_web::http::header::HeaderMap;
use actix_web::{HttpRequest, HttpResponse};
use allotter_actors::model::Identity;
use tokio::sync::watch;

use super::forwarding::Forwarded;
use super::forwarding::{Forwarder, NOT_LEADING, Origin};
use super::{Caller, Problem, Role};
use crate::kubernetes::host::PodLookup;
use crate::kubernetes::inquiries::{Audience, ClusterUser, Inquiries, OWN_AUDIENCE, Right};
use crate::kubernetes::lease::{Contact, Lease};
use crate::spec::{KubernetesSettings, TenantTokens, names};
use crate::wire::Token;

/// A call waits this long for a leader. It outlasts a failover with the default Lease, and ends
/// before the console gives up.
const LEADER_WAIT: Duration = Duration::from_secs(19);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub struct Replica {
    pub(super) settings: KubernetesSettings,
    pub(super) inquiries: Inquiries,
    pub(super) pods: PodLookup,
    pub(super) is_dry_run: bool,
    lease: Lease,
    /// `None` without `kubernetes.peers`.
    forwarder: Option<Forwarder>,
}

impl Replica {
    /// `leader` is `None` in a dry run, which stands for no Lease.
    pub fn new(
        settings: KubernetesSettings,
        inquiries: Inquiries,
        pods: PodLookup,
        lease: Lease,
        leader: Option<watch::Receiver<Option<Contact>>>,
    ) -> Self {
        let is_dry_run = leader.is_none();
        let peers = settings.peers.clone().zip(leader);
        let forwarder = peers.map(|(peers, leader)| Forwarder::new(peers.token_file, leader));
        Self { settings, inquiries, pods, is_dry_run, lease, forwarder }
    }

    /// Whether this replica's own scheduler knows the cluster.
    fn leads(&self) -> bool {
        self.pods.is_open() && self.lease.is_held()
    }

    /// `None` if the cluster's tokens are not taken.
    pub(super) fn token_help(&self) -> Option<&'static str> {
        match self.settings.tenant_tokens {
            TenantTokens::Any => Some(
                "use your Kubernetes token, or one from `kubectl create token ACCOUNT --audience allotter`",
            ),
            TenantTokens::Audience => {
                Some("use a token from `kubectl create token ACCOUNT --audience allotter`")
            }
            TenantTokens::None => None,
        }
    }

    /// `None` unless the cluster knows the token, for an audience that is taken.
    pub(super) async fn identify(&self, token: &Token) -> Result<Option<Caller>, Problem> {
        let audiences: &[_] = match self.settings.tenant_tokens {
            TenantTokens::Any => &[Audience::ApiServer, Audience::Allotter],
            TenantTokens::Audience => &[Audience::Allotter],
            TenantTokens::None => &[],
        };
        for &audience in audiences {
            if let Some(user) = self.inquiries.user_of(token, audience).await? {
                return self.caller(user).await.map(Some);
            }
        }
        Ok(None)
    }

    /// The caller for whom a standby asks. The standby passes a refusal on, so none is a 401, which
    /// that caller would take for a fault of their own token.
    pub(super) async fn identify_forwarded(
        &self,
        token: &Token,
        headers: &HeaderMap,
    ) -> Result<Caller, Problem> {
        let standby = self.inquiries.user_of(token, Audience::Allotter).await?;
        let mut is_replica = false;
        if let Some(standby) = &standby {
            is_replica = self.inquiries.allows(standby, Right::Lead).await?
                && self.inquiries.allows(standby, Right::ListAllPods).await?;
        }
        let Some(origin) = Origin::from_headers(headers).filter(|_| is_replica) else {
            let help = format!(
                "`kubernetes.peers.token_file` must hold a token of the replicas' service account, for the audience `{OWN_AUDIENCE}`"
            );
            let detail =
                "the leader takes no call on this port but a standby's, and the token is not one's";
            return Err(Problem::new(StatusCode::BAD_GATEWAY, detail).help(help));
        };
        if !self.leads() {
            return Err(Problem::new(NOT_LEADING, "this replica does not lead"));
        }
        match origin {
            Origin::Cluster(info) => self.caller(ClusterUser::new(info)).await,
            Origin::Keyring { user } => {
                let identity = Identity { user, groups: Vec::new() };
                Ok(Caller::outside_keyring(identity, Role::Reader, None))
            }
        }
    }

    async fn caller(&self, user: Arc<ClusterUser>) -> Result<Caller, Problem> {
        let sees_all = self.inquiries.allows(&user, Right::ListAllPods).await?;
        let groups = user.info.groups.iter().flatten().map(|group| names::USER.escape(group));
        let identity = Identity { user: names::USER.escape(user.name()), groups: groups.collect() };
        let role = if sees_all { Role::Reader } else { Role::Tenant };
        Ok(Caller::outside_keyring(identity, role, Some(user)))
    }

    /// `None` if the call is this replica's to answer. Through a failover it waits for the new leader.
    pub(super) async fn ask_leader(
        &self,
        caller: &Caller,
        request: &HttpRequest,
    ) -> Result<Option<HttpResponse>, Problem> {
        // An operator in a lone replica's pod sees what that replica has, even if it cannot lead.
        if self.leads() || self.forwarder.is_none() && caller.cluster_user.is_none() {
            return Ok(None);
        }
        let mut trouble = None;
        let attempts = async {
            while !self.leads() {
                if let Some(forwarder) = &self.forwarder {
                    match forwarder.forward(caller, request).await? {
                        Forwarded::Answer(answer) => return Ok(Some(answer)),
                        Forwarded::TryAgain(cause) => trouble = Some(cause),
                    }
                }
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            Ok(None)
        };
        let outcome = tokio::time::timeout(LEADER_WAIT, attempts).await;
        outcome.unwrap_or_else(|_| Err(self.no_leader(trouble)))
    }

    /// For a call that only the leader's scheduler can answer, and that is not passed on.
    pub(super) fn check_leads(&self) -> Result<(), Problem> {
        if self.leads() {
            return Ok(());
        }
        let detail = "this replica does not lead, or has yet to read the cluster";
        let lease = &self.settings.lease_name;
        let help = format!("ask the pod whose name starts the holder of the Lease {lease}");
        Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail).help(help))
    }

    fn no_leader(&self, trouble: Option<String>) -> Problem {
        let (cause, help) = match (self.lease.is_held(), &self.forwarder) {
            (true, _) => ("this one has yet to read the cluster".into(), "try again shortly"),
            (false, None) => (
                "this one is a standby".into(),
                "set `kubernetes.peers`, so that a standby asks the leader",
            ),
            (false, Some(_)) => (
                trouble.unwrap_or_else(|| "the leader is silent".into()),
                "try again shortly; if it lasts, let the replicas reach each other's `kubernetes.peers.listen`",
            ),
        };
        let detail = format!("no leading replica has answered: {cause}");
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail).help(help)
    }
}
