//! `allotter login` and `allotter logout`.

use std::io::{IsTerminal, stdin};
use std::process::ExitCode;

use miette::{IntoDiagnostic, Result, WrapErr, miette};

use super::console::notice;
use crate::client::{Client, Login, Logins, Target};
use crate::wire::Token;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The server's URL, in place of --server
    #[arg(value_name = "SERVER")]
    url: Option<String>,
    #[command(flatten)]
    pub(super) target: Target,
}

impl Args {
    fn into_target(self) -> Target {
        Target { server: self.url.or(self.target.server), ..self.target }
    }
}

pub fn login(args: Args) -> Result<ExitCode> {
    let target = args.into_target();
    let url = target.named_url(target.allow_plain_http)?.ok_or_else(|| {
        miette!(help = "as in `allotter login scheduler.example.com:9080`", "name the server")
    })?;
    let token = read_token(&url)?;
    let client = Client::with_token(&target, Some(token.clone()))?;
    let caller = client.caller()?;
    let mut logins = Logins::load()?;
    logins.add(Login { way: client.way().clone(), token });
    logins.save()?;
    let file = Logins::path()?;
    notice(format_args!(
        "logged in to {url} as {}; the token is in {}",
        caller.user,
        file.display()
    ));
    Ok(ExitCode::SUCCESS)
}

pub fn logout(args: Args) -> Result<ExitCode> {
    let mut logins = Logins::load()?;
    let url = args.into_target().named_url(true)?;
    let login =
        logins.take(url.as_deref()).ok_or_else(|| miette!("you are not logged in there"))?;
    logins.save()?;
    notice(format_args!("logged out of {}; the token holds until it is revoked", login.way.url));
    Ok(ExitCode::SUCCESS)
}

/// Never from an argument, which other users can see.
fn read_token(url: &str) -> Result<Token> {
    let text = if stdin().is_terminal() {
        rpassword::prompt_password(format!("Token for {url}: "))
    } else {
        std::io::read_to_string(stdin())
    };
    Token::parse(&text.into_diagnostic().wrap_err("cannot read the token")?).ok_or_else(|| {
        miette!(help = "give what `allotter token create` printed", "the input is not a token")
    })
}
