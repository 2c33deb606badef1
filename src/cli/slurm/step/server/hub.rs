//! The first node's step server. It grants steps their parts, and joins `srun` to the other nodes.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, copy_bidirectional};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::ranks::{self, Host};
use super::{ACCEPT_PAUSE, Gang, Local};
use crate::cli::slurm::allocation::Allocation;
use crate::cli::slurm::step::ledger::{Demand, Ledger};
use crate::cli::slurm::step::protocol::{Answer, Event, Launch, Purpose, receive, send};

/// A shorter wait for other steps is not worth a line in the job's output.
const QUIET_WAIT: Duration = Duration::from_millis(300);

/// How long a launch waits for a node's server. By default, a node that is silent for less is lost.
const STANDBY_WAIT: Duration = Duration::from_secs(300);
const RECHECK_PAUSE: Duration = Duration::from_millis(200);
const BIND_PAUSE: Duration = Duration::from_secs(1);

/// Beyond this and one for each node, a new connection displaces the oldest that has not proved the
/// key. So strangers can use up neither descriptors nor places.
const HANDSHAKES_MAX: usize = 128;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

type Connection = Box<dyn Stream>;

struct Hub {
    job: Allocation,
    host: Arc<Host>,
    steps: Mutex<Steps>,
    released: Notify,
    /// By node.
    standbys: Vec<Standby>,
    /// Why the other nodes cannot connect.
    bind_error: Mutex<Option<String>>,
}

struct Steps {
    ledger: Ledger,
    next_id: u32,
}

#[derive(Default)]
struct Standby {
    connection: Mutex<Option<Connection>>,
    arrived: Notify,
}

pub async fn serve(local: Local, job: Allocation, gang: Option<Gang>) {
    let ledger = Ledger::new(job.nodes.iter().map(|node| node.share));
    let hub = Arc::new(Hub {
        host: local.host.clone(),
        steps: Mutex::new(Steps { ledger, next_id: 0 }),
        released: Notify::new(),
        standbys: job.nodes.iter().map(|_| Standby::default()).collect(),
        bind_error: Mutex::default(),
        job,
    });
    if let Some(gang) = gang {
        tokio::spawn(hub.clone().admit_members(gang));
    }
    loop {
        let stream = local.accept().await;
        tokio::spawn(hub.clone().handle(Box::new(stream)));
    }
}

impl Hub {
    async fn admit_members(self: Arc<Self>, Gang { address, tls }: Gang) {
        let listener = loop {
            let bound = bind(address).await;
            let error = bound.as_ref().err();
            *self.bind_error.lock() = error
                .map(|error| format!("the job's first node cannot listen on {address}: {error}"));
            match bound {
                Ok(listener) => break listener,
                Err(_) => sleep(BIND_PAUSE).await,
            }
        };
        let mut handshakes: VecDeque<JoinHandle<()>> = VecDeque::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            handshakes.retain(|handshake| !handshake.is_finished());
            if handshakes.len() >= HANDSHAKES_MAX + self.job.nodes.len()
                && let Some(oldest) = handshakes.pop_front()
            {
                oldest.abort();
            }
            let (hub, tls) = (self.clone(), tls.clone());
            handshakes.push_back(tokio::spawn(async move {
                if let Ok(link) = tls.accept(stream).await {
                    tokio::spawn(hub.handle(Box::new(link)));
                }
            }));
        }
    }

    /// An error means that the other side has gone, so there is nobody to tell.
    async fn handle(self: Arc<Self>, mut connection: Connection) -> io::Result<()> {
        let (purpose, _) = receive(&mut connection).await?;
        let _busy = self.host.activity.begin();
        match purpose {
            Purpose::Reserve => self.reserve(connection).await,
            Purpose::Launch { node } => {
                // Taken at once, so that a node that is late keeps `srun` from no other.
                let (launch, _) = receive(&mut connection).await?;
                match node {
                    0 => ranks::run(connection, launch, self.host.clone()).await,
                    _ => self.pass_on(connection, launch, node).await,
                }
            }
            Purpose::Standby { node } => {
                let standby = self.standbys.get(node).ok_or(ErrorKind::InvalidData)?;
                *standby.connection.lock() = Some(connection);
                standby.arrived.notify_one();
                Ok(())
            }
        }
    }

    async fn reserve(&self, mut srun: Connection) -> io::Result<()> {
        send(&mut srun, &self.job, &[]).await?;
        let (demand, _): (Demand, _) = receive(&mut srun).await?;
        let refusal = self.steps.lock().ledger.refusal(&demand);
        if let Some(reason) = refusal {
            return send(&mut srun, &Answer::Refused(reason.into()), &[]).await;
        }
        let (mut patience, mut has_told) = (pin!(sleep(QUIET_WAIT)), false);
        let (step, parts) = loop {
            let released = self.released.notified();
            {
                let mut steps = self.steps.lock();
                if let Some(parts) = steps.ledger.take(&demand) {
                    steps.next_id += 1;
                    break (steps.next_id - 1, parts);
                }
            }
            tokio::select! {
                () = released => {}
                _ = srun.read_u8() => return Ok(()),
                () = &mut patience, if !has_told => {
                    has_told = true;
                    send(&mut srun, &Answer::Busy, &[]).await?;
                }
            }
        };
        if send(&mut srun, &Answer::Granted { step, parts: parts.clone() }, &[]).await.is_ok() {
            let _ = srun.read_u8().await;
        }
        self.steps.lock().ledger.give_back(&demand, &parts);
        self.released.notify_waiters();
        Ok(())
    }

    async fn pass_on(&self, mut srun: Connection, launch: Launch, node: usize) -> io::Result<()> {
        let standby = self.standbys.get(node).ok_or(ErrorKind::InvalidData)?;
        let take = async {
            loop {
                if let Some(member) = standby.connection.lock().take() {
                    return Ok(member);
                }
                if let Some(error) = self.bind_error.lock().clone() {
                    return Err(error);
                }
                if self.host.activity.is_stopping() {
                    return Err("the job is being stopped".into());
                }
                let _ = timeout(RECHECK_PAUSE, standby.arrived.notified()).await;
            }
        };
        let late = || "it has not connected to the job's first node".to_owned();
        match timeout(STANDBY_WAIT, take).await.unwrap_or_else(|_| Err(late())) {
            Ok(mut member) => {
                send(&mut member, &launch, &[]).await?;
                copy_bidirectional(&mut srun, &mut member).await.map(drop)
            }
            Err(reason) => send(&mut srun, &Event::Failed(reason), &[]).await,
        }
    }
}

/// Behind address translation, the address that the other nodes call is not one of this machine's.
async fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    match TcpListener::bind(address).await {
        Err(error) if error.kind() == ErrorKind::AddrNotAvailable => {
            let any: IpAddr = if address.is_ipv4() {
                Ipv4Addr::UNSPECIFIED.into()
            } else {
                Ipv6Addr::UNSPECIFIED.into()
            };
            TcpListener::bind((any, address.port())).await
        }
        bound => bound,
    }
}
