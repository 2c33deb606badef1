//! Passes the server's orders about signals on to the runs' supervisors.

use std::thread;

use super::Runs;
use crate::agent::folder::SupervisorCommand;
use crate::agent::protocol::{SignalOrder, SignalOrders, SignalState};
use crate::agent::retries::RETRY_PAUSE_MIN;
use crate::spec::Recipients;

impl Runs {
    /// Call it before the same answer's stops, which the evictions must precede.
    pub fn pass_on(&self, SignalOrders { send, time_limits_ms, evicted }: SignalOrders) {
        let tell = |placement, command| self.home.run(placement).send_command(command).is_ok();
        let mut table = self.table.lock();
        let mut is_all_told = true;
        table.signals_sent.clear();
        for SignalOrder { id, placement, signal, to } in send {
            let has_ended = table.runs.get(&placement).is_none_or(|run| run.ending.is_some());
            let command = match to {
                Recipients::Handlers => SupervisorCommand::Signal { id, signal },
                to => SupervisorCommand::SignalTo { id, signal, to },
            };
            if has_ended || tell(placement, command) {
                table.signals_sent.push(id);
            } else {
                is_all_told = false;
            }
        }
        for (placement, limit_ms) in time_limits_ms {
            let Some(run) = table.runs.get_mut(&placement) else { continue };
            if tell(placement, SupervisorCommand::TimeLimit(limit_ms)) {
                run.warning_limit = Some(WarningLimit(limit_ms));
            } else {
                is_all_told = false;
            }
        }
        drop(table);
        for placement in evicted {
            // If this fails, so does the stop, and both are ordered again.
            tell(placement, SupervisorCommand::WarnAtStop);
        }
        if !is_all_told {
            // The server will order it again at once.
            thread::sleep(RETRY_PAUSE_MIN);
        }
    }

    pub fn signal_state(&self) -> SignalState {
        let table = self.table.lock();
        let limits = table.runs.iter().filter_map(|(&key, run)| Some((key, run.warning_limit?.0)));
        let older = table.runs.iter().filter(|(_, run)| run.ignores_recipients);
        SignalState {
            sent: table.signals_sent.clone(),
            time_limits_ms: limits.collect(),
            knows_recipients: true,
            older_runs: older.map(|(&placement, _)| placement).collect(),
        }
    }
}

/// The time limit in milliseconds that a supervisor was told to set its warning by.
#[derive(Clone, Copy, Debug)]
pub(in crate::agent) struct WarningLimit(Option<u64>);
