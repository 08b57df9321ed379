//! The four-letter words: plain-text status on the client port, in the form that ZooKeeper's tools parse.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use crate::Server;
use crate::status::{Facts, full_version};

/// Every word that is understood.
const FOUR_LETTER_WORDS: [&str; 18] = [
    "conf", "cons", "crst", "dirs", "dump", "envi", "gtmk", "hash", "isro", "mntr", "ruok", "srst", "srvr",
    "stat", "stmk", "wchc", "wchp", "wchs",
];

/// The word that a connection's first four bytes spell. As a length, each would be over 1 GB.
pub(crate) fn recognise(bytes: &[u8; 4]) -> Option<&'static str> {
    FOUR_LETTER_WORDS.into_iter().find(|word| word.as_bytes() == bytes)
}

pub(crate) fn answer(server: &Server, word: &str) -> String {
    let allowed = &server.replica.settings.four_letter_words;
    if word != "srvr" && !allowed.iter().any(|listed| listed == word || listed == "*") {
        return format!("{word} is not executed because it is not in the whitelist.\n");
    }
    match word {
        "ruok" => "imok".to_owned(),
        "isro" => if server.is_serving() { "rw" } else { "null" }.to_owned(),
        "envi" => format!("Environment:\n{}", lines(server.environment(), "", '=')),
        // There is no trace mask: `RUST_LOG` decides what is logged.
        "gtmk" | "stmk" => "0".to_owned(),
        _ if !server.is_serving() => "This ZooKeeper instance is not currently serving requests\n".to_owned(),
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
            let state = server.replica.state.read();
            format!("{:#x} : {}\n", state.tree.zxid(), state.tree.digest() as i64)
        }
        "dump" => sessions(server),
        "crst" => {
            server.replica.state.read().links.values().for_each(|link| link.traffic.reset());
            "Connection stats reset.\n".to_owned()
        }
        "srst" => {
            server.replica.traffic.reset();
            "Server stats reset.\n".to_owned()
        }
        _ => watches(server, word),
    }
}

fn lines(facts: Facts, prefix: &str, separator: char) -> String {
    facts.into_iter().map(|(name, value)| format!("{prefix}{name}{separator}{value}\n")).collect()
}

fn summary(server: &Server, clients: &str) -> String {
    let traffic = server.replica.traffic.read();
    let (zxid, znodes) = {
        let state = server.replica.state.read();
        (state.tree.zxid(), state.tree.totals().znodes)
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
        server.admissions.total(),
        server.outstanding_requests(),
        server.mode(),
        znodes + 1,
    )
}

fn connections(server: &Server, in_detail: bool) -> String {
    let mut text = String::new();
    for link in server.replica.state.read().links.values() {
        let (traffic, queued) = (link.traffic.read(), link.pipeline.lock().outstanding());
        _ = write!(
            text,
            " /{}[1](queued={queued},recved={},sent={}",
            link.address, traffic.received, traffic.sent
        );
        if in_detail {
            let (session, since, timeout) =
                (link.session, link.established_ms, link.lease.timeout.as_millis());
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
    let state = server.replica.state.read();
    let mut text = format!("SessionTracker dump:\nGlobal Sessions({}):\n", state.tree.totals().sessions);
    let mut owners = BTreeMap::new();
    for session in state.tree.sessions() {
        _ = writeln!(text, "{:#x}\t{}ms", session.id, session.timeout_ms);
        for path in state.tree.ephemerals(session.id) {
            owners.entry(format!("{:#x}:", session.id)).or_insert_with(BTreeSet::new).insert(path);
        }
    }
    format!(
        "{text}ephemeral nodes dump:\nSessions with Ephemerals ({}):\n{}",
        owners.len(),
        indented(&owners)
    )
}

/// `wchs`, `wchc` or `wchp`.
fn watches(server: &Server, word: &str) -> String {
    let (by_session, by_path, total) = server.watch_lists();
    match word {
        "wchc" => indented(&by_session) + "\n",
        "wchp" => indented(&by_path) + "\n",
        _ => format!(
            "{} connections watching {} paths\nTotal watches:{total}\n",
            by_session.len(),
            by_path.len()
        ),
    }
}

/// Lists under headings.
pub(crate) type Groups = BTreeMap<String, BTreeSet<String>>;

fn indented(groups: &Groups) -> String {
    let group = |(heading, items): (&String, &BTreeSet<String>)| {
        items.iter().fold(format!("{heading}\n"), |text, item| text + "\t" + item + "\n")
    };
    groups.iter().map(group).collect()
}

impl Server {
    /// The watched paths of each session, the sessions that watch each path, and the number of watches.
    pub(crate) fn watch_lists(&self) -> (Groups, Groups, usize) {
        let state = self.replica.state.read();
        let watches = state.watches.lock();
        let (mut by_session, mut by_path) = (Groups::new(), Groups::new());
        for (path, link) in
            watches.iter().filter_map(|(path, watcher)| Some((path, state.links.get(&watcher)?)))
        {
            // A watch may be set on any string, and none may pass for a line of the answer.
            let (path, session) =
                (path.replace(char::is_control, "\u{fffd}"), format!("{:#x}", link.session));
            by_session.entry(session.clone()).or_default().insert(path.clone());
            by_path.entry(path).or_default().insert(session);
        }
        (by_session, by_path, watches.count())
    }
}
