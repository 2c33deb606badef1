//! Fitting, resizing and encoding a node's resources.

use super::*;
use crate::model::UNLIMITED;

const CPU: ResourceId = ResourceId::CPU;
const GPU: ResourceId = ResourceId::GPU;

fn fpga() -> ResourceId {
    ResourceId::new(15).unwrap()
}

fn kinds() -> ResourceSet {
    ResourceSet::EMPTY.with(GPU).with(fpga())
}

fn capacity(amounts: &[(ResourceId, i64)]) -> Resources {
    amounts.iter().copied().collect::<Resources>().with(ResourceId::SLOTS, UNLIMITED)
}

fn task(amounts: &[(ResourceId, i64)]) -> Demand {
    Demand::new(amounts.iter().copied().collect(), kinds())
}

/// Books a task, and returns the numbers of its devices.
fn book(resources: &mut NodeResources, amounts: &[(ResourceId, i64)]) -> Result<Vec<u8>, Misfit> {
    let devices = resources.fit(&task(amounts))?;
    resources.take(&task(amounts), &devices);
    Ok(devices.iter().map(|device| device.number).collect())
}

#[test]
fn a_misfit_tells_never_from_not_now() {
    let mut resources = NodeResources::new(capacity(&[(CPU, 4)]), kinds());
    book(&mut resources, &[(CPU, 3)]).unwrap();
    assert_eq!(book(&mut resources, &[(CPU, 2)]), Err(Misfit::Short(CPU)));
    assert_eq!(book(&mut resources, &[(CPU, 2), (GPU, 500)]), Err(Misfit::TooSmall(GPU)));
    resources.set_open(false);
    assert_eq!(book(&mut resources, &[(CPU, 1)]), Err(Misfit::Closed));
}

#[test]
fn a_fraction_goes_on_the_fullest_device_with_room_and_never_spans_two() {
    let mut resources = NodeResources::new(capacity(&[(GPU, 2000)]), kinds());
    assert_eq!(book(&mut resources, &[(GPU, 500)]), Ok(vec![0]));
    assert_eq!(book(&mut resources, &[(GPU, 700)]), Ok(vec![1]));
    assert_eq!(book(&mut resources, &[(GPU, 600)]), Err(Misfit::Short(GPU)));
    assert_eq!(book(&mut resources, &[(GPU, 300)]), Ok(vec![1]));
}

#[test]
fn whole_devices_are_untouched_ones_of_each_kind() {
    let mut resources = NodeResources::new(capacity(&[(GPU, 3000), (fpga(), 1000)]), kinds());
    book(&mut resources, &[(GPU, 1)]).unwrap();
    assert_eq!(book(&mut resources, &[(GPU, 2000), (fpga(), 1000)]), Ok(vec![1, 2, 0]));
}

#[test]
fn giving_back_restores_the_free_resources() {
    let empty = NodeResources::new(capacity(&[(CPU, 4), (GPU, 2000)]), kinds());
    let (mut resources, demand) = (empty.clone(), task(&[(CPU, 1), (GPU, 250)]));
    let devices = resources.fit(&demand).unwrap();
    resources.take(&demand, &devices);
    assert!(!resources.is_empty());
    resources.give(&demand, &devices);
    assert!(resources.is_empty());
    assert_eq!(resources, empty);
}

#[test]
fn a_device_that_goes_and_comes_back_still_has_its_task() {
    let mut resources = NodeResources::new(capacity(&[(GPU, 2000)]), kinds());
    book(&mut resources, &[(GPU, 2000)]).unwrap();
    resources.resize(capacity(&[(GPU, 1000)]), kinds());
    assert_eq!(resources.free()[GPU], -1000);
    resources.resize(capacity(&[(GPU, 3000)]), kinds());
    assert_eq!(book(&mut resources, &[(GPU, 100)]), Ok(vec![2]));
}

#[test]
fn words_carry_even_a_node_that_swapped_all_its_devices_for_another_kind() {
    let most = DEVICES_PER_NODE_MAX as i64 * WHOLE_DEVICE;
    let mut resources = NodeResources::new(capacity(&[(GPU, most)]), kinds());
    book(&mut resources, &[(GPU, most)]).unwrap();
    resources.resize(capacity(&[(fpga(), most)]), kinds());
    book(&mut resources, &[(fpga(), 999)]).unwrap();
    let mut copy = NodeResources::default();
    for original in
        [resources, NodeResources::new(capacity(&[(CPU, 1)]), kinds()), NodeResources::default()]
    {
        let mut words = std::collections::VecDeque::new();
        original.encode(|word| words.push_back(word));
        copy.decode(|| words.pop_front().unwrap());
        assert_eq!((&copy, words.len()), (&original, 0));
    }
}
