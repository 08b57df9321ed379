//! Reads. The member that the client is connected to answers them from what it has applied.

use zabra_types::{Acl, Code, Read, Request, Response, Stat, path};

use crate::error::Tolerate;
use crate::{Bytes, Client, Error};

pub(crate) fn into_data(response: Response) -> Result<(Bytes, Stat), Error> {
    match response {
        Response::Data { data, stat } => Ok((data.unwrap_or_default(), stat)),
        _ => Err(Error::unexpected_reply()),
    }
}

pub(crate) fn into_stat(response: Result<Response, Error>) -> Result<Option<Stat>, Error> {
    match response.tolerate(Code::NoNode)? {
        Some(Response::Stat(stat)) => Ok(Some(stat)),
        Some(_) => Err(Error::unexpected_reply()),
        None => Ok(None),
    }
}

pub(crate) fn into_children(response: Response) -> Result<(Vec<String>, Stat), Error> {
    let Response::Children { mut names, stat: Some(stat) } = response else {
        return Err(Error::unexpected_reply());
    };
    names.sort_unstable();
    Ok((names, stat))
}

impl Client {
    async fn read(&self, path: &str, read: impl FnOnce(String) -> Read) -> Result<Response, Error> {
        self.call(Request::Read(read(self.server_path(path)?)), path).await
    }

    /// A znode's data and metadata. Null data reads as empty. Cancelling has no effect.
    pub async fn get(&self, path: &str) -> Result<(Bytes, Stat), Error> {
        into_data(self.read(path, |path| Read::Data { path, watch: false }).await?)
    }

    /// Several znodes as they were at one instant, each with its own result. Cancelling has no effect.
    pub async fn get_many(
        &self,
        paths: &[impl AsRef<str>],
    ) -> Result<Vec<Result<(Bytes, Stat), Error>>, Error> {
        let reads =
            paths.iter().map(|path| Ok(Read::Data { path: self.server_path(path.as_ref())?, watch: false }));
        let request = Request::MultiRead(reads.collect::<Result<_, Error>>()?);
        let Response::MultiRead(results) = self.call(request, "/").await? else {
            return Err(Error::unexpected_reply());
        };
        let parts = results.into_iter().zip(paths);
        Ok(parts
            .map(|(result, path)| into_data(result.map_err(|code| Error::refused(code, path.as_ref()))?))
            .collect())
    }

    /// A znode's metadata, or `None` if there is no such znode. Cancelling has no effect.
    pub async fn exists(&self, path: &str) -> Result<Option<Stat>, Error> {
        into_stat(self.read(path, |path| Read::Exists { path, watch: false }).await)
    }

    /// The names of a znode's children, sorted. Cancelling has no effect.
    pub async fn children(&self, path: &str) -> Result<Vec<String>, Error> {
        Ok(self.children_and_stat(path).await?.0)
    }

    /// The names of a znode's children, sorted, and its own metadata. Cancelling has no effect.
    pub async fn children_and_stat(&self, path: &str) -> Result<(Vec<String>, Stat), Error> {
        into_children(self.read(path, |path| Read::Children { path, watch: false, with_stat: true }).await?)
    }

    /// How many znodes lie below one, at any depth. Cancelling has no effect.
    pub async fn descendant_count(&self, path: &str) -> Result<usize, Error> {
        match self.read(path, |path| Read::DescendantCount { path }).await? {
            Response::Count(count) => Ok(count as usize),
            _ => Err(Error::unexpected_reply()),
        }
    }

    /// A znode's access control list and metadata. Cancelling has no effect.
    pub async fn acl(&self, path: &str) -> Result<(Vec<Acl>, Stat), Error> {
        match self.read(path, |path| Read::Acl { path }).await? {
            Response::Acl { acl, stat } => Ok((acl, stat)),
            _ => Err(Error::unexpected_reply()),
        }
    }

    /// The paths of this session's ephemerals at or below `path`, sorted. Cancelling has no effect.
    pub async fn ephemerals(&self, path: &str) -> Result<Vec<String>, Error> {
        let Response::Paths(mut paths) = self.read(path, |prefix| Read::Ephemerals { prefix }).await? else {
            return Err(Error::unexpected_reply());
        };
        let root = self.server_path(path)?;
        paths.retain(|found| path::is_within(found, &root));
        paths.sort_unstable();
        Ok(paths.into_iter().map(|found| self.client_path(found)).collect())
    }

    /// Waits until this client's member has every write that was acknowledged to anyone before the call. On
    /// zabra, that makes the next read linearizable. Cancelling has no effect.
    pub async fn sync(&self) -> Result<(), Error> {
        self.call(Request::Sync { path: "/".to_owned() }, "/").await.map(drop)
    }
}
