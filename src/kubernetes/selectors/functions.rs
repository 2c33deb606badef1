//! Calls a function, and charges for it.

use std::cmp::Ordering;
use std::sync::{Arc, LazyLock};

use cel::common::functions::Function;
use cel::common::types::{CelBool, CelDouble, CelInt, CelList, CelMap, CelString, DYN_TYPE};
use cel::common::value::{CowVal, Val};
use cel::{DeclarationError, Env, ExecutionError, extensions};

use super::quantity::Quantity;
use super::version::Version;
use super::work::{self, BYTES_PER_UNIT};
use super::{lists, regex};

/// `@charge(value)` is `value`, and charges its size.
pub const CHARGE: &str = "@charge";
/// `@loop(range, work)` is `range`, and charges `work` for each element.
pub const LOOP: &str = "@loop";
/// `@function(a, "f")` is `f(a)`.
pub const FUNCTION: &str = "@function";
/// `@method(a, b, "f")` is `a.f(b)`.
pub const METHOD: &str = "@method";
/// `==` and `!=` as Kubernetes has them.
pub const EQUALS: &str = "@equals";
pub const NOT_EQUALS: &str = "@not_equals";

/// With the receiver.
pub const ARGUMENTS_MAX: usize = 4;

/// The functions of [`kubernetes`] that the interpreter has under no signature.
const KUBERNETES: &str = "quantity isQuantity sign isInteger asInteger asApproximateFloat add sub \
    semver isSemver major minor patch compareTo isGreaterThan isLessThan \
    find findAll isSorted sum min max";

pub static ENVIRONMENT: LazyLock<Arc<Env>> =
    LazyLock::new(|| Arc::new(environment().expect("the names of the functions differ")));

type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

fn environment() -> Result<Env, DeclarationError> {
    let mut env = Env::stdlib();
    env.add_extension(extensions::bindings)?;
    env.add_extension(extensions::lists)?;
    env.add_extension(extensions::network)?;
    env.add_extension(extensions::sets)?;
    env.add_extension(extensions::strings)?;
    env.add_extension(extensions::two_var_comprehensions)?;
    let mut declare = |name: &str, count: usize, function: Function| {
        let types: Vec<_> = (0..count).map(|_| DYN_TYPE).collect();
        env.add_overload(name, &format!("{name}/{count}"), types, function)
    };
    declare(CHARGE, 1, |mut args| charged(args.remove(0)))?;
    declare(LOOP, 2, |mut args| {
        work::charge(length(&*args[0]).saturating_mul(integer(&*args[1]).unwrap_or(0) as u64))?;
        Ok(args.swap_remove(0))
    })?;
    declare(EQUALS, 2, |args| {
        let (a, b) = (&*args[0], &*args[1]);
        // A version compared with a string is a mistake that Kubernetes reports.
        let is_opaque =
            a.downcast_ref::<Quantity>().is_some() || a.downcast_ref::<Version>().is_some();
        if is_opaque && a.get_type() != b.get_type() {
            return Err(no_overload("==", &[a, b]));
        }
        Ok(CowVal::Owned(boolean(are_equal(a, b))))
    })?;
    declare(NOT_EQUALS, 2, |args| Ok(CowVal::Owned(boolean(!are_equal(&*args[0], &*args[1])))))?;
    for count in 1..=ARGUMENTS_MAX + 1 {
        declare(FUNCTION, count, |args| call(args, false))?;
        declare(METHOD, count, |args| call(args, true))?;
    }
    Ok(env)
}

pub fn exists(name: &str) -> bool {
    KUBERNETES.split(' ').any(|it| it == name) || ENVIRONMENT.function(name).is_some()
}

fn charged<'b, 'v>(value: CowVal<'b, 'v>) -> Outcome<'b, 'v> {
    work::charge(work::of_value(&*value)?)?;
    Ok(value)
}

fn call<'b, 'v>(mut args: Vec<CowVal<'b, 'v>>, is_method: bool) -> Outcome<'b, 'v> {
    let name = args.pop().ok_or(ExecutionError::MissingArgumentOrTarget)?;
    let name = text(&*name).unwrap_or_default();
    let values: Vec<_> = args.iter().map(|it| &**it).collect();
    work::charge(extra_work(name, &values)?)?;
    if let Some(value) = kubernetes(name, &values)? {
        return charged(CowVal::Owned(value));
    }
    match ENVIRONMENT.function(name).and_then(|it| it.find_overload(is_method, &args)) {
        Some(function) => charged(function(args)?),
        None => Err(no_overload(name, &values)),
    }
}

fn no_overload(name: &str, args: &[&dyn Val]) -> ExecutionError {
    let types = args.iter().map(|it| it.get_type().name().to_owned()).collect();
    ExecutionError::no_such_overload(name, types)
}

/// The interpreter's maps take no map of a device as equal, so that is asked in turn.
fn are_equal(a: &dyn Val, b: &dyn Val) -> bool {
    if a.downcast_ref::<CelMap>().is_some() { b.equals(a) } else { a.equals(b) }
}

/// What a call is charged beforehand, if its time or its result can far exceed its arguments.
fn extra_work(name: &str, args: &[&dyn Val]) -> Result<u64, ExecutionError> {
    /// One clause can write hundreds of digits, or a whole device.
    const FORMAT_WORK: u64 = 256;
    let size = work::of_value;
    Ok(match (name, args) {
        ("lists.range", &[count]) => integer(count).unwrap_or(0).max(0) as u64,
        ("replace", &[whole, _, new, ..]) | ("join", &[whole, new]) => {
            (length(whole) + 1) * length(new) / BYTES_PER_UNIT
        }
        ("indexOf" | "lastIndexOf", &[whole, part, ..]) => size(whole)? * size(part)?,
        ("split", &[whole, ..]) => length(whole),
        ("format", &[_, values]) => size(values)? * FORMAT_WORK,
        ("distinct", &[list]) => length(list) * size(list)?,
        ("sort" | "@sortByAssociatedKeys", &[.., keys]) => {
            size(keys)? * u64::from((length(keys) + 1).ilog2())
        }
        ("sets.contains" | "sets.equivalent" | "sets.intersects", &[a, b]) => size(a)? * size(b)?,
        // A negative exponent is read as up to 1,000 leading zeros.
        ("quantity" | "isQuantity", &[it]) if text(it).is_some_and(|it| it.contains('-')) => 100,
        _ => 0,
    })
}

/// Kubernetes' own functions, and those that it is safer to run here. `None` if no signature fits.
fn kubernetes<'v>(
    name: &str,
    args: &[&(dyn Val + 'v)],
) -> Result<Option<Box<dyn Val + 'v>>, ExecutionError> {
    let error = |message: &str| ExecutionError::function_error(name, message);
    let Some((&first, rest)) = args.split_first() else { return Ok(None) };
    if let Some(subject) = text(first) {
        return of_text(name, subject, rest);
    }
    if let Some(list) = first.downcast_ref::<CelList>() {
        return lists::call(name, list.inner(), rest);
    }
    let quantity = first.downcast_ref::<Quantity>();
    let version = first.downcast_ref::<Version>();
    Ok(match (name, rest) {
        ("compareTo", &[other]) => compare(first, other).map(|it| int(it as i64)),
        ("isGreaterThan", &[other]) => compare(first, other).map(|it| boolean(it.is_gt())),
        ("isLessThan", &[other]) => compare(first, other).map(|it| boolean(it.is_lt())),
        ("major", []) => version.map(|it| int(it.0.major as i64)),
        ("minor", []) => version.map(|it| int(it.0.minor as i64)),
        ("patch", []) => version.map(|it| int(it.0.patch as i64)),
        ("sign", []) => quantity.map(|it| int(it.cmp(&Quantity::from(0)) as i64)),
        ("isInteger", []) => quantity.map(|it| boolean(it.as_integer().is_some())),
        ("asApproximateFloat", []) => quantity.map(|it| boxed(CelDouble::from(it.as_float()))),
        ("asInteger", []) => {
            let whole = quantity.map(|it| it.as_integer().ok_or_else(|| error("not an integer")));
            whole.transpose()?.map(int)
        }
        ("add" | "sub", &[other]) => {
            let other = integer(other).map(Quantity::from).or(other.downcast_ref().copied());
            let Some((a, b)) = quantity.zip(other) else { return Ok(None) };
            let result = if name == "add" { a.checked_add(b) } else { a.checked_sub(b) };
            Some(boxed(result.ok_or_else(|| error("overflow"))?))
        }
        ("lists.range", []) => match integer(first) {
            Some(..0) => return Err(error("negative size")),
            count => count.map(|it| boxed(CelList::from((0..it).map(int).collect::<Vec<_>>()))),
        },
        _ => None,
    })
}

fn of_text<'v>(
    name: &str,
    subject: &str,
    rest: &[&(dyn Val + 'v)],
) -> Result<Option<Box<dyn Val + 'v>>, ExecutionError> {
    let invalid = || ExecutionError::function_error(name, format!("cannot read {subject:?}"));
    let string = |it: &str| boxed(CelString::from(it.to_owned()));
    let version = || match rest.first().and_then(|it| it.downcast_ref::<CelBool>()) {
        Some(normalize) if *normalize.inner() => Version::parse_normalized(subject),
        _ => Version::parse(subject),
    };
    let pattern = rest.first().and_then(|it| text(*it));
    Ok(Some(match (name, pattern, rest) {
        ("quantity", _, []) => boxed(Quantity::parse(subject).ok_or_else(invalid)?),
        ("isQuantity", _, []) => boolean(Quantity::parse(subject).is_some()),
        ("semver", None, [] | [_]) => boxed(version().ok_or_else(invalid)?),
        ("isSemver", None, [] | [_]) => boolean(version().is_some()),
        ("matches", Some(pattern), [_]) => boolean(!regex::find(pattern, subject, 1)?.is_empty()),
        ("find", Some(pattern), [_]) => {
            string(regex::find(pattern, subject, 1)?.pop().unwrap_or_default())
        }
        ("findAll", Some(pattern), [_] | [_, _]) => {
            let limit = rest.get(1).and_then(|it| usize::try_from(integer(*it)?).ok());
            let found = regex::find(pattern, subject, limit.unwrap_or(usize::MAX))?;
            boxed(CelList::from(found.into_iter().map(string).collect::<Vec<_>>()))
        }
        _ => return Ok(None),
    }))
}

fn compare(a: &dyn Val, b: &dyn Val) -> Option<Ordering> {
    match a.downcast_ref::<Quantity>() {
        Some(a) => Some(a.cmp(b.downcast_ref()?)),
        None => Some(a.downcast_ref::<Version>()?.compare(b.downcast_ref()?)),
    }
}

/// The bytes of a string, or the elements of a list or a map.
fn length(value: &dyn Val) -> u64 {
    match text(value) {
        Some(text) => text.len() as u64,
        None => value.as_sizer().map_or(0, |it| *it.size().inner() as u64),
    }
}

fn text<'b>(value: &'b (dyn Val + '_)) -> Option<&'b str> {
    value.downcast_ref::<CelString>().map(CelString::inner)
}

fn integer(value: &dyn Val) -> Option<i64> {
    value.downcast_ref::<CelInt>().map(|it| *it.inner())
}

fn boxed<'v>(value: impl Val + 'v) -> Box<dyn Val + 'v> {
    Box::new(value)
}

fn int<'v>(value: i64) -> Box<dyn Val + 'v> {
    boxed(CelInt::from(value))
}

fn boolean<'v>(value: bool) -> Box<dyn Val + 'v> {
    boxed(CelBool::from(value))
}
