//! Why a call failed.

use std::fmt::Display;

use rustls::CertificateError;

use super::target::HOW_TO_START;
use crate::spec::wording::printable;
use crate::wire::{BODY_BYTES_MAX, Problem};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The server refused the call, and changed nothing.
    #[error("{}", printable(.0.message()))]
    Refused(Box<Problem>),
    #[error("no server answers at {url}: {cause}")]
    NoAnswer { url: String, cause: String },
    #[error("cannot set up TLS with {url}: {}", printable(&cause.to_string()))]
    Tls { url: String, cause: Box<rustls::Error> },
    #[error("{url} does not answer like an Allotter server: {}", printable(cause))]
    Garbled { url: String, cause: String },
    #[error("the request is larger than the {} MiB that a server takes", BODY_BYTES_MAX >> 20)]
    TooLarge,
    #[error("cannot write the request as JSON")]
    Unwritable(#[source] serde_json::Error),
}

impl miette::Diagnostic for Error {
    fn help<'a>(&'a self) -> Option<Box<dyn Display + 'a>> {
        Some(match self {
            // A server for Kubernetes says which of the cluster's tokens it takes.
            Self::Refused(problem)
                if problem.status == 401
                    && let Some(help) = &problem.help
                    && help.contains("kubectl") =>
            {
                Box::new(format!("{}, by --kube-context or ALLOTTER_TOKEN", printable(help)))
            }
            Self::Refused(problem) if problem.status == 401 => {
                Box::new("set ALLOTTER_TOKEN to a token from `allotter token create`")
            }
            Self::Refused(problem) => Box::new(printable(problem.help.as_ref()?)),
            Self::NoAnswer { .. } => Box::new(HOW_TO_START),
            Self::Tls { cause, .. } => Box::new(tls_help(cause)),
            Self::TooLarge => Box::new("send it in several parts"),
            Self::Garbled { .. } | Self::Unwritable(_) => return None,
        })
    }
}

fn tls_help(cause: &rustls::Error) -> &'static str {
    match cause {
        rustls::Error::InvalidCertificate(CertificateError::Other(_)) => {
            "a self-signed certificate must have basicConstraints=CA:FALSE, and be named with --ca-file"
        }
        rustls::Error::InvalidCertificate(
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
        ) => "call the server by a name in its certificate's subjectAltName",
        rustls::Error::InvalidMessage(_) => "the server may speak plain HTTP: try http://",
        _ => {
            "if its issuer is not one that the system trusts, name it with --ca-file or ALLOTTER_CA_FILE"
        }
    }
}
