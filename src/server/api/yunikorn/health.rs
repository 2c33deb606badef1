//! The health check. It stops no placement, as the audit would, and its cost does not grow with tasks.

use std::time::Duration;

use actix_web::web::Data;
use allotter_actors::Storage;
use serde_json::json;

use super::{Answer, Api, answer, written};

/// A scheduler that takes longer over an empty batch is reported as stuck.
const ANSWER_WITHIN: Duration = Duration::from_secs(10);

/// As in YuniKorn, the status is 200 whatever is found.
pub async fn check(api: Data<Api>) -> Answer {
    let asked = api.scheduler.execute_together(Vec::new());
    let silence = match tokio::time::timeout(ANSWER_WITHIN, asked).await {
        Ok(Ok(_)) => None,
        Ok(Err(_)) => Some("The scheduler has stopped, or waits for the disk".to_owned()),
        Err(_) => Some(format!("No answer within {} seconds", ANSWER_WITHIN.as_secs())),
    };
    answer(api, move |api, _| {
        let mut checks = vec![
            ("Scheduler answers", "Check that an empty batch is taken and committed", silence),
            (
                "Negative resources",
                "Check that no node has allocated more than it has",
                overfull(api),
            ),
        ];
        checks.extend(api.store.as_ref().map(|store| {
            let fault = (!store.has_room()).then(|| "New work is refused for lack of space".into());
            ("Storage", "Check that the data directory has space", fault)
        }));
        checks.extend(api.store.is_none().then(|| {
            ("Watches", "Check that the cluster can be read", api.failing_watches.fault())
        }));
        let records = checks.iter().map(|(name, description, fault)| {
            json!({
                "Name": name,
                "Description": description,
                "Succeeded": fault.is_none(),
                "DiagnosisMessage": fault.as_deref().unwrap_or("No fault was found"),
            })
        });
        let healthy = checks.iter().all(|(.., fault)| fault.is_none());
        written(&json!({"Healthy": healthy, "HealthChecks": records.collect::<Vec<_>>()}))
    })
    .await
}

fn overfull(api: &Api) -> Option<String> {
    let (mut count, mut first) = (0, None);
    api.view.each_node(|entry| {
        if entry.used.iter().any(|(id, amount)| amount > entry.capacity[id]) {
            count += 1;
            first.get_or_insert_with(|| entry.node.name.clone());
        }
    });
    first.map(|first| format!("Nodes with negative resources: {count}, the first being {first}"))
}
