//! The web console's files, which are built into the binary. They hold nothing about the cluster,
//! so they need no token. The scripts get all that they show from the API.

use actix_web::HttpResponse;
use actix_web::http::header::{self, HeaderName};
use actix_web::web::{ServiceConfig, get, head, resource};

/// Only the server's own files run or load, nothing may frame them, and no string becomes markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(HeaderName, &str); 7] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::X_FRAME_OPTIONS, "DENY"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CROSS_ORIGIN_OPENER_POLICY, "same-origin"),
    (header::CROSS_ORIGIN_RESOURCE_POLICY, "same-origin"),
    // An upgrade must not mix old scripts with new ones.
    (header::CACHE_CONTROL, "no-cache"),
];

const PAGE: &str = "index.html";

macro_rules! embedded {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("assets/", $name)))),*] };
}

/// Each with its text.
const FILES: &[(&str, &str)] = embedded![
    "api.js",
    "app-actions.js",
    "app-logs.js",
    "app-task.js",
    "app-tasks.js",
    "app.js",
    "apps.js",
    "base.css",
    "chart.js",
    "confirm.js",
    "controls.js",
    "dom.js",
    "format.js",
    "heat-layout.js",
    "heat-map.js",
    "icon.svg",
    "index.html",
    "main.js",
    "node-actions.js",
    "node-detail.js",
    "nodes.js",
    "overview.js",
    "pages.css",
    "parts.css",
    "parts.js",
    "queue-limits.js",
    "queues.js",
    "route.js",
    "scroll.js",
    "shell.js",
    "sign-in.js",
    "terminal-text.js",
    "token.js",
    "usage.js",
];

/// The page is at `/`, and the other files are under `/console/`.
pub fn mount(config: &mut ServiceConfig) {
    for &(name, text) in FILES {
        let path = if name == PAGE { "/".into() } else { format!("/console/{name}") };
        let send = move || async move {
            let mut response = HttpResponse::Ok();
            for header in HEADERS {
                response.insert_header(header);
            }
            response.content_type(media_type(name)).body(text)
        };
        config.service(resource(path).route(get().to(send)).route(head().to(send)));
    }
}

fn media_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    }
}
