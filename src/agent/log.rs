//! One stream of a task's output, on its node or on the server. It is kept in segments, so that its
//! middle can be dropped while every byte keeps its offset.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use nix::fcntl::{FallocateFlags, fallocate};

/// The first and the latest ones.
const SEGMENTS_MAX: usize = 8;

/// The path of the first segment. The others are in a folder beside it, named by their offsets.
/// It has one writer at a time, and any number of readers.
#[derive(Clone, Debug)]
pub struct Log(pub PathBuf);

/// What a log keeps of the bytes that are written to it.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub bytes_max: u64,
    /// The bytes from this offset on are kept even beyond `bytes_max`, for an attached reader.
    pub unread: Option<u64>,
}

impl Retention {
    /// How far a writer may be ahead of an attached reader. When a run ends, the server takes its
    /// node's window on top of its own, and both fit in the log's bound.
    pub fn window(bytes_max: u64) -> u64 {
        (bytes_max / 4).max(1)
    }
}

#[derive(Clone, Copy)]
struct Segment {
    start: u64,
    end: u64,
}

impl Log {
    /// The number of bytes ever written, whether or not they are kept.
    pub fn length(&self) -> u64 {
        self.segments().last().map_or(0, |last| last.end)
    }

    /// The bytes that are on disk.
    pub fn kept(&self) -> u64 {
        self.segments().iter().map(|segment| segment.end - segment.start).sum()
    }

    /// Drops every byte. An empty segment keeps the length.
    pub fn cut(&self) -> io::Result<()> {
        let length = self.length();
        fs::create_dir_all(self.later_segments())?;
        self.append_to(length)?;
        let mut dropped = self.segments().into_iter().filter(|segment| segment.start < length);
        dropped.try_for_each(|segment| fs::remove_file(self.path(segment.start)))
    }

    /// Drops the segments between the first and the last that end before `offset`.
    pub fn cut_before(&self, offset: u64) -> io::Result<()> {
        let segments = self.segments();
        let between = segments.get(1..segments.len().saturating_sub(1)).unwrap_or_default();
        let mut dropped = between.iter().filter(|segment| segment.end <= offset);
        dropped.try_for_each(|segment| fs::remove_file(self.path(segment.start)))
    }

    /// Gives the disk back the blocks before `offset`, which then read as zeros. Unlike a cut, this
    /// needs no free block. A file system that cannot do it keeps them.
    pub fn free_before(&self, offset: u64) {
        let mode = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        for segment in self.segments().into_iter().filter(|segment| segment.start < offset) {
            if let Ok(file) = File::options().write(true).open(self.path(segment.start)) {
                let _ = fallocate(file, mode, 0, (offset.min(segment.end) - segment.start) as _);
            }
        }
    }

    /// The first offset from this one on that has not been cut.
    pub fn next_kept(&self, offset: u64) -> u64 {
        let segments = self.segments();
        let holder = segments.iter().find(|segment| segment.end > offset.max(segment.start));
        holder.or(segments.last()).map_or(offset, |segment| offset.max(segment.start))
    }

    /// The first bytes that are kept from `offset` on, and their own offset.
    pub fn read(&self, offset: u64, bytes_max: u64) -> io::Result<Option<(u64, Vec<u8>)>> {
        loop {
            let mut segments = self.segments().into_iter();
            let Some(segment) = segments.find(|segment| segment.end > offset.max(segment.start))
            else {
                return Ok(None);
            };
            let file = match File::open(self.path(segment.start)) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                opened => opened?,
            };
            let from = offset.max(segment.start);
            let mut bytes = vec![0; bytes_max.min(segment.end - from) as usize];
            file.read_exact_at(&mut bytes, from - segment.start)?;
            return Ok(Some((from, bytes)));
        }
    }

    /// Skips what it has already, and returns its new length. An offset past its end leaves a gap,
    /// even with no bytes.
    pub fn write(&self, offset: u64, bytes: &[u8], retention: Retention) -> io::Result<u64> {
        let piece_max = (retention.bytes_max / SEGMENTS_MAX as u64).max(1);
        let end = offset.saturating_add(bytes.len() as u64);
        loop {
            let segments = self.segments();
            let last = segments.last().copied().unwrap_or(Segment { start: 0, end: 0 });
            let from = offset.max(last.end);
            if last.end >= end {
                return Ok(last.end);
            }
            let continues = from == last.end && last.end - last.start < piece_max;
            let start = if continues { last.start } else { from };
            if !continues {
                fs::create_dir_all(self.later_segments())?;
                let surplus = (segments.len() + 1).saturating_sub(SEGMENTS_MAX);
                let is_read =
                    |segment: &&Segment| retention.unread.is_none_or(|from| segment.end <= from);
                let mut dropped = segments.iter().skip(1).take(surplus).take_while(is_read);
                dropped.try_for_each(|segment| fs::remove_file(self.path(segment.start)))?;
            }
            let until = end.min(start.saturating_add(piece_max));
            let mut file = self.append_to(start)?;
            file.write_all(&bytes[(from - offset) as usize..(until - offset) as usize])?;
            if until == end {
                return Ok(end);
            }
        }
    }

    fn append_to(&self, start: u64) -> io::Result<File> {
        File::options().create(true).append(true).mode(0o600).open(self.path(start))
    }

    /// The segments in order of offset. Sizes are read after names, so a segment that has a
    /// successor is seen whole.
    fn segments(&self) -> Vec<Segment> {
        let segment =
            |start| Some(Segment { start, end: start + self.path(start).metadata().ok()?.len() });
        loop {
            let starts = self.starts();
            let segments: Vec<_> = starts.iter().copied().filter_map(segment).collect();
            // A cut may have replaced the last one meanwhile.
            if segments.len() == starts.len() || self.starts() == starts {
                return segments;
            }
        }
    }

    fn starts(&self) -> BTreeSet<u64> {
        let names = fs::read_dir(self.later_segments()).into_iter().flatten().flatten();
        names.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).chain([0]).collect()
    }

    fn path(&self, start: u64) -> PathBuf {
        if start == 0 { self.0.clone() } else { self.later_segments().join(start.to_string()) }
    }

    fn later_segments(&self) -> PathBuf {
        self.0.with_added_extension("more")
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    fn byte_at(offset: u64) -> u8 {
        (offset % 251) as u8
    }

    #[test]
    fn writes_that_repeat_or_skip_leave_the_start_and_the_end_at_their_offsets() {
        const KEPT_MAX: u64 = 800;
        let (folder, mut rng) = (tempfile::tempdir().unwrap(), ChaCha8Rng::seed_from_u64(1));
        let (log, mut length) = (Log(folder.path().join("log")), 0_u64);
        let retention = Retention { bytes_max: KEPT_MAX, unread: None };
        for step in 0..200 {
            let skipped = if step > 10 && rng.random_ratio(1, 10) { 70 } else { 0 };
            let offset = length.saturating_sub(rng.random_range(0..60)) + skipped;
            let end = offset + rng.random_range(1..300);
            let bytes: Vec<_> = (offset..end).map(byte_at).collect();
            length = length.max(end);
            assert_eq!(log.write(offset, &bytes, retention).unwrap(), length);

            let (mut next, mut kept) = (0, 0);
            while let Some((from, bytes)) = log.read(next, 64).unwrap() {
                assert!(from >= next && (from == 0) == (next == 0));
                (next, kept) = (from + bytes.len() as u64, kept + bytes.len() as u64);
                assert_eq!(bytes, (from..next).map(byte_at).collect::<Vec<_>>());
            }
            assert_eq!((next, log.length()), (length, length));
            assert!(kept <= KEPT_MAX && (step > 10 || kept >= length.min(KEPT_MAX / 8 * 7)));
        }
    }
}
