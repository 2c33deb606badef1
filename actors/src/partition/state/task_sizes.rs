//! The sizes of some tasks, closely enough to tell whether any of them fits a node.
//!
//! The least of each resource alone would not do. On a full cluster the small tasks have all started, and one
//! that is left has little cpu and another little memory.

use super::rounded::Rounded;
use crate::model::ResourceId;

/// In millicores. A task counts from the last of these that is not above its own.
const CPU_STEPS: [f32; 16] =
    [0.0, 250.0, 500.0, 1e3, 2e3, 3e3, 4e3, 6e3, 8e3, 12e3, 16e3, 24e3, 32e3, 48e3, 64e3, 96e3];

/// For each step of cpu, the least memory of the tasks up to there.
type LeastMemory = [f32; CPU_STEPS.len()];

#[derive(Clone, Copy, Debug)]
pub(in crate::partition) struct TaskSizes {
    without_gpu: LeastMemory,
    with_gpu: LeastMemory,
    /// The least of those that ask for any.
    gpu: f32,
}

fn step(cpu: f32) -> usize {
    CPU_STEPS[1..].iter().map(|&from| usize::from(from <= cpu)).sum()
}

impl TaskSizes {
    pub const NONE: Self = Self {
        without_gpu: [f32::INFINITY; CPU_STEPS.len()],
        with_gpu: [f32::INFINITY; CPU_STEPS.len()],
        gpu: f32::INFINITY,
    };

    pub fn of(task: &Rounded) -> Self {
        let mut sizes = Self::NONE;
        let memory = if task[ResourceId::GPU] > 0.0 {
            sizes.gpu = task[ResourceId::GPU];
            &mut sizes.with_gpu
        } else {
            &mut sizes.without_gpu
        };
        memory[step(task[ResourceId::CPU])..].fill(task[ResourceId::MEMORY]);
        sizes
    }

    #[inline]
    pub fn merge(&mut self, other: &Self) {
        let pairs =
            [(&mut self.without_gpu, &other.without_gpu), (&mut self.with_gpu, &other.with_gpu)];
        for (mine, theirs) in pairs {
            for (mine, &theirs) in mine.iter_mut().zip(theirs) {
                *mine = if theirs < *mine { theirs } else { *mine };
            }
        }
        self.gpu = self.gpu.min(other.gpu);
    }

    #[inline]
    pub fn may_fit_in(&self, room: &Rounded) -> bool {
        let (step, memory) = (step(room[ResourceId::CPU]), room[ResourceId::MEMORY]);
        self.without_gpu[step] <= memory
            || self.gpu <= room[ResourceId::GPU] && self.with_gpu[step] <= memory
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Resources;

    fn size([cpu, memory, gpu]: [i64; 3]) -> Rounded {
        let amounts =
            [(ResourceId::CPU, cpu), (ResourceId::MEMORY, memory), (ResourceId::GPU, gpu)];
        Rounded::up(&amounts.into_iter().collect::<Resources>())
    }

    #[test]
    fn each_task_fits_its_own_size_but_not_the_least_of_each_resource() {
        let tasks = [[1000, 8, 0], [4500, 2, 0], [100, 1, 2000], [200_000, 1, 0]].map(size);
        let mut sizes = TaskSizes::NONE;
        tasks.iter().for_each(|task| sizes.merge(&TaskSizes::of(task)));
        assert!(tasks.iter().all(|task| sizes.may_fit_in(task)));
        assert!(!sizes.may_fit_in(&size([3000, 7, 1000])));
    }
}
