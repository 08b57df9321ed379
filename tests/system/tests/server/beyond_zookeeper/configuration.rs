//! The forms that a configuration comes in, and what `zabra check` says of it.

use std::fs;
use std::process::Output;

use tempfile::TempDir;
use zabra_harness::four_letter_word;
use zabra_harness::request::{create, node};

use super::program::Zabra;
use crate::standalone;
use crate::support::trio;

const SERVERS: &str = "server.1=[::1]:2888:3888:participant;[::]:2181\n\
                       server.2=b\\:2888\\:3888;2181\n\
                       server.3=c:2888:3888:observer\n";

/// A member's directory, with a `zoo.cfg` that `zabra check` accepts once it has server lines.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        let home = Self(tempfile::tempdir().unwrap());
        home.write("myid", "1\n");
        home.write("secret", "s".repeat(32));
        home
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn check(&self, lines: impl AsRef<[u8]>) -> Output {
        self.write("zoo.cfg", [b"dataDir=.\nzabra.secretFile=secret\n", lines.as_ref()].concat());
        Zabra::default().command(&["check", "--config", "zoo.cfg"]).current_dir(&self.0).output().unwrap()
    }
}

#[test]
fn check_gives_a_verdict_on_every_key_and_shows_no_value() {
    let home = Home::new();
    home.write("zoo.cfg.dynamic.100000000", SERVERS);
    home.write("java.env", "# It's sourced.\r\nexport SERVER_JVMFLAGS=\"$SERVER_JVMFLAGS -Xmx1g \\\r\n -Dzookeeper.superUser=hidden\"\r\n");
    let Output { status, stdout, stderr } = home.check(
        "dynamicConfigFile=zoo.cfg.dynamic.100000000\ninitLimit 5\naudit.enable:true\nrequireClientAuthScheme=sasl\n",
    );
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    let report = String::from_utf8(stdout).unwrap();
    let verdicts: Vec<String> =
        report.lines().map(|line| line.split_whitespace().take(2).collect::<Vec<&str>>().join(" ")).collect();
    let expected = "audit.enable unsupported, dataDir honoured, dynamicConfigFile honoured, initLimit unneeded, \
                    requireClientAuthScheme unneeded, server.1 honoured, server.2 honoured, server.3 honoured, \
                    superUser honoured, zabra.secretFile honoured";
    assert_eq!(verdicts.join(", "), expected);
    assert!(!report.contains("hidden"));
}

#[test]
fn what_cannot_be_honoured_safely_is_refused_by_name() {
    let home = Home::new();
    home.write(
        "jaas.conf",
        "Server { com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true; };",
    );
    for (line, reason) in [
        ("java.security.auth.login.config=jaas.conf", "uses Kerberos"),
        ("kerberos.removeHostFromPrincipal=true", "Kerberos is not supported"),
        ("group.1=1:2:3", "group.1: a quorum is always a plain majority"),
        ("authProvider.1=com.example.Ldap", "com.example.Ldap"),
        ("ssl.crl=true", "ssl.crl: zabra lacks this security setting"),
        ("DigestAuthenticationProvider.enabled=false", "cannot be switched off"),
        ("sessionRequireClientSASLAuth=true", "gives no users"),
        ("secureClientPort=2281", "ssl.trustStore.location"),
        ("clientPort=2182", "server line says 2181"),
        ("tickTime=2000 # ms", "tickTime is \"2000 # ms\""),
        ("zabra.secretFile=", "an ensemble needs zabra.secretFile"),
        ("zabra.secretfile=x", "zabra has no such setting"),
    ] {
        let Output { status, stderr, .. } = home.check(format!("{SERVERS}{line}"));
        let complaint = String::from_utf8_lossy(&stderr);
        assert!(status.code() == Some(1) && complaint.contains(reason), "{line}: {complaint}");
    }
}

#[test]
fn a_file_in_javas_own_encoding_is_understood() {
    let home = Home::new();
    home.write("clé", "s".repeat(32));
    assert!(home.check(b"clientPort=2181\nzabra.secretFile=cl\xe9\n").status.success());
}

fn fuzzer() -> fastrand::Rng {
    fastrand::Rng::with_seed(std::env::var("ZABRA_FUZZ_SEED").map_or(1, |seed| seed.parse().unwrap()))
}

#[test]
fn a_mangled_zoo_cfg_is_accepted_or_refused_and_never_a_crash() {
    let (home, mut random) = (Home::new(), fuzzer());
    let intact =
        format!("{SERVERS}tickTime=2000\njute.maxbuffer=0xfffff\nzabra.electionTimeout=600\nskipACL=no\n");
    let pieces = [
        "\\",
        "\\u",
        "\\ud800",
        "=",
        ":",
        ";",
        "[",
        "]",
        "|",
        "\n",
        "\r",
        " ",
        "é",
        "\0",
        "-",
        "99999999999",
    ];
    for _ in 0..150 {
        let mut text = intact.clone().into_bytes();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..text.len() - 3);
            text.splice(at..at + random.usize(..3), random.choice(pieces).unwrap().bytes());
        }
        let status = home.check(&text).status;
        assert!(matches!(status.code(), Some(0 | 1)), "{status} for {:?}", String::from_utf8_lossy(&text));
    }
}

#[test]
fn a_member_with_files_saved_on_windows_joins_the_others() {
    let mut ensemble = trio().prepare();
    let untidy = |text: String| format!("\u{feff}{}", text.replace('=', " = ").replace('\n', "  \r\n \r\n"));
    let secret = fs::read_to_string(Zabra::operator_of(&ensemble).secret_file.unwrap()).unwrap();
    let home = ensemble.layout(1).data_dir.clone();
    fs::write(home.join("secret"), untidy(secret + "\n")).unwrap();
    fs::write(home.join("myid"), untidy("2\n".to_owned())).unwrap();
    ensemble
        .edit_config(1, |text| untidy(format!("{text}zabra.secretFile={}\n", home.join("secret").display())));
    ensemble.start_all();
    ensemble.client(0).create("/a", "shared");
    assert_eq!(ensemble.client(1).text("/a"), "shared");
    let settings = four_letter_word(ensemble.address(1), "conf").unwrap();
    assert!(settings.contains("tickTime=500\n") && settings.contains("serverId=2\n"), "{settings}");
}

#[test]
fn jvm_flags_count_in_zookeepers_order() {
    let server = standalone()
        .environment("SERVER_JVMFLAGS", "-Djute.maxbuffer=100000 -Dzookeeper.4lw.commands.whitelist=srvr")
        .environment("JVMFLAGS", "-Xmx1g -Djute.maxbuffer=0x800")
        .start();
    assert_eq!(four_letter_word(server.address(0), "ruok").unwrap(), "imok");
    let mut client = server.client(0);
    client.create("/fits", [0; 1900]);
    assert!(client.try_call(create(node("/does-not", [0; 2100]))).is_err());
}
