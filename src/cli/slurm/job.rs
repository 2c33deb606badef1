//! What a job's app carries beyond the keys that every app has.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use miette::{IntoDiagnostic, Result, WrapErr};
use serde::{Deserialize, Serialize};

use super::ids::Indices;

/// The release of Slurm whose formats the commands have.
pub const RELEASE: &str = "22.05.8";
pub const CLUSTER_NAME: &str = "allotter";
/// The quality of service that every job has.
pub const QOS: &str = "normal";

/// How long `squeue` and `scontrol` show a job after its end.
pub const MIN_JOB_AGE: Duration = Duration::from_secs(300);

/// The annotation that holds a [`Summary`].
pub const ANNOTATION: &str = "slurm";

/// What everybody may see of a job. Servers store it, so new fields need defaults.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub array: Option<Indices>,
    /// The job's nodes in order, or each element's. Each entry is a group of the app's tasks.
    pub shares: Vec<Share>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus_per_task: Option<u32>,
    /// `--partition` as it was typed, and the leaf that the job was submitted to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<(String, String)>,
    /// This and the rest are as they were typed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub account: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wckey: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dependency: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub constraint: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodelist: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exclude: Option<String>,
    /// Whether `srun` made the job, which then has a step and no script.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub from_srun: bool,
}

/// What a job asks for on each of `nodes` nodes. An exclusive job gets the whole of each instead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Share {
    pub nodes: u32,
    /// Slurm's tasks: the processes that `srun` starts there by default.
    pub ranks: u32,
    pub cpus: u32,
    pub gpus: u32,
    /// 0 for no limit.
    pub mebibytes: u64,
}

/// The argument of a job's command, which only those who manage the job see.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Paths {
    /// The script's path at submission, or the program of a job that `srun` made.
    pub command: Option<String>,
    /// Where the job runs.
    pub directory: PathBuf,
    /// Slurm's patterns, from `directory`. `None` stands for the default.
    pub input: Option<String>,
    pub output: Option<String>,
    pub error: Option<String>,
    pub append: bool,
}

/// What only the job's own processes may read. It travels in their environment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Payload {
    pub work: Work,
    pub name: String,
    pub summary: Summary,
    pub exclusive: bool,
    /// The `SLURM_` variables that only repeat options or say where the job was submitted. A job has
    /// `SLURM_NTASKS`, for one, only if its options say how many ranks it has.
    pub variables: BTreeMap<String, String>,
    /// The submitter's own values of the variables by which a gang's members meet.
    pub shadowed: BTreeMap<String, String>,
    /// For a job of several nodes.
    pub key: Option<JobKey>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Work {
    /// `text` starts with `#!`.
    Script {
        #[serde(with = "crate::wire::in_base64")]
        text: Vec<u8>,
        arguments: Vec<String>,
    },
    /// The words after `srun`, which was called outside any job.
    Step { words: Vec<String> },
}

/// The secret by which a job's nodes know each other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobKey(String);

impl JobKey {
    pub fn generate() -> Result<Self> {
        Ok(Self(rcgen::KeyPair::generate().into_diagnostic()?.serialize_pem()))
    }

    pub fn pair(&self) -> Result<rcgen::KeyPair, rcgen::Error> {
        rcgen::KeyPair::from_pem(&self.0)
    }
}

/// Followed by a number from 0.
pub const PAYLOAD_VARIABLE: &str = "ALLOTTER_SLURM_PAYLOAD_";

/// Linux passes no variable of more than 128 KiB.
const PIECE_BYTES: usize = 90_000;

impl Payload {
    pub fn to_variables(&self) -> Result<BTreeMap<String, String>> {
        let json = serde_json::to_vec(self).into_diagnostic()?;
        let variable =
            |(number, piece)| (format!("{PAYLOAD_VARIABLE}{number}"), STANDARD.encode(piece));
        Ok(json.chunks(PIECE_BYTES).enumerate().map(variable).collect())
    }

    pub fn from_environment() -> Result<Self> {
        let mut json = Vec::new();
        for piece in
            (0..).map_while(|number| std::env::var(format!("{PAYLOAD_VARIABLE}{number}")).ok())
        {
            STANDARD.decode_vec(piece, &mut json).into_diagnostic()?;
        }
        serde_json::from_slice(&json).into_diagnostic().wrap_err("the job's script is missing")
    }
}
