//! What names may look like. They appear in URLs, logs and terminals, so the alphabets are small.

use std::sync::Arc;

use allotter_actors::model::{Identity, QueuePath};

use super::wording::{quoted, steers};
use super::{FieldError, Within};

/// A name may be as long as a DNS name, so that any host or Kubernetes object fits.
pub const NAME_LENGTH_MAX: usize = 253;
/// The limit for names that an operator makes up: partitions, resources, profiles, each part of a
/// queue.
pub const SHORT_NAME_LENGTH_MAX: usize = 128;
/// A Kubernetes label: a DNS name, a slash and 63 characters.
pub const LABEL_LENGTH_MAX: usize = 317;
/// Levels below `root`.
pub const QUEUE_DEPTH_MAX: usize = 32;
const TITLE_LENGTH_MAX: usize = 256;
pub const GROUPS_PER_USER_MAX: usize = 1024;

/// ASCII letters, digits and `_`, and after the first character some punctuation.
#[derive(Debug)]
pub struct Rule {
    what: &'static str,
    punctuation: &'static str,
    length_max: usize,
}

pub const APP: Rule = Rule::new("an app's name", "-.:@+", NAME_LENGTH_MAX);
pub const SUBMISSION_KEY: Rule = Rule::new("a key", "-.:@+", SHORT_NAME_LENGTH_MAX);
pub const NODE: Rule = Rule::new("a node's name", "-.:@+", NAME_LENGTH_MAX);
pub const USER: Rule = Rule::new("a user's or group's name", "-.:@+$", NAME_LENGTH_MAX);
pub const LABEL: Rule = Rule::new("a label", "-.:@+/", LABEL_LENGTH_MAX);
pub const TAG: Rule = Rule::new("a tag's name", "-.:@+/", LABEL_LENGTH_MAX);
pub const ANNOTATION: Rule = Rule { what: "an annotation's name", ..TAG };
/// A placement rule may make a queue's name of it.
pub const TAG_VALUE: Rule = Rule::new("a tag's value", "-.:@", SHORT_NAME_LENGTH_MAX);
pub const PARTITION: Rule = Rule::new("a partition's name", "-.", SHORT_NAME_LENGTH_MAX);
pub const PROFILE: Rule = Rule::new("a profile's name", "-.", SHORT_NAME_LENGTH_MAX);
pub const RESOURCE: Rule = Rule::new("a resource's name", "-./", SHORT_NAME_LENGTH_MAX);
const QUEUE_PART: Rule = Rule::new("each part of a queue's name", "-:@", SHORT_NAME_LENGTH_MAX);

impl Rule {
    const fn new(what: &'static str, punctuation: &'static str, length_max: usize) -> Self {
        Self { what, punctuation, length_max }
    }

    fn allows(&self, at: usize, c: char) -> bool {
        c.is_ascii_alphanumeric() || c == '_' || at > 0 && self.punctuation.contains(c)
    }

    /// Another system's name, with each byte that is not allowed written as `_` and two hex digits.
    pub fn escape(&self, name: &str) -> String {
        let escape = |(at, byte): (usize, u8)| match char::from(byte) {
            c if self.allows(at, c) => c.to_string(),
            _ => format!("_{byte:02x}"),
        };
        name.bytes().enumerate().map(escape).collect()
    }

    pub fn check(&self, name: &str) -> Result<(), FieldError> {
        let unexpected = |&(at, c): &(usize, char)| !self.allows(at, c);
        let message = if name.is_empty() {
            "the name is empty".into()
        } else if name.len() > self.length_max {
            format!("{} is too long", quoted(name))
        } else if let Some((at, c)) = name.char_indices().find(unexpected) {
            let verb = if at == 0 { "start with" } else { "contain" };
            format!("{} cannot {verb} {c:?}", quoted(name))
        } else {
            return Ok(());
        };
        let Self { what, punctuation, length_max } = self;
        Err(FieldError::new(message).with_help(format!(
            "{what} has 1 to {length_max} characters: ASCII letters, digits, `_` and, \
             after the first, any of `{punctuation}`"
        )))
    }
}

pub fn title(text: &str) -> Result<Arc<str>, FieldError> {
    let message = if text.is_empty() {
        "the title is empty".into()
    } else if text.chars().count() > TITLE_LENGTH_MAX {
        format!("{} is too long", quoted(text))
    } else if let Some(c) = text.chars().find(|&c| steers(c)) {
        format!("{} cannot contain {c:?}", quoted(text))
    } else {
        return Ok(text.into());
    };
    let help = format!("a title is one line of 1 to {TITLE_LENGTH_MAX} characters");
    Err(FieldError::new(message).with_help(help))
}

/// The app's id that `42` or `@42` may stand for.
pub fn app_id(text: &str) -> Option<u64> {
    allotter_actors::model::App::number_in(text)
}

/// A queue's dotted path, with or without `root.` in front.
pub fn queue_path(name: &str) -> Result<QueuePath, FieldError> {
    name.split('.').try_for_each(|part| QUEUE_PART.check(part))?;
    let path = QueuePath::new(name);
    if path.as_str().matches('.').count() > QUEUE_DEPTH_MAX {
        return Err(FieldError::new(format!("{} is nested too deeply", quoted(name)))
            .with_help(format!("a queue is at most {QUEUE_DEPTH_MAX} levels below root")));
    }
    Ok(path)
}

/// Fails unless placement rules can put queues under `parent` without passing a limit on paths.
pub(super) fn check_children_fit(parent: QueuePath) -> Result<QueuePath, FieldError> {
    queue_path(parent.child("child").as_str()).map(|_| parent)
}

/// Errors have the paths `user` and `groups`.
pub fn check_identity(identity: &Identity) -> Result<(), FieldError> {
    USER.check(&identity.user).within("user")?;
    if identity.groups.len() > GROUPS_PER_USER_MAX {
        let message = format!("a user is in at most {GROUPS_PER_USER_MAX} groups");
        return Err(FieldError::new(message).within("groups"));
    }
    identity.groups.iter().try_for_each(|group| USER.check(group)).within("groups")
}
