//! SASL DIGEST-MD5. The other side is `clients/java/SaslClients.java`.

use zabra_harness::Ensemble;

use crate::java;
use crate::support::server;

const MODULE: &str = "org.apache.zookeeper.server.auth.DigestLoginModule required";

#[test]
fn sasl_users_get_their_own_rights_and_others_are_refused() {
    let login = |section: &str, user: &str, password: &str| {
        format!("{section} {{ {MODULE} username=\"{user}\" password=\"{password}\"; }};\n")
    };
    let users = format!(
        "Server {{\n  {MODULE}\n  user_ann=\"a;1\"\n  user_bob=\"${{bob.password}}\"\n  user_root=\"r\";\n}};\n"
    );
    let sections = [
        login("Ann", "ann", "a;1"),
        login("Bob", "bob", "b"),
        login("Root", "root", "r"),
        login("Wrong", "ann", "b"),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, sections.concat()).unwrap();
    let path = file.path().to_str().unwrap();
    let servers_file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&servers_file, sections.concat() + &users).unwrap();
    let jaas = servers_file.path().display();

    let builder = Ensemble::builder(server(), 1)
        .set("authProvider.1", "org.apache.zookeeper.server.auth.SASLAuthenticationProvider")
        .environment(
            "SERVER_JVMFLAGS",
            format!("-Djava.security.auth.login.config={jaas} -Dzookeeper.superUser=root -Dbob.password=b"),
        );
    let (offering, requiring) =
        (builder.clone().start(), builder.set("sessionRequireClientSASLAuth", true).start());
    java::start_with("SaslClients", &[path, &offering.connect_string(), &requiring.connect_string()])
        .succeed();
}
