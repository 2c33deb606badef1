//! Turns errors into `application/problem+json` responses (RFC 9457).

use actix_web::http::StatusCode;
use actix_web::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use actix_web::{HttpResponse, ResponseError};
use allotter_actors::model::{Fault, Refusal};
use miette::{GraphicalReportHandler, GraphicalTheme};

use crate::history;
use crate::kubernetes::inquiries::Unanswered;
use crate::spec::{Catalog, FieldError, wording};
use crate::wire::Problem;

pub const MEDIA_TYPE: &str = "application/problem+json";

impl Problem {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        let title = status.canonical_reason().unwrap_or_default().to_owned();
        let (field, help, report) = Default::default();
        Self { status: status.as_u16(), title, detail: detail.into(), field, help, report }
    }

    pub(super) fn in_file(error: &miette::Report) -> Self {
        let mut report = String::new();
        // The caller's terminal is not the server's, so there are no colours.
        let plain = GraphicalReportHandler::new_themed(GraphicalTheme::unicode_nocolor());
        let drawn = plain.with_wrap_lines(false).render_report(&mut report, error.as_ref());
        let help = error.help().map(|help| help.to_string());
        Self {
            help,
            report: drawn.ok().map(|()| report.into()),
            ..Self::invalid(error.to_string())
        }
    }

    /// The answer to a call whose handler panicked.
    pub(super) fn failed() -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "the call failed; see the server's log")
    }

    pub(super) fn only_pods() -> Self {
        let detail =
            "this server schedules Kubernetes pods, and takes work and nodes only from there";
        Self::new(StatusCode::CONFLICT, detail).help("make the change with kubectl")
    }

    /// A well-formed value that cannot be taken.
    pub(super) fn invalid(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, detail)
    }

    pub(super) fn field(self, field: impl Into<String>) -> Self {
        let field = field.into();
        if field.is_empty() {
            return self;
        }
        Self { detail: format!("{field}: {}", self.detail), field: Some(field), ..self }
    }

    pub(super) fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// `error` is the refusal in words, with a path inside its entry of the body's array.
    pub(super) fn refused_entry(refusal: &Refusal, error: FieldError) -> Self {
        // No entry is to blame for the server's own trouble.
        let blameless = status_of(&refusal.fault).is_server_error();
        Self::refused_at(refusal, if blameless { error } else { in_entry(refusal.entry, error) })
    }

    /// `error` has the whole path.
    pub(super) fn refused_at(refusal: &Refusal, error: FieldError) -> Self {
        Self::at(status_of(&refusal.fault), error)
    }

    /// A refusal of a call that has no array.
    pub(super) fn refused(fault: Fault, catalog: &Catalog) -> Self {
        let status = status_of(&fault);
        let FieldError { message, help, .. } = wording::refusal(&fault.at(0), catalog);
        Self { help, ..Self::new(status, message) }
    }

    pub(super) fn at(status: StatusCode, error: FieldError) -> Self {
        Self { help: error.help, ..Self::new(status, error.message).field(error.path) }
    }
}

pub(super) fn in_entry(entry: usize, error: FieldError) -> FieldError {
    error.within(format_args!("[{entry}]"))
}

impl From<FieldError> for Problem {
    fn from(error: FieldError) -> Self {
        Self::at(StatusCode::UNPROCESSABLE_ENTITY, error)
    }
}

impl From<history::Error> for Problem {
    fn from(error: history::Error) -> Self {
        let detail = error.to_string();
        match error {
            history::Error::TooManyRows(_) => Self::invalid(detail).help("ask for a shorter range"),
            history::Error::Behind(_) => Self::new(StatusCode::SERVICE_UNAVAILABLE, detail),
            _ => Self::new(StatusCode::INTERNAL_SERVER_ERROR, detail),
        }
    }
}

impl From<Unanswered> for Problem {
    fn from(error: Unanswered) -> Self {
        match error {
            Unanswered::Busy => {
                let detail = "too many calls wait for the Kubernetes API server";
                Self::new(StatusCode::TOO_MANY_REQUESTS, detail).help("try again shortly")
            }
            Unanswered::Failed(cause) => {
                let detail = format!("cannot ask Kubernetes about this call: {cause}");
                Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
            }
        }
    }
}

fn status_of(fault: &Fault) -> StatusCode {
    match fault {
        Fault::UnknownNode(_) | Fault::UnknownApp(_) | Fault::UnknownTask { .. } => {
            StatusCode::NOT_FOUND
        }
        Fault::NotAllowed { .. } => StatusCode::FORBIDDEN,
        Fault::NodeExists(_)
        | Fault::QueueDraining(_)
        | Fault::PartitionInUse(_)
        | Fault::AppExists(_)
        | Fault::AppNotOpen(_)
        | Fault::AppHasEnded(_)
        | Fault::AppHasNotEnded(_)
        | Fault::AppHasStarted(_)
        | Fault::ExtensionOverBudget { .. }
        | Fault::ExtensionDelays(_)
        | Fault::ExtensionIntoMaintenance(_)
        | Fault::NothingToRerun(_)
        | Fault::NotRequeueable(_)
        | Fault::TaskIsOver { .. }
        | Fault::DependencyCannotHold(_)
        | Fault::EnvironmentGone(_)
        | Fault::TaskNumberMismatch { .. } => StatusCode::CONFLICT,
        Fault::TooManyApps { .. } | Fault::TooManyBytes { .. } => StatusCode::TOO_MANY_REQUESTS,
        Fault::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
        Fault::Unconfirmed | Fault::Stopped => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::UNPROCESSABLE_ENTITY,
    }
}

impl ResponseError for Problem {
    fn status_code(&self) -> StatusCode {
        StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status_code());
        match self.status_code() {
            StatusCode::UNAUTHORIZED => response.insert_header((WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS => response.insert_header((RETRY_AFTER, "1")),
            _ => &mut response,
        }
        .content_type(MEDIA_TYPE)
        .json(self)
    }
}
