//! The server's side of SASL DIGEST-MD5 (RFC 2831), as ZooKeeper uses it: to log in, and not to encrypt.

use std::collections::{BTreeMap, HashMap};

use base64::Engine;
use md5::{Digest, Md5};

const REALM: &str = "zk-sasl-md5";
const URI: &str = "zookeeper/zk-sasl-md5";

/// The longest response that the RFC allows.
const MAX_RESPONSE_BYTES: usize = 4096;

/// A fresh nonce, and the challenge that carries it.
pub(crate) fn challenge() -> Option<(String, String)> {
    let nonce =
        base64::engine::general_purpose::STANDARD.encode(zabra_host::entropy::secret_bytes::<30>().ok()?);
    let challenge = format!("realm=\"{REALM}\",nonce=\"{nonce}\",charset=utf-8,algorithm=md5-sess");
    Some((nonce, challenge))
}

/// If `response` proves a user's password, that user, and the server's own proof.
pub(crate) fn verify(
    response: &[u8],
    nonce: &str,
    users: &BTreeMap<String, String>,
) -> Option<(String, String)> {
    let fields = parse(str::from_utf8(response).ok().filter(|text| text.len() <= MAX_RESPONSE_BYTES)?)?;
    let field = |name: &str| fields.get(name).map(String::as_str);
    let user = field("username")?;
    let is_for_us = field("nonce") == Some(nonce)
        && field("realm").is_none_or(|realm| realm == REALM)
        && field("digest-uri")?.eq_ignore_ascii_case(URI)
        && field("qop").is_none_or(|qop| qop == "auth")
        && field("authzid").is_none_or(|other| other == user);
    let (expected, proof) = digests(&fields, users.get(user)?)?;
    // Hashed again, so that how long the comparison takes says nothing about the right answer.
    let is_right = Md5::digest(expected) == Md5::digest(field("response")?);
    (is_for_us && is_right).then(|| (user.to_owned(), format!("rspauth={proof}")))
}

fn hex_md5(bytes: impl AsRef<[u8]>) -> String {
    Md5::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The RFC hashes a name or password as ISO 8859-1 if it can be written in that.
fn narrowest(text: &str) -> Vec<u8> {
    text.chars().map(u8::try_from).collect::<Result<_, _>>().unwrap_or_else(|_| text.into())
}

/// What the client must have answered, and what the server answers to that.
fn digests(fields: &HashMap<String, String>, password: &str) -> Option<(String, String)> {
    let [user, nonce, count, cnonce, uri] =
        ["username", "nonce", "nc", "cnonce", "digest-uri"].map(|name| fields.get(name));
    let (nonce, count, cnonce, uri) = (nonce?, count?, cnonce?, uri?);
    let credentials =
        [user?.as_str(), fields.get("realm").map_or("", String::as_str), password].map(narrowest).join(&b':');
    let authzid = fields.get("authzid").map(|id| format!(":{id}")).unwrap_or_default();
    let key =
        hex_md5([&Md5::digest(credentials)[..], format!(":{nonce}:{cnonce}{authzid}").as_bytes()].concat());
    let digest = |method: &str| {
        hex_md5(format!("{key}:{nonce}:{count}:{cnonce}:auth:{}", hex_md5(format!("{method}:{uri}"))))
    };
    Some((digest("AUTHENTICATE"), digest("")))
}

/// Reads `name=value,name="quoted, with \" escapes"`. A name given twice spoils the whole.
fn parse(text: &str) -> Option<HashMap<String, String>> {
    let (mut fields, mut characters) = (HashMap::new(), text.chars().peekable());
    while characters.peek().is_some() {
        let name: String = characters.by_ref().take_while(|&c| c != '=').collect();
        let (mut value, mut is_quoted) = (String::new(), false);
        while let Some(character) = characters.next() {
            match character {
                '"' => is_quoted = !is_quoted,
                '\\' if is_quoted => value.push(characters.next()?),
                ',' if !is_quoted => break,
                _ => value.push(character),
            }
        }
        if fields.insert(name.trim().to_ascii_lowercase(), value).is_some() {
            return None;
        }
    }
    Some(fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are those of the worked example in RFC 2831, section 4.
    #[test]
    fn the_digests_are_the_rfcs() {
        let response = r#"username="chris",realm="elwood.innosoft.com",nonce="OA6MG9tEQGm2hh",nc=00000001, cnonce="OA6MHXh6VqTrRk",digest-uri="imap/elwood.innosoft.com""#;
        let (client, server) = digests(&parse(response).unwrap(), "secret").unwrap();
        assert_eq!(
            (&*client, &*server),
            ("d388dad90d4bbd760a152321f2143af7", "ea40f60335c427b5527b84dbabcdfffd")
        );
    }

    #[test]
    fn a_response_counts_only_for_its_own_nonce_user_and_password() {
        let users = BTreeMap::from([("ann".to_owned(), "right".to_owned())]);
        let respond = |password: &str, extra: &str| {
            let text = format!(
                "username=\"ann\",realm=\"{REALM}\",nonce=\"n\",nc=00000001,cnonce=\"c\",digest-uri=\"{URI}\"{extra}"
            );
            format!("{text},response={}", digests(&parse(&text).unwrap(), password).unwrap().0)
        };
        assert_eq!(verify(respond("right", "").as_bytes(), "n", &users).unwrap().0, "ann");
        assert_eq!(verify(respond("right", "").as_bytes(), "another", &users), None);
        assert_eq!(verify(respond("wrong", "").as_bytes(), "n", &users), None);
        assert_eq!(verify(respond("right", ",authzid=\"root\"").as_bytes(), "n", &users), None);
    }
}
