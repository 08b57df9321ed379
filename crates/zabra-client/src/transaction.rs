use zabra_types::{ANY_VERSION, Code, MultiFailure, Op, OpResult, Request, Response};

use crate::{Client, CreateMode, Error};

/// Changes and conditions that apply together or not at all. Each part sees the ones before it.
///
/// ```no_run
/// # async fn example(zk: zabra_client::Client) -> Result<(), zabra_client::Error> {
/// let (_, stat) = zk.get("/from").await?;
/// zk.transaction().set_if("/from", "0", stat.version).set("/to", "10").commit().await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "a transaction does nothing until it is committed"]
pub struct Transaction {
    client: Client,
    /// Each part with the path it was given, or the first mistake in making one.
    parts: Result<Vec<(Op, String)>, Error>,
    /// Whether the first part is a guard's check on its own znode.
    is_fenced: bool,
}

impl Client {
    /// Starts a transaction.
    pub fn transaction(&self) -> Transaction {
        Transaction { client: self.clone(), parts: Ok(Vec::new()), is_fenced: false }
    }

    /// Starts a transaction that commits only if `path` exists.
    pub(crate) fn fenced_transaction(&self, path: &str) -> Transaction {
        Transaction { is_fenced: true, ..self.transaction().require(path) }
    }
}

impl Transaction {
    fn with(mut self, path: &str, part: impl FnOnce(&Client) -> Result<Op, Error>) -> Self {
        self.parts = self.parts.and_then(|mut parts| {
            parts.push((part(&self.client)?, path.to_owned()));
            Ok(parts)
        });
        self
    }

    /// As [`Client::create`].
    pub fn create(self, path: &str, data: impl AsRef<[u8]>, mode: CreateMode) -> Self {
        self.with(path, |client| client.describe_create(path, data.as_ref(), mode).map(Op::Create))
    }

    /// As [`Client::set`].
    pub fn set(self, path: &str, data: impl AsRef<[u8]>) -> Self {
        self.set_if(path, data, ANY_VERSION)
    }

    /// As [`Client::set_if`].
    pub fn set_if(self, path: &str, data: impl AsRef<[u8]>, version: i32) -> Self {
        self.with(path, |client| client.set_op(path, data.as_ref(), version))
    }

    /// As [`Client::delete`].
    pub fn delete(self, path: &str) -> Self {
        self.delete_if(path, ANY_VERSION)
    }

    /// As [`Client::delete_if`].
    pub fn delete_if(self, path: &str, version: i32) -> Self {
        self.with(path, |client| Ok(Op::Delete { path: client.server_path(path)?, version }))
    }

    /// As [`Client::create_all`]. Only zabra can do it in a transaction.
    pub fn create_all(self, path: &str, data: impl AsRef<[u8]>, mode: CreateMode) -> Self {
        self.with(path, |client| client.describe_create(path, data.as_ref(), mode).map(Op::CreateAll))
    }

    /// As [`Client::delete_tree`]. Only zabra can do it in a transaction.
    pub fn delete_tree(self, path: &str) -> Self {
        self.with(path, |client| Ok(Op::DeleteTree { path: client.server_path(path)?, version: ANY_VERSION }))
    }

    /// Requires that a znode does not exist, or fails with [`Code::NodeExists`]. Only zabra can do it.
    pub fn require_absent(self, path: &str) -> Self {
        self.with(path, |client| Ok(Op::CheckAbsent { path: client.server_path(path)? }))
    }

    /// Requires that a znode exists.
    pub fn require(self, path: &str) -> Self {
        self.require_version(path, ANY_VERSION)
    }

    /// Requires that a znode exists with this [`Stat::version`](crate::Stat::version).
    pub fn require_version(self, path: &str, version: i32) -> Self {
        self.with(path, |client| Ok(Op::Check { path: client.server_path(path)?, version }))
    }

    /// Applies all parts and returns a result for each, or applies none: [`Error::Refused`] then names the
    /// part. If cancelled, it may still be applied.
    pub async fn commit(self) -> Result<Vec<OpResult>, Error> {
        let Self { client, parts, is_fenced } = self;
        let (ops, paths): (Vec<Op>, Vec<String>) = parts?.into_iter().unzip();
        let hidden = usize::from(is_fenced);
        let subject = paths.get(hidden).map_or("/", String::as_str);
        match send_within_chroot(&client, ops, subject).await {
            Ok(Response::Multi(Ok(results))) => {
                let relative = |result| match result {
                    OpResult::Created { path, stat } => {
                        OpResult::Created { path: client.client_path(path), stat }
                    }
                    other => other,
                };
                Ok(results.into_iter().skip(hidden).map(relative).collect())
            }
            Ok(Response::Multi(Err(MultiFailure { index: 0, .. }))) | Err(Error::SessionExpired)
                if is_fenced =>
            {
                Err(Error::LockLost)
            }
            Ok(Response::Multi(Err(MultiFailure { code: Code::SessionExpired, .. }))) => {
                Err(Error::SessionExpired)
            }
            Ok(Response::Multi(Err(MultiFailure { index, code, .. }))) => {
                let path = paths.into_iter().nth(index).unwrap_or_default();
                Err(Error::Refused { code, path, part: Some(index - hidden) })
            }
            Ok(_) => Err(Error::unexpected_reply()),
            Err(error) => Err(error),
        }
    }
}

/// The server would create a missing chroot along with a `create_all`'s other parents, so a check of the chroot
/// goes ahead of the first. The response is as if it had not.
async fn send_within_chroot(client: &Client, ops: Vec<Op>, subject: &str) -> Result<Response, Error> {
    let first_create_all = ops.iter().position(|op| matches!(op, Op::CreateAll(_)));
    let Some(at) = first_create_all.filter(|_| client.has_chroot()) else {
        return client.call(Request::Multi(ops), subject).await;
    };
    let mut checked = ops.clone();
    checked.insert(at, Op::Check { path: client.server_path("/")?, version: ANY_VERSION });
    let mut response = client.call(Request::Multi(checked), subject).await?;
    match &mut response {
        // It may not be read, so it exists.
        Response::Multi(Err(MultiFailure { index, code: Code::NoAuth, .. })) if *index == at => {
            return client.call(Request::Multi(ops), subject).await;
        }
        Response::Multi(Err(MultiFailure { index, .. })) if *index > at => *index -= 1,
        Response::Multi(Ok(results)) if at < results.len() => _ = results.remove(at),
        _ => {}
    }
    Ok(response)
}
