//! Every route, and who may call it.

use actix_web::Route;
use actix_web::web::{Data, ServiceConfig, delete, get, head, post, put, resource};

use super::Access::{self, *};
use super::*;

/// A path's routes stand together.
fn table(only_pods: bool) -> Vec<(&'static str, Access, Route)> {
    let write = |route: Route| if only_pods { route.to(refuse) } else { route };
    vec![
        ("/healthz", Anyone, get().to(overview::health)),
        ("/healthz", Anyone, head().to(overview::health)),
        ("/metrics", Users, get().to(self::metrics::scrape)),
        ("/openapi.json", Users, get().to(openapi::describe)),
        ("/v1/apps", Users, get().to(apps::list_apps)),
        ("/v1/apps", Users, write(post().to(apps::submit))),
        ("/v1/apps/{name}", Users, get().to(apps::show_app)),
        ("/v1/apps/{name}", Managers, write(delete().to(apps::cancel))),
        ("/v1/apps/{name}/close", Managers, write(post().to(apps::close))),
        ("/v1/apps/{name}/logs", Managers, get().to(logs::read_log)),
        ("/v1/apps/{name}/logs/position", Managers, write(post().to(logs::acknowledge))),
        ("/v1/apps/{name}/tasks", Users, get().to(tasks::list_tasks)),
        ("/v1/apps/{name}/why", Users, get().to(why::why)),
        ("/v1/audit", Admins, post().to(audit::audit)),
        ("/v1/backup", Admins, post().to(backup::back_up)),
        ("/v1/config/reload", Admins, post().to(reload::reload)),
        ("/v1/console/apps", Users, get().to(console::apps::search_apps)),
        ("/v1/console/apps/{name}", Users, get().to(console::apps::describe_app)),
        ("/v1/console/context", Users, get().to(console::show_context)),
        ("/v1/console/nodes", Users, get().to(console::nodes::list_loads)),
        ("/v1/console/nodes/{name}", Users, get().to(console::nodes::describe_node)),
        ("/v1/console/overview", Users, get().to(console::overview::show_overview)),
        ("/v1/decisions", Users, get().to(decisions::read_decisions)),
        ("/v1/history", Admins, get().to(workload::read_history)),
        ("/v1/nodes", Users, get().to(nodes::list_nodes)),
        ("/v1/nodes", Admins, write(post().to(nodes::add_nodes))),
        ("/v1/nodes/{name}", Users, get().to(nodes::show_node)),
        ("/v1/nodes/{name}", Admins, write(delete().to(nodes::remove))),
        ("/v1/nodes/{name}/drain", Admins, write(post().to(nodes::drain))),
        ("/v1/nodes/{name}/heartbeat", Access::Agents, write(post().to(agents::heartbeat))),
        ("/v1/nodes/{name}/report", Access::Agents, write(post().to(agents::report_runs))),
        ("/v1/nodes/{name}/resources", Admins, write(put().to(nodes::resize))),
        ("/v1/nodes/{name}/undrain", Admins, write(post().to(nodes::undrain))),
        ("/v1/previews/config", Admins, post().to(previews::try_config)),
        ("/v1/previews/submission", Users, write(post().to(previews::try_submission))),
        ("/v1/profiles", Users, get().to(overview::list_profiles)),
        ("/v1/queues", Users, get().to(queues::list_queues)),
        ("/v1/resources", Users, get().to(overview::list_resources)),
        // The apps of these two are in the body, so their handlers check each.
        ("/v1/reports", Users, write(post().to(tasks::report))),
        ("/v1/tasks", Users, write(post().to(tasks::add_tasks))),
        ("/v1/tokens", Admins, get().to(tokens::list_tokens)),
        ("/v1/tokens", Admins, post().to(tokens::create_token)),
        ("/v1/tokens/{id}", Admins, delete().to(tokens::revoke_token)),
        ("/v1/usage", Users, get().to(hours::add_up_usage)),
        ("/v1/usage", Admins, write(post().to(usage::report_use))),
        ("/ws/v1/clusters", Users, get().to(yunikorn::cluster::clusters)),
        ("/ws/v1/history/apps", Users, get().to(yunikorn::cluster::app_history)),
        ("/ws/v1/history/containers", Users, get().to(yunikorn::cluster::container_history)),
        ("/ws/v1/metrics", Users, get().to(yunikorn::metrics::scrape)),
        ("/ws/v1/partition/{partition}/nodes", Users, get().to(yunikorn::nodes::list)),
        (
            "/ws/v1/partition/{partition}/queue/{queue}/applications",
            Users,
            get().to(yunikorn::apps::list),
        ),
        ("/ws/v1/partition/{partition}/queues", Users, get().to(yunikorn::queues::tree)),
        ("/ws/v1/partitions", Users, get().to(yunikorn::cluster::partitions)),
        ("/ws/v1/scheduler/healthcheck", Users, get().to(yunikorn::health::check)),
        ("/ws/v1/scheduler/node-utilizations", Users, get().to(yunikorn::nodes::utilizations)),
    ]
}

async fn refuse() -> Reply<()> {
    Err(Problem::only_pods())
}

pub fn mount(config: &mut ServiceConfig, gate: &Data<Gate>, only_pods: bool) {
    let mut routes = table(only_pods).into_iter().peekable();
    while let Some(&(path, ..)) = routes.peek() {
        let here = std::iter::from_fn(|| routes.next_if(|route| route.0 == path));
        let guarded = here.map(|(_, access, route)| Gate::guard(gate, access, route));
        config.service(guarded.fold(resource(path), |resource, route| resource.route(route)));
    }
}
