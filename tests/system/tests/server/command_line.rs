//! The `zabra` command: what it starts, and what it refuses to.

mod beyond_zookeeper {
    use std::fs;
    use std::path::Path;
    use std::process::Command;
    use std::time::Instant;

    use tempfile::TempDir;
    use zabra_harness::{Client, Ensemble, PortBlock, Process, Signal, mode, wait_until};

    use crate::standalone;
    use crate::support::{self, trio};

    fn zabra(arguments: &[&str]) -> Process {
        Process::spawn(format!("zabra {}", arguments[0]), Command::new(support::zabra()).args(arguments))
    }

    #[track_caller]
    fn assert_refusal(process: &mut Process, naming: &str) {
        let status = process.wait();
        assert!(status.code().is_some_and(|code| code != 0), "it ended with {status}");
        let output = process.output();
        assert!(output.contains(naming) && !output.contains("panicked"), "expected {naming:?} in:\n{output}");
    }

    #[track_caller]
    fn assert_start_refused(ensemble: &mut Ensemble, naming: &str) {
        ensemble.spawn(0);
        assert_refusal(ensemble.process(0), naming);
    }

    fn edit_config(from: &Path, to: &Path, edit: impl FnOnce(String) -> String) {
        fs::write(to, edit(fs::read_to_string(from).unwrap())).unwrap();
    }

    #[test]
    fn two_processes_cannot_share_a_data_dir() {
        let server = standalone().start();
        let mut client = server.client(0);
        client.create("/a", "before");
        let (layout, other_ports) = (server.layout(0), PortBlock::reserve());
        let other_config = layout.config_file.with_file_name("other.cfg");
        let port_line = |port: u16| format!("clientPort={port}");
        edit_config(&layout.config_file, &other_config, |text| {
            text.replace(&port_line(layout.client_address.port()), &port_line(other_ports.address(0).port()))
        });

        let mut intruder = zabra(&["serve", "--config", other_config.to_str().unwrap()]);

        assert_refusal(&mut intruder, layout.data_dir.to_str().unwrap());
        assert_eq!(client.set("/a", "after").version, 1);
    }

    #[test]
    fn zookeepers_own_data_is_refused_and_left_alone() {
        let mut server = standalone().prepare();
        let snapshot = server.layout(0).data_dir.join("version-2/snapshot.0");
        fs::create_dir(snapshot.parent().unwrap()).unwrap();
        fs::write(&snapshot, "ZKSN").unwrap();
        assert_start_refused(&mut server, "version-2");
        assert_eq!(fs::read_to_string(snapshot).unwrap(), "ZKSN");
    }

    #[test]
    fn a_security_setting_that_is_not_implemented_stops_the_start() {
        for (key, value) in [
            ("authProvider.1", "com.example.CompanyAuthenticationProvider"),
            ("quorum.auth.enableSasl", "true"),
            ("kerberos.removeHostFromPrincipal", "true"),
        ] {
            assert_start_refused(&mut standalone().set(key, value).prepare(), key);
        }
    }

    #[test]
    fn other_unknown_keys_are_named_in_one_warning() {
        let mut server = standalone().set("preAllocSize", 1024).set("madeUpKey", 1).start();
        let output = server.process(0).output();
        let warnings: Vec<&str> = output.lines().filter(|line| line.contains("madeUpKey")).collect();
        assert!(
            matches!(warnings[..], [line] if line.contains("WARN") && line.contains("preAllocSize")),
            "{output}"
        );
    }

    #[test]
    fn an_ensemble_needs_a_secret() {
        let mut ensemble = trio().prepare();
        let config = &ensemble.layout(0).config_file;
        edit_config(config, config, |text| text.replace("zabra.secretFile", "#"));
        assert_start_refused(&mut ensemble, "zabra.secretFile");
    }

    #[test]
    fn generated_secrets_differ_and_let_an_ensemble_form() {
        let (secret, another) = (zabra(&["secret"]).succeed(), zabra(&["secret"]).succeed());
        assert_ne!(secret, another);
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, secret).unwrap();
        trio().set("zabra.secretFile", file.path().display()).start().client(0).create("/a", "");
    }

    #[test]
    fn a_member_with_another_secret_is_not_let_in() {
        let mut ensemble = trio().start();
        let (leader, outsider) = (ensemble.leader(), ensemble.followers()[0]);
        ensemble.kill(outsider);
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "a secret that is long enough, but not the ensemble's").unwrap();
        let config = &ensemble.layout(outsider).config_file;
        edit_config(config, config, |text| format!("{text}zabra.secretFile={}\n", file.path().display()));

        ensemble.spawn(outsider);

        // Nothing marks a join that does not happen, so allow the time of several.
        let started = Instant::now();
        wait_until("several attempts to join", || {
            assert_eq!(mode(ensemble.address(outsider)), None);
            started.elapsed().as_secs() >= 3
        });
        ensemble.client(leader).create("/unharmed", "");
    }

    #[test]
    fn dev_serves_on_three_ports_and_keeps_its_data() {
        let (directory, ports) = (TempDir::new().unwrap(), PortBlock::reserve());
        let addresses = [0, 1, 2].map(|offset| ports.address(offset));
        let start = || {
            let port = addresses[0].port().to_string();
            let mut dev = zabra(&["dev", "--port", &port, "--dir", directory.path().to_str().unwrap()]);
            dev.wait_for_output(&addresses.map(|address| address.to_string()).join(","));
            dev
        };

        let mut dev = start();
        Client::connect(addresses[0]).unwrap().create("/kept", "across restarts");
        dev.signal(Signal::INT);
        dev.succeed();
        assert_eq!(addresses.map(mode), [None; 3]);

        let _dev = start();
        for address in addresses {
            assert_eq!(Client::connect(address).unwrap().text("/kept"), "across restarts");
        }
    }
}
