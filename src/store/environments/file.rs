//! The file that holds environments, in blocks that can be overwritten one by one. redb could not
//! do this, since it keeps the old contents of the pages that it frees.
//!
//! A block has an environment's fingerprint, its own position among that environment's blocks, and
//! a part of the encoded variables. A free block is all zeros. There is no index to keep in step:
//! the fingerprint shows whether an environment's blocks are all there and intact.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use allotter_actors::model::{Fingerprint, Variables};

use crate::spec;

pub const ENVIRONMENTS_FILE: &str = "environments";

/// A disk's sector, so that a write that is cut short harms no other block.
const BLOCK_BYTES: usize = 512;
const HEADER_BYTES: usize = size_of::<Fingerprint>() + size_of::<u32>();
const PART_BYTES: usize = BLOCK_BYTES - HEADER_BYTES;

/// Positions in the file, counted in blocks.
pub(super) type Blocks = Vec<u64>;

#[derive(Debug)]
pub(super) struct BlockFile {
    folder: PathBuf,
    /// Opened, and created if need be, at the first write.
    file: Option<File>,
    block_count: u64,
    free: BTreeSet<u64>,
    /// The blocks that are no longer in use, and not yet overwritten.
    discarded: BTreeSet<u64>,
}

pub(super) struct Found {
    pub fingerprint: Fingerprint,
    pub variables: Variables,
    pub blocks: Blocks,
}

#[derive(Default)]
struct Parts {
    by_position: BTreeMap<u32, Vec<u8>>,
    blocks: Blocks,
}

impl BlockFile {
    /// Gives the environments that are intact, and discards all other blocks. It writes nothing.
    pub fn read(folder: &Path) -> io::Result<(Self, Vec<Found>)> {
        let (free, discarded) = Default::default();
        let mut this = Self { folder: folder.into(), file: None, block_count: 0, free, discarded };
        // Opened for writing only to learn now whether it can be.
        let opened = File::options().read(true).write(true).open(folder.join(ENVIRONMENTS_FILE));
        let mut reader = match opened {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok((this, Vec::new())),
            opened => BufReader::new(opened?),
        };
        let (mut all, mut block) = (HashMap::<Fingerprint, Parts>::new(), Vec::new());
        while reader.by_ref().take(BLOCK_BYTES as u64).read_to_end(&mut block)? > 0 {
            block.resize(BLOCK_BYTES, 0);
            if block.iter().all(|&byte| byte == 0) {
                this.free.insert(this.block_count);
            } else {
                let (fingerprint, rest) = block.split_first_chunk().expect("a whole block");
                let (position, part) = rest.split_first_chunk().expect("a whole block");
                let parts = all.entry(*fingerprint).or_default();
                parts.by_position.insert(u32::from_le_bytes(*position), part.to_vec());
                parts.blocks.push(this.block_count);
            }
            this.block_count += 1;
            block.clear();
        }
        let mut found = Vec::new();
        for (fingerprint, Parts { by_position, blocks }) in all {
            let bytes = by_position.into_values().collect::<Vec<_>>().concat();
            match postcard::from_bytes(&bytes) {
                Ok(variables) if spec::fingerprint(&variables) == fingerprint => {
                    found.push(Found { fingerprint, variables, blocks });
                }
                _ => this.discard(blocks),
            }
        }
        Ok((this, found))
    }

    /// Takes blocks if `blocks` is empty, and otherwise repeats an earlier write to them.
    pub fn write(
        &mut self,
        fingerprint: &Fingerprint,
        variables: &Variables,
        blocks: &mut Blocks,
    ) -> io::Result<()> {
        let encoded = postcard::to_stdvec(variables).expect("a vector takes any bytes");
        let mut bytes = Vec::new();
        for (position, part) in (0_u32..).zip(encoded.chunks(PART_BYTES)) {
            bytes.extend_from_slice(fingerprint);
            bytes.extend_from_slice(&position.to_le_bytes());
            bytes.extend_from_slice(part);
        }
        bytes.resize(bytes.len().next_multiple_of(BLOCK_BYTES), 0);
        blocks.resize_with(bytes.len() / BLOCK_BYTES, || self.allocate());
        let mut rest = &bytes[..];
        for run in blocks.chunk_by(are_adjacent) {
            let piece;
            (piece, rest) = rest.split_at(run.len() * BLOCK_BYTES);
            self.file()?.write_all_at(piece, run[0] * BLOCK_BYTES as u64)?;
        }
        Ok(())
    }

    pub fn sync(&mut self) -> io::Result<()> {
        self.file()?.sync_data()
    }

    pub fn discard(&mut self, blocks: Blocks) {
        self.discarded.extend(blocks);
    }

    /// Overwrites the discarded blocks. It needs no sync: what a power cut brings back is
    /// discarded again at the next start.
    pub fn erase(&mut self) -> io::Result<()> {
        const ZEROS: &[u8] = &[0; 128 * BLOCK_BYTES];
        let blocks: Blocks = self.discarded.iter().copied().collect();
        let runs = blocks.chunk_by(are_adjacent);
        for run in runs.flat_map(|run| run.chunks(ZEROS.len() / BLOCK_BYTES)) {
            let zeros = &ZEROS[..run.len() * BLOCK_BYTES];
            self.file()?.write_all_at(zeros, run[0] * BLOCK_BYTES as u64)?;
        }
        self.discarded.clear();
        self.free.extend(blocks);
        Ok(())
    }

    fn allocate(&mut self) -> u64 {
        self.free.pop_first().unwrap_or_else(|| {
            self.block_count += 1;
            self.block_count - 1
        })
    }

    fn file(&mut self) -> io::Result<&File> {
        match &mut self.file {
            Some(file) => Ok(file),
            none => {
                let mut options = File::options();
                options.write(true).create(true).truncate(false).mode(0o600);
                let file = options.open(self.folder.join(ENVIRONMENTS_FILE))?;
                File::open(&self.folder)?.sync_all()?;
                Ok(none.insert(file))
            }
        }
    }
}

fn are_adjacent(first: &u64, second: &u64) -> bool {
    first + 1 == *second
}
