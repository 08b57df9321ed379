//! TLS, with stores that `openssl` and `keytool` make. The other side is `clients/java/TlsClients.java`.

use std::fs;
use std::path::Path;
use std::process::Command;

use zabra_harness::{Ensemble, EnsembleBuilder, Process};

use crate::java;
use crate::support::server;

const PASSWORD: &str = "changeit";

/// The command's words are separated by spaces; those in `more` may hold them.
fn run(directory: &Path, line: &str, more: &[&str]) {
    let (program, words) = line.split_once(' ').unwrap();
    let mut command = Command::new(program);
    Process::spawn(line, command.current_dir(directory).args(words.split(' ')).args(more)).succeed();
}

fn make_stores(directory: &Path) {
    let request = "openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
    // They share a name, since Java shows no certificate from an authority that the server has not named.
    for name in ["ca", "other-ca"] {
        run(directory, &format!("{request} -keyout {name}.key -out {name}.pem -subj /CN=ca"), &[]);
    }
    for (name, authority) in [
        ("server", "ca"),
        ("ann", "ca"),
        ("bob", "ca"),
        ("root", "ca"),
        ("renewed", "other-ca"),
        ("stranger", "other-ca"),
    ] {
        let line = format!(
            "{request} -keyout {name}.key -out {name}.crt -CA {authority}.pem -CAkey {authority}.key \
             -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1,DNS:localhost -subj"
        );
        run(directory, &line, &[&format!("/C=SE/O=Acme, Inc./CN={name}")]);
        let parts =
            ["key", "crt"].map(|suffix| fs::read(directory.join(format!("{name}.{suffix}"))).unwrap());
        fs::write(directory.join(format!("{name}.pem")), parts.concat()).unwrap();
    }
    run(
        directory,
        &format!(
            "openssl pkcs12 -export -in server.pem -certfile ca.pem -out server.p12 -passout pass:{PASSWORD}"
        ),
        &[],
    );
    let import = format!("keytool -importcert -noprompt -file ca.pem -storepass {PASSWORD}");
    run(directory, &format!("{import} -keystore trust.jks -storetype JKS"), &[]);
}

/// What a server says as it refuses to start.
fn complaint_of(builder: EnsembleBuilder) -> String {
    let mut ensemble = builder.prepare();
    ensemble.spawn(0);
    assert_eq!(ensemble.process(0).wait().code(), Some(1));
    ensemble.process(0).output()
}

#[test]
fn tls_clients_are_known_by_their_certificates_and_stores_are_reloaded() {
    let stores = tempfile::tempdir().unwrap();
    make_stores(stores.path());
    let with_stores = |keys: &str, trust: &str| {
        Ensemble::builder(server(), 1)
            .set("ssl.keyStore.location", stores.path().join(keys).display())
            .set("ssl.trustStore.location", stores.path().join(trust).display())
    };
    let unified = |trust: &str| {
        with_stores("server.p12", trust)
            .set("ssl.keyStore.password", PASSWORD)
            .set("ssl.trustStore.password", PASSWORD)
            .set("client.portUnification", true)
            .set("ssl.clientAuth", "want")
    };

    let complaint = complaint_of(unified("trust.jks"));
    let conversion = complaint.split_once("is a JKS store; convert it with: ").expect(&complaint).1.trim();
    run(stores.path(), conversion, &["-srcstorepass", PASSWORD, "-deststorepass", PASSWORD]);
    let complaint = complaint_of(unified("trust.jks.p12").set("ssl.keyStore.password", "wrong"));
    assert!(complaint.contains("server.p12 is not PKCS12 with that password"), "{complaint}");
    let (chain_only, unified) =
        (unified("server.p12").set("ssl.clientAuth", "need").start(), unified("trust.jks.p12").start());

    let mut secure = with_stores("server.pem", "ca.pem")
        .set("X509AuthenticationProvider.superUser", r"CN=root,O=Acme\\, Inc.,C=SE")
        .set("secureClientPortAddress", "127.0.0.1")
        .prepare();
    // A single server has no other use for its peer port.
    let address = secure.layout(0).peer_address;
    secure.edit_config(0, |text| format!("{text}secureClientPort={}\n", address.port()));
    secure.start(0);

    let arguments = [
        stores.path().to_str().unwrap(),
        &address.to_string(),
        &unified.connect_string(),
        &chain_only.connect_string(),
    ];
    java::start_with("TlsClients", &arguments).succeed();
    assert!(secure.process(0).output().contains("a TLS handshake failed: invalid peer certificate"));
}
