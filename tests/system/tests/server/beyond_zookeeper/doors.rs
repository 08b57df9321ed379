//! A configuration never leaves zabra more open than it left ZooKeeper.

use std::fs;

use zabra_harness::request::*;
use zabra_harness::{Client, Ensemble, four_letter_word};
use zabra_types::{Acl, Code, Create, Permissions};

use crate::standalone;
use crate::support::DIGEST_OF_U;

const SKIP: &str = "-Dzookeeper.skipACL=yes";

/// Where a setting is.
#[derive(Clone, Copy, Debug)]
enum Place<'a> {
    Line(&'a str),
    Variable(&'a str, &'a str),
    /// A file beside `zoo.cfg`.
    File(&'a str, &'a str),
}

use Place::{File, Line, Variable};

fn spawn_with(places: &[Place<'_>]) -> Ensemble {
    let mut server = standalone().prepare();
    let home = server.layout(0).config_file.with_file_name("");
    let mut variables = Vec::new();
    for place in places {
        match *place {
            Line(line) => server.edit_config(0, |text| format!("{text}{line}\n")),
            Variable(name, value) => variables.push((name, value)),
            File(name, text) => {
                let path = home.join(name);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, text).unwrap();
            }
        }
    }
    server.spawn_with(0, |command| _ = command.envs(variables).current_dir(home));
    server
}

fn may_read_a_private_znode(client: &mut Client) -> bool {
    client.create_node(Create {
        acl: vec![Acl::new(Permissions::ALL, "digest", "other:x")],
        ..node("/private", "")
    });
    client.call(get_data("/private")) != Err(Code::NoAuth)
}

#[test]
fn acls_are_switched_off_only_where_zookeeper_switches_them_off() {
    let branch = format!("if [ -n \"$RESCUE\" ]; then\n  SERVER_JVMFLAGS=\"$SERVER_JVMFLAGS {SKIP}\"\nfi\n");
    let (assigned, super_digest) =
        (format!("JVMFLAGS={SKIP}\n"), format!("DigestAuthenticationProvider.superDigest={DIGEST_OF_U}"));
    let cases: [(&[Place<'_>], bool); 21] = [
        (&[Line("skipACL=yes")], true),
        (&[Variable("JVMFLAGS", SKIP)], true),
        (&[File("zookeeper-env.sh", &branch), Variable("RESCUE", "1")], true),
        (&[File("java.env", "echo noise; . \"$ZOOCFGDIR/more\"\n"), File("more", &assigned)], true),
        (&[Line(&super_digest)], true),
        (&[Line("skipACL=true")], false),
        (&[Line("skipACL=YES")], false),
        (&[Line("skipACL=true"), Variable("JVMFLAGS", SKIP)], false),
        (&[Line("zookeeper.skipACL=yes")], false),
        (&[Line(&format!("zookeeper.{super_digest}"))], false),
        (&[Variable("JVMFLAGS", "-Dzookeeper.skipACL=\"yes\"")], false),
        (&[Variable("JVMFLAGS", SKIP), Variable("_JAVA_OPTIONS", "-Dzookeeper.skipACL=no")], false),
        (&[Variable("JVMFLAGS", SKIP), File("java.env", "unset JVMFLAGS\n")], false),
        (&[File("zookeeper-env.sh", &branch)], false),
        (&[Variable("KAFKA_OPTS", SKIP)], false),
        (&[File("java.env", &assigned), File("environment", "JAVA_OPTS=-Xmx1g\n")], false),
        (&[File("java.env", &assigned), Variable("ZOOCFGDIR", "elsewhere")], false),
        (&[File("java.env", &format!("UNUSED_FLAGS={SKIP}\n"))], false),
        (&[File("java.env", &format!("{assigned}JVMFLAGS=-Xmx1g\n"))], false),
        (&[File("java.env", &format!("rescue() {{ {assigned} }}\n"))], false),
        (&[File("java.env", &assigned.replace('\n', "\r\n"))], false),
    ];
    for (places, is_open) in cases {
        let server = spawn_with(places);
        let mut client = server.client(0);
        client.must(digest_auth("u:p"));
        assert_eq!(may_read_a_private_znode(&mut client), is_open, "{places:?}");
    }
}

#[test]
fn required_sasl_is_required_wherever_a_launcher_or_the_jvm_reads_it() {
    let flags = "-Djava.security.auth.login.config=jaas.conf -Dzookeeper.sessionRequireClientSASLAuth=true";
    let jaas = File(
        "jaas.conf",
        "Server { org.apache.zookeeper.server.auth.DigestLoginModule required user_a=\"p\"; };",
    );
    let (debian, windows) = (format!("JAVA_OPTS=\"{flags}\"\n"), format!("\u{feff}JVMFLAGS=\"{flags}\"\r\n"));
    let exported = format!("export JAVA_TOOL_OPTIONS=\"{flags}\"\n");
    let on_start = format!("case $1 in start*) [ -f \"$ZOOCFG\" ] && JVMFLAGS=\"{flags}\";; esac\n");
    let installed = format!("[ -f \"$ZOOKEEPER_PREFIX/conf/java.env\" ] && JVMFLAGS=\"{flags}\"\n");
    let cases: [&[Place<'_>]; 10] = [
        &[jaas, Variable("EXTRA_ARGS", flags)],
        &[jaas, File("environment", &exported)],
        &[jaas, File("java.env", &on_start)],
        &[jaas, File("conf/java.env", &installed), File("bin/zkEnv.sh", ""), Variable("ZOOCFGDIR", "conf")],
        &[jaas, Variable("KAFKA_OPTS", flags)],
        &[jaas, Variable("JAVA_OPTS", flags)],
        &[jaas, Variable("JAVA_TOOL_OPTIONS", flags)],
        &[jaas, File("environment", &debian)],
        &[jaas, File("java.env", &windows)],
        &[jaas, Variable("JVMFLAGS", flags), Line("zookeeper.sessionRequireClientSASLAuth=false")],
    ];
    for places in cases {
        assert_eq!(spawn_with(places).client(0).call(exists("/")), Err(Code::AuthRequired), "{places:?}");
    }
}

#[test]
fn a_line_that_zookeeper_ignores_allows_no_four_letter_word() {
    let server =
        spawn_with(&[Line("4lw.commands.whitelist=ruok"), Line("zookeeper.4lw.commands.whitelist=*")]);
    server.client(0);
    assert!(four_letter_word(server.address(0), "dump").unwrap().contains("not in the whitelist"));
}

#[test]
fn what_cannot_be_given_zookeepers_meaning_stops_the_member() {
    let jaas = File("jaas.conf", "Server { module required user_a=\"${a.password}\"; };");
    let cases: [(&[Place<'_>], &str); 5] = [
        (&[Variable("JVMFLAGS", "@flags")], "a file of flags"),
        (&[File("conf/java.env", ". \"$ZOOBINDIR/x\"\n"), Variable("ZOOCFGDIR", "conf")], "needs ZOOBINDIR"),
        (
            &[jaas, Variable("JVMFLAGS", "-Djava.security.auth.login.config=jaas.conf")],
            "no JVM flag sets -Da.password",
        ),
        (&[File("java.env", "JVMFLAGS=-Xmx1g\n"), Variable("PATH", "/nowhere")], "it takes bash"),
        (&[File("java.env", "exit 0\n")], "bash ended before the script did"),
    ];
    for (places, reason) in cases {
        let last_words = spawn_with(places).wait_for_exit(0);
        assert!(last_words.contains(reason), "{places:?}: {last_words}");
    }
}
