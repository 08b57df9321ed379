//! The four-letter words: plain-text status on the client port, in the form that ZooKeeper's tools parse.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::io;
use std::sync::Arc;

use crate::Server;
use crate::admin::listings::{self, Groups, WatchTotals};
use crate::admin::status::{Facts, full_version};

/// Every word that is understood.
const FOUR_LETTER_WORDS: [&str; 18] = [
    "conf", "cons", "crst", "dirs", "dump", "envi", "gtmk", "hash", "isro", "mntr", "ruok", "srst", "srvr",
    "stat", "stmk", "wchc", "wchp", "wchs",
];

/// The word that a connection's first four bytes spell. As a length, each would be over 1 GB.
pub(crate) fn recognise(bytes: &[u8; 4]) -> Option<&'static str> {
    FOUR_LETTER_WORDS.into_iter().find(|word| word.as_bytes() == bytes)
}

pub(crate) async fn answer(server: &Arc<Server>, word: &'static str) -> io::Result<String> {
    if listings::is_long(word) {
        return server.make_listing(move |server| compose(server, word)).await.map_err(io::Error::other);
    }
    Ok(compose(server, word))
}

fn compose(server: &Server, word: &str) -> String {
    let allowed = &server.replica.settings.four_letter_words;
    let is_always_allowed = word == "srvr" || (word == "isro" && server.replica.settings.read_only_mode);
    if !is_always_allowed && !allowed.iter().any(|listed| listed == word || listed == "*") {
        return format!("{word} is not executed because it is not in the whitelist.\n");
    }
    match word {
        "ruok" => "imok".to_owned(),
        "isro" if server.is_read_only() => "ro".to_owned(),
        "isro" => if server.is_serving() { "rw" } else { "null" }.to_owned(),
        "envi" => format!("Environment:\n{}", lines(server.environment(), "", '=')),
        // There is no trace mask: `RUST_LOG` decides what is logged.
        "gtmk" | "stmk" => "0".to_owned(),
        _ if !server.is_answering() => {
            "This ZooKeeper instance is not currently serving requests\n".to_owned()
        }
        "srvr" => summary(server, ""),
        "stat" => summary(server, &format!("Clients:\n{}\n", connections(server, false))),
        "cons" => connections(server, true) + "\n",
        "mntr" => lines(server.monitor(), "zk_", '\t'),
        "conf" => match server.membership_text() {
            none if none.is_empty() => lines(server.configuration(), "", '='),
            members => format!("{}membership: \n{members}", lines(server.configuration(), "", '=')),
        },
        "dirs" => {
            let (data_size, log_size) = server.directory_sizes();
            format!("datadir_size: {data_size}\nlogdir_size: {log_size}\n")
        }
        "hash" => {
            let tree = server.replica.tree();
            format!("{:#x} : {}\n", tree.zxid(), tree.digest() as i64)
        }
        "dump" => sessions(server),
        "crst" => {
            server.replica.connections().values().for_each(|connection| connection.traffic.reset());
            "Connection stats reset.\n".to_owned()
        }
        "srst" => {
            server.replica.statistics.traffic.reset();
            "Server stats reset.\n".to_owned()
        }
        "wchc" => {
            indented(&server.watches_by_session(), |id| format!("{id:#x}"), |path| printable(path)) + "\n"
        }
        "wchp" => indented(&server.watches_by_path(), |path| printable(path), |id| format!("{id:#x}")) + "\n",
        _ => {
            let WatchTotals { connections, paths, watches } = server.watch_totals();
            format!("{connections} connections watching {paths} paths\nTotal watches:{watches}\n")
        }
    }
}

fn lines(facts: Facts, prefix: &str, separator: char) -> String {
    facts.into_iter().map(|(name, value)| format!("{prefix}{name}{separator}{value}\n")).collect()
}

fn summary(server: &Server, clients: &str) -> String {
    let traffic = server.replica.statistics.traffic.read();
    let (zxid, znodes) = {
        let tree = server.replica.tree();
        (tree.zxid(), tree.totals().znodes)
    };
    format!(
        "Zookeeper version: {}\n{clients}Latency min/avg/max: {}/{:.4}/{}\nReceived: {}\nSent: {}\n\
         Connections: {}\nOutstanding: {}\nZxid: {zxid:#x}\nMode: {}\nNode count: {}\n",
        full_version(),
        traffic.min_latency_ms,
        traffic.mean_latency_ms,
        traffic.max_latency_ms,
        traffic.received,
        traffic.sent,
        server.replica.statistics.open_connections.total(),
        server.outstanding_requests(),
        server.mode(),
        znodes + 1,
    )
}

fn connections(server: &Server, in_detail: bool) -> String {
    let mut text = String::new();
    for connection in server.replica.connections().values() {
        let traffic = connection.traffic.read();
        let queued = connection.pipeline.lock().outstanding();
        _ = write!(
            text,
            " /{}[1](queued={queued},recved={},sent={}",
            connection.address, traffic.received, traffic.sent
        );
        if in_detail {
            let (session, since, timeout) =
                (connection.session, connection.established_ms, connection.lease.timeout.as_millis());
            let (min, mean, max) =
                (traffic.min_latency_ms, traffic.mean_latency_ms as u64, traffic.max_latency_ms);
            _ = write!(
                text,
                ",sid={session:#x},est={since},to={timeout},minlat={min},avglat={mean},maxlat={max}"
            );
        }
        text.push_str(")\n");
    }
    text
}

fn sessions(server: &Server) -> String {
    let lines: Vec<String> = {
        let tree = server.replica.tree();
        tree.sessions().map(|session| format!("{:#x}\t{}ms\n", session.id, session.timeout_ms)).collect()
    };
    let owners = server.ephemerals_by_session();
    format!(
        "SessionTracker dump:\nGlobal Sessions({}):\n{}ephemeral nodes dump:\nSessions with Ephemerals ({}):\n{}",
        lines.len(),
        lines.concat(),
        owners.len(),
        indented(&owners, |id| format!("{id:#x}:"), |path| printable(path)),
    )
}

/// A watch may be set on any string, and none may pass for a line of the answer.
fn printable(path: &str) -> String {
    path.replace(char::is_control, "\u{fffd}")
}

fn indented<K, V>(groups: &Groups<K, V>, heading: fn(&K) -> String, item: fn(&V) -> String) -> String {
    let group = |(key, items): (&K, &BTreeSet<V>)| {
        items.iter().fold(heading(key) + "\n", |text, v| text + "\t" + &item(v) + "\n")
    };
    groups.iter().map(group).collect()
}
