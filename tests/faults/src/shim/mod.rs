//! A preloaded library that slows, fails and forgets a process's disk writes, and moves its clock.

mod power_loss;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use fastrand::Rng;
use tempfile::TempDir;

pub use self::power_loss::Loss;

/// What a sync takes on a [`Disk`]: long enough for a power cut to fall inside one.
const SYNC_TIME: Duration = Duration::from_micros(500);

/// The compiled library. It must outlive the start of every process that uses it.
#[derive(Debug)]
pub struct Shim {
    directory: TempDir,
}

impl Shim {
    /// Compiles it with `cc`.
    pub fn build() -> io::Result<Self> {
        let shim = Self { directory: TempDir::with_prefix("zabra-shim-")? };
        let source = shim.directory.path().join("shim.c");
        fs::write(&source, include_str!("shim.c"))?;
        let mut compile = Command::new("cc");
        compile.args(["-shared", "-fPIC", "-O1", "-Wall", "-o"]).arg(shim.library()).arg(source);
        let status = compile.args(["-ldl", "-lpthread"]).status()?;
        if status.success() { Ok(shim) } else { Err(io::Error::other(format!("cc ended with {status}"))) }
    }

    fn library(&self) -> PathBuf {
        self.directory.path().join("shim.so")
    }

    /// The environment that adds `delay` to each `fsync` and `fdatasync` of a process, and changes nothing
    /// else. It works for a JVM too.
    pub fn slow_sync_environment(&self, delay: Duration) -> [(&'static str, String); 2] {
        [
            ("LD_PRELOAD", self.library().display().to_string()),
            ("ZABRA_SHIM_SYNC_DELAY_US", delay.as_micros().to_string()),
        ]
    }
}

/// The fields of `struct controls` in `shim.c`.
#[derive(Clone, Copy, Debug)]
pub enum Control {
    /// Is added to the time of day.
    ClockOffsetSeconds,
    /// Is added to each sync.
    SyncDelayMicros,
    /// Unless it is 0, writes fail with it.
    WriteErrno,
    /// Unless it is 0, syncs fail with it.
    SyncErrno,
    /// Unless it is 0, reads at an offset fail with it.
    ReadErrno,
    /// Counts creations, renames and deletions of files.
    ChangesUntilCrash,
    /// Counts reads of sled's metadata. The one that takes it to 0 fails with `EIO`.
    MetadataReadsUntilError,
    /// Counts the failures.
    ErrorsGiven,
}

const CONTROLS_BYTES: usize = 8 * (Control::ErrorsGiven as usize + 1);

/// One member's disk and clock, through all of its runs.
pub struct Disk {
    directory: PathBuf,
    controls: File,
    /// One for each run since the disk last held all that was written. A kill alone loses nothing.
    journals: Vec<PathBuf>,
}

impl Disk {
    /// `directory` must be on the same file system as the member's data.
    pub fn new(directory: &Path) -> io::Result<Self> {
        fs::create_dir_all(directory.join("pins"))?;
        let controls = File::create_new(directory.join("controls"))?;
        controls.set_len(CONTROLS_BYTES as u64)?;
        Ok(Self { directory: directory.to_owned(), controls, journals: Vec::new() })
    }

    fn pins(&self) -> PathBuf {
        self.directory.join("pins")
    }

    /// Puts the process of `command` on this disk.
    pub fn attach(&mut self, shim: &Shim, command: &mut Command) {
        let journal = self.directory.join(format!("journal-{}", self.journals.len()));
        command.envs(shim.slow_sync_environment(SYNC_TIME));
        command.env("ZABRA_SHIM_CONTROLS", self.directory.join("controls"));
        command.env("ZABRA_SHIM_JOURNAL", &journal).env("ZABRA_SHIM_PINS", self.pins());
        self.journals.push(journal);
    }

    /// Changes a control, at once, also for a process that is running.
    pub fn set(&self, control: Control, value: i64) -> io::Result<()> {
        self.controls.write_all_at(&value.to_ne_bytes(), 8 * control as u64)
    }

    /// How many calls have been made to fail.
    pub fn errors_given(&self) -> io::Result<i64> {
        let mut bytes = [0; 8];
        self.controls.read_exact_at(&mut bytes, 8 * Control::ErrorsGiven as u64)?;
        Ok(i64::from_ne_bytes(bytes))
    }

    /// Resets every control.
    pub fn heal(&self) -> io::Result<()> {
        self.controls.write_all_at(&[0; CONTROLS_BYTES], 0)
    }

    /// Drops or tears what the stopped member had not synced. Returns how many changes were at stake.
    pub fn lose_power(&mut self, loss: Loss, random: &mut Rng) -> io::Result<usize> {
        let at_stake = power_loss::apply(&self.journals, &self.pins(), loss, random)?;
        self.write_back().map(|()| at_stake)
    }

    /// Makes all that the stopped member wrote durable, as time would.
    pub(crate) fn write_back(&mut self) -> io::Result<()> {
        // A run that was killed at once has left no journal.
        self.journals.drain(..).filter(|journal| journal.exists()).try_for_each(fs::remove_file)?;
        fs::remove_dir_all(self.pins())?;
        fs::create_dir(self.pins())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::io::Write;

    use super::*;

    const PLAYGROUND: &str = "ZABRA_SHIM_TEST_DIRECTORY";

    fn write_some_and_sync_some(directory: &Path) -> io::Result<()> {
        let mut file = File::create(directory.join("log"))?;
        file.write_all(&[b'a'; 1024])?;
        file.sync_data()?;
        File::open(directory)?.sync_all()?;
        file.write_all_at(&[b'b'; 1024], 512)?;
        fs::write(directory.join("unsynced"), "x")
    }

    #[test]
    fn a_power_cut_spares_only_what_was_synced() -> io::Result<()> {
        // The test runs itself again, under the shim, to do the writing.
        if let Some(directory) = std::env::var_os(PLAYGROUND) {
            return write_some_and_sync_some(Path::new(&directory));
        }
        let (shim, mut logs, mut listings) = (Shim::build()?, BTreeSet::new(), BTreeSet::new());
        for seed in 0..24 {
            let home = TempDir::new()?;
            let mut disk = Disk::new(&home.path().join("shim"))?;
            let mut command = Command::new(std::env::current_exe()?);
            disk.attach(&shim, command.arg("a_power_cut_spares").env(PLAYGROUND, home.path()));
            assert!(command.output()?.status.success());
            disk.lose_power(if seed == 0 { Loss::Total } else { Loss::Partial }, &mut Rng::with_seed(seed))?;
            let log = fs::read(home.path().join("log"))?;
            assert!(log.len() >= 1024 && log[..512] == [b'a'; 512]);
            logs.insert(log);
            listings.insert(home.path().join("unsynced").exists());
        }
        assert!(logs.contains([b'a'; 1024].as_slice()) && logs.len() > 2, "both dropped and torn");
        assert_eq!(listings.len(), 2);
        Ok(())
    }
}
