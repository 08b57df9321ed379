//! Writes. Each is synced on a majority before it is acknowledged.

use std::time::Duration;

use crate::{Bytes, Client, Error};
use zabra_types::{ANY_VERSION, Acl, Create, NodeKind, Op, OpResult, Reconfig, Request, Response, Stat};

/// What kind of znode to create.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CreateMode {
    /// It stays until it is deleted.
    #[default]
    Persistent,
    /// As `Persistent`, with ten digits from the parent's counter added to its name.
    PersistentSequential,
    /// It goes with the session that created it, and can have no children.
    Ephemeral,
    /// As `Ephemeral`, with ten digits from the parent's counter added to its name.
    EphemeralSequential,
    /// It goes some time after losing its last child.
    Container,
    /// It goes some time after being childless and unchanged for this long. The server must allow it.
    Ttl(Duration),
    /// As `Ttl`, with ten digits from the parent's counter added to its name.
    TtlSequential(Duration),
}

/// A znode that has just been created.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Created {
    /// Its path, with any sequence number.
    pub path: String,
    /// Its metadata.
    pub stat: Stat,
}

impl Client {
    pub(crate) fn describe_create(&self, path: &str, data: &[u8], mode: CreateMode) -> Result<Create, Error> {
        let ttl = |ttl: Duration| NodeKind::Ttl(ttl.as_millis().try_into().unwrap_or(i64::MAX));
        let (kind, sequential) = match mode {
            CreateMode::Persistent => (NodeKind::Persistent, false),
            CreateMode::PersistentSequential => (NodeKind::Persistent, true),
            CreateMode::Ephemeral => (NodeKind::Ephemeral, false),
            CreateMode::EphemeralSequential => (NodeKind::Ephemeral, true),
            CreateMode::Container => (NodeKind::Container, false),
            CreateMode::Ttl(duration) => (ttl(duration), false),
            CreateMode::TtlSequential(duration) => (ttl(duration), true),
        };
        // A sequential name is checked with a digit, since it may be nothing but digits.
        let mut path =
            if sequential { self.server_path(&format!("{path}0")) } else { self.server_path(path) }?;
        path.truncate(path.len() - usize::from(sequential));
        let (data, acl) = (Some(Bytes::copy_from_slice(data)), self.acl.to_vec());
        Ok(Create { path, data, acl, kind, sequential, with_stat: true })
    }

    pub(crate) fn set_op(&self, path: &str, data: &[u8], version: i32) -> Result<Op, Error> {
        Ok(Op::SetData { path: self.server_path(path)?, data: Some(Bytes::copy_from_slice(data)), version })
    }

    pub(crate) async fn write(&self, op: Op, path: &str) -> Result<OpResult, Error> {
        match self.call(Request::Write(op), path).await? {
            Response::Written(result) => Ok(result),
            _ => Err(Error::unexpected_reply()),
        }
    }

    async fn update(&self, op: Op, path: &str) -> Result<Stat, Error> {
        match self.write(op, path).await? {
            OpResult::Updated(stat) => Ok(stat),
            _ => Err(Error::unexpected_reply()),
        }
    }

    /// Creates a znode, whose parent must exist. If cancelled, it may still be created.
    pub async fn create(
        &self,
        path: &str,
        data: impl AsRef<[u8]>,
        mode: CreateMode,
    ) -> Result<Created, Error> {
        self.write_create(Op::Create(self.describe_create(path, data.as_ref(), mode)?), path).await
    }

    pub(crate) async fn write_create(&self, op: Op, path: &str) -> Result<Created, Error> {
        match self.write(op, path).await? {
            OpResult::Created { path, stat: Some(stat) } => {
                Ok(Created { path: self.client_path(path), stat })
            }
            _ => Err(Error::unexpected_reply()),
        }
    }

    /// Replaces a znode's data. If cancelled, it may still be replaced.
    pub async fn set(&self, path: &str, data: impl AsRef<[u8]>) -> Result<Stat, Error> {
        self.set_if(path, data, ANY_VERSION).await
    }

    /// Replaces a znode's data if its [`Stat::version`] is `version`, and is otherwise refused with
    /// [`BadVersion`](crate::Code::BadVersion). If cancelled, it may still be replaced.
    pub async fn set_if(&self, path: &str, data: impl AsRef<[u8]>, version: i32) -> Result<Stat, Error> {
        self.update(self.set_op(path, data.as_ref(), version)?, path).await
    }

    /// Deletes a childless znode. If cancelled, it may still be deleted.
    pub async fn delete(&self, path: &str) -> Result<(), Error> {
        self.delete_if(path, ANY_VERSION).await
    }

    /// Deletes a childless znode if its [`Stat::version`] is `version`. If cancelled, it may still be deleted.
    pub async fn delete_if(&self, path: &str, version: i32) -> Result<(), Error> {
        self.write(Op::Delete { path: self.server_path(path)?, version }, path).await.map(drop)
    }

    /// Replaces a znode's access control list. If cancelled, it may still be replaced.
    pub async fn set_acl(&self, path: &str, acl: impl IntoIterator<Item = Acl>) -> Result<Stat, Error> {
        self.set_acl_if(path, acl, ANY_VERSION).await
    }

    /// Replaces a znode's access control list if its [`Stat::aversion`] is `aversion`. If cancelled, it may
    /// still be replaced.
    pub async fn set_acl_if(
        &self,
        path: &str,
        acl: impl IntoIterator<Item = Acl>,
        aversion: i32,
    ) -> Result<Stat, Error> {
        let op =
            Op::SetAcl { path: self.server_path(path)?, acl: acl.into_iter().collect(), version: aversion };
        self.update(op, path).await
    }

    /// Adds or changes the members in `joining`, each a `server.N=...` line, and removes those in `leaving`.
    /// Returns the new `/zookeeper/config`. The server must allow it. If cancelled, it may still happen.
    pub async fn reconfigure(&self, joining: &[&str], leaving: &[u64]) -> Result<(Bytes, Stat), Error> {
        let list = |items: Vec<String>| (!items.is_empty()).then(|| items.join(","));
        let joining = list(joining.iter().map(ToString::to_string).collect());
        let leaving = list(leaving.iter().map(ToString::to_string).collect());
        let request = Request::Reconfig(Box::new(Reconfig { joining, leaving, members: None, version: -1 }));
        crate::reads::into_data(self.call(request, "/zookeeper/config").await?)
    }
}
