//! Feeds every reader of users' text with mutants of good input. None may panic, and no error may
//! contain a terminal escape. `FUZZ_CASES` and `FUZZ_SEED` give a longer or another run, and each
//! test is also a target for `cargo bolero`, which adds coverage feedback.

mod mutant;

use std::fs;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use allotter_actors::model::Identity;
use bolero::TypeGenerator;
use bolero::generator::bolero_generator::driver::{ByteSliceDriver, Options};
use miette::{GraphicalReportHandler, GraphicalTheme, Result};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tempfile::NamedTempFile;

use self::mutant::Mutant;
use crate::simulate::read_scenario;
use crate::simulate::trace::{self, Gangs, Replay, alibaba, bitbrains, swim};
use crate::spec::{Amounts, Catalog, Document, Settings, Submission, differences};

const CASES_DEFAULT: u64 = 1500;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

/// Defines a fuzz target. It is a macro because bolero names a target after the function in which
/// `check!` stands.
macro_rules! fuzz {
    ($samples:expr, $read:expr $(,)?) => {{
        let target = AssertUnwindSafe(Target::new($samples, $read));
        // Under `cargo test` this replays what a fuzzer has saved. bolero's own random cases are
        // off, since they differ from run to run.
        bolero::check!().with_iterations(0).with_type::<Mutant>().for_each(|mutant| {
            target.accepts(mutant);
        });
        target.run_seeded_cases();
    }};
}

struct Target<F> {
    samples: Vec<Vec<u8>>,
    /// The reader under test. It gets the path of a file that holds the mutant.
    read: F,
}

impl<F: Fn(&Path) -> Result<()>> Target<F> {
    fn new(samples: &[impl AsRef<[u8]>], read: F) -> Self {
        Self { samples: samples.iter().map(|sample| sample.as_ref().to_vec()).collect(), read }
    }

    /// Panics if the reader does, or if its error has a control character.
    fn accepts(&self, mutant: &Mutant) -> bool {
        let file = file_with(&mutant.text(&self.samples));
        let Err(error) = (self.read)(file.path()) else { return true };
        let plain = GraphicalReportHandler::new_themed(GraphicalTheme::unicode_nocolor());
        let mut shown = String::new();
        plain.render_report(&mut shown, error.as_ref()).unwrap();
        assert!(!shown.contains(['\u{1b}', '\u{202e}', '\0', '\r']), "{shown:?}");
        false
    }

    fn run_seeded_cases(&self) {
        let (first, cases) = (setting("FUZZ_SEED", 0), setting("FUZZ_CASES", CASES_DEFAULT));
        let mut accepted = 0;
        for seed in first..first + cases {
            let mut bytes = [0_u8; 256];
            ChaCha8Rng::seed_from_u64(seed).fill(&mut bytes);
            let mut driver = ByteSliceDriver::new(&bytes, &Options::default());
            let mutant = Mutant::generate(&mut driver).expect("any bytes make a mutant");
            let Ok(is_accepted) = catch_unwind(AssertUnwindSafe(|| self.accepts(&mutant))) else {
                panic!(
                    "FUZZ_SEED={seed}: {:?}",
                    String::from_utf8_lossy(&mutant.text(&self.samples))
                );
            };
            accepted += u64::from(is_accepted);
        }
        let has_both_outcomes = (1..cases).contains(&accepted);
        assert!(has_both_outcomes || cases < CASES_DEFAULT, "{accepted} of {cases} were accepted");
    }
}

fn file_with(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

fn files(pattern: &str) -> Vec<Vec<u8>> {
    let root = glob::Pattern::escape(env!("CARGO_MANIFEST_DIR"));
    let paths = glob::glob(&format!("{root}/{pattern}")).unwrap();
    paths.map(|path| fs::read(path.unwrap()).unwrap()).collect()
}

#[test]
fn quantities() {
    let catalog = Catalog::default();
    fuzz!(&["2", "0.5", "500m", "1.5Gi", "12e3", "+1E-3", "4k", "8Ei", "100n", "25%"], |path| {
        let text = String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned();
        let mut outcomes = Vec::new();
        for id in catalog.ids() {
            let amounts = |text: String| {
                let mut amounts = Amounts::default();
                amounts.insert(&**catalog.name(id), text);
                amounts
            };
            if let Ok(read) = catalog.capacity(&amounts(text.clone())) {
                let shown = catalog.kind(id).show_exactly(read[id]);
                assert_eq!(catalog.capacity(&amounts(shown)).unwrap()[id], read[id]);
            }
            outcomes.push(catalog.grant(None, &amounts(text.clone()), &[]).map(drop));
        }
        Ok(outcomes.into_iter().reduce(Result::or).unwrap()?)
    });
}

#[test]
fn configurations() {
    let mut samples = files("config/*.toml");
    // So that the keys that are only shown in comments are read too.
    let keys = include_str!("../../config/default.toml").lines().filter_map(|line| {
        let line = line.trim_start_matches("# ");
        let is_key = line.split_once(" = ").is_some_and(|(key, _)| !key.contains(' '));
        (is_key || line.starts_with('[')).then(|| format!("{line}\n"))
    });
    samples.push(keys.collect::<String>().into());
    fuzz!(&samples, |path| {
        let settings = Settings::load(path)?;
        drop((differences(&Settings::default(), &settings), settings.warnings()));
        assert!(differences(&settings, &settings).is_empty());
        Ok(())
    });
}

fn import(path: &Path) -> Result<()> {
    crate::import::import(&[path.into()]).map(drop)
}

#[test]
fn yunikorn_queues() {
    let bare = r#"partitions:
- placementrules:
  - {name: user, create: true, parent: {name: fixed, value: a}, filter: {type: deny, users: [x]}}
  - {name: tag, value: namespace, parent: {name: user}, filter: {groups: ["^(g|h)$"]}}
  queues:
  - name: a
    parent: true
    submitacl: ann,bob ml
    childtemplate: {resources: {max: &max {vcore: 500m, memory: 4Gi}}}
    properties: {preemption.delay: 1m, priority.offset: "5"}
    limits: [{groups: ["*"], maxresources: *max, maxapplications: 2}]
"#;
    let config_map = format!("kind: ConfigMap\ndata:\n  queues.yaml: {bare:?}\n");
    fuzz!(&[bare, &config_map], import);
}

#[test]
fn yarn_files() {
    let capacity = "<configuration>\n\
        <property><name>yarn.scheduler.capacity.root.queues</name><value>a</value></property>\n\
        <property><name>yarn.scheduler.capacity.root.a.capacity</name><value>100</value></property>\n\
        </configuration>\n";
    let fair = "<allocations>\n<queue name=\"a\">\n<weight>2.0</weight>\n\
        <maxResources>10000 mb, 10 vcores</maxResources>\n\
        <aclSubmitApps>ann ml</aclSubmitApps>\n</queue>\n</allocations>\n";
    fuzz!(&[capacity, fair, r#"{"small": {"memory-mb": 1024, "vcores": 1}}"#], import);
}

#[test]
fn scenarios() {
    fuzz!(&files("tests/scenarios/*/*.toml"), |path| {
        read_scenario(&Document::read(path)?).map(drop)
    });
}

#[test]
fn submissions() {
    let sample = r#"[[node]]
name = "n"
count = 2
resources = { cpu = 32, memory = "128Gi", gpu = 8 }
labels = { rack = "r1", generation = 4 }
[[app]]
name = "train"
queue = "root.ml"
priority = 1
gang = true
time_limit = "1h 30m"
delay = { policy = "time", node = "3s", rack = "3s" }
[[app.tasks]]
count = 4
min = 2
resources = { gpu = 0.5, memory = "1.5Gi" }
command = ["python", "train.py"]
env = { SEED = "1" }
umask = "022"
require = { zone = ["x", "y"] }
delay_or = [{ require = { zone = "x" }, wait = "5s" }, {}]
avoid = { tag = "db", per = "zone" }
at_most = { count = 1, per = "node" }
"#;
    let owner = Arc::new(Identity { user: "ann".into(), groups: Vec::new() });
    fuzz!(&[sample], |path| {
        let (file, catalog) = (Submission::load(path)?, Catalog::default());
        let nodes = file.nodes.iter().map(|node| node.resolve(&catalog).map(drop));
        let apps = file.apps.iter().map(|app| app.resolve(&catalog, owner.clone()).map(drop));
        nodes.chain(apps).collect::<Result<(), _>>().map_err(|error| file.blame(&error))
    });
}

fn replay(trace: &Path, nodes: Option<&Path>) -> Result<()> {
    let read = |replay| {
        trace::read_for_each(trace, nodes, vec![Settings::default()], replay, Gangs::Merged)
            .map(drop)
    };
    read(Replay::Timed).and(read(Replay::Fill))
}

#[test]
fn standard_workload_logs() {
    let log = "; MaxProcs: 128\n; MaxNodes: 16\n\
        1 0 5 100 4 -1 -1 4 200 -1 1 7 2 -1 1 -1 -1 -1\n\
        2 30 0 60.5 8 -1 -1 -1 50 -1 0 8 2 -1 2 -1 -1 -1\n";
    fuzz!(&[log], |path| replay(path, None));
}

const ALIBABA_NODES: &str =
    "sn,cpu_milli,memory_mib,gpu,model\na,64000,262144,2,P100\nb,8000,1024,0,\n";

#[test]
fn alibaba_nodes() {
    fuzz!(&[ALIBABA_NODES], |path| alibaba::read_nodes(path).map(drop));
}

#[test]
fn alibaba_pods() {
    let pods = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,creation_time,deletion_time,scheduled_time\n\
        a,12000,16384,1,460,P100|T4,LS,0,900,10\nb,6000,12288,2,1000,,BE,40,50,\n";
    let nodes = file_with(ALIBABA_NODES.as_bytes());
    fuzz!(&[pods], |path| replay(path, Some(nodes.path())));
}

#[test]
fn swim_workloads() {
    let jobs = "job0\t49\t49\t7407\t23395\t6274\njob1\t101\t52\t7368\t17005\t4329\n";
    fuzz!(&[jobs], |path| {
        drop(swim::Jobs::read(path, 4)?.plan(allotter_actors::policy::delay::DEFAULT.clone(), 2.0));
        Ok(())
    });
}

#[test]
fn bitbrains_machines() {
    let machine = "Timestamp [ms];\tCPU cores;\tCPU capacity provisioned [MHZ];\tCPU usage [MHZ];\t\
        Memory capacity provisioned [KB];\tMemory usage [KB];\tDisk read throughput [KB/s]\n\
        1375308176;\t2;\t5851.9;\t747.1;\t1.6E7;\t1308620.0;\t0.0\n\
        1375308476;\t0;\t0.0;\t0.0;\t0.0;\t0.0;\t11.5\n";
    fuzz!(&[machine], |path| bitbrains::Trace::read(path).map(drop));
}
