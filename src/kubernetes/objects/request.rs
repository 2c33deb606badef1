//! A pod's effective resource request.

use serde::Deserialize;

use super::amounts::{Amounts, Quantities, Thousandths, rounded};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    name: String,
    resources: Requirements,
    restart_policy: String,
    pub ports: Vec<Port>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Requirements {
    requests: Quantities,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub host_port: i32,
    #[serde(rename = "hostIP")]
    pub host_ip: String,
    pub protocol: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    name: String,
    allocated_resources: Quantities,
    resources: Option<Requirements>,
}

#[derive(Debug)]
pub struct RequestSources<'a> {
    pub containers: &'a [Container],
    pub init_containers: &'a [Container],
    pub statuses: [&'a [ContainerStatus]; 2],
    /// The node has refused the amounts that the spec now has.
    pub resize_is_infeasible: bool,
    pub of_pod: &'a Requirements,
    pub overhead: &'a Quantities,
}

impl Container {
    /// Whether an init container goes on running beside the others.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

impl RequestSources<'_> {
    pub fn request(&self) -> Amounts {
        let (mut total, mut peak) = (Quantities::new(), Quantities::new());
        for container in self.init_containers {
            if container.is_sidecar() {
                add(&mut total, &self.of_running(container));
            } else {
                let mut starting = total.clone();
                add(&mut starting, &container.resources.requests);
                raise(&mut peak, &starting);
            }
        }
        self.containers.iter().for_each(|container| add(&mut total, &self.of_running(container)));
        raise(&mut total, &peak);
        total.extend(self.of_pod.requests.clone());
        add(&mut total, self.overhead);
        rounded(total)
    }

    /// The requests of a running container: during a resize, the larger of the old and the new.
    fn of_running(&self, container: &Container) -> Quantities {
        let mut most = container.resources.requests.clone();
        let mut statuses = self.statuses.into_iter().flatten();
        if let Some(status) = statuses.find(|status| status.name == container.name) {
            if let Some(actual) = &status.resources {
                most.retain(|_, _| !self.resize_is_infeasible);
                raise(&mut most, &actual.requests);
            }
            raise(&mut most, &status.allocated_resources);
        }
        most
    }
}

fn add(total: &mut Quantities, more: &Quantities) {
    merge(total, more, u128::saturating_add);
}

fn raise(total: &mut Quantities, least: &Quantities) {
    merge(total, least, u128::max);
}

fn merge(total: &mut Quantities, other: &Quantities, combine: fn(u128, u128) -> u128) {
    for (name, Thousandths(amount)) in other {
        let Thousandths(own) = total.entry(name.clone()).or_default();
        *own = combine(*own, *amount);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::kubernetes::interner::Interner;
    use crate::kubernetes::objects::Pod;

    fn request(spec: Value, status: Value) -> Vec<(String, i64)> {
        let pod = json!({ "metadata": {}, "spec": spec, "status": status });
        Pod::read(serde_json::from_value(pod).unwrap(), &[], &mut Interner::default())
            .template
            .request
            .clone()
    }

    fn cpu(amount: &str) -> Value {
        json!({ "name": "a", "resources": { "requests": { "cpu": amount } } })
    }

    #[test]
    fn an_init_container_runs_beside_only_the_sidecars_before_it() {
        let mut sidecar = cpu("1");
        sidecar["restartPolicy"] = "Always".into();
        let with = |init| json!({ "initContainers": init, "containers": [cpu("2")] });
        assert_eq!(request(with(json!([sidecar, cpu("4")])), json!({})), [("cpu".into(), 5000)]);
        assert_eq!(request(with(json!([cpu("4"), sidecar])), json!({})), [("cpu".into(), 4000)]);
        assert_eq!(request(with(json!([cpu("1"), sidecar])), json!({})), [("cpu".into(), 3000)]);
    }

    #[test]
    fn the_pods_own_request_replaces_its_containers_and_overhead_is_added() {
        let half_a_byte = json!({ "resources": { "requests": { "memory": "500m" } } });
        let spec = json!({
            "containers": [cpu("1"), half_a_byte, half_a_byte],
            "resources": { "requests": { "cpu": "3" } },
            "overhead": { "cpu": "250m" },
        });
        assert_eq!(request(spec, json!({})), [("cpu".into(), 3250), ("memory".into(), 1)]);
    }

    #[test]
    fn a_resize_counts_at_the_larger_amount_unless_it_is_infeasible() {
        let resized = |to, reason| {
            let condition = json!({ "type": "PodResizePending", "reason": reason });
            let status = json!({ "containerStatuses": [cpu("2")], "conditions": [condition] });
            request(json!({ "containers": [cpu(to)] }), status)[0].1
        };
        assert_eq!(resized("1", "Deferred"), 2000);
        assert_eq!(resized("8", "Deferred"), 8000);
        assert_eq!(resized("8", "Infeasible"), 2000);
    }
}
