//! Settings given to ZooKeeper as `-D` flags of its JVM, where its security settings often are.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Context;

use super::properties::read_text;
use super::scripts::{self, Variables};

/// The variables whose flags reach the JVM under Apache's `zkServer.sh`. The later wins. The JVM itself reads those
/// that end in `_OPTIONS`.
const VARIABLES: [&str; 5] =
    ["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "SERVER_JVMFLAGS", "JVMFLAGS", "_JAVA_OPTIONS"];

/// The scripts beside `zoo.cfg` that `zkServer.sh` evaluates.
const SCRIPTS: [&str; 2] = ["zookeeper-env.sh", "java.env"];

/// The variables that only Debian's and Kafka's launchers read.
const OTHER_LAUNCHERS_VARIABLES: [&str; 2] = ["JAVA_OPTS", "KAFKA_OPTS"];

/// The script beside `zoo.cfg` that Debian's launchers evaluate, and the variables that they take from it.
const DEBIAN_SCRIPT: &str = "environment";
const DEBIAN_VARIABLES: [&str; 3] = ["JAVA_OPTS", "SERVER_JVMFLAGS", "JVMFLAGS"];

/// Java system properties, under their full names.
pub(super) type SystemProperties = BTreeMap<String, String>;

/// The flags, by whether they reached ZooKeeper.
#[derive(Default)]
pub(super) struct Flags {
    /// These did.
    pub(super) certain: SystemProperties,
    /// These were meant to, but a CRLF or a byte-order mark spoilt them.
    pub(super) spoilt: SystemProperties,
    /// These did only under another launcher than Apache's. Each has the name of its variable.
    pub(super) of_other_launchers: Vec<(&'static str, SystemProperties)>,
}

/// The flags in the environment, and in the scripts in `directory`.
pub(super) fn read(directory: &Path) -> anyhow::Result<Flags> {
    let names = [VARIABLES.as_slice(), &OTHER_LAUNCHERS_VARIABLES].concat();
    let evaluated = scripts::evaluate(directory, &SCRIPTS, &names)?;
    let mut flags = Flags::default();
    for name in VARIABLES {
        flags.certain.extend(properties_in(&evaluated.as_saved, name)?);
        flags.spoilt.extend(properties_in(&evaluated.as_meant, name)?);
    }
    flags.certain.retain(|_, value| !value.ends_with('\r'));
    flags.spoilt.retain(|key, _| !flags.certain.contains_key(key));
    for name in OTHER_LAUNCHERS_VARIABLES {
        flags.of_other_launchers.push((name, properties_in(&evaluated.as_meant, name)?));
    }
    if is_debians_script(&directory.join(DEBIAN_SCRIPT))? {
        let debian = scripts::evaluate(directory, &[DEBIAN_SCRIPT], &DEBIAN_VARIABLES)?;
        for name in DEBIAN_VARIABLES {
            flags.of_other_launchers.push((name, properties_in(&debian.as_meant, name)?));
        }
    }
    Ok(flags)
}

/// Other files have that name too, such as `/etc/environment`.
fn is_debians_script(path: &Path) -> anyhow::Result<bool> {
    let text = if path.is_file() { read_text(path)? } else { String::new() };
    Ok(DEBIAN_VARIABLES.iter().any(|name| text.contains(name)))
}

fn properties_in(variables: &Variables, name: &str) -> anyhow::Result<SystemProperties> {
    let text = variables.get(name).map_or("", String::as_str);
    // The JVM understands quotes in its own variables. A launcher only splits the others into words.
    let words = if name.ends_with("_OPTIONS") {
        shlex::split(text).with_context(|| format!("a quote in {name} is not closed"))?
    } else {
        text.split([' ', '\t', '\n']).map(str::to_owned).collect()
    };
    let properties = words.iter().filter_map(|word| word.strip_prefix("-D"));
    let pairs = properties.map(|property| property.split_once('=').unwrap_or((property, "")));
    Ok(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
}
