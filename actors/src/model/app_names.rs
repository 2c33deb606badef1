//! Which app a name means, where several that are remembered have it.

use std::sync::Arc;

use foldhash::HashMap;

use super::App;

#[derive(Clone, Debug)]
pub struct AppNames<Key> {
    newest: HashMap<Arc<str>, Key>,
    /// By name and user, each user's newest app whose name has passed to another user's.
    displaced: HashMap<(Arc<str>, String), Key>,
}

impl<Key> Default for AppNames<Key> {
    fn default() -> Self {
        Self { newest: HashMap::default(), displaced: HashMap::default() }
    }
}

impl<Key: Copy + PartialEq> AppNames<Key> {
    pub fn newest(&self, name: &str) -> Option<Key> {
        self.newest.get(name).copied()
    }

    /// The user's own newest app of that name, or else anybody's. Users share names such as `prep`, and
    /// mean their own.
    pub fn for_user(&self, name: &str, user: &str) -> Option<Key> {
        let has_any = !self.displaced.is_empty();
        let own = has_any.then(|| self.displaced.get(&(name.into(), user.into()))).flatten();
        own.copied().or_else(|| self.newest(name))
    }

    /// Returns the app that had the name, whose user `owner_of` tells.
    pub fn insert<'a>(
        &mut self,
        app: &App,
        key: Key,
        owner_of: impl FnOnce(Key) -> &'a str,
    ) -> Option<Key> {
        self.take_displaced(app, |_| true);
        let older = self.newest.insert(Arc::clone(app.name()), key)?;
        let user = owner_of(older);
        if user != app.request.owner.user {
            self.displaced.insert((Arc::clone(app.name()), user.into()), older);
        }
        Some(older)
    }

    /// Returns whether it was the newest of its name.
    pub fn remove(&mut self, app: &App, key: Key) -> bool {
        self.take_displaced(app, |known| known == key);
        self.newest(app.name()) == Some(key) && self.newest.remove(app.name()).is_some()
    }

    fn take_displaced(&mut self, app: &App, is_meant: impl FnOnce(Key) -> bool) {
        if !self.displaced.is_empty() {
            let entry = (Arc::clone(app.name()), app.request.owner.user.clone());
            if self.displaced.get(&entry).copied().is_some_and(is_meant) {
                self.displaced.remove(&entry);
            }
        }
    }
}
