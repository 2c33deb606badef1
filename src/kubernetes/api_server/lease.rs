//! Leader election by a Lease.
//!
//! Only this machine's monotonic clock is trusted. A leader counts its term from before it asked for
//! it, and stops at two thirds; a standby waits a whole term from when it last saw the Lease change.

use std::net::SocketAddr;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::api::coordination::v1::{Lease as Record, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Api, ObjectMeta, PostParams};
use miette::{Report, miette};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use crate::kubernetes::options::Options;
use crate::spec::wording::{printable, quoted};

/// For writes that are under way to land, before a successor may list the pods.
const HANDOVER_PAUSE: Duration = Duration::from_millis(500);

/// After this, the Lease is left to run out.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(3);

const ADDRESS_ANNOTATION: &str = "allotter.dev/peer-address";
const CERTIFICATE_ANNOTATION: &str = "allotter.dev/peer-certificate";

/// Where the Lease's holder takes the other replicas' calls. The Lease carries it in annotations.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contact {
    pub address: SocketAddr,
    /// In DER. It is self-signed, and its key never leaves the holder's memory.
    pub certificate: Vec<u8>,
}

impl Contact {
    fn read(metadata: &ObjectMeta) -> Option<Self> {
        let annotations = metadata.annotations.as_ref()?;
        Some(Self {
            address: annotations.get(ADDRESS_ANNOTATION)?.parse().ok()?,
            certificate: BASE64_STANDARD.decode(annotations.get(CERTIFICATE_ANNOTATION)?).ok()?,
        })
    }

    /// Without a contact, an earlier holder's is removed.
    fn write(contact: Option<&Self>, metadata: &mut ObjectMeta) {
        let annotations = metadata.annotations.get_or_insert_default();
        annotations.retain(|key, _| key != ADDRESS_ANNOTATION && key != CERTIFICATE_ANNOTATION);
        if let Some(Self { address, certificate }) = contact {
            annotations.insert(ADDRESS_ANNOTATION.into(), address.to_string());
            annotations.insert(CERTIFICATE_ANNOTATION.into(), BASE64_STANDARD.encode(certificate));
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Term {
    NotHeld,
    Until(Instant),
    Endless,
}

impl Term {
    fn lasts(&self) -> bool {
        match *self {
            Self::NotHeld => false,
            Self::Until(deadline) => Instant::now() < deadline,
            Self::Endless => true,
        }
    }
}

/// The right to write to the cluster. Once lost, it never comes back.
#[derive(Clone, Debug)]
pub struct Lease(watch::Receiver<Term>);

impl Lease {
    /// For a dry run, which writes nothing.
    pub fn uncontested() -> Self {
        Self(watch::channel(Term::Endless).1)
    }

    pub async fn acquired(&self) {
        if self.0.clone().wait_for(Term::lasts).await.is_err() {
            std::future::pending().await
        }
    }

    pub fn is_held(&self) -> bool {
        self.0.borrow().lasts()
    }
}

enum Attempt {
    Won,
    HeldBy(String),
}

/// Wins the Lease and renews it.
#[derive(Debug)]
pub struct Candidate {
    api: Api<Record>,
    name: String,
    identity: String,
    duration: Duration,
    /// Another holder's record, and when it was last seen to change.
    rival: Option<(LeaseSpec, Instant)>,
    term: watch::Sender<Term>,
    own_contact: Option<Contact>,
    rival_contact: watch::Sender<Option<Contact>>,
}

impl Candidate {
    pub fn new(client: kube::Client, options: &Options, own_contact: Option<Contact>) -> Self {
        let namespace = options.lease_namespace.as_deref().unwrap_or(client.default_namespace());
        let host = nix::unistd::gethostname().unwrap_or_default();
        Self {
            api: Api::namespaced(client.clone(), namespace),
            name: options.lease_name.clone(),
            // A restarted container has the same host name, and none of the knowledge.
            identity: format!("{}_{:016x}", host.to_string_lossy(), rand::random::<u64>()),
            duration: options.lease_duration,
            rival: None,
            term: watch::Sender::new(Term::NotHeld),
            own_contact,
            rival_contact: watch::Sender::new(None),
        }
    }

    pub fn lease(&self) -> Lease {
        Lease(self.term.subscribe())
    }

    /// The contact of the other replica that holds the Lease, if one does and has given any.
    pub fn rival_contact(&self) -> watch::Receiver<Option<Contact>> {
        self.rival_contact.subscribe()
    }

    /// Returns only when the Lease has been won and then lost, with the reason.
    pub async fn run(&mut self) -> Report {
        let deadline = self.campaign().await;
        tracing::info!("leading: took the Lease {} as {}", self.name, self.identity);
        let reason = self.lead(deadline).await;
        self.term.send_replace(Term::NotHeld);
        miette!("lost the Lease {}: {}", self.name, printable(&reason))
    }

    /// Lets a standby take over without waiting out the term.
    pub async fn resign(self) {
        if self.term.send_replace(Term::NotHeld).lasts() {
            sleep(HANDOVER_PAUSE).await;
        }
        match timeout(RELEASE_TIMEOUT, self.release()).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => tracing::warn!("cannot release the Lease: {}", describe(&error)),
            Err(_) => tracing::warn!("cannot release the Lease: {NO_ANSWER}"),
        }
    }

    fn renew_deadline(&self) -> Duration {
        self.duration * 2 / 3
    }

    fn retry_period(&self) -> Duration {
        self.duration * 2 / 15
    }

    async fn campaign(&mut self) -> Instant {
        let mut told = String::new();
        loop {
            let deadline = Instant::now() + self.renew_deadline();
            let news = match timeout_at(deadline, self.attempt()).await {
                Ok(Ok(Attempt::Won)) => return deadline,
                Ok(Ok(Attempt::HeldBy(holder))) => format!("{} holds it", quoted(&holder)),
                Ok(Err(error)) => describe(&error),
                Err(_) => NO_ANSWER.into(),
            };
            if news != told {
                tracing::info!("standing by for the Lease {}: {}", self.name, printable(&news));
                told = news;
            }
            sleep(self.retry_period()).await;
        }
    }

    async fn lead(&mut self, mut deadline: Instant) -> String {
        self.term.send_replace(Term::Until(deadline));
        let mut trouble = NO_ANSWER.to_owned();
        loop {
            sleep_until(deadline.min(Instant::now() + self.retry_period())).await;
            let next = Instant::now() + self.renew_deadline();
            let outcome = timeout_at(deadline, self.attempt()).await;
            match outcome {
                Ok(Ok(Attempt::HeldBy(holder))) => return format!("{} holds it", quoted(&holder)),
                Ok(Ok(Attempt::Won)) if Instant::now() < deadline => {
                    (deadline, trouble) = (next, NO_ANSWER.into());
                    self.term.send_replace(Term::Until(deadline));
                }
                Ok(Err(error)) if Instant::now() < deadline => {
                    trouble = describe(&error);
                    tracing::warn!("cannot renew the Lease: {}", printable(&trouble));
                }
                _ => return format!("it was not renewed in time: {trouble}"),
            }
        }
    }

    /// The write carries the version that was read, so only one of several candidates succeeds.
    async fn attempt(&mut self) -> kube::Result<Attempt> {
        let found = self.api.get_opt(&self.name).await?;
        // Deleting the Lease does not stop its holder, so the last claim still stands.
        if let Some(record) = &found {
            self.observe(record.spec.clone().unwrap_or_default());
        }
        let holder = self.rival_in_office();
        let contact =
            holder.as_ref().and(found.as_ref()).and_then(|it| Contact::read(&it.metadata));
        if *self.rival_contact.borrow() != contact {
            self.rival_contact.send_replace(contact);
        }
        if let Some(holder) = holder {
            return Ok(Attempt::HeldBy(holder));
        }
        let params = PostParams::default();
        if let Some(mut record) = found {
            record.spec = Some(self.claim(record.spec.unwrap_or_default()));
            Contact::write(self.own_contact.as_ref(), &mut record.metadata);
            self.api.replace(&self.name, &params, &record).await?;
        } else {
            let mut metadata = ObjectMeta { name: Some(self.name.clone()), ..Default::default() };
            Contact::write(self.own_contact.as_ref(), &mut metadata);
            let spec = Some(self.claim(LeaseSpec::default()));
            self.api.create(&params, &Record { metadata, spec }).await?;
        }
        Ok(Attempt::Won)
    }

    fn observe(&mut self, spec: LeaseSpec) {
        if spec.holder_identity.as_ref().is_none_or(|holder| holder.is_empty()) || self.owns(&spec)
        {
            self.rival = None;
        } else if self.rival.as_ref().is_none_or(|(seen, _)| *seen != spec) {
            self.rival = Some((spec, Instant::now()));
        }
    }

    fn rival_in_office(&self) -> Option<String> {
        let (spec, since) = self.rival.as_ref()?;
        let seconds = spec.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok());
        let term = seconds.map_or(self.duration, Duration::from_secs);
        spec.holder_identity.clone().filter(|_| since.elapsed() < term)
    }

    fn owns(&self, spec: &LeaseSpec) -> bool {
        spec.holder_identity.as_ref() == Some(&self.identity)
    }

    fn claim(&self, mut spec: LeaseSpec) -> LeaseSpec {
        let now = MicroTime(Timestamp::now());
        if !self.owns(&spec) {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |n| n.saturating_add(1)));
        }
        spec.lease_duration_seconds = Some(self.duration.as_secs_f64().ceil() as i32);
        LeaseSpec { renew_time: Some(now), ..spec }
    }

    async fn release(&self) -> kube::Result<()> {
        let Some(mut record) = self.api.get_opt(&self.name).await? else { return Ok(()) };
        if let Some(spec) = record.spec.as_mut().filter(|spec| self.owns(spec)) {
            spec.holder_identity = None;
            self.api.replace(&self.name, &PostParams::default(), &record).await?;
        }
        Ok(())
    }
}

pub(super) const NO_ANSWER: &str = "the API server did not answer";

pub(super) fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => {
            let causes =
                std::iter::successors(Some(other as &dyn std::error::Error), |it| it.source());
            format!("cannot reach the API server: {}", causes.last().unwrap_or(other))
        }
    }
}
