//! The tables of budgets and of users' past shares, which `allotter queues` has below its first.

use allotter_actors::model::Time;

use crate::spec::BalanceRecord;
use crate::spec::table::{qualified, table};
use crate::spec::wording::{hours, share, span};
use crate::wire::{BudgetRecord, QueueRecord, StandingRecord};

/// `gpu 8, cpu 100 hours a day`.
pub fn terms(budget: &BudgetRecord) -> String {
    let each = budget.hours.iter().map(|(resource, all)| format!("{resource} {}", hours(*all)));
    format!("{} hours a {}", each.collect::<Vec<_>>().join(", "), budget.period.as_str())
}

/// A row for each resource of each budget. `None` if there is none.
pub fn budgets(queues: &[QueueRecord]) -> Option<String> {
    let header =
        ["QUEUE", "FOR", "RESOURCE", "PERIOD", "HOURS", "SPENT", "COMMITTED", "LEFT", "RENEWS-IN"];
    let now = Time::wall_clock().as_secs_f64();
    let mut rows = Vec::new();
    for queue in queues {
        let row = |whom: String, balance: &BalanceRecord| {
            [
                qualified(&queue.partition, &queue.name),
                whom,
                balance.resource.clone(),
                balance.period.as_str().into(),
                hours(balance.hours),
                hours(balance.spent),
                hours(balance.committed),
                hours(balance.left),
                span((balance.renews_at - now).max(0.0).ceil()),
            ]
        };
        rows.extend(queue.budgets.iter().map(|balance| row("the queue".into(), balance)));
        for standing in &queue.standings {
            rows.extend(standing.budgets.iter().map(|balance| row(whom(standing), balance)));
        }
    }
    (!rows.is_empty()).then(|| table(header, rows.into_iter()))
}

/// A row for each user and group that a queue keeps an account of. `None` if there is none.
pub fn people(queues: &[QueueRecord]) -> Option<String> {
    let mut rows = Vec::new();
    for queue in queues {
        let name = qualified(&queue.partition, &queue.name);
        let row = |standing| [name.clone(), whom(standing), share(standing.past_share)];
        rows.extend(queue.standings.iter().map(row));
    }
    (!rows.is_empty()).then(|| table(["QUEUE", "FOR", "PAST-SHARE"], rows.into_iter()))
}

fn whom(StandingRecord { user, group, .. }: &StandingRecord) -> String {
    let user = user.iter().map(|user| format!("user {user}"));
    user.chain(group.iter().map(|group| format!("group {group}"))).collect()
}
