//! Whether somebody has written to a file and not yet closed it, as inotify tells.

use std::path::{Path, PathBuf};

use nix::sys::inotify::{AddWatchFlags as On, InitFlags, Inotify};

#[derive(Debug)]
pub struct Writers {
    /// Where the path led when it was last followed.
    file: PathBuf,
    /// Watches the file's folder, so that a new file is seen from its first write.
    events: Option<Inotify>,
    open: bool,
}

impl Writers {
    pub fn of(path: &Path) -> Self {
        let mut writers = Self { file: PathBuf::new(), events: None, open: false };
        writers.any(path);
        writers
    }

    pub fn any(&mut self, path: &Path) -> bool {
        if let Some(file) = path.canonicalize().ok().filter(|file| *file != self.file) {
            let events = listen(&file).inspect_err(|error| {
                tracing::warn!("cannot tell when {path:?} is still being written: {error}");
            });
            *self = Self { file, events: events.ok(), open: false };
        }
        while let Some(Ok(events)) = self.events.as_ref().map(Inotify::read_events) {
            for event in events {
                // An event with no name says that others were lost, or that the folder has gone.
                if event.name.is_none() || event.name.as_deref() == self.file.file_name() {
                    self.open = event.mask.contains(On::IN_MODIFY);
                }
            }
        }
        self.open
    }
}

fn listen(file: &Path) -> nix::Result<Inotify> {
    let events = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
    let wanted = On::IN_MODIFY | On::IN_CLOSE_WRITE | On::IN_MOVE | On::IN_DELETE;
    events.add_watch(file.parent().unwrap_or(file), wanted)?;
    Ok(events)
}
