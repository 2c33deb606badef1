//! `/v1/pods/{namespace}/{name}/why`.
//!
//! The API server has the pod as it is now, whoever schedules it. The adapter knows what has become
//! of one that is ours, and the scheduler why its task waits.

use actix_web::http::StatusCode;
use actix_web::web::{Data, Json, Path, ReqData};
use allotter_actors::model::Time;
use k8s_openapi::api::core::v1::{Pod, PodCondition};

use super::{Api, Caller, Problem, Replica, Reply, sight};
use crate::kubernetes::host::PodStanding;
use crate::spec::wording::{list, quoted};
use crate::spec::{Why, check_pod_name};
use crate::wire::{PodStateName as State, PodWhy};

/// Say where a Kubernetes pod stands, and why it waits
#[utoipa::path(get, path = "/v1/pods/{namespace}/{name}/why", tag = "apps",
    params(("namespace" = String, Path), ("name" = String, Path)),
    responses((status = 200, description = "The pod's state, in words.", body = PodWhy)))]
pub async fn why(
    api: Data<Api>,
    caller: ReqData<Caller>,
    path: Path<(String, String)>,
) -> Reply<PodWhy> {
    let (namespace, name) = path.into_inner();
    let replica = api.replica.as_ref().ok_or_else(|| {
        Problem::new(StatusCode::NOT_FOUND, "this server schedules no Kubernetes pods")
            .help("name an app, as `allotter apps` lists them")
    })?;
    check_pod_name(&namespace, &name)
        .map_err(|error| Problem::at(StatusCode::BAD_REQUEST, error))?;
    sight::check_pods(&api, &caller, &namespace).await?;
    replica.check_leads()?;
    let pod = replica.inquiries.pod(&namespace, &name).await?.ok_or_else(|| {
        let detail = format!("the namespace {} has no pod {}", quoted(&namespace), quoted(&name));
        Problem::new(StatusCode::NOT_FOUND, detail)
            .help("if a Job or an operator should have made it, see that one's Events")
    })?;
    let mut standing = None;
    if is_ours(&pod, replica) {
        standing = replica.pods.find(pod.metadata.uid.clone().unwrap_or_default()).await;
    }
    let mut answer = describe(&pod, standing.as_ref(), replica);
    if let (
        State::Waiting | State::Nominated,
        Some(PodStanding { app: Some(app), task: Some(task), .. }),
    ) = (answer.state, standing)
        && let Some(found) = api.scheduler.explain_task(app, task).await
    {
        let (redaction, api) = (caller.redaction_in(&namespace), api.session().await);
        answer.why = Some(Why::redacted(&found, redaction, &api.catalog, Time::wall_clock()));
        answer.cause = None;
    }
    Ok(Json(answer))
}

fn scheduler_of(pod: &Pod) -> &str {
    pod.spec.as_ref().and_then(|spec| spec.scheduler_name.as_deref()).unwrap_or_default()
}

fn is_ours(pod: &Pod, replica: &Replica) -> bool {
    replica.settings.scheduler_names.iter().any(|name| name == scheduler_of(pod))
}

fn phase_of(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or("Pending")
}

fn condition<'a>(pod: &'a Pod, kind: &str, status: &str) -> Option<&'a PodCondition> {
    let conditions = pod.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|one| one.type_ == kind && one.status == status)
}

fn gates_of(pod: &Pod) -> Vec<&str> {
    let gates = pod.spec.iter().flat_map(|spec| spec.scheduling_gates.iter().flatten());
    gates.map(|gate| gate.name.as_str()).collect()
}

/// What the pod itself shows comes first, since the adapter's copy may be older.
fn state_of(pod: &Pod, standing: Option<&PodStanding>, replica: &Replica) -> State {
    let known = standing.map_or(State::New, |standing| standing.state);
    if matches!(phase_of(pod), "Succeeded" | "Failed") {
        State::Ended
    } else if known == State::Evicted {
        State::Evicted
    } else if pod.metadata.deletion_timestamp.is_some() {
        State::Terminating
    } else if !is_ours(pod, replica) {
        State::OtherScheduler
    } else if pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some()) {
        State::Bound
    } else if !gates_of(pod).is_empty() {
        State::Gated
    } else {
        known
    }
}

/// All but the scheduler's explanation.
fn describe(pod: &Pod, standing: Option<&PodStanding>, replica: &Replica) -> PodWhy {
    let state = state_of(pod, standing, replica);
    let chosen = standing.and_then(|standing| Some(standing.node.as_ref()?.to_string()));
    let node = pod.spec.as_ref().and_then(|spec| spec.node_name.clone()).or(chosen);
    let message_of = |kind, status| condition(pod, kind, status)?.message.clone();
    let cause = match state {
        State::Gated => Some(format!("no scheduler tries it while it has {}", list(gates_of(pod)))),
        State::OtherScheduler => message_of("PodScheduled", "False"),
        State::Ended => pod.status.as_ref().and_then(|status| status.message.clone()),
        State::Terminating => message_of("DisruptionTarget", "True"),
        State::Bound => None,
        _ => standing.and_then(|standing| standing.message.clone()),
    };
    let [namespace, name] =
        [&pod.metadata.namespace, &pod.metadata.name].map(|it| it.clone().unwrap_or_default());
    PodWhy {
        summary: format!("{namespace}/{name} {}", predicate(state, pod, node.as_deref(), replica)),
        help: help(state, pod, replica),
        app: standing.and_then(|standing| Some(standing.app.as_ref()?.to_string())),
        queue: standing.and_then(|standing| Some(standing.queue.as_ref()?.to_string())),
        namespace,
        name,
        state,
        cause,
        node,
        why: None,
    }
}

/// The summary after the pod's name.
fn predicate(state: State, pod: &Pod, node: Option<&str>, replica: &Replica) -> String {
    let on = |preposition| node.map(|node| format!(" {preposition} {node}")).unwrap_or_default();
    match state {
        State::New => "is new, and has yet to be tried".into(),
        State::Gated => "is held back by a scheduling gate".into(),
        State::Rejected => "is rejected, and stays Pending".into(),
        State::Unsupported => {
            "needs something that Allotter does not support, and stays Pending".into()
        }
        State::WaitingForGang => "is waiting for its gang".into(),
        State::WaitingForVolume => "is waiting for a volume".into(),
        State::WaitingForDevices => "is waiting for a resource claim".into(),
        State::Waiting => "is waiting to be scheduled".into(),
        State::Nominated => {
            format!("is nominated{}, and is bound when its victims have gone", on("to"))
        }
        State::Binding if replica.is_dry_run => {
            format!("would be bound{}, but this is a dry run", on("to"))
        }
        State::Binding => format!("is being bound{}", on("to")),
        State::Bound => format!("is bound{}, and its phase is {}", on("to"), phase_of(pod)),
        State::Evicted if replica.is_dry_run => {
            format!("would be evicted{}, but this is a dry run", on("from"))
        }
        State::Evicted => format!("is being evicted{}", on("from")),
        State::Terminating => format!("is being deleted{}", on("from")),
        State::Ended => format!("has ended{}, and its phase is {}", on("on"), phase_of(pod)),
        State::OtherScheduler => {
            let place = node.map_or("has no node yet".into(), |node| format!("is bound to {node}"));
            format!("belongs to the scheduler {}, and {place}", quoted(scheduler_of(pod)))
        }
    }
}

fn help(state: State, pod: &Pod, replica: &Replica) -> Option<String> {
    let has_node = pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some());
    Some(match state {
        State::New => "ask again in a moment".into(),
        State::Gated => {
            "whoever added a gate removes it, as Kueue does when it admits the workload".into()
        }
        State::Rejected => "mend the pod or the configuration; it is then tried again".into(),
        State::Unsupported => "do without that, or give the pod another `schedulerName`".into(),
        State::WaitingForVolume => "`kubectl describe pvc` shows where the claim stands".into(),
        State::WaitingForDevices => {
            "`kubectl describe resourceclaim` shows where the claim stands".into()
        }
        State::Evicted if !replica.is_dry_run => "its `Preempted` Event says why".into(),
        State::Bound if phase_of(pod) == "Pending" => {
            "the node's kubelet starts it, and `kubectl describe pod` shows how far that is".into()
        }
        State::OtherScheduler if !has_node => {
            let names = list(replica.settings.scheduler_names.iter().map(String::as_str));
            format!(
                "Allotter schedules only pods that are created with the `schedulerName` {names}"
            )
        }
        _ => return None,
    })
}
