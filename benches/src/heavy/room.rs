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

pub(super) fn large_values(scale: usize) -> anyhow::Result<()> {
    let values = 400 * scale;
    let limit = format!("-d {}", 1200 * 1024 * scale);
    let data_mib = (values * VALUE_BYTES) as f64 / f64::from(1 << 20);
    let mut server = System::Zabra.ensemble(1)?.prepare();
    server.spawn_limited(0, &limit);
    let checkpoint = server.layout(0).data_dir.join("zabra/checkpoint");
    server.wait_until_serving(0);
    fill(&server, values, VALUE_BYTES);
    let overwrites =
        (0..3 * values).map(|number| set_data(&format!("/large-{}", number % values), noise(VALUE_BYTES)));
    server.client(0).must_all(overwrites, 2);
    let writing = memory_mib(&mut server, 0, "VmHWM")? / data_mib;
    let disk = (length_below(&checkpoint) >> 20) as f64 / data_mib;
    server.kill(0);
    server.spawn_limited(0, &limit);
    server.wait_until_serving(0);
    let restarting = memory_mib(&mut server, 0, "VmHWM")? / data_mib;
    println!(
        "  peak memory is {writing:.2} times the data, and {restarting:.2} in a restart; the checkpoint is {disk:.2} times"
    );
    ensure!(writing < 3.0 && restarting < 3.0 && disk < 4.0, "memory or disk does not follow the data");

    let bystanders = Bystanders::start(&server)?;
    server.client(0).must_all((0..values).map(|number| delete(&format!("/large-{number}"))), 1);
    wait_until("the checkpoint to shrink", || length_below(&checkpoint) < 100 << 20);
    bystanders.finish(&mut server)
}

pub(super) fn descriptors(scale: usize) -> anyhow::Result<()> {
    let mut ensemble = System::Zabra.ensemble(3)?.prepare();
    (0..3).for_each(|member| ensemble.spawn_limited(member, "-n 1024"));
    ensemble.start_all();
    let bystanders = Bystanders::start(&ensemble)?;
    let mut writer = ensemble.client(0);
    let attempts = (0..3 * 1100 * scale).map(|number| Client::connect(ensemble.address(number % 3)));
    let idle: Vec<Client> = attempts.flatten().collect();
    println!("  each member takes {} of {} clients", idle.len() / 3, 1100 * scale);
    // Values of many lengths, because sled keeps a file open for each size.
    let creates = (1..1000).map(|number| create(node(&format!("/{number}"), noise(number * number / 2))));
    writer.must_all(creates, 2);
    drop(idle);
    bystanders.finish(&mut ensemble)
}

/// A small disk, which is unmounted when this is dropped.
struct SmallDisk(PathBuf);

impl SmallDisk {
    fn mount(path: &Path, mebibytes: usize) -> anyhow::Result<Self> {
        let mounted = Command::new("mount")
            .args(["-t", "tmpfs", "-o", &format!("size={mebibytes}m"), "zabra-bench"])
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

/// The small disk is that of a single server, and then that of one follower of three.
pub(super) fn full_disk(scale: usize) -> anyhow::Result<()> {
    [1, 3].into_iter().try_for_each(|members| fill_disk(members, 600 * scale))
}

fn fill_disk(members: usize, mebibytes: usize) -> anyhow::Result<()> {
    let directory = tempfile::tempdir()?;
    let home = directory.path().join(format!("member-{members}"));
    std::fs::create_dir(&home)?;
    let _disk = SmallDisk::mount(&home, mebibytes)?;
    let mut ensemble = System::Zabra.ensemble(members)?.prepare_in(directory.path());
    ensemble.start_all();
    let bystanders = Bystanders::start(&ensemble)?;
    let mut client = ensemble.client(0);
    let mut add = |number: usize| client.call(create(node(&format!("/large-{number}"), noise(VALUE_BYTES))));
    let refusal = (0..).find_map(|number| Some((number, add(number).err()?)));
    let Some((count, Code::QuotaExceeded)) = refusal else {
        anyhow::bail!("the writes ended in {refusal:?}")
    };
    println!("  writes are refused after {count} MB");
    let overwrites = (0..count).map(|number| set_data(&format!("/large-{number}"), noise(VALUE_BYTES)));
    ensemble.client(0).must_all(overwrites, 1);
    ensemble.client(0).must_all((0..count).map(|number| delete(&format!("/large-{number}"))), 1);
    wait_until("writes to be taken again", || add(0).is_ok());
    bystanders.finish(&mut ensemble)
}
