use super::tally::{EARLY_AGEINGS_MAX, KINDS_COUNTED_MAX};
use super::*;
use crate::model::{
    Demand, Device, NodeResources, ResourceId, ResourceSet, Resources, Shape, ShapeId, UNLIMITED,
};

const GPU: ResourceId = ResourceId::GPU;

fn amounts(cpu: i64, gpu: i64) -> Resources {
    Resources::ZERO.with(ResourceId::CPU, cpu).with(GPU, gpu)
}

fn task(cpu: i64, gpu: i64) -> Shape {
    Shape::unconstrained(ShapeId(0), Demand::new(amounts(cpu, gpu), ResourceSet::EMPTY.with(GPU)))
}

fn node(cpu: i64, free_gpus: &[i64]) -> State {
    let capacity = amounts(cpu, 1000 * free_gpus.len() as i64).with(ResourceId::SLOTS, UNLIMITED);
    let mut resources = NodeResources::new(capacity, ResourceSet::EMPTY.with(GPU));
    for (number, free) in (0..).zip(free_gpus) {
        resources.take(&task(0, 1000 - free).demand, &[Device { resource: GPU, number }]);
    }
    State::new(&resources, 1)
}

fn see(tally: &mut Tally, shape: &Shape, times: usize) {
    for _ in 0..times {
        tally.note_placed(shape);
        if tally.has_news(100) {
            tally.age();
        }
    }
}

fn rank(tally: &Tally, state: &State, shape: &Shape) -> Option<Rank> {
    let mix = Mix::new(tally, |_| 1.0);
    mix.rank(state, mix.worth(state), &shape.demand)
}

#[test]
fn the_order_of_a_nodes_gpus_is_no_part_of_its_state() {
    assert_eq!(node(8, &[300, 1000, 0]), node(8, &[1000, 0, 300]));
    assert_ne!(node(8, &[300, 1000]), node(8, &[650, 650]));
}

#[test]
fn only_what_fits_has_a_rank() {
    let (tally, state) = (Tally::default(), node(8, &[1000, 600, 600, 1000]));
    let fits = |cpu, gpu| rank(&tally, &state, &task(cpu, gpu)).is_some();
    assert_eq!(
        [fits(8, 2000), fits(1, 0), fits(1, 3000), fits(9, 100)],
        [true, true, false, false]
    );
}

#[test]
fn the_device_follows_a_mix_that_changes() {
    let (mut tally, state) = (Tally::default(), node(64, &[500, 700]));
    let level = |tally: &Tally| rank(tally, &state, &task(1, 200)).unwrap().level;
    see(&mut tally, &task(1, 700), 50_000);
    assert_eq!(level(&tally), 500);
    see(&mut tally, &task(1, 500), 5_000);
    assert_eq!(level(&tally), 700);
}

#[test]
fn a_task_does_not_take_the_cpu_that_a_free_gpu_needs() {
    let mut tally = Tally::default();
    see(&mut tally, &task(4, 1000), 1);
    let on = |cpu| rank(&tally, &node(cpu, &[1000]), &task(4, 0)).unwrap();
    assert!(on(8) < on(6));
}

#[test]
fn retries_and_seats_given_back_are_not_requests() {
    let (mut tally, shape) = (Tally::default(), task(1, 1000));
    (0..5).for_each(|_| tally.missed(&shape));
    tally.note_placed(&shape);
    tally.note_placed(&shape);
    tally.note_unplaced(&shape);
    assert_eq!(tally.commonest()[0].requests, 1.0);
}

#[test]
fn rare_kinds_are_forgotten_and_common_ones_kept() {
    let mut tally = Tally::default();
    see(&mut tally, &task(3, 8000), 100);
    for (cpu, gpu) in (0..10).flat_map(|power| (1..1000).map(move |gpu| (1 << power, gpu))) {
        tally.note_placed(&task(cpu, gpu));
    }
    assert!(tally.commonest().len() <= KINDS_COUNTED_MAX);
    assert_eq!(tally.commonest()[0].amounts[GPU], 8000);
}

#[test]
fn a_new_kind_is_news_but_a_stream_of_them_is_rationed() {
    let mut tally = Tally::default();
    see(&mut tally, &task(1, 1000), 1000);
    let is_news = |gpu: &i64| {
        tally.note_placed(&task(1, *gpu));
        tally.has_news(100).then(|| tally.age()).is_some()
    };
    let news: Vec<_> = (1..1000).filter(is_news).collect();
    assert_eq!(news[..3], [1, 2, 3]);
    assert!(news.len() <= EARLY_AGEINGS_MAX + 2 * 10, "{news:?}");
}
