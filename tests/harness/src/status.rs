//! Asking a server about itself with four-letter words.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

/// The part that a serving member plays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// It is the only server.
    Standalone,
    /// It leads the ensemble.
    Leader,
    /// It follows a leader.
    Follower,
    /// It follows a leader, and does not vote.
    Observer,
}

/// Sends `word` and returns everything the server says before it hangs up.
pub fn four_letter_word(address: SocketAddr, word: &str) -> io::Result<String> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    stream.write_all(word.as_bytes())?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    Ok(answer)
}

/// The mode in `srvr`, or `None` if the server is down or not serving.
pub fn mode(address: SocketAddr) -> Option<Mode> {
    match four_letter_word(address, "srvr").ok()?.lines().find_map(|line| line.strip_prefix("Mode: "))? {
        "standalone" => Some(Mode::Standalone),
        "leader" => Some(Mode::Leader),
        "follower" => Some(Mode::Follower),
        "observer" => Some(Mode::Observer),
        _ => None,
    }
}

/// The keys and values of `mntr`. Empty if the server is down or not serving.
pub fn metrics(address: SocketAddr) -> BTreeMap<String, String> {
    let answer = four_letter_word(address, "mntr").unwrap_or_default();
    let pairs = answer.lines().filter_map(|line| line.split_once('\t'));
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}
