//! Settings given to ZooKeeper as `-D` flags of its JVM, where its security settings often are.

use std::path::Path;

use anyhow::Context;

use super::environment::variable;
use super::properties::{Properties, read_text};

/// In the order that `zkServer.sh` passes them, so that the later wins.
const VARIABLES: [&str; 2] = ["SERVER_JVMFLAGS", "JVMFLAGS"];

/// The scripts beside `zoo.cfg` in which `zkServer.sh` finds those variables.
const SCRIPTS: [&str; 2] = ["zookeeper-env.sh", "java.env"];

/// The beginnings of the properties that ZooKeeper itself reads.
const RELEVANT: [&str; 6] =
    ["zookeeper.", "jute.", "znode.", "readonlymode.", "java.security.auth.", "java.security.krb5."];

/// The flags in the environment, and in the scripts in `directory`.
pub(super) fn read(directory: &Path) -> anyhow::Result<Properties> {
    let mut properties = Properties::default();
    for name in VARIABLES {
        add_flags(&variable(name).unwrap_or_default(), &mut properties).context(name)?;
    }
    for path in SCRIPTS.map(|name| directory.join(name)).iter().filter(|path| path.exists()) {
        add_script(&read_text(path)?, &mut properties).with_context(|| path.display().to_string())?;
    }
    Ok(properties)
}

/// The script is not run: only its plain assignments are read.
fn add_script(script: &str, properties: &mut Properties) -> anyhow::Result<()> {
    let words = shlex::split(&script.replace("\r\n", "\n")).context("a quote is not closed")?;
    let assignments = words.iter().filter_map(|word| word.split_once('='));
    let mut flags = assignments.filter(|(name, _)| !name.starts_with("CLIENT_") && !name.starts_with('-'));
    flags.try_for_each(|(_, flags)| add_flags(flags, properties))
}

fn add_flags(flags: &str, properties: &mut Properties) -> anyhow::Result<()> {
    for flag in shlex::split(flags).context("a quote is not closed")? {
        let Some(property) = flag.strip_prefix("-D") else { continue };
        let (key, value) = property.split_once('=').unwrap_or((property, ""));
        if RELEVANT.iter().any(|prefix| key.starts_with(prefix)) {
            properties.set(key, value);
        }
    }
    Ok(())
}
