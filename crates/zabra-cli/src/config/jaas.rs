//! The users in a JAAS file: `Server { module required user_ann="password"; };`

use std::collections::BTreeMap;
use std::str::Chars;

use anyhow::{Context, bail, ensure};

use super::jvm_flags::SystemProperties;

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
                        '\\' => value.extend(unescape(&mut characters)),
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

/// The character that a backslash stands for, with what follows it.
fn unescape(characters: &mut Chars<'_>) -> Option<char> {
    let first = characters.next()?;
    let Some(mut code) = first.to_digit(8) else {
        let named = "abfnrtv".find(first).map(|at| char::from(b"\x07\x08\x0c\n\r\t\x0b"[at]));
        return named.or(Some(first));
    };
    for _ in 0..if code < 4 { 2 } else { 1 } {
        let Some(digit) = characters.clone().next().and_then(|next| next.to_digit(8)) else { break };
        code = code * 8 + digit;
        characters.next();
    }
    char::from_u32(code)
}

/// Replaces each `${name}` by that system property, as Java does. `${/}` is a slash, and `${{text}}` stays as it is.
fn expand(mut value: &str, system: &SystemProperties) -> anyhow::Result<String> {
    let mut expanded = String::new();
    while let Some((before, placeholder)) = value.split_once("${") {
        let closing = if placeholder.starts_with('{') { "}}" } else { "}" };
        let Some((name, after)) = placeholder.split_once(closing) else { break };
        expanded.push_str(before);
        match name {
            "/" => expanded.push('/'),
            _ if closing == "}}" => expanded.extend(["${", name, closing]),
            _ => expanded.push_str(system.get(name).with_context(|| format!("no JVM flag sets -D{name}"))?),
        }
        value = after;
    }
    expanded.push_str(value);
    Ok(expanded)
}

/// The names and passwords in `section`. A file without that section has none.
pub(super) fn users(
    text: &str,
    section: &str,
    system: &SystemProperties,
) -> anyhow::Result<BTreeMap<String, String>> {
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
            let Some(user) = name.strip_prefix("user_") else { continue };
            let password =
                expand(value, system).with_context(|| format!("the password of {user} has a placeholder"))?;
            ensure!(!password.is_empty() || value.is_empty(), "the password of {user} expands to nothing");
            users.insert(user.to_owned(), password);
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
        assert_eq!(users(text, "Server", &SystemProperties::new()).unwrap(), BTreeMap::from(expected));
        let kerberos = users(
            "Server { com.sun.security.auth.module.Krb5LoginModule required; };",
            "Server",
            &SystemProperties::new(),
        );
        assert!(kerberos.unwrap_err().to_string().contains("Kerberos"));
    }

    #[test]
    fn a_password_is_what_java_makes_of_it() {
        let system =
            [("a.password", "secret"), ("empty", "")].map(|(key, value)| (key.to_owned(), value.to_owned()));
        let password = |written: &str| {
            let text = format!("Server {{ module required user_a=\"{written}\"; }};");
            users(&text, "Server", &system.clone().into()).ok().map(|users| users["a"].clone())
        };
        for (written, expected) in [
            ("${a.password}", Some("secret")),
            ("x${a.password}${/}${empty}y", Some("xsecret/y")),
            ("${{kept}} ${open", Some("${{kept}} ${open")),
            (r"a\tb\101\477\q", Some("a\tbA'7q")),
            ("${missing}", None),
            ("${empty}", None),
        ] {
            assert_eq!(password(written).as_deref(), expected, "{written}");
        }
    }
}
