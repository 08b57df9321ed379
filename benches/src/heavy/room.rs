//! Memory and disk follow the data, and running out of anything is a refusal.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::ensure;
use zabra_harness::request::{create, delete, node, set_data};
use zabra_harness::{Client, wait_until};
use zabra_host::fs::length_below;
use zabra_types::Code;

use crate::heavy::bystanders::Bystanders;
use crate::heavy::values::{fill, noise};
use crate::system::{System, memory_mib};

const VALUE_BYTES: usize = 1_000_000;

pub(super) fn large_values() -> anyhow::Result<()> {
    const VALUES: usize = 400;
    const LIMIT: &str = "-d 1228800";
    let data_mib = (VALUES * VALUE_BYTES) as f64 / f64::from(1 << 20);
    let mut server = System::Zabra.ensemble(1)?.prepare();
    server.spawn_limited(0, LIMIT);
    let checkpoint = server.layout(0).data_dir.join("zabra/checkpoint");
    server.wait_until_serving(0);
    fill(&server, VALUES, VALUE_BYTES);
    let overwrites =
        (0..3 * VALUES).map(|number| set_data(&format!("/large-{}", number % VALUES), noise(VALUE_BYTES)));
    server.client(0).must_all(overwrites, 2);
    let writing = memory_mib(&mut server, 0, "VmHWM")? / data_mib;
    let disk = (length_below(&checkpoint) >> 20) as f64 / data_mib;
    server.kill(0);
    server.spawn_limited(0, LIMIT);
    server.wait_until_serving(0);
    let restarting = memory_mib(&mut server, 0, "VmHWM")? / data_mib;
    println!(
        "  peak memory is {writing:.2} times the data, and {restarting:.2} in a restart; the checkpoint is {disk:.2} times"
    );
    ensure!(writing < 3.0 && restarting < 3.0 && disk < 4.0, "memory or disk does not follow the data");

    let bystanders = Bystanders::start(&server)?;
    server.client(0).must_all((0..VALUES).map(|number| delete(&format!("/large-{number}"))), 1);
    wait_until("the checkpoint to shrink", || length_below(&checkpoint) < 100 << 20);
    bystanders.finish(&mut server)
}

pub(super) fn descriptors() -> anyhow::Result<()> {
    let mut ensemble = System::Zabra.ensemble(3)?.prepare();
    (0..3).for_each(|member| ensemble.spawn_limited(member, "-n 1024"));
    ensemble.start_all();
    let bystanders = Bystanders::start(&ensemble)?;
    let mut writer = ensemble.client(0);
    let attempts = (0..3 * 1100).map(|number| Client::connect(ensemble.address(number % 3)));
    let idle: Vec<Client> = attempts.flatten().collect();
    println!("  each member takes {} of 1,100 clients", idle.len() / 3);
    // Values of many lengths, because sled keeps a file open for each size.
    let creates = (1..1000).map(|number| create(node(&format!("/{number}"), noise(number * number / 2))));
    writer.must_all(creates, 2);
    drop(idle);
    bystanders.finish(&mut ensemble)
}

/// A small disk, which is unmounted when this is dropped.
struct SmallDisk(PathBuf);

impl SmallDisk {
    fn mount(path: &Path) -> anyhow::Result<Self> {
        let mounted = Command::new("mount")
            .args(["-t", "tmpfs", "-o", "size=600m", "zabra-bench"])
            .arg(path)
            .status()?;
        ensure!(mounted.success(), "cannot mount a tmpfs");
        Ok(Self(path.to_owned()))
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        _ = Command::new("umount").arg(&self.0).status();
    }
}

pub(super) fn full_disk() -> anyhow::Result<()> {
    let directory = tempfile::tempdir()?;
    let _disk = SmallDisk::mount(directory.path())?;
    let mut server = System::Zabra.ensemble(1)?.prepare_in(directory.path());
    server.start(0);
    let bystanders = Bystanders::start(&server)?;
    let mut client = server.client(0);
    let mut add = |number: usize| client.call(create(node(&format!("/large-{number}"), noise(VALUE_BYTES))));
    let refusal = (0..).find_map(|number| Some((number, add(number).err()?)));
    let Some((count, Code::QuotaExceeded)) = refusal else {
        anyhow::bail!("the writes ended in {refusal:?}")
    };
    println!("  writes are refused after {count} MB");
    let overwrites = (0..count).map(|number| set_data(&format!("/large-{number}"), noise(VALUE_BYTES)));
    server.client(0).must_all(overwrites, 1);
    server.client(0).must_all((0..count).map(|number| delete(&format!("/large-{number}"))), 1);
    wait_until("writes to be taken again", || add(0).is_ok());
    bystanders.finish(&mut server)
}
