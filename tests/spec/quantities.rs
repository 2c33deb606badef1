use allotter::spec::{Amounts, Catalog, FieldError, Kind, TaskSpec};
use allotter_actors::model::ResourceId;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{assert_says, catalog, grant};

const DECLARED: &str = "resources = { seat.kind = 'count', disk.kind = 'bytes' }";

/// `value` is in TOML.
fn request(resource: &str, value: &str) -> Result<i64, FieldError> {
    let granted = grant(&catalog(DECLARED), &format!("resources.{resource} = {value}"))?;
    Ok(granted.get(resource).copied().unwrap_or(0))
}

#[test]
fn every_notation_is_read_exactly() {
    for (resource, value, wanted) in [
        ("cpu", "2", 2000),
        ("cpu", "'500m'", 500),
        ("cpu", "0.1", 100),
        ("cpu", "1.1", 1100),
        ("cpu", "4.35", 4350),
        ("cpu", "'.5'", 500),
        ("cpu", "'+5.'", 5000),
        ("cpu", "1e3", 1_000_000),
        ("cpu", "'1E3'", 1_000_000),
        ("cpu", "'25e-2'", 250),
        ("cpu", "'250000u'", 250),
        ("cpu", "'-0'", 0),
        ("cpu", "'0e99999999999999999999'", 0),
        ("cpu", "1_000.000_000_000_000_000_001", 1_000_001),
        ("memory", "'1.5Gi'", 1_610_612_736),
        ("memory", "'4096M'", 4_096_000_000),
        ("memory", "'4 GB'", 4_000_000_000),
        ("memory", "'4GiB'", 4 << 30),
        ("memory", "'1048576 B'", 1 << 20),
        ("memory", "'1E'", 1_000_000_000_000_000_000),
        ("memory", "'7.5Ei'", 15 << 59),
        ("memory", "9007199254740993.0", 9_007_199_254_740_993),
        ("memory", "0", 0),
        ("disk", "4096", 4096),
        ("gpu", "0.07", 70),
        ("gpu", "'2000m'", 2000),
        ("seat", "'1.5k'", 1500),
        ("seat", "2.0", 2),
        ("seat", "9223372036854775807", i64::MAX),
    ] {
        assert_eq!(request(resource, value), Ok(wanted), "{resource} = {value}");
    }
}

#[test]
fn requests_round_up_and_capacities_down() {
    let catalog = Catalog::default();
    for (text, down, up) in [("1.0005", 1000, 1001), ("1n", 0, 1), ("1e-99999999999", 0, 1)] {
        assert_eq!(request("cpu", &format!("'{text}'")), Ok(up));
        let capacity = catalog.capacity(&Amounts::from_iter([("cpu", text)])).unwrap();
        assert_eq!(capacity[ResourceId::CPU], down);
    }
    assert_eq!(request("memory", "'0.1Gi'"), Ok(107_374_183));
    assert_eq!(request("cpu", "1e-400"), Ok(1));
}

#[test]
fn each_bad_quantity_names_its_field_and_has_a_hint() {
    for (resource, value, wanted) in [
        ("cpu", "-1", "negative"),
        ("cpu", "'-1m'", "negative"),
        ("cpu", "'1E'", "too large"),
        ("cpu", "9223372036854775807", "too large"),
        ("cpu", "'1e99999999999999999999'", "too large"),
        ("cpu", "1e400", "too large"),
        ("cpu", "nan", "not a quantity"),
        ("cpu", "inf", "not a quantity"),
        ("cpu", "''", "not a quantity"),
        ("cpu", "'1.2.3'", "not a quantity"),
        ("cpu", "'1 m'", "not a quantity"),
        ("cpu", "'1B'", "not a quantity"),
        ("cpu", "'1e'", "not a quantity"),
        ("cpu", "'50%'", "percentages"),
        ("memory", "'9Ei'", "too large"),
        ("memory", "'8Ei'", "too large"),
        ("memory", "'9223372036854775807.5'", "too large"),
        ("memory", "'4gb'", "\"4Gi\" (powers of 1024) or \"4G\""),
        ("memory", "'4096KB'", "\"4096Ki\" (powers of 1024) or \"4096k\""),
        ("memory", "'4  GB'", "not a quantity"),
        ("memory", "'Gi'", "not a quantity"),
        ("memory", "'500m'", "did you mean \"500Mi\""),
        ("memory", "4096", "did you mean \"4096Mi\""),
        ("memory", "1048575.5", "under 1Mi"),
        ("gpu", "1.5", "write 1 or 2"),
        ("seat", "0.5", "not a whole number"),
        ("seat", "9223372036854775808", "too large"),
        ("slots", "2", "one slot"),
        ("memroy", "1", "did you mean `memory`"),
        ("mem", "1", "did you mean `memory`"),
    ] {
        let error = request(resource, value).expect_err(value);
        assert_eq!(error.path, format!("resources.{resource}"));
        assert!(error.help.is_some(), "{error}");
        assert_says(error, wanted);
    }
}

#[test]
fn an_endless_quantity_gets_a_short_refusal() {
    let error = request("cpu", &format!("'{}'", "1".repeat(100_000))).unwrap_err().to_string();
    assert_says(&error, "at most 64 characters");
    assert!(error.len() < 300);
}

#[test]
fn json_numbers_have_no_float_error() {
    let catalog = Catalog::default();
    for milli in 1..20_000 {
        let json = format!(r#"{{"resources": {{"cpu": {}.{:03}}}}}"#, milli / 1000, milli % 1000);
        let task: TaskSpec = serde_json::from_str(&json).unwrap();
        assert_eq!(task.resolve(&catalog).unwrap().resources[ResourceId::CPU], milli, "{json}");
    }
}

#[test]
fn json_that_could_be_misread_is_refused() {
    let refusal = |json| serde_json::from_str::<Amounts>(json).unwrap_err();
    assert_says(refusal(r#"{"cpu": 1, "cpu": 2}"#), "given twice");
    assert_says(refusal(r#"{"memory": 9007199254740993.0}"#), "put it in quotes");
}

#[test]
fn random_quantities_agree_with_wide_arithmetic() {
    let (catalog, mut random) = (catalog(DECLARED), ChaCha8Rng::seed_from_u64(1));
    let disk = catalog.id("disk").unwrap();
    let units: [(&str, u128); 5] =
        [("", 1), ("k", 1000), ("Mi", 1 << 20), ("P", 10_u128.pow(15)), ("Ei", 1 << 60)];
    for _ in 0..5000 {
        let digits = u128::from(random.random::<u64>() >> random.random_range(0..64));
        let places = random.random_range(1..25);
        let (suffix, unit) = units[random.random_range(0..units.len())];
        let one = 10_u128.pow(places as u32);
        let text = format!("{}.{:0places$}{suffix}", digits / one, digits % one);
        let granted = catalog.grant(None, &Amounts::from_iter([("disk", text.as_str())]), &[]);
        let wanted = i64::try_from((digits * unit).div_ceil(one)).ok();
        assert_eq!(granted.ok().map(|resources| resources[disk]), wanted, "{text}");
    }
}

#[test]
fn amounts_are_shown_as_people_write_them() {
    for (kind, amount, wanted) in [
        (Kind::Cpu, 0, "0"),
        (Kind::Cpu, 500, "500m"),
        (Kind::Cpu, 10_500, "10.5"),
        (Kind::Cpu, 100_000, "100"),
        (Kind::Device, 250, "0.25"),
        (Kind::Bytes, 1000, "1000"),
        (Kind::Bytes, 3 << 29, "1.5Gi"),
        (Kind::Bytes, 4_096_000_000, "4096M"),
        (Kind::Bytes, 16_700_000_123, "15.55Gi"),
        (Kind::Bytes, -(1 << 30), "-1Gi"),
        (Kind::Count, 7, "7"),
    ] {
        assert_eq!(kind.show(amount), wanted);
    }
    assert_eq!(Kind::Bytes.show_exactly((8 << 30) + 1), "8589934593");
}
