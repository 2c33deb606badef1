//! Takes on tasks that are running already.

use std::sync::Arc;
use std::time::Duration;

use super::nodes::{Seat, Standing};
use super::state::Partition;
use crate::model::{Allocation, App, Seq, TaskId, Tenancy, TenantId, Time};

/// All of one app's running tasks.
#[derive(Debug)]
pub(crate) struct Adoption {
    pub app: Arc<App>,
    pub predicted: Duration,
    pub tasks: Vec<Adoptee>,
    /// Of a gang. They count towards its minimum.
    pub finished: Vec<TaskId>,
}

#[derive(Debug)]
pub(crate) struct Adoptee {
    pub allocation: Arc<Allocation>,
    pub placement: Seq,
    pub since: Time,
    pub stopping: bool,
}

impl Partition {
    /// No quota or rule is checked: what runs is counted, whatever the limits now are.
    pub fn adopt(
        &mut self,
        Adoption { app, predicted, tasks, finished }: Adoption,
    ) -> Vec<Tenancy> {
        self.books.open(&app, predicted);
        let staying = tasks.iter().filter(|task| !task.stopping).map(|task| task.allocation.task);
        let counted: Vec<_> = staying.chain(finished).filter(|_| app.request.gang).collect();
        let tenancies = tasks.into_iter().map(|task| self.adopt_task(task)).collect();
        self.books.recount_gang(&app, &counted);
        tenancies
    }

    fn adopt_task(
        &mut self,
        Adoptee { allocation, placement, since, stopping }: Adoptee,
    ) -> Tenancy {
        let tenant = self.house(&allocation, since);
        if stopping {
            self.books.give_notice(tenant);
        }
        Tenancy { placement, tenant, allocation }
    }

    /// Books and charges for a task that has not claimed guaranteed room. Its app has a dossier.
    pub(super) fn house(&mut self, allocation: &Arc<Allocation>, since: Time) -> TenantId {
        let Allocation { app, node, shape, devices, .. } = &**allocation;
        shape.company.iter().for_each(|company| self.fleet.neighbours.enrol(company));
        if allocation.is_opportunistic() {
            self.fleet.arrive(shape, node.id, Standing::Lent);
            // A hold may be all that keeps it from guaranteed room.
            self.lending.promising.insert(node.id);
            return self.books.lend(Arc::clone(allocation), since);
        }
        let seat =
            Seat { node: Arc::clone(node), shape: Arc::clone(shape), devices: devices.clone() };
        self.fleet.book(&seat, Standing::Placed);
        self.fleet.note_if_overdrawn(node.id);
        self.books.charge(app.id, &shape.demand, 1);
        self.books.move_in(Arc::clone(allocation), since, false)
    }
}
