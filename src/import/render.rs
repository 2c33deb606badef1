//! Writes a draft as commented TOML.

use serde::Serialize;
use toml::ser::ValueSerializer;

use super::draft::{Draft, Partition, Queue, Remark, Terms, is_default};
use crate::spec::wording::printable;

const COMMENT_WIDTH: usize = 100;

pub fn render(draft: &Draft, sources: &[&str]) -> String {
    let mut page = Page::default();
    page.comment(&format!("Imported from {}.", sources.join(", ")));
    page.remarks(&draft.remarks);
    if !draft.scheduler_names.is_empty() {
        page.heading("[kubernetes]", &[]);
        page.key("scheduler_names", &draft.scheduler_names);
    }
    for (name, resource) in &draft.resources {
        page.heading(&format!("[resources.{}]", key_of(name)), &[]);
        page.key("kind", &resource.kind);
        page.key("min", &resource.min);
        page.key("max", &resource.max);
        page.key("step", &resource.step);
    }
    for (name, amounts) in &draft.profiles {
        page.heading(&format!("[profiles.{}]", key_of(name)), &[]);
        amounts.iter().for_each(|(resource, amount)| page.line(&key_of(resource), amount));
    }
    draft.partitions.iter().for_each(|partition| page.partition(partition));
    draft.queues.iter().for_each(|queue| page.queue(queue));
    page.0
}

#[derive(Default)]
struct Page(String);

impl Page {
    fn partition(&mut self, partition: &Partition) {
        self.heading("[[partition]]", &partition.remarks);
        self.line("name", &partition.name);
        self.key("node_policy", &partition.node_policy);
        self.key("preemption_delay", &partition.preemption_delay);
        partition.delay.iter().for_each(|delay| self.line("delay", delay));
        self.list("placement", &partition.placement);
    }

    fn queue(&mut self, queue: &Queue) {
        let Terms { guaranteed, max, weight, priority, order, max_apps, limits, .. } = &queue.terms;
        let Terms { submit, admin, preempt_lower_priority, min_runtime, fence, .. } = &queue.terms;
        self.heading("[[queue]]", &queue.remarks);
        self.line("name", &queue.name);
        self.key("partition", &queue.partition);
        self.key("guaranteed", guaranteed);
        self.key("max", max);
        self.key("weight", weight);
        self.key("priority", priority);
        self.key("order", order);
        self.key("max_apps", max_apps);
        self.list("limits", limits);
        self.key("submit", submit);
        self.key("admin", admin);
        self.key("preempt_lower_priority", preempt_lower_priority);
        self.key("min_runtime", min_runtime);
        self.key("fence", fence);
        self.key("template", &queue.template);
    }

    fn heading(&mut self, heading: &str, remarks: &[Remark]) {
        self.0.push('\n');
        self.remarks(remarks);
        self.0 += &format!("{heading}\n");
    }

    fn remarks(&mut self, remarks: &[Remark]) {
        for remark in remarks {
            self.comment(&match remark {
                Remark::Note(text) => format!("Note: {text}"),
                Remark::Loss(text) => format!("LOST: {text}"),
            });
        }
    }

    /// A line break in the source's text would otherwise start a key of its own.
    fn comment(&mut self, text: &str) {
        let options = textwrap::Options::new(COMMENT_WIDTH).break_words(false);
        let options = options.initial_indent("# ").subsequent_indent("#   ");
        self.0 += &format!("{}\n", textwrap::fill(&printable(text), options));
    }

    fn key<T: Serialize + Default + PartialEq>(&mut self, key: &str, value: &T) {
        if !is_default(value) {
            self.line(key, value);
        }
    }

    fn list(&mut self, key: &str, items: &[impl Serialize]) {
        match items {
            [] => {}
            [_] => self.line(key, &items),
            _ => {
                let lines = items.iter().map(|item| format!("  {},\n", inline(item)));
                self.0 += &format!("{key} = [\n{}]\n", lines.collect::<String>());
            }
        }
    }

    fn line(&mut self, key: &str, value: &impl Serialize) {
        self.0 += &format!("{key} = {}\n", inline(value));
    }
}

fn inline(value: &impl Serialize) -> String {
    let mut text = String::new();
    value.serialize(ValueSerializer::new(&mut text)).expect("a draft holds only TOML's types");
    text
}

fn key_of(name: &str) -> String {
    let is_bare = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    if !name.is_empty() && name.chars().all(is_bare) { name.into() } else { inline(&name) }
}
