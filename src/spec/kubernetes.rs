//! The `[kubernetes]` table.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::names::NAME_LENGTH_MAX;
use super::wording::quoted;
use super::{FieldError, ServerSettings, Span, Within, check_count};

const DEFAULT_NAME: &str = "allotter";
const DEFAULT_LEASE_DURATION: Duration = Duration::from_secs(15);
/// A Lease counts in seconds.
const LEASE_DURATIONS: RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_secs(3600);
const DEFAULT_BINDS_IN_FLIGHT: usize = 48;
const BINDS_IN_FLIGHT_MAX: usize = 1024;
const NAMESPACE_LENGTH_MAX: usize = 63;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KubernetesSettings {
    /// The values of `schedulerName` that this server answers to. There is at least one.
    pub scheduler_names: Vec<String>,
    pub lease_name: String,
    /// The pod's own, or the kubeconfig's, if `None`.
    pub lease_namespace: Option<String>,
    pub lease_duration: Duration,
    /// Whether a pod's word on its user counts while the admission policy is there to check it.
    pub trust_user_annotation: bool,
    pub binds_in_flight: usize,
    /// Whether autoscalers are shown the missing members of gangs, and the nodes that are held for them.
    pub autoscaler_hints: bool,
    /// Serves the health check and the metrics, and nothing that takes a token.
    pub probe_listen: Option<SocketAddr>,
    pub tenant_tokens: TenantTokens,
    /// Without it, a standby passes no call on to the leader.
    pub peers: Option<PeerSettings>,
}

/// Which of the cluster's tokens the API takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TenantTokens {
    /// Those for the API server, and those for Allotter's own audience.
    #[default]
    Any,
    /// Only those for Allotter's own audience, which the API server does not take.
    Audience,
    None,
}

/// How replicas call each other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerSettings {
    /// An unspecified address stands for the pod's own.
    pub listen: SocketAddr,
    /// Has a token of the replicas' service account for Allotter's own audience.
    pub token_file: PathBuf,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table like { listen = \"...\", token_file = \"...\" }")]
struct PeerSpec {
    listen: String,
    token_file: PathBuf,
}

impl PeerSpec {
    fn resolve(self) -> Result<PeerSettings, FieldError> {
        let listen = ServerSettings::parse_address(&self.listen).within("listen")?;
        Ok(PeerSettings { listen, token_file: self.token_file })
    }
}

impl Default for KubernetesSettings {
    fn default() -> Self {
        Self {
            scheduler_names: vec![DEFAULT_NAME.into()],
            lease_name: DEFAULT_NAME.into(),
            lease_namespace: None,
            lease_duration: DEFAULT_LEASE_DURATION,
            trust_user_annotation: true,
            binds_in_flight: DEFAULT_BINDS_IN_FLIGHT,
            autoscaler_hints: true,
            probe_listen: None,
            tenant_tokens: TenantTokens::default(),
            peers: None,
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [kubernetes] table")]
pub(super) struct KubernetesSpec {
    scheduler_names: Option<Vec<String>>,
    lease_name: Option<String>,
    lease_namespace: Option<String>,
    lease_duration: Option<Span>,
    trust_user_annotation: Option<bool>,
    binds_in_flight: Option<usize>,
    autoscaler_hints: Option<bool>,
    probe_listen: Option<String>,
    tenant_tokens: TenantTokens,
    #[serde(deserialize_with = "super::keyed::optional")]
    peers: Option<PeerSpec>,
}

impl KubernetesSpec {
    pub fn resolve(self) -> Result<KubernetesSettings, FieldError> {
        let default = KubernetesSettings::default();
        let probe_listen = self.probe_listen.as_deref().map(ServerSettings::parse_address);
        let settings = KubernetesSettings {
            scheduler_names: self.scheduler_names.unwrap_or(default.scheduler_names),
            lease_name: self.lease_name.unwrap_or(default.lease_name),
            lease_namespace: self.lease_namespace,
            lease_duration: self.lease_duration.map_or(default.lease_duration, |span| span.0),
            trust_user_annotation: (self.trust_user_annotation)
                .unwrap_or(default.trust_user_annotation),
            binds_in_flight: self.binds_in_flight.unwrap_or(default.binds_in_flight),
            autoscaler_hints: self.autoscaler_hints.unwrap_or(default.autoscaler_hints),
            probe_listen: probe_listen.transpose().within("probe_listen")?,
            tenant_tokens: self.tenant_tokens,
            peers: self.peers.map(PeerSpec::resolve).transpose().within("peers")?,
        };
        settings.check().map(|()| settings)
    }
}

impl KubernetesSettings {
    fn check(&self) -> Result<(), FieldError> {
        if self.scheduler_names.is_empty() {
            return Err(FieldError::new("no pod would be scheduled")
                .with_help("list each `schedulerName` to answer to, like [\"allotter\"]")
                .within("scheduler_names"));
        }
        for (position, name) in self.scheduler_names.iter().enumerate() {
            check_name(name, "-.", NAME_LENGTH_MAX)
                .within(format_args!("scheduler_names[{position}]"))?;
        }
        check_name(&self.lease_name, "-.", NAME_LENGTH_MAX).within("lease_name")?;
        if let Some(namespace) = &self.lease_namespace {
            check_name(namespace, "-", NAMESPACE_LENGTH_MAX).within("lease_namespace")?;
        }
        if !LEASE_DURATIONS.contains(&self.lease_duration) {
            let (least, most) = (Span(*LEASE_DURATIONS.start()), Span(*LEASE_DURATIONS.end()));
            let message = format!("it must be from {least} to {most}");
            return Err(FieldError::new(message).within("lease_duration"));
        }
        check_count(self.binds_in_flight as u64, BINDS_IN_FLIGHT_MAX as u64)
            .within("binds_in_flight")
    }
}

/// Errors have the paths `namespace` and `name`.
pub fn check_pod_name(namespace: &str, name: &str) -> Result<(), FieldError> {
    check_namespace(namespace)?;
    check_name(name, "-.", NAME_LENGTH_MAX).within("name")
}

pub fn check_namespace(namespace: &str) -> Result<(), FieldError> {
    check_name(namespace, "-", NAMESPACE_LENGTH_MAX).within("namespace")
}

/// A name as RFC 1123 has it.
fn check_name(name: &str, punctuation: &str, length_max: usize) -> Result<(), FieldError> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    if name.len() <= length_max
        && name.chars().all(|c| plain(c) || punctuation.contains(c))
        && name.split('.').all(|part| part.starts_with(plain) && part.ends_with(plain))
    {
        return Ok(());
    }
    Err(FieldError::new(format!("Kubernetes does not take the name {}", quoted(name))).with_help(
        format!(
            "use up to {length_max} lower-case letters and digits, with any of `{punctuation}` between them"
        ),
    ))
}
