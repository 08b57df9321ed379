//! Merges the file and the flags so that the server is never more open than ZooKeeper was with them.
//!
//! Real configurations are full of lines that ZooKeeper never read. Such a line is a fallback here: it never
//! overrides one that ZooKeeper did read, and it is dead if it would let anyone do more.

use super::jvm_flags::{Flags, SystemProperties};
use super::properties::{Lines, Properties};

/// The beginnings of the system properties that ZooKeeper reads without `zookeeper.` in front.
const UNPREFIXED: [&str; 5] =
    ["jute.", "znode.", "readonlymode.", "java.security.auth.", "java.security.krb5."];

/// The keys that can let anyone do more, and that ZooKeeper reads only from its file.
const ONLY_IN_THE_FILE: [&str; 3] = ["clientPort", "secureClientPort", "reconfigEnabled"];

/// Switches that let anyone do more, with the only value that turns each on in ZooKeeper.
const STRICT_SWITCHES: [(&str, &str); 3] =
    [("skipACL", "yes"), ("allowSaslFailedClients", "true"), ("client.portUnification", "true")];

/// Whether `key` names a SASL user whom no ACL binds.
pub(super) fn is_sasl_super_user(key: &str) -> bool {
    key == "superUser" || key.starts_with("superUser.")
}

/// The value that turns `key` on, if it is a strict switch.
fn strict_switch(key: &str) -> Option<&'static str> {
    STRICT_SWITCHES.iter().find(|(switch, _)| *switch == key).map(|(_, on)| *on)
}

/// Whether the value turns a strict switch on. Java reads `true` in any case, and ZooKeeper compares `yes` exactly.
fn turns_on(on: &str, value: &str) -> bool {
    value == on || (on == "true" && value.eq_ignore_ascii_case(on))
}

/// Whether a setting lets anyone do or see more than ZooKeeper's default does.
fn opens_a_door(key: &str, value: &str) -> bool {
    if let Some(on) = strict_switch(key) {
        return turns_on(on, value);
    }
    match key {
        _ if value.is_empty() => false,
        "ssl.clientAuth" => !value.eq_ignore_ascii_case("need"),
        "reconfigEnabled" => !value.eq_ignore_ascii_case("false"),
        "DigestAuthenticationProvider.superDigest" | "X509AuthenticationProvider.superUser" => true,
        "4lw.commands.whitelist" | "clientPort" | "secureClientPort" => true,
        _ => is_sasl_super_user(key),
    }
}

/// The flags that ZooKeeper could have a use for, under the names that they have in `zoo.cfg`.
fn settings_in(flags: &SystemProperties) -> impl Iterator<Item = (&str, &str)> {
    flags.iter().filter_map(|(name, value)| {
        let is_unprefixed = UNPREFIXED.iter().any(|prefix| name.starts_with(prefix));
        let key = if is_unprefixed { name } else { name.strip_prefix("zookeeper.")? };
        Some((key, value.trim()))
    })
}

/// Takes a line that ZooKeeper did not read, for this `reason`. `name` is how the line spells the key.
fn fall_back_on(properties: &mut Properties, name: &str, key: &str, value: &str, reason: &'static str) {
    // Where no port has TLS, a plain one is what the server is for.
    let is_only_port = key == "clientPort" && properties.get("secureClientPort").is_none();
    if (opens_a_door(key, value) && !is_only_port) || properties.get(key).is_some_and(|live| live != value) {
        properties.declare_dead(name, reason);
    } else {
        properties.set(key, value);
    }
}

/// As in ZooKeeper, the file overrides the JVM's flags.
pub(super) fn merge(flags: Flags, file: Lines) -> Properties {
    let mut properties = Properties::default();
    for (key, value) in settings_in(&flags.uncertain).filter(|(key, _)| !ONLY_IN_THE_FILE.contains(key)) {
        if !opens_a_door(key, value) {
            properties.set(key, value);
        } else if !settings_in(&flags.certain).any(|certain| certain == (key, value)) {
            properties.declare_dead(&format!("-D{key}"), "only some of ZooKeeper's launchers read it there");
        }
    }
    // A script that was saved on Windows works like a clean one, short of opening the server to strangers.
    let opens_to_strangers =
        |&(key, value): &(&str, &str)| strict_switch(key).is_some_and(|on| turns_on(on, value));
    let (spoilt, as_good_as_certain): (Vec<_>, Vec<_>) =
        settings_in(&flags.spoilt).partition(opens_to_strangers);
    for (key, _) in spoilt {
        properties.declare_dead(&format!("-D{key}"), "a CRLF or a byte-order mark hid it from ZooKeeper");
    }
    let given = as_good_as_certain.into_iter().chain(settings_in(&flags.certain));
    let (misplaced, live): (Vec<_>, Vec<_>) = given.partition(|(key, _)| ONLY_IN_THE_FILE.contains(key));
    for (key, value) in live {
        properties.set(key, value);
    }
    let is_live = |name: &str| !name.starts_with("zookeeper.") && !name.starts_with("java.security.");
    for (key, value) in file.iter().filter(|(name, _)| is_live(name)) {
        properties.set(key, value);
    }

    for (name, value) in file.iter().filter(|(name, _)| !is_live(name)) {
        let key = name.strip_prefix("zookeeper.").unwrap_or(name);
        fall_back_on(&mut properties, name, key, value, "ZooKeeper reads this name only as a JVM flag");
    }
    for (key, value) in misplaced {
        fall_back_on(
            &mut properties,
            &format!("-D{key}"),
            key,
            value,
            "ZooKeeper reads it only from zoo.cfg",
        );
    }
    for (key, on) in STRICT_SWITCHES {
        let is_off = |value: &str| ["", "false", "no"].contains(&value.to_ascii_lowercase().as_str());
        if properties.get(key).is_some_and(|value| !turns_on(on, value) && !is_off(value)) {
            properties.remove(key);
            let reason = if on == "yes" {
                "ZooKeeper takes only the word yes"
            } else {
                "ZooKeeper takes only the word true"
            };
            properties.declare_dead(key, reason);
        }
    }
    properties.system = system_properties(flags, &file);
    properties
}

/// What `${name}` can stand for in a JAAS file. ZooKeeper turns the lines of its file into system properties too.
fn system_properties(flags: Flags, file: &Lines) -> SystemProperties {
    let of_file = file.iter().map(|(key, value)| (format!("zookeeper.{key}"), value.clone()));
    flags.uncertain.into_iter().chain(flags.spoilt).chain(flags.certain).chain(of_file).collect()
}
