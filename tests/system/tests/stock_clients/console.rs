//! The console, in headless Chromium.

use std::process::Command;

use zabra_harness::Process;

use crate::support::trio;

mod beyond_zookeeper {
    use super::*;

    const NAME: &str = "<img src=x onerror=document.title='taken'> & \"#?%";
    const DATA: &str = "</pre><script>document.title='taken'</script><b>bold</b>";

    /// The document, after the page has run for a few seconds of its own time.
    fn render(url: &str) -> String {
        let profile = tempfile::tempdir().unwrap();
        let mut chromium = Command::new("chromium");
        // The sandbox does not start for root, and the page is our own.
        chromium.args(["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]);
        chromium.args(["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]);
        chromium.arg(format!("--user-data-dir={}", profile.path().display()));
        Process::spawn("chromium", chromium.args(["--virtual-time-budget=3500", "--dump-dom", url])).succeed()
    }

    fn as_text(markup: &str) -> String {
        markup.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
    }

    #[test]
    fn the_console_shows_members_plots_and_markup_as_text() {
        let mut ensemble = trio().prepare();
        // zabra has no use for the second port of a server line.
        let (address, config) = (ensemble.layout(0).election_address, &ensemble.layout(0).config_file);
        let http = format!("admin.enableServer=true\nadmin.serverPort={}\n", address.port());
        std::fs::write(config, std::fs::read_to_string(config).unwrap() + &http).unwrap();
        ensemble.start_all();
        let mut client = ensemble.client(0);
        client.create(&format!("/{NAME}"), DATA);
        client.create(&format!("/{NAME}/{NAME}"), "");

        let root = render(&format!("http://{address}/"));
        for member in 0..3 {
            assert!(root.contains(&format!(">{}</td>", ensemble.layout(member).peer_address)), "{root}");
        }
        assert_eq!((root.matches(">leader</td>").count(), root.matches(">follower</td>").count()), (1, 2));
        assert_eq!(root.matches("<polyline").count(), 4);
        assert!(!root.contains("points=\"\"") && !root.contains("NaN"), "{root}");

        let before_name =
            root.split_once(&format!("\">{}</a>", as_text(NAME))).expect("a link to the znode").0;
        let znode = render(&format!("http://{address}/{}", before_name.rsplit_once("href=\"").unwrap().1));
        assert!(znode.contains(&format!("<pre id=\"data\">{}</pre>", as_text(DATA))), "{znode}");
        assert_eq!(znode.matches(&as_text(NAME)).count(), 2, "in the path and among the children");
        for page in [root, znode] {
            assert!(page.contains("<title>zabra</title>") && !page.contains("<img") && !page.contains("<b>"));
        }
    }
}
