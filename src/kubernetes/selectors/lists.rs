//! Kubernetes' CEL functions of lists.

use std::cmp::Ordering;

use cel::ExecutionError;
use cel::common::types::{CelBool, CelInt, Kind};
use cel::common::value::Val;

/// `None` if no signature fits.
pub fn call<'v>(
    name: &str,
    list: &[Box<dyn Val + 'v>],
    args: &[&(dyn Val + 'v)],
) -> Result<Option<Box<dyn Val + 'v>>, ExecutionError> {
    let error = |message: &str| ExecutionError::function_error(name, message);
    let compare = |a: &dyn Val, b: &dyn Val| {
        a.as_comparer().ok_or_else(|| error("the elements have no order"))?.compare(b)
    };
    let index = |found: Option<usize>| Box::new(CelInt::from(found.map_or(-1, |it| it as i64)));
    let mut elements = list.iter().map(|it| &**it);
    Ok(Some(match (name, args) {
        ("indexOf", &[wanted]) => index(elements.position(|it| it.equals(wanted))),
        ("lastIndexOf", &[wanted]) => index(elements.rposition(|it| it.equals(wanted))),
        ("isSorted", []) => {
            let mut is_sorted = true;
            for pair in list.windows(2) {
                is_sorted &= compare(&*pair[0], &*pair[1])?.is_le();
            }
            Box::new(CelBool::from(is_sorted))
        }
        ("min" | "max", []) => {
            let better = if name == "min" { Ordering::Less } else { Ordering::Greater };
            let mut best = elements.next().ok_or_else(|| error("the list is empty"))?;
            for element in elements {
                if compare(element, best)? == better {
                    best = element;
                }
            }
            best.clone_as_boxed()
        }
        ("sum", []) => {
            let Some(first) = elements.next() else { return Ok(Some(Box::new(CelInt::from(0)))) };
            if !matches!(first.get_type().kind(), Kind::Int | Kind::UInt | Kind::Double) {
                return Ok(None);
            }
            let mut sum: Box<dyn Val + 'v> = first.clone_as_boxed();
            for element in elements {
                let adder = sum.as_adder().ok_or_else(|| error("not a number"))?;
                sum = adder.add(element)?.into_owned();
            }
            sum
        }
        _ => return Ok(None),
    }))
}
