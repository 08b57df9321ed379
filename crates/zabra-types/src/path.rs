//! The rules for znode paths.

/// Why a string is not a znode path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PathError {
    /// It is empty or relative.
    #[error("a path starts with `/`")]
    NotAbsolute,
    /// It has `//` or ends in `/`.
    #[error("a path has no empty name, so no `//` and no `/` at its end")]
    EmptyName,
    /// It has `.` or `..` as a name.
    #[error("`.` and `..` are not allowed as names")]
    RelativeName,
    /// It has a control or private-use character, or one above U+FFEF.
    #[error("the character {0:?} is not allowed in a path")]
    Character(char),
}

/// Checks `path` against ZooKeeper's rules.
pub fn validate(path: &str) -> Result<(), PathError> {
    let names = path.strip_prefix('/').ok_or(PathError::NotAbsolute)?;
    if names.is_empty() {
        return Ok(());
    }
    let printable_ascii = names.bytes().fold(true, |all, byte| all & (b' '..=b'~').contains(&byte));
    if !printable_ascii && let Some(character) = names.chars().find(|&c| is_forbidden(c)) {
        return Err(PathError::Character(character));
    }
    names.as_bytes().split(|&byte| byte == b'/').try_for_each(|name| match name {
        b"" => Err(PathError::EmptyName),
        b"." | b".." => Err(PathError::RelativeName),
        _ => Ok(()),
    })
}

/// ZooKeeper tests UTF-16 units, so the surrogate range takes everything above U+FFFF with it.
fn is_forbidden(character: char) -> bool {
    matches!(u32::from(character), 0..=0x1f | 0x7f..=0x9f | 0xd800..=0xf8ff | 0xfff0..)
}

/// Splits a path at its last `/` into parent and name. The parent of `/a` is `/`.
pub fn split(path: &str) -> Option<(&str, &str)> {
    let (parent, name) = path.rsplit_once('/')?;
    Some((if parent.is_empty() { "/" } else { parent }, name))
}

/// The path of the child `name` of `parent`.
pub fn join(parent: &str, name: &str) -> String {
    [parent.strip_suffix('/').unwrap_or(parent), name].join("/")
}

/// Whether `path` is `root` or lies below it.
pub fn is_within(path: &str, root: &str) -> bool {
    root == "/" || path.strip_prefix(root).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_is_named() {
        for good in ["/", "/a", "/a/b.c", "/...", "/a b", "/é/日本"] {
            assert_eq!(validate(good), Ok(()), "{good}");
        }
        for (bad, error) in [
            ("", PathError::NotAbsolute),
            ("a/b", PathError::NotAbsolute),
            ("/a/", PathError::EmptyName),
            ("//a", PathError::EmptyName),
            ("/a/../b", PathError::RelativeName),
            ("/a\0", PathError::Character('\0')),
            ("/\u{85}", PathError::Character('\u{85}')),
            ("/🦓", PathError::Character('🦓')),
        ] {
            assert_eq!(validate(bad), Err(error), "{bad:?}");
        }
    }

    #[test]
    fn a_sibling_with_the_same_prefix_is_not_within() {
        assert!(is_within("/a", "/a") && is_within("/a/b", "/a") && is_within("/a", "/"));
        assert!(!is_within("/ab", "/a"));
    }
}
