//! The GPUs that `nvidia-smi` lists.

use std::io::{self, ErrorKind};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// How long `nvidia-smi` may take. Without persistence mode, the driver needs a second or two to
/// wake each card.
const ANSWER_WAIT: Duration = Duration::from_secs(30);
const EXIT_POLL: Duration = Duration::from_millis(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct GpuDevice {
    /// The GPU's position on the PCI bus. It changes when a card before it goes or comes.
    pub index: u32,
    pub uuid: String,
    /// The UUIDs of what a task can be given: the card itself, or in MIG mode its MIG devices.
    pub devices: Vec<String>,
}

#[derive(Debug, Default)]
pub(super) struct NvidiaSmi {
    /// A process that hangs in the driver outlives SIGKILL. No other is started while it does.
    killed: Option<Child>,
}

impl NvidiaSmi {
    /// A machine without the program has no cards. Where one card has failed, the others count.
    pub fn cards(&mut self) -> io::Result<Vec<GpuDevice>> {
        let listing = match self.ask(&["-L"]) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            listing => listing?,
        };
        let mut cards = parse(&listing);
        if cards.is_empty() {
            return Err(io::Error::other(format!("it says {:?}", listing.trim())));
        }
        // The listing does not tell a whole card from one in MIG mode that has no MIG device yet.
        let modes = self.ask(&["--query-gpu=uuid,mig.mode.current", "--format=csv,noheader"])?;
        for uuid in modes.lines().filter_map(|line| line.trim().strip_suffix(", Enabled")) {
            for card in &mut cards {
                card.devices.retain(|device| device != uuid);
            }
        }
        Ok(cards)
    }

    /// Runs `nvidia-smi` and returns its stdout, where it also reports errors. The largest node's
    /// output fits in the pipe.
    fn ask(&mut self, arguments: &[&str]) -> io::Result<String> {
        if let Some(killed) = &mut self.killed
            && killed.try_wait()?.is_none()
        {
            return Err(ErrorKind::TimedOut.into());
        }
        let mut command = Command::new("nvidia-smi");
        command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let (mut child, started) = (command.spawn()?, Instant::now());
        while child.try_wait()?.is_none() {
            if started.elapsed() > ANSWER_WAIT {
                self.killed.insert(child).kill()?;
                return Err(ErrorKind::TimedOut.into());
            }
            std::thread::sleep(EXIT_POLL);
        }
        Ok(String::from_utf8_lossy(&child.wait_with_output()?.stdout).into())
    }
}

fn parse(listing: &str) -> Vec<GpuDevice> {
    let mut cards: Vec<GpuDevice> = Vec::new();
    for line in listing.lines().map(str::trim) {
        let Some((what, uuid)) = line.strip_suffix(')').and_then(|line| line.split_once("(UUID: "))
        else {
            continue;
        };
        let index = what.strip_prefix("GPU ").and_then(|rest| rest.split_once(':')?.0.parse().ok());
        if let Some(index) = index {
            cards.push(GpuDevice { index, uuid: uuid.into(), devices: vec![uuid.into()] });
        } else if let Some(card) = cards.last_mut().filter(|_| what.starts_with("MIG ")) {
            card.devices.retain(|device| *device != card.uuid);
            card.devices.push(uuid.into());
        }
    }
    cards
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_gives_whole_cards_and_mig_devices_and_skips_a_lost_card() {
        let listing = "GPU 0: NVIDIA A30 (UUID: GPU-a)\n  \
            MIG 2g.12gb     Device  0: (UUID: MIG-a0)\n  \
            MIG 1g.6gb      Device  1: (UUID: MIG-GPU-a/5/0)\n\
            Unable to determine the device handle for gpu 0000:55:00.0: Unknown Error\n\
            GPU 2: Tesla T4 (rev 2) (UUID: GPU-c)\n";
        let devices = vec!["MIG-a0".into(), "MIG-GPU-a/5/0".into()];
        let split = GpuDevice { index: 0, uuid: "GPU-a".into(), devices };
        let whole = GpuDevice { index: 2, uuid: "GPU-c".into(), devices: vec!["GPU-c".into()] };
        assert_eq!(parse(listing), [split, whole]);
    }
}
