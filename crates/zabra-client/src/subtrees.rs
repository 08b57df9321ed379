//! Creating and deleting many znodes in one call.

use futures_util::future::join_all;
use zabra_types::{ANY_VERSION, Code, Detail, Op, OpResult, path};

use crate::error::Tolerate;
use crate::{Client, CreateMode, Created, Error};

/// How many deletes are in flight at once.
const DELETES_AT_ONCE: usize = 1000;

/// Whether the server could not do it as one write.
fn needs_steps<T>(outcome: &Result<T, Error>) -> bool {
    matches!(
        outcome,
        Err(Error::Unsupported(_)
            | Error::TooLarge { .. }
            | Error::Refused { code: Code::QuotaExceeded, .. })
    )
}

impl Client {
    /// Creates a znode and any missing parents, which are persistent and empty. On zabra that is one write;
    /// on ZooKeeper the parents come one by one. If cancelled, they may still be created.
    pub async fn create_all(
        &self,
        path: &str,
        data: impl AsRef<[u8]>,
        mode: CreateMode,
    ) -> Result<Created, Error> {
        match self.create_all_at_once(path, data.as_ref(), mode).await {
            Err(Error::Unsupported(_)) => {
                self.create_with_parents(path, data.as_ref(), mode, CreateMode::Persistent).await
            }
            outcome => outcome,
        }
    }

    async fn create_all_at_once(&self, path: &str, data: &[u8], mode: CreateMode) -> Result<Created, Error> {
        if !self.has_chroot() {
            return self.write_create(Op::CreateAll(self.describe_create(path, data, mode)?), path).await;
        }
        // A transaction leaves a missing chroot missing.
        match self.transaction().create_all(path, data, mode).commit().await.map(|mut results| results.pop())
        {
            Ok(Some(OpResult::Created { path, stat: Some(stat) })) => Ok(Created { path, stat }),
            Ok(_) => Err(Error::unexpected_reply()),
            Err(Error::Refused { code, .. }) => Err(Error::refused(code, path)),
            Err(error) => Err(error),
        }
    }

    pub(crate) async fn create_with_parents(
        &self,
        path: &str,
        data: &[u8],
        mode: CreateMode,
        parents: CreateMode,
    ) -> Result<Created, Error> {
        // A container may be reaped again before its child arrives.
        loop {
            let missing = match self.create(path, data, mode).await {
                Err(error) if error.code() == Some(Code::NoNode) => error,
                outcome => return outcome,
            };
            if self.exists("/").await?.is_none() {
                return Err(missing);
            }
            for (end, _) in path.match_indices('/').skip(1) {
                // Where an ancestor's ACL forbids creating, that is said even of a child that exists.
                if self.exists(&path[..end]).await.tolerate(Code::NoAuth)? == Some(None) {
                    self.create(&path[..end], [], parents)
                        .await
                        .tolerate(Code::NodeExists)
                        .tolerate(Code::NoNode)?;
                }
            }
        }
    }

    /// Deletes a znode and everything below it as one write, with the usual events. More than 100,000 znodes
    /// are refused with [`Code::QuotaExceeded`]. On ZooKeeper it is one transaction of plain deletes, which
    /// must fit in a request. If cancelled, they may still be deleted.
    pub async fn delete_tree(&self, path: &str) -> Result<(), Error> {
        match self.write(Op::DeleteTree { path: self.server_path(path)?, version: ANY_VERSION }, path).await {
            Err(Error::Unsupported(_)) => {}
            outcome => return outcome.map(drop),
        }
        loop {
            let (mut doomed, mut listed, mut bytes) = (vec![path.to_owned()], 0, 0);
            while let Some(parent) = doomed.get(listed).cloned() {
                (listed, bytes) = (listed + 1, bytes + parent.len());
                if bytes > self.session().max_request_bytes {
                    return Err(Error::TooLarge { bytes, limit: self.session().max_request_bytes });
                }
                // A childless znode may be deleted without being readable.
                let names =
                    self.children(&parent).await.tolerate(Code::NoNode).tolerate(Code::NoAuth)?.flatten();
                doomed.extend(names.iter().flatten().map(|name| path::join(&parent, name)));
            }
            match doomed
                .iter()
                .rev()
                .fold(self.transaction(), |transaction, path| transaction.delete(path))
                .commit()
                .await
            {
                // Someone changed it meanwhile.
                Err(Error::Refused { code: Code::NoNode, path: missing, .. }) if missing != path => {}
                Err(Error::Refused { code: Code::NotEmpty, path: parent, .. }) => {
                    _ = self.children(&parent).await.tolerate(Code::NoNode)?
                }
                outcome => return outcome.map(drop),
            }
        }
    }

    /// Deletes a znode and everything below it, however many there are: as one write if
    /// [`delete_tree`](Self::delete_tree) can, and otherwise children first, which others can see half done.
    /// If cancelled, it may stop half done.
    pub async fn delete_all(&self, path: &str) -> Result<(), Error> {
        if ["/", "/zookeeper"].contains(&self.server_path(path)?.as_str()) {
            return Err(Error::refused(Code::BadArguments, path));
        }
        let outcome = self.delete_tree(path).await;
        if !needs_steps(&outcome) {
            return outcome;
        }
        // Each of these was last found to have children.
        let mut parents = vec![path.to_owned()];
        while let Some(parent) = parents.pop() {
            let (mut listing, mut doomed, mut occupied) =
                (self.list(&parent, Detail::Name), Vec::new(), Vec::new());
            loop {
                let child = listing.next().await.tolerate(Code::NoNode)?.flatten();
                let is_last = child.is_none();
                doomed.push(child.map_or_else(|| parent.clone(), |child| path::join(&parent, &child.name)));
                if is_last || doomed.len() == DELETES_AT_ONCE {
                    let outcomes = join_all(doomed.iter().map(|path| self.delete(path))).await;
                    for (path, outcome) in doomed.drain(..).zip(outcomes) {
                        occupied.extend(
                            outcome
                                .tolerate(Code::NoNode)
                                .tolerate(Code::NotEmpty)?
                                .is_none()
                                .then_some(path),
                        );
                    }
                }
                if is_last {
                    break;
                }
            }
            // The parent itself was tried last, and must come up again after its children.
            parents.extend(occupied.into_iter().rev());
        }
        Ok(())
    }
}
