//! Brings a simulation to where a server's history leaves it.

use allotter_actors::Engine;
use allotter_actors::model::{Event, TaskId};
use allotter_actors::recovery::records_of;

use super::{Simulation, on_one_arbiter};
use crate::simulate::disk::Disk;
use crate::simulate::plan::{Fact, Past};
use crate::simulate::reports::Reports;
use crate::spec::FieldError;

impl Simulation {
    /// Returns whether the scheduler has taken over, which it does as a server that restarts.
    pub(super) fn take_up(
        &mut self,
        Past { facts, until, range }: Past,
    ) -> Result<bool, FieldError> {
        (self.start, self.now, self.end) = (range.start, range.start, range.start);
        let (takes_over, mut records) = (until < range.end, Vec::new());
        for Fact { at, event, arrival } in facts {
            self.now = self.now.max(at);
            self.note_activity();
            if let Some(arrival) = arrival {
                self.cluster.admit(arrival);
            }
            if let Event::TasksAdded { app, group, .. } = &event {
                let (first, count) = (TaskId(group.tasks.start), group.tasks.len() as u32);
                self.cluster.app_mut(app.name()).add_tasks(first, count, at);
            }
            if takes_over {
                records.extend(records_of(std::slice::from_ref(&event)));
            }
            self.observe(event);
        }
        if takes_over {
            if let Some(disk) = &mut self.disk {
                *disk = Disk::of_server(&records, &self.settings.catalog);
            }
            let config = on_one_arbiter(&self.settings, self.calendar);
            (self.engine, _) = Engine::recover(config, records, until).map_err(|error| {
                FieldError::new(format!(
                    "the work at the start of the range cannot be taken up: {error}"
                ))
                .with_help("give another --from")
            })?;
            self.resume_nodes();
            self.tell_reports(Reports::note_start);
            self.is_unsettled = true;
        }
        Ok(takes_over)
    }
}
