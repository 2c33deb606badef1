//! What `srun` and the step servers say to each other.
//!
//! A frame has two lengths, a message, and then the bytes of input or output that go with it.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::ledger::Part;
use crate::cli::slurm::allocation::Environment;

/// Names the abstract socket of the node's step server. Snakemake removes `SLURM_` variables before
/// it calls `srun`.
pub const SOCKET_VARIABLE: &str = "ALLOTTER_STEP_SERVER";

/// The most input or output in one frame.
pub const CHUNK_BYTES: usize = 64 << 10;
const FRAME_BYTES_MAX: usize = 64 << 20;

/// What a server first says to a process on its own node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Greeting {
    pub node: usize,
    /// The process that stops the node's task.
    pub supervisor: i32,
    pub aliases: Aliases,
}

/// Values that stand for the same thing on each node, under another name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Aliases {
    /// The script's `$0`.
    pub script: Option<OsString>,
    /// The network interface that has the node's address.
    pub interface: Option<OsString>,
}

/// What a connection to the first node's server is for.
#[derive(Debug, Serialize, Deserialize)]
pub enum Purpose {
    /// The server sends the allocation, reads a demand, and sends [`Answer`]s. The step has its
    /// parts until the connection closes.
    Reserve,
    /// A [`Launch`] and [`Order`]s follow, and [`Event`]s come back.
    Launch { node: usize },
    /// That node's server waits here for the next launch.
    Standby { node: usize },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    /// Other steps have been in the way for a while. Another answer follows.
    Busy,
    Refused(String),
    Granted {
        step: u32,
        parts: Vec<Part>,
    },
}

/// A step's ranks on one node.
#[derive(Debug, Serialize, Deserialize)]
pub struct Launch {
    /// The value of `ALLOTTER_STEP`.
    pub step: String,
    pub command: Vec<OsString>,
    pub directory: PathBuf,
    pub umask: u32,
    /// Those of `srun`, for [`PROPAGATED`](super::rank::PROPAGATED).
    pub soft_limits: Vec<u64>,
    /// It has none of the variables that belong to a node.
    pub environment: Environment,
    /// Those of the node that `srun` runs on.
    pub aliases: Aliases,
    pub append: bool,
    pub ranks: Vec<Rank>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Rank {
    pub id: u32,
    pub local_id: u32,
    /// Positions among the job's GPUs on the node. `None` stands for all.
    pub gpus: Option<Vec<u32>>,
    /// Files on the rank's node. `None` leads to `srun`.
    pub stdin: Option<PathBuf>,
    pub stdout: Option<PathBuf>,
    pub stderr: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Order {
    /// With bytes, or with none at the end. The next may follow only after [`Event::InputTaken`], so
    /// that a signal never waits behind input.
    Input,
    Signal(i32),
    /// Sends SIGTERM, and later SIGKILL.
    End,
    /// The task that `srun` is in is being stopped. The node's own usually is too.
    Stopping,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// With bytes.
    Output {
        rank: u32,
        stream: crate::wire::Stream,
    },
    InputTaken,
    /// Ranks, with their statuses as `wait` gives them.
    Exited(Vec<(u32, i32)>),
    /// The node's task is being stopped, which is why its ranks have ended.
    Stopped,
    /// No process of the step is left on the node, and all output has been sent.
    Done,
    Failed(String),
}

fn encode(message: &impl Serialize, bytes: &[u8]) -> io::Result<Vec<u8>> {
    let message = postcard::to_stdvec(message).map_err(io::Error::other)?;
    let lengths = [message.len(), bytes.len()].map(|length| (length as u32).to_be_bytes());
    Ok([lengths.as_flattened(), &message, bytes].concat())
}

/// The length of a frame's message, and a buffer for the rest of the frame.
fn prepare(lengths: [u8; 8]) -> io::Result<(usize, Vec<u8>)> {
    let lengths = u64::from_be_bytes(lengths);
    let (message, bytes) = ((lengths >> 32) as usize, lengths as u32 as usize);
    if message.saturating_add(bytes) > FRAME_BYTES_MAX {
        return Err(io::Error::other("a message is too long"));
    }
    Ok((message, vec![0; message + bytes]))
}

fn decode<T: DeserializeOwned>(length: usize, mut frame: Vec<u8>) -> io::Result<(T, Vec<u8>)> {
    let bytes = frame.split_off(length);
    Ok((postcard::from_bytes(&frame).map_err(io::Error::other)?, bytes))
}

pub fn write(mut to: impl Write, message: &impl Serialize, bytes: &[u8]) -> io::Result<()> {
    to.write_all(&encode(message, bytes)?)
}

pub fn read<T: DeserializeOwned>(mut from: impl Read) -> io::Result<(T, Vec<u8>)> {
    let mut lengths = [0; 8];
    from.read_exact(&mut lengths)?;
    let (length, mut frame) = prepare(lengths)?;
    from.read_exact(&mut frame)?;
    decode(length, frame)
}

pub async fn send(
    to: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
    bytes: &[u8],
) -> io::Result<()> {
    to.write_all(&encode(message, bytes)?).await?;
    to.flush().await
}

pub async fn receive<T: DeserializeOwned>(
    from: &mut (impl AsyncRead + Unpin),
) -> io::Result<(T, Vec<u8>)> {
    let mut lengths = [0; 8];
    from.read_exact(&mut lengths).await?;
    let (length, mut frame) = prepare(lengths)?;
    from.read_exact(&mut frame).await?;
    decode(length, frame)
}
