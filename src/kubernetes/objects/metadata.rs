//! The labels and annotations by which a pod names its app, queue, user and gang.

use allotter_actors::model::Labels;

/// A binding records the queue here.
pub const QUEUE_ANNOTATION: &str = "allotter.dev/queue";

pub const DELAY_ANNOTATION: &str = "allotter.dev/delay";

const VOLCANO_PREEMPTABLE: &str = "volcano.sh/preemptable";

/// The first prefix takes precedence.
const PREFIXES: [&str; 2] = ["allotter.dev/", "yunikorn.apache.org/"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SchedulingMetadata {
    pub app: Option<String>,
    pub queue: Option<String>,
    /// The `user.info` JSON. It is believed only if admission has checked it.
    pub user: Option<String>,
    pub allow_preemption: Option<bool>,
    pub task_group: Option<String>,
    /// The text of [`DELAY_ANNOTATION`].
    pub delay: Option<String>,
}

impl SchedulingMetadata {
    pub fn read(labels: &Labels, annotations: &Labels, is_bound: bool) -> Self {
        let label = |key: &str| labels.get(key).filter(|value| !value.is_empty());
        let either = |name| {
            PREFIXES.iter().find_map(|prefix| {
                under(labels, prefix, name).or_else(|| under(annotations, prefix, name))
            })
        };
        let recorded = annotations.get(QUEUE_ANNOTATION).filter(|_| is_bound);
        let app = either("app-id").or(label("applicationId")).or(label("spark-app-selector"));
        let of_volcano = annotations.get(VOLCANO_PREEMPTABLE).or(labels.get(VOLCANO_PREEMPTABLE));
        Self {
            app: app.cloned(),
            queue: recorded.or(either("queue")).or(label("queue")).cloned(),
            user: annotation(annotations, "user.info").cloned(),
            allow_preemption: allows_preemption(annotations).or(of_volcano.map(|it| it == "true")),
            task_group: annotation(annotations, "task-group-name").cloned(),
            delay: annotations.get(DELAY_ANNOTATION).filter(|it| !it.is_empty()).cloned(),
        }
    }
}

pub fn annotation<'a>(annotations: &'a Labels, name: &str) -> Option<&'a String> {
    PREFIXES.iter().find_map(|prefix| under(annotations, prefix, name))
}

pub fn allows_preemption(annotations: &Labels) -> Option<bool> {
    annotation(annotations, "allow-preemption")?.parse().ok()
}

fn under<'a>(map: &'a Labels, prefix: &str, name: &str) -> Option<&'a String> {
    let is_it = |key: &str| key.strip_prefix(prefix) == Some(name);
    map.iter().find(|(key, value)| is_it(key) && !value.is_empty()).map(|(_, value)| value)
}
