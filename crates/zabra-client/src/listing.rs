//! Children in pages, for parents that have too many to list at once.

use std::vec;

use futures_util::Stream;
use futures_util::future::join_all;
use zabra_types::{Code, Detail, Entry, Page, Read, Request, Response, path};

use crate::error::Tolerate;
use crate::{Client, Error};

/// How many children's details are fetched at once from a server without pages.
const READS_AT_ONCE: usize = 512;

/// A znode's children in order of name, fetched a page at a time. Made by [`Client::list`].
///
/// Each page is as of its own moment: a child that exists throughout is listed exactly once, and one that
/// comes or goes meanwhile may or may not be. ZooKeeper has no pages, so from it all names come at once.
#[derive(Debug)]
#[must_use = "a listing does nothing until it is read"]
pub struct Listing {
    client: Client,
    path: String,
    detail: Detail,
    page: vec::IntoIter<Entry>,
    rest: Rest,
}

#[derive(Debug)]
enum Rest {
    After(String),
    /// Names whose details are yet to be read.
    Names(vec::IntoIter<String>),
    Nothing,
}

pub(crate) fn into_page(response: Response) -> Result<Page, Error> {
    if let Response::Page(page) = response { Ok(page) } else { Err(Error::unexpected_reply()) }
}

impl Client {
    /// Lists a znode's children, however many there are, in bounded memory.
    ///
    /// ```no_run
    /// # async fn example(zk: zabra_client::Client) -> Result<(), zabra_client::Error> {
    /// let mut jobs = zk.list("/jobs", zabra_client::Detail::Data);
    /// while let Some(job) = jobs.next().await? {
    ///     println!("{}: {:?}", job.name, job.data);
    /// }
    /// # Ok(()) }
    /// ```
    pub fn list(&self, path: &str, detail: Detail) -> Listing {
        Listing {
            client: self.clone(),
            path: path.to_owned(),
            detail,
            page: Vec::new().into_iter(),
            rest: Rest::After(String::new()),
        }
    }
}

impl Listing {
    /// Leaves out the names up to and including `name`, to go on from an earlier listing.
    pub fn after(self, name: &str) -> Self {
        Self { page: Vec::new().into_iter(), rest: Rest::After(name.to_owned()), ..self }
    }

    /// The next child, or `None` at the end. Cancelling, or an error, loses none.
    pub async fn next(&mut self) -> Result<Option<Entry>, Error> {
        loop {
            if let Some(entry) = self.page.next() {
                return Ok(Some(entry));
            }
            let (client, detail) = (&self.client, self.detail);
            match &mut self.rest {
                Rest::Nothing => return Ok(None),
                Rest::After(after) => {
                    let read = Read::Page {
                        path: client.server_path(&self.path)?,
                        after: after.clone(),
                        limit: 0,
                        detail,
                    };
                    match client.call(Request::Read(read), &self.path).await.and_then(into_page) {
                        Ok(page) => {
                            (self.page, self.rest) =
                                (page.entries.into_iter(), page.next.map_or(Rest::Nothing, Rest::After))
                        }
                        Err(Error::Unsupported(_)) => {
                            let mut names = client.children(&self.path).await?;
                            names.retain(|name| name > after);
                            self.rest = Rest::Names(names.into_iter());
                        }
                        Err(error) => return Err(error),
                    }
                }
                Rest::Names(names) if names.len() == 0 => return Ok(None),
                Rest::Names(names) => {
                    let reads = names
                        .as_slice()
                        .iter()
                        .take(READS_AT_ONCE)
                        .map(|name| describe(client, &self.path, name, detail));
                    let entries: Vec<Entry> = join_all(reads)
                        .await
                        .into_iter()
                        .filter_map(Result::transpose)
                        .collect::<Result<_, _>>()?;
                    names.nth(READS_AT_ONCE - 1);
                    self.page = entries.into_iter();
                }
            }
        }
    }

    /// The same as a [`Stream`], which ends after an error.
    pub fn into_stream(self) -> impl Stream<Item = Result<Entry, Error>> + Send {
        futures_util::stream::try_unfold(self, |mut listing| async {
            Ok(listing.next().await?.map(|entry| (entry, listing)))
        })
    }
}

/// `None` if the child has gone.
async fn describe(client: &Client, parent: &str, name: &str, detail: Detail) -> Result<Option<Entry>, Error> {
    let (child, name) = (path::join(parent, name), name.to_owned());
    let found = match detail {
        Detail::Name => Ok(Some((None, None))),
        Detail::Stat => client.exists(&child).await.map(|stat| stat.map(|stat| (Some(stat), None))),
        Detail::Data => {
            client.get(&child).await.map(|(data, stat)| (Some(stat), Some(data))).tolerate(Code::NoNode)
        }
    };
    Ok(found.tolerate(Code::NoAuth)?.unwrap_or(Some((None, None))).map(|(stat, data)| Entry {
        name,
        stat,
        data,
    }))
}
