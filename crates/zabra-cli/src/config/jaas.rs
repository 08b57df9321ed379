//! The users in a JAAS file: `Server { module required user_ann="password"; };`

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};

#[derive(Debug, PartialEq, Eq)]
enum Token {
    Text(String),
    Symbol(char),
}

fn tokens(mut text: &str) -> anyhow::Result<Vec<Token>> {
    let mut tokens = Vec::new();
    while let Some(first) = text.chars().next() {
        let rest = &text[first.len_utf8()..];
        text = match first {
            '/' if rest.starts_with('/') => rest.split_once('\n').map_or("", |(_, after)| after),
            '/' if rest.starts_with('*') => rest[1..].split_once("*/").context("a comment is not closed")?.1,
            '{' | '}' | ';' | '=' => {
                tokens.push(Token::Symbol(first));
                rest
            }
            '"' | '\'' => {
                let (mut characters, mut value) = (rest.chars(), String::new());
                loop {
                    match characters.next().context("a quote is not closed")? {
                        '\\' => value.extend(characters.next()),
                        quote if quote == first => break,
                        character => value.push(character),
                    }
                }
                tokens.push(Token::Text(value));
                characters.as_str()
            }
            _ if first.is_whitespace() => rest,
            _ => {
                let (word, after) = text.split_at(
                    text.find(|c: char| c.is_whitespace() || "{};=\"".contains(c)).unwrap_or(text.len()),
                );
                tokens.push(Token::Text(word.to_owned()));
                after
            }
        };
    }
    Ok(tokens)
}

/// The names and passwords in `section`. A file without that section has none.
pub(super) fn users(text: &str, section: &str) -> anyhow::Result<BTreeMap<String, String>> {
    let (tokens, mut users) = (tokens(text)?, BTreeMap::new());
    let opening = [Token::Text(section.to_owned()), Token::Symbol('{')];
    let Some(start) = tokens.windows(2).position(|pair| pair == opening) else { return Ok(users) };
    let length = tokens[start..]
        .iter()
        .position(|token| *token == Token::Symbol('}'))
        .context("a section is not closed")?;
    for entry in tokens[start + 2..start + length]
        .split(|token| *token == Token::Symbol(';'))
        .filter(|entry| !entry.is_empty())
    {
        let [Token::Text(module), Token::Text(_flag), options @ ..] = entry else {
            bail!("{section} has an entry without a module")
        };
        ensure!(!module.contains("Krb5"), "{section} uses Kerberos, which is not supported");
        for option in options.chunks(3) {
            let [Token::Text(name), Token::Symbol('='), Token::Text(value)] = option else {
                bail!("{section} has an option that is not name=\"value\"")
            };
            users.extend(name.strip_prefix("user_").map(|user| (user.to_owned(), value.clone())));
        }
    }
    Ok(users)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_servers_section_counts() {
        let text = "// Server { x required user_old=\"1\"; };\r\nClient { a required user_no=\"2\"; };\r\n\
                    Server{ /* both */ org.Digest required\r\n user_ann = \"p;\\\"//\" user_bo=x debug=true; };";
        let expected =
            [("ann", "p;\"//"), ("bo", "x")].map(|(user, password)| (user.to_owned(), password.to_owned()));
        assert_eq!(users(text, "Server").unwrap(), BTreeMap::from(expected));
        let kerberos = users("Server { com.sun.security.auth.module.Krb5LoginModule required; };", "Server");
        assert!(kerberos.unwrap_err().to_string().contains("Kerberos"));
    }
}
