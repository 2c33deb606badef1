//! Every route, and who may call it.

use actix_web::Route;
use actix_web::web::{Data, ServiceConfig, delete, get, head, post, put, resource};

use super::Access::{self, *};
use super::gate::Terms;
use super::*;

/// The reads that are about one replica, so that a standby answers them itself. It does so with an
/// admin's calls too. The console's context is about both, so its handler asks the leader.
const ABOUT_THE_REPLICA: [&str; 5] = [
    "/metrics",
    "/v1/console/context",
    "/openapi.json",
    "/ws/v1/metrics",
    "/ws/v1/scheduler/healthcheck",
];

/// A path's routes stand together.
fn table(only_pods: bool) -> Vec<(&'static str, Access, Route)> {
    let write = |route: Route| if only_pods { route.to(refuse) } else { route };
    vec![
        ("/healthz", Anyone, get().to(overview::health)),
        ("/healthz", Anyone, head().to(overview::health)),
        ("/metrics", Users, get().to(self::metrics::scrape)),
        ("/openapi.json", Tenants, get().to(openapi::describe)),
        ("/v1/apps", Tenants, get().to(apps::list_apps)),
        ("/v1/apps", Users, write(post().to(apps::submit))),
        ("/v1/apps/{name}", AppTenants, get().to(apps::show_app)),
        ("/v1/apps/{name}", Managers, write(delete().to(apps::cancel))),
        ("/v1/apps/{name}/close", Managers, write(post().to(apps::close))),
        ("/v1/apps/{name}/input", Managers, write(post().to(stdin::write_input))),
        ("/v1/apps/{name}/logs", Managers, get().to(logs::read_log)),
        ("/v1/apps/{name}/logs/position", Managers, write(post().to(logs::acknowledge))),
        ("/v1/apps/{name}/resume", Managers, write(post().to(apps::resume))),
        ("/v1/apps/{name}/suspend", Managers, write(post().to(apps::suspend))),
        ("/v1/apps/{name}/requeue", Managers, write(post().to(changes::requeue))),
        ("/v1/apps/{name}/rerun", Managers, write(post().to(changes::rerun))),
        ("/v1/apps/{name}/signal", Managers, write(post().to(signals::send_signal))),
        ("/v1/apps/{name}/tasks", AppTenants, get().to(tasks::list_tasks)),
        ("/v1/apps/{name}/wait", Users, get().to(wait::wait)),
        ("/v1/apps/{name}/tasks/{task}", Managers, write(delete().to(changes::cancel_task))),
        ("/v1/apps/{name}/update", Managers, write(post().to(changes::update))),
        ("/v1/apps/{name}/why", AppTenants, get().to(why::why)),
        ("/v1/audit", Admins, post().to(audit::audit)),
        ("/v1/backup", Admins, post().to(backup::back_up)),
        ("/v1/caller", Users, get().to(tokens::show_caller)),
        // Its apps are in the body, so its handler checks each.
        ("/v1/changes", Users, write(post().to(changes::change_apps))),
        ("/v1/config/reload", Admins, post().to(reload::reload)),
        ("/v1/console/apps", Tenants, get().to(console::apps::search_apps)),
        ("/v1/console/apps/{name}", AppTenants, get().to(console::app::describe_app)),
        ("/v1/console/context", Tenants, get().to(console::show_context)),
        ("/v1/console/nodes", NodeTenants, get().to(console::nodes::list_loads)),
        ("/v1/console/nodes/{name}", NodeTenants, get().to(console::nodes::describe_node)),
        ("/v1/console/overview", Tenants, get().to(console::overview::show_overview)),
        ("/v1/console/queues", Tenants, get().to(console::queues::show_tree)),
        ("/v1/console/usage", Users, get().to(console::usage::show_usage)),
        ("/v1/decisions", Users, get().to(decisions::read_decisions)),
        ("/v1/drain", Admins, write(post().to(drains::drain_nodes))),
        ("/v1/history", Admins, get().to(workload::read_history)),
        ("/v1/maintenance/call-off", Admins, write(post().to(drains::call_off))),
        ("/v1/nodes", NodeTenants, get().to(nodes::list_nodes)),
        ("/v1/nodes", Admins, write(post().to(nodes::add_nodes))),
        ("/v1/nodes/{name}", NodeTenants, get().to(nodes::show_node)),
        ("/v1/nodes/{name}", Admins, write(delete().to(nodes::remove))),
        ("/v1/nodes/{name}/drain", Admins, write(post().to(nodes::drain))),
        ("/v1/nodes/{name}/heartbeat", Access::Agents, write(post().to(agents::heartbeat))),
        ("/v1/nodes/{name}/input", Access::Agents, write(post().to(agents::fetch_input))),
        ("/v1/nodes/{name}/report", Access::Agents, write(post().to(agents::report_runs))),
        ("/v1/nodes/{name}/resources", Admins, write(put().to(nodes::resize))),
        ("/v1/nodes/{name}/undrain", Admins, write(post().to(nodes::undrain))),
        ("/v1/pods/{namespace}/{name}/why", Tenants, get().to(pods::why)),
        ("/v1/previews/config", Admins, post().to(previews::try_config)),
        ("/v1/previews/submission", Users, write(post().to(previews::try_submission))),
        ("/v1/profiles", Tenants, get().to(overview::list_profiles)),
        ("/v1/queues", Tenants, get().to(queues::list_queues)),
        ("/v1/resources", Tenants, get().to(overview::list_resources)),
        // The apps of these two are in the body, so their handlers check each.
        ("/v1/reports", Users, write(post().to(tasks::report))),
        ("/v1/tasks", Users, write(post().to(tasks::add_tasks))),
        ("/v1/tasks", Users, get().to(listing::list_apps_with_tasks)),
        ("/v1/tokens", Admins, get().to(tokens::list_tokens)),
        ("/v1/tokens", Admins, post().to(tokens::create_token)),
        ("/v1/tokens/{id}", Admins, delete().to(tokens::revoke_token)),
        ("/v1/undrain", Admins, write(post().to(drains::undrain_nodes))),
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
        let guarded = here.map(|(_, access, route)| {
            let is_read = access == Users || access.admits_tenants();
            let is_for_leader = is_read && !ABOUT_THE_REPLICA.contains(&path);
            Gate::guard(gate, Terms { access, is_for_leader }, route)
        });
        config.service(guarded.fold(resource(path), |resource, route| resource.route(route)));
    }
}

#[cfg(test)]
mod tests {
    use actix_web::http::Method;
    use allotter_actors::model::Identity;

    use super::*;

    /// The paths on which a caller of this role passes with the method, without those open to anyone.
    fn open_to(role: Role, method: &Method) -> Vec<&'static str> {
        let identity = Identity { user: "ann".into(), groups: Vec::new() };
        let caller = Caller::outside_keyring(identity, role, None);
        let routes = table(true).into_iter().filter(|(_, access, _)| *access != Anyone);
        let open = routes.filter(|(_, access, _)| access.check(&caller, method).is_ok());
        open.map(|(path, ..)| path).collect()
    }

    /// `tests/kubernetes/test_tenants.py` calls each of these, and searches the answer for other namespaces.
    #[test]
    fn only_the_routes_that_the_manual_lists_are_open_to_tenants() {
        let manual = include_str!("../../../docs/kubernetes-tenants.md");
        let (_, table) = manual.split_once("| `GET` | A tenant gets |").unwrap();
        let cells = table.lines().skip(2).map_while(|row| row.split('|').nth(1));
        let mut listed: Vec<_> =
            cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
        listed.sort_unstable();
        assert_eq!(open_to(Role::Tenant, &Method::GET), listed);
    }

    #[test]
    fn a_kubernetes_token_changes_nothing() {
        for method in [Method::POST, Method::PUT, Method::PATCH, Method::DELETE] {
            for role in [Role::Tenant, Role::Reader] {
                assert_eq!(open_to(role, &method), [""; 0], "{method}");
            }
        }
    }
}
