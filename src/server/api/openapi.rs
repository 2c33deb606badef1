//! `/openapi.json`, made from the handlers' own annotations and types.

use actix_web::web::Json;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{self, Content, Ref, ResponseBuilder};
use utoipa::{Modify, OpenApi};

use super::{Problem, problem};
use super::{
    agents, apps, audit, backup, changes, console, decisions, drains, hours, logs, metrics, nodes,
    overview, pods, previews, queues, reload, signals, stdin, tasks, tokens, usage, why, workload,
};

#[derive(OpenApi)]
#[openapi(
    info(title = "Allotter"),
    paths(
        apps::submit, apps::list_apps, apps::show_app, apps::cancel, apps::close, why::why,
        apps::suspend, apps::resume,
        pods::why, super::wait::wait,
        changes::update, changes::requeue, changes::rerun, changes::change_apps, changes::cancel_task,
        logs::read_log, logs::acknowledge, stdin::write_input,
        signals::send_signal,
        tasks::add_tasks, tasks::report, tasks::list_tasks,
        super::listing::list_apps_with_tasks,
        nodes::add_nodes, nodes::list_nodes, nodes::show_node, nodes::resize, nodes::drain,
        nodes::undrain, nodes::remove, usage::report_use,
        drains::drain_nodes, drains::undrain_nodes, drains::call_off,
        agents::heartbeat, agents::report_runs, agents::fetch_input,
        decisions::read_decisions, hours::add_up_usage, workload::read_history,
        console::show_context, console::overview::show_overview, console::apps::search_apps,
        console::app::describe_app, console::nodes::list_loads, console::nodes::describe_node,
        console::queues::show_tree, console::usage::show_usage,
        queues::list_queues, overview::list_profiles, overview::list_resources, overview::health,
        tokens::create_token, tokens::list_tokens, tokens::show_caller, tokens::revoke_token,
        previews::try_config, previews::try_submission,
        reload::reload, audit::audit, backup::back_up, metrics::scrape, describe,
    ),
    components(schemas(Problem)),
    security(("token" = [])),
    modifiers(&Common)
)]
struct Description;

/// What all calls share: the token, and the form of errors.
struct Common;

impl Modify for Common {
    fn modify(&self, api: &mut openapi::OpenApi) {
        let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
        api.components.get_or_insert_default().add_security_scheme("token", bearer);
        let refusal = ResponseBuilder::new()
            .description("Refused, with nothing changed.")
            .content(problem::MEDIA_TYPE, Content::new(Some(Ref::from_schema_name("Problem"))))
            .build();
        for path in api.paths.paths.values_mut() {
            let operations = [&mut path.get, &mut path.post, &mut path.put, &mut path.delete];
            for operation in operations.into_iter().flatten() {
                operation.responses.responses.insert("default".into(), refusal.clone().into());
            }
        }
    }
}

/// Read this description
#[utoipa::path(get, path = "/openapi.json", tag = "server",
    responses((status = 200, description = "OpenAPI.", body = Object)))]
pub async fn describe() -> Json<openapi::OpenApi> {
    Json(Description::openapi())
}
