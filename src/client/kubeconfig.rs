//! The bearer token of a context in the user's kubeconfig, as kubectl would send it.

use kube::client::{AuthError, Body, ConfigExt};
use kube::config::KubeConfigOptions;
use miette::{IntoDiagnostic, Report, Result, WrapErr, miette};
use tower::{BoxError, Layer, ServiceExt, service_fn};
use ureq::http::header::AUTHORIZATION;
use ureq::http::{Request, Response};

use crate::spec::wording::{printable, quoted};
use crate::wire::Token;

/// It runs the context's exec plugin, if there is one. Without a name, the context is the current one.
pub fn token(context: Option<&str>) -> Result<Token> {
    let whose = context
        .map_or("the current context".into(), |name| format!("the context {}", quoted(name)));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let found = runtime.into_diagnostic()?.block_on(find(context));
    found.wrap_err_with(|| format!("cannot take a token from {whose} of the kubeconfig"))
}

async fn find(context: Option<&str>) -> Result<Token> {
    let options = KubeConfigOptions { context: context.map(Into::into), ..Default::default() };
    // The parser's message goes on to quote the file, which holds credentials.
    let first_line =
        |text: String| miette!("{}", printable(text.lines().next().unwrap_or_default()));
    let config = kube::Config::from_kubeconfig(&options).await;
    let config = config.map_err(|error| first_line(error.to_string()))?;
    let no_token = || {
        miette!(
            help = "set ALLOTTER_TOKEN to what `kubectl create token ACCOUNT --audience allotter` prints",
            "its user has no bearer token, and a client certificate serves only for the API server"
        )
    };
    let layer = config.auth_layer().map_err(explain)?.ok_or_else(no_token)?;
    // The library gives a token only as the header of a call, so it makes one that goes nowhere.
    let read_header = service_fn(|call: Request<Body>| {
        let header = call.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        std::future::ready(Ok::<_, BoxError>(Response::new(header.and_then(Token::from_header))))
    });
    let answer = layer.layer(read_header).oneshot(Request::new(Body::empty())).await;
    answer.map_err(|_| miette!("its token cannot be renewed"))?.into_body().ok_or_else(no_token)
}

/// The library's own messages would quote the plugin's output, which may hold a token.
fn explain(error: kube::Error) -> Report {
    let help = "see whether `kubectl auth whoami` works in that context";
    match error {
        kube::Error::Auth(AuthError::AuthExecRun { out, .. }) => {
            miette!(help = help, "its exec plugin has failed, with {}", out.status)
        }
        kube::Error::Auth(AuthError::AuthExecParse(_)) => {
            miette!(help = help, "its exec plugin has printed no ExecCredential")
        }
        other => miette!(help = help, "{}", printable(&other.to_string())),
    }
}
