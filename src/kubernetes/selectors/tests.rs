use std::collections::HashSet;

use serde_json::{from_value, json};

use super::*;

/// `GPU` and `SIZES` in a test's selector stand for the maps of the driver's domain.
fn evaluate_within(text: &str, work: &mut u64) -> Result<bool, String> {
    let text = text.replace("GPU", "device.attributes['gpu.example.com']");
    let text = text.replace("SIZES", "device.capacity['gpu.example.com']");
    Expression::compile(&text)?.matches(&device(), work)
}

fn evaluate(text: &str) -> Result<bool, String> {
    evaluate_within(text, &mut 100_000)
}

fn device() -> Description {
    let attributes = json!({
        "model": {"string": "a100"},
        "gpu.example.com/index": {"int": 3},
        "shared": {"bool": true},
        "firmware": {"version": "1.2.3-rc.1+b7"},
        "odd": {"ints": [1]},
        "pci.example.com/root": {"string": "r0"},
    });
    let capacity = json!({"memory": "40Gi", "power.example.com/watts": "1500m"});
    Description::new(
        "gpu.example.com",
        from_value(attributes).unwrap(),
        from_value(capacity).unwrap(),
    )
}

#[track_caller]
fn assert_refused(text: &str, cause: &str) {
    let result = evaluate(text);
    let start: String = text.chars().take(100).collect();
    assert!(result.as_ref().is_err_and(|it| it.contains(cause)), "{start}: {result:?}");
}

#[test]
fn selectors_hold_and_their_negations_do_not() {
    let selectors = [
        "device.driver == 'gpu.example.com' && !device.allowMultipleAllocations",
        "GPU.model == 'a100' && GPU['index'] + 1 > 3 && GPU.shared",
        "GPU.index < 3.5 && GPU.model != 3 && type(GPU.index) == int",
        "device.attributes['pci.example.com'].root in ['r0', 'r1']",
        "has(GPU.model) && !has(GPU.root) && 'index' in GPU && !('root' in GPU)",
        "'pci.example.com' in device.attributes && !('other' in device.attributes)",
        "size(device.attributes['other']) == 0 && !has(device.capacity['other'].memory)",
        "device.attributes['other'] == {} && device.attributes['pci.example.com'] == {'root': 'r0'}",
        "{'root': 'r0'} == device.attributes['pci.example.com'] && GPU != {}",
        "GPU.?absent.orValue(7) == 7 && GPU[?'index'].orValue(7) == 3 && GPU.?model.hasValue()",
        "GPU.?index.orValue(GPU.absent) == 3 && GPU.?absent.or(GPU.?index).value() == 3",
        "GPU.?index.optMap(i, i * 2) == optional.of(6) && [?GPU.?absent, 1] == [1]",
        "(GPU.absent || true) && (true || GPU.absent) && !(GPU.absent && false)",
        "cel.bind(g, GPU, cel.bind(n, g.index, g.shared && n == 3))",
        "cel.bind(device, 1, device == 1) && (GPU.shared ? 1 : GPU.absent) == 1",
        "GPU.exists(name, name == 'model') && device.attributes.all(d, d.endsWith('.com'))",
        "['absent', 'shared'].exists(name, GPU[name]) && [1, 2].exists_one(i, i > 1)",
        "[1, 2, 3].filter(i, i > 1).map(i, [i].map(j, i * j)) == [[4], [9]]",
        "SIZES.all(name, size, name == 'memory' && size.sign() == 1)",
        "{'a': 1}.transformMap(k, v, v + 1) == {'a': 2} && [5].transformList(i, v, i + v) == [5]",
        r"GPU.model.matches('^a\\d+$') && !matches(GPU.model, '^1') && 'A'.matches('(?i)a')",
        "'a1b22'.find('[0-9]+') == '1' && 'a'.find('b') == ''",
        "'a1b22'.findAll('[0-9]+') == ['1', '22'] && 'a1b22'.findAll('[0-9]', 1) == ['1']",
        "GPU.model.upperAscii().replace('A', 'H').substring(0, 2) == 'H1'",
        "'a-b'.split('-').join('+') == 'a+b' && 'abc'.indexOf('c') == 2",
        "'%s/%d'.format([GPU.model, GPU.index]) == 'a100/3' && int('3') == GPU.index",
        "sets.contains([1, 2], [2]) && lists.range(3).reverse() == [2, 1, 0]",
        "[2, 1, 2].distinct().sort() == [1, 2] && [1, 2].sortBy(i, -i) == [2, 1]",
        "[1, 2, 2].isSorted() && ![2, 1].isSorted() && [1, 2].sum() == 3 && [].sum() == 0",
        "[2, 1, 3].min() == 1 && ['a', 'b'].max() == 'b' && [0.5, 1.0].sum() == 1.5",
        "[7, 8, 7].indexOf(7) == 0 && [7, 8, 7].lastIndexOf(7) == 2 && [7].indexOf(8) == -1",
        "cidr('10.0.0.0/8').containsIP(ip('10.1.2.3'))",
        "SIZES.memory == quantity('40960Mi') && SIZES.memory.compareTo(quantity('1Ti')) == -1",
        "SIZES.memory.isGreaterThan(quantity('40G')) && !SIZES.memory.isLessThan(SIZES.memory)",
        "device.capacity['power.example.com'].watts.asApproximateFloat() == 1.5",
        "quantity('1k').add(5).sub(quantity('2e3')).asInteger() == -995",
        "quantity('-1m').sign() == -1 && !quantity('1m').isInteger() && quantity('1Ki').isInteger()",
        "isQuantity('1.5Gi') && !isQuantity('1GB') && quantity('0.1n') == quantity('1n')",
        "GPU.firmware == semver('1.2.3-rc.1') && GPU.firmware.isLessThan(semver('1.2.3'))",
        "GPU.firmware.major() == 1 && GPU.firmware.minor() == 2 && GPU.firmware.patch() == 3",
        "semver('1.10.0').isGreaterThan(semver('1.9.0')) && GPU.firmware.compareTo(GPU.firmware) == 0",
        "!isSemver('v1.2') && isSemver('v1.2', true) && semver('v01.2', true) == semver('1.2.0')",
    ];
    let is_wrong =
        |text: &&str| (evaluate(text), evaluate(&format!("!({text})"))) != (Ok(true), Ok(false));
    let wrong: Vec<_> =
        selectors.into_iter().filter(is_wrong).map(|it| (it, evaluate(it))).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_failed_evaluation_names_its_cause() {
    for (text, cause) in [
        ("GPU.absent == 1", "no such key: absent"),
        ("device.attributes['other'].model == 'a100'", "no such key: model"),
        ("GPU.absent || false", "no such key: absent"),
        ("GPU.odd == 1", "odd: the value cannot be read"),
        ("GPU.index", "of type int, not bool"),
        ("quantity('1GB').sign() == 1", "quantity: cannot read \"1GB\""),
        ("semver('1.2').major() == 1", "semver: cannot read"),
        ("quantity('1m').asInteger() == 0", "not an integer"),
        ("GPU.firmware.isLessThan(SIZES.memory)", "no matching overload for 'isLessThan'"),
        ("GPU.firmware == '1.2.3'", "no matching overload for '=='"),
        ("GPU.model.matches('(')", "regular expression"),
        ("GPU.model.matches('((a{999}){999}){999}')", "size limit"),
        ("[].min() == 0", "the list is empty"),
        ("GPU.index / 0 == 1", "by zero"),
    ] {
        assert_refused(text, cause);
    }
    let cause = evaluate(&format!("GPU.{} == 1", "a".repeat(5000))).unwrap_err();
    assert!(cause.len() < 300, "{cause}");
}

#[test]
fn what_cannot_be_evaluated_is_refused_when_compiled() {
    for (text, cause) in [
        ("true || url('https://a').port() == 1", "function port is not implemented"),
        ("true || duration('1s') == 1", "function duration is not implemented"),
        ("true || Thing{a: 1} == 1", "type Thing is not implemented"),
        ("device.driver ==", "at 1:"),
        (&" ".repeat(LENGTH_MAX + 1), "longer than"),
        (&format!("{}1{}", "(".repeat(5000), ")".repeat(5000)), "operations deep"),
        (&format!("{}1", "1+".repeat(300)), "operations deep"),
        (&format!("a{}", ".a".repeat(300)), "operations deep"),
    ] {
        let result = Expression::compile(text);
        assert!(result.as_ref().is_err_and(|it| it.contains(cause)), "{cause}: {result:?}");
    }
}

#[test]
fn no_selector_outgrows_its_work() {
    let doubled = |seed: &str| {
        format!(
            "cel.bind(a, {seed}, {}a == a{}",
            "cel.bind(a, a + a + a + a, ".repeat(25),
            ")".repeat(26)
        )
    };
    let long = format!("'{}'", "a".repeat(3000));
    for text in [
        doubled("'ab'"),
        doubled("b'ab'"),
        doubled("[1]"),
        format!("[1]{} == []", ".map(a, [a, a, a, a])".repeat(30)),
        format!("[1]{} == []", ".map(a, {1: a, 2: a, 3: a})".repeat(30)),
        format!("[1]{} == []", ".map(a, [[[[[[[[a]]]]]]]])".repeat(30)),
        format!("{}true{}", "[1, 2, 3, 4, 5, 6, 7, 8].all(a, ".repeat(20), ")".repeat(20)),
        format!("{}true{}", "GPU.all(a, ".repeat(20), ")".repeat(20)),
        format!("{long}.replace('', {long}) == ''"),
        format!("lists.range(999).map(i, '').join({long}) == ''"),
        format!("{long}.findAll('a.*b|a') == []"),
        format!("{long}.matches('(a?){{900}}b')"),
        format!("lists.range(999).all(i, {long} != '')"),
        "lists.range(9223372036854775807) == [] || true".to_owned(),
        "lists.range(999).distinct() == []".to_owned(),
        "sets.intersects(lists.range(999), lists.range(999))".to_owned(),
        "'%s'.format([lists.range(999).map(i, device)]) == ''".to_owned(),
    ] {
        assert_refused(&text, "too much work");
    }
}

#[test]
fn trees_of_any_allowed_depth_fit_a_small_stack() {
    let check = || {
        for links in (1..INLINE_DEPTH_MAX).chain([240]) {
            assert_eq!(evaluate(&format!("true{}", " == true".repeat(links))), Ok(true));
            assert_eq!(evaluate(&format!("0{} > 0", " + 1".repeat(links))), Ok(true));
            assert_eq!(evaluate(&format!("''{} == ''", ".trim()".repeat(links))), Ok(true));
            assert_eq!(evaluate(&format!("[1]{} == [1]", ".map(a, a)".repeat(links))), Ok(true));
        }
    };
    thread::Builder::new().stack_size(1 << 20).spawn(check).unwrap().join().unwrap();
}

#[test]
fn work_is_lowered_by_what_was_spent() {
    let text = "GPU.model == 'a100' && SIZES.memory.isGreaterThan(quantity('1Gi'))";
    let mut work = u64::MAX;
    assert_eq!(evaluate_within(text, &mut work), Ok(true));
    let spent = u64::MAX - work;
    assert!((5..=50).contains(&spent), "{spent}");
    for (mut work, is_enough) in [(spent, true), (spent - 1, false), (0, false)] {
        assert_eq!(evaluate_within(text, &mut work).is_ok(), is_enough);
        assert_eq!(work, 0);
    }
    let mut work = 3 * WORK_MAX;
    assert!(evaluate_within("lists.range(2000000) == []", &mut work).is_err());
    assert_eq!(work, 2 * WORK_MAX);
}

#[test]
fn attributes_are_found_by_their_qualified_names() {
    for (name, expected) in [
        ("gpu.example.com/model", Some(Attribute::String("a100".to_owned()))),
        ("gpu.example.com/index", Some(Attribute::Int(3))),
        ("gpu.example.com/firmware", Some(Attribute::Version("1.2.3-rc.1+b7".to_owned()))),
        ("gpu.example.com/odd", Some(Attribute::Unknown)),
        ("pci.example.com/model", None),
        ("model", None),
    ] {
        assert_eq!(device().attribute(name), expected, "{name}");
    }
    for odd in [json!(null), json!([1]), json!({}), json!({"int": "1"})] {
        assert_eq!(from_value::<Attribute>(odd).unwrap(), Attribute::Unknown);
    }
}

#[test]
fn descriptions_are_equal_by_content() {
    let with = |name: &str, size: &str| {
        Description::new("d", [].into(), [(name.to_owned(), size.to_owned())].into())
    };
    let all =
        HashSet::from([with("a", "1Ki"), with("d/a", "1024"), with("a", "1k"), with("e/a", "1k")]);
    assert_eq!(all.len(), 3);
}
