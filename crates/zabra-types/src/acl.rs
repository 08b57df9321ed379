use std::fmt;
use std::ops::BitOr;

/// A set of rights on a znode. Combine them with `|`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Permissions(pub i32);

impl Permissions {
    /// Read the data and list the children.
    pub const READ: Self = Self(1);
    /// Set the data.
    pub const WRITE: Self = Self(2);
    /// Create children.
    pub const CREATE: Self = Self(4);
    /// Delete children.
    pub const DELETE: Self = Self(8);
    /// Set the ACL.
    pub const ADMIN: Self = Self(16);
    /// All five rights.
    pub const ALL: Self = Self(31);

    /// Each right with its letter, in the order ZooKeeper's tools print them.
    pub const LETTERS: [(char, Self); 5] =
        [('c', Self::CREATE), ('d', Self::DELETE), ('r', Self::READ), ('w', Self::WRITE), ('a', Self::ADMIN)];

    /// Whether the two sets share a right.
    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl BitOr for Permissions {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl fmt::Display for Permissions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Self::LETTERS.iter().filter(|(_, right)| self.intersects(*right)).try_for_each(|(c, _)| c.fmt(f))
    }
}

/// Who someone is under one authentication scheme, such as `ip` and `127.0.0.1`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    /// `world`, `auth`, `digest`, `ip`, `sasl` or `x509`.
    pub scheme: String,
    /// The name within that scheme.
    pub id: String,
}

impl Identity {
    /// An identity from its two parts.
    pub fn new(scheme: impl Into<String>, id: impl Into<String>) -> Self {
        Self { scheme: scheme.into(), id: id.into() }
    }
}

/// One entry of a znode's access control list. Children inherit nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Acl {
    /// What is allowed.
    pub permissions: Permissions,
    /// Who is allowed it.
    pub identity: Identity,
}

impl Acl {
    /// Grants `permissions` to `id` under `scheme`.
    pub fn new(permissions: Permissions, scheme: impl Into<String>, id: impl Into<String>) -> Self {
        Self { permissions, identity: Identity::new(scheme, id) }
    }

    /// Grants `permissions` to everyone.
    pub fn anyone(permissions: Permissions) -> Self {
        Self::new(permissions, "world", "anyone")
    }

    /// Grants `permissions` to every identity that the writer has authenticated as.
    pub fn creator(permissions: Permissions) -> Self {
        Self::new(permissions, "auth", "")
    }
}

impl fmt::Display for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.identity.scheme, self.identity.id, self.permissions)
    }
}
