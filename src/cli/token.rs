//! `allotter token`.

use std::process::ExitCode;

use miette::{Result, ensure};

use super::console::{notice, print};
use super::tables;
use crate::client::{Client, Target, kubeconfig};
use crate::spec::Span;
use crate::spec::wording::{printable, quoted};
use crate::wire::{Holder, TokenRecord};

#[derive(Debug, clap::Subcommand)]
pub enum Args {
    /// Print a new token. It cannot be shown again
    Create {
        /// Whom it stands for. Their commands run under the account of this name
        #[arg(required_unless_present = "agent")]
        user: Option<String>,
        /// A group of the user, for queues' lists and limits. It may be repeated
        #[arg(long = "group", value_name = "GROUP", value_delimiter = ',')]
        groups: Vec<String>,
        /// Also give it the groups of the user's account on the server's machine, as those change
        #[arg(long)]
        unix_groups: bool,
        /// End it after this long, such as 30d [default: when it is revoked]
        #[arg(long, alias = "expires", value_name = "DURATION")]
        lifetime: Option<Span>,
        /// Let it do everything
        #[arg(long)]
        admin: bool,
        /// Make it for the agent of this node instead
        #[arg(long, value_name = "NODE", conflicts_with_all = ["user", "groups", "unix_groups", "admin"])]
        agent: Option<String>,
        #[command(flatten)]
        target: Target,
    },
    /// List the tokens' ids and holders
    List(tables::Args),
    /// End a token at once. The apps that it submitted go on
    Revoke {
        /// A token's id, or a user or node to end all its tokens
        #[arg(value_name = "ID_OR_NAME")]
        which: String,
        #[command(flatten)]
        target: Target,
    },
    /// Print your Kubernetes token, to sign in to the console of a server for that cluster
    Kubeconfig {
        /// A context in your kubeconfig [default: the current one]
        context: Option<String>,
    },
}

impl Args {
    pub(super) fn target(&mut self) -> Option<&mut Target> {
        match self {
            Self::Create { target, .. } | Self::Revoke { target, .. } => Some(target),
            Self::List(args) => Some(&mut args.target),
            Self::Kubeconfig { .. } => None,
        }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    match args {
        Args::Create { user, groups, unix_groups, lifetime, admin, agent, target } => {
            let holder = Holder { user, groups, unix_groups, lifetime, admin, agent };
            print(printable(&Client::connect(&target)?.create_token(&holder)?.token))
        }
        Args::List(args) => tables::tokens(args),
        Args::Revoke { which, target } => revoke(&Client::connect(&target)?, &which),
        Args::Kubeconfig { context } => print(kubeconfig::token(context.as_deref())?.reveal()),
    }
}

fn revoke(client: &Client, which: &str) -> Result<ExitCode> {
    let mut tokens = client.tokens()?;
    tokens.retain(|token| token.id == which || token.holder.role_and_name().1 == which);
    ensure!(
        !tokens.is_empty(),
        help = "`allotter token list` shows them",
        "no token has the id or holder {}",
        quoted(which)
    );
    for token in tokens {
        let TokenRecord { id, holder, .. } = client.revoke_token(&token.id)?;
        let (role, name) = holder.role_and_name();
        notice(format_args!("revoked token {id}, of the {role} {name}"));
    }
    Ok(ExitCode::SUCCESS)
}
