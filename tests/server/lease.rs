//! The election, against a stand-in for the API server that has one Lease.

use std::net::TcpListener;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use actix_web::web::{Bytes, Data, to};
use actix_web::{App, HttpRequest, HttpResponse, HttpServer};
use allotter::kubernetes::lease::{Candidate, Lease};
use allotter::kubernetes::options::Options;
use serde_json::{Value, json};

const TERM: Duration = Duration::from_secs(1);
const LONG_TERM: Duration = Duration::from_secs(3600);

struct LeaseStore {
    lease: Option<Value>,
    broken: bool,
}

async fn answer(
    lease_store: Data<Mutex<LeaseStore>>,
    request: HttpRequest,
    body: Bytes,
) -> HttpResponse {
    let mut lease_store = lease_store.lock().unwrap();
    if request.method() != "GET" && !lease_store.broken {
        lease_store.lease = serde_json::from_slice(&body).ok();
    }
    let failure = |code, reason| json!({ "status": "Failure", "code": code, "reason": reason, "message": reason });
    match &lease_store.lease {
        _ if lease_store.broken => HttpResponse::Forbidden().json(failure(403, "Forbidden")),
        Some(lease) => HttpResponse::Ok().json(lease),
        None => HttpResponse::NotFound().json(failure(404, "NotFound")),
    }
}

fn held_by(holder: &str, term: Duration) -> Option<Value> {
    let spec = json!({ "holderIdentity": holder, "leaseDurationSeconds": term.as_secs() });
    Some(json!({ "metadata": { "name": "allotter" }, "spec": spec }))
}

fn election(lease: Option<Value>, term: Duration) -> (Data<Mutex<LeaseStore>>, Candidate, Lease) {
    let lease_store = Data::new(Mutex::new(LeaseStore { lease, broken: false }));
    let (socket, shared) = (TcpListener::bind("127.0.0.1:0").unwrap(), lease_store.clone());
    let url = format!("http://{}", socket.local_addr().unwrap());
    let server =
        HttpServer::new(move || App::new().app_data(shared.clone()).default_service(to(answer)));
    actix_web::rt::spawn(server.workers(1).disable_signals().listen(socket).unwrap().run());
    let client = kube::Config::new(url.parse().unwrap()).try_into().unwrap();
    let candidate =
        Candidate::new(client, &Options { lease_duration: term, ..Options::default() }, None);
    let lease = candidate.lease();
    (lease_store, candidate, lease)
}

#[actix_web::test]
async fn a_leader_that_resigns_leaves_the_lease_free() {
    let (lease_store, mut candidate, lease) = election(None, LONG_TERM);
    assert!(!lease.is_held());
    tokio::select! {
        reason = candidate.run() => panic!("{reason}"),
        () = lease.acquired() => assert!(lease.is_held()),
    }
    let holder =
        || lease_store.lock().unwrap().lease.as_ref().unwrap()["spec"]["holderIdentity"].clone();
    assert!(holder().is_string());
    candidate.resign().await;
    assert!(!lease.is_held() && holder().is_null());
}

#[actix_web::test]
async fn a_silent_rival_is_waited_out_and_a_leader_that_cannot_renew_gives_up() {
    let start = Instant::now();
    let (lease_store, mut candidate, lease) = election(held_by("rival", TERM), TERM);
    let (reason, ()) = tokio::join!(candidate.run(), async {
        lease.acquired().await;
        assert!(start.elapsed() >= TERM);
        lease_store.lock().unwrap().broken = true;
    });
    assert!(reason.to_string().contains("not renewed in time"), "{reason}");
    assert!(!lease.is_held());
}

#[actix_web::test]
async fn a_leader_that_finds_another_holder_stops_and_leaves_it_be() {
    let (lease_store, mut candidate, lease) = election(None, TERM * 15);
    let (reason, ()) = tokio::join!(candidate.run(), async {
        lease.acquired().await;
        lease_store.lock().unwrap().lease = held_by("rival", LONG_TERM);
    });
    assert!(reason.to_string().contains("`rival` holds it") && !lease.is_held(), "{reason}");
    candidate.resign().await;
    assert_eq!(lease_store.lock().unwrap().lease, held_by("rival", LONG_TERM));
}
