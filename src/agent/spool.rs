//! A supervisor's side of a task's output, which waits on disk to be sent to the server.

use std::io::{self, ErrorKind, PipeWriter, Read};
use std::sync::{Arc, mpsc};
use std::thread;

use parking_lot::Mutex;

use super::Log;

/// What a pipe holds.
const BUFFER_BYTES: usize = 64 << 10;

pub(super) struct Spool {
    log: Log,
    kept_max: u64,
    length: Mutex<u64>,
}

impl Spool {
    pub fn new(log: Log, kept_max: u64) -> Arc<Self> {
        Arc::new(Self { log, kept_max, length: Mutex::new(0) })
    }

    /// `copying` is dropped when all that went into the pipe has been written.
    pub fn pipe(self: &Arc<Self>, copying: mpsc::Sender<()>) -> io::Result<PipeWriter> {
        let ((mut reader, writer), spool) = (io::pipe()?, self.clone());
        thread::Builder::new().spawn(move || {
            let mut buffer = vec![0; BUFFER_BYTES];
            loop {
                match reader.read(&mut buffer) {
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    Ok(0) | Err(_) => break drop(copying),
                    // If the disk is full, the task learns of it as a broken pipe.
                    Ok(length) if spool.write(&buffer[..length]).is_err() => break,
                    Ok(_) => {}
                }
            }
        })?;
        Ok(writer)
    }

    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        let mut length = self.length.lock();
        *length = self.log.write(*length, bytes, self.kept_max)?;
        // This fails only if the bell is full of rings already.
        let _ = nix::unistd::write(io::stdout(), b".");
        Ok(())
    }

    pub fn remark(&self, text: &str) {
        let _ = self.write(format!("allotter: {text}\n").as_bytes());
    }
}
