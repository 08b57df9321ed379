//! Locks and semaphores. Contenders stand in line, and each watches only the one it waits for, so a release
//! wakes one waiter.

use zabra_types::{Code, path};

use super::Guard;
use super::ticket::{LEASE, LOCK, READ, Ticket, WRITE, number_of};
use crate::error::Tolerate;
use crate::{Client, Error};

/// Who must be out of the way.
#[derive(Clone, Copy, Debug)]
pub(super) enum Rule {
    /// Everyone ahead.
    First,
    /// Everyone ahead but readers.
    NoWriterAhead,
    /// All but this many, counting oneself.
    AmongFirst(usize),
}

/// One kind of contention.
#[derive(Clone, Copy, Debug)]
pub(super) struct Contest<'a> {
    pub(super) directory: &'a str,
    pub(super) mark: &'static str,
    /// The marks of all who share the line.
    pub(super) rivals: &'static [&'static str],
    pub(super) rule: Rule,
    pub(super) data: &'a [u8],
}

/// How standing in line ended.
enum Turn {
    Held(Guard),
    /// It would have to wait, and was told not to.
    Declined(Ticket),
    /// Someone deleted the ticket.
    Removed,
}

impl Contest<'_> {
    fn for_lock<'a>(directory: &'a str, mark: &'static str) -> Contest<'a> {
        let rule = if mark == READ { Rule::NoWriterAhead } else { Rule::First };
        Contest { directory, mark, rivals: &[LOCK, READ, WRITE], rule, data: &[] }
    }

    pub(super) async fn win(self, client: &Client) -> Result<Guard, Error> {
        self.enter(client, true).await?.ok_or_else(Error::unexpected_reply)
    }

    /// A contender whose session expires or whose ticket is deleted starts again at the back.
    async fn enter(self, client: &Client, may_wait: bool) -> Result<Option<Guard>, Error> {
        let attempt = || async {
            let ticket = Ticket::take(client, self.directory, self.mark, self.data).await?;
            self.stand(client, ticket, may_wait).await
        };
        loop {
            match client.retry(attempt).await? {
                Turn::Held(guard) => return Ok(Some(guard)),
                Turn::Declined(ticket) => return ticket.node.delete().await.map(|()| None),
                Turn::Removed => {}
            }
        }
    }

    async fn stand(self, owner: &Client, ticket: Ticket, may_wait: bool) -> Result<Turn, Error> {
        let client = ticket.node.client.clone();
        loop {
            let tenure = client.tenure();
            let names = client.retry(|| client.children(self.directory)).await.tolerate(Code::NoNode)?;
            let Some((ahead, behind)) = ticket.place_in(names.unwrap_or_default(), self.rivals) else {
                return Ok(Turn::Removed);
            };
            let blocker = match self.rule {
                Rule::First => ahead.last(),
                Rule::NoWriterAhead => ahead.iter().rfind(|name| number_of(name, &[READ]).is_none()),
                Rule::AmongFirst(permits) => ahead.last().filter(|_| ahead.len() >= permits),
            };
            match (blocker, tenure) {
                (Some(_), _) if !may_wait => return Ok(Turn::Declined(ticket)),
                (Some(blocker), _) => {
                    client.retry(|| self.wait_for(&client, &ticket, blocker, ahead.len())).await?
                }
                (None, Some(tenure)) if client.tenure() == Some(tenure) => {
                    if behind > 0 && matches!(self.rule, Rule::AmongFirst(_)) {
                        // Tells the next in line that it is now the one to watch for a free permit.
                        client
                            .retry(|| client.set(&ticket.node.path, self.data))
                            .await
                            .tolerate(Code::NoNode)?;
                    }
                    return Ok(Turn::Held(Guard::new(owner, ticket.node, tenure)));
                }
                // The session was in doubt around the time of the listing, which therefore proves nothing.
                (None, _) => client.recover(Error::OutcomeUnknown).await?,
            }
        }
    }

    /// Waits for a reason to look at the line again.
    async fn wait_for(
        self,
        client: &Client,
        ticket: &Ticket,
        blocker: &str,
        ahead: usize,
    ) -> Result<(), Error> {
        if let Rule::AmongFirst(permits) = self.rule
            && ahead == permits
        {
            // Any holder may be the next to leave.
            let (names, changed) = client.watch_children_or_absence(self.directory).await?;
            if ticket.place_in(names, self.rivals).is_some_and(|(ahead, _)| ahead.len() == permits) {
                changed.await?;
            }
            return Ok(());
        }
        let has_spoken = |version| version > 0 && matches!(self.rule, Rule::AmongFirst(_));
        match client.get_and_watch(&path::join(self.directory, blocker)).await.tolerate(Code::NoNode)? {
            Some((_, stat, changed)) if !has_spoken(stat.version) => changed.await.map(drop),
            _ => Ok(()),
        }
    }
}

impl Client {
    /// Waits for the exclusive lock at `path`. It is fair, not reentrant, and excludes a Curator
    /// `InterProcessMutex` on the same path. Cancelling gives up the place in line.
    ///
    /// ```no_run
    /// # async fn migrate(_: i64) {}
    /// # async fn example(zk: zabra_client::Client) -> Result<(), zabra_client::Error> {
    /// let lock = zk.lock("/locks/migrate").await?;
    /// tokio::select! {
    ///     () = migrate(lock.fencing_token()) => {}
    ///     () = lock.lost() => eprintln!("lost the lock"),
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn lock(&self, path: &str) -> Result<Guard, Error> {
        Contest::for_lock(path, LOCK).win(self).await
    }

    /// As [`lock`](Self::lock), but gives `None` instead of waiting for another holder. Cancelling leaves
    /// nothing behind.
    pub async fn try_lock(&self, path: &str) -> Result<Option<Guard>, Error> {
        Contest::for_lock(path, LOCK).enter(self, false).await
    }

    /// The read-write lock at `path`.
    pub fn rw_lock(&self, path: &str) -> RwLock {
        RwLock { client: self.clone(), path: path.to_owned() }
    }

    /// The semaphore at `path`. All who use it must agree on the number of `permits`.
    pub fn semaphore(&self, path: &str, permits: usize) -> Semaphore {
        Semaphore { client: self.clone(), path: path.to_owned(), permits }
    }
}

/// A lock for many readers or one writer, served in order of arrival, in the layout of Curator's
/// `InterProcessReadWriteLock`. Made by [`Client::rw_lock`].
#[derive(Clone, Debug)]
pub struct RwLock {
    client: Client,
    path: String,
}

impl RwLock {
    /// Waits until no writer is ahead. Cancelling gives up the place in line.
    pub async fn read(&self) -> Result<Guard, Error> {
        Contest::for_lock(&self.path, READ).win(&self.client).await
    }

    /// Waits until nobody is ahead. Cancelling gives up the place in line.
    pub async fn write(&self) -> Result<Guard, Error> {
        Contest::for_lock(&self.path, WRITE).win(&self.client).await
    }
}

/// A fixed number of permits, served in order of arrival. Made by [`Client::semaphore`].
#[derive(Clone, Debug)]
pub struct Semaphore {
    client: Client,
    path: String,
    permits: usize,
}

impl Semaphore {
    fn contest(&self) -> Result<Contest<'_>, Error> {
        if self.permits == 0 {
            return Err(Error::Invalid("a semaphore needs at least one permit".to_owned()));
        }
        Ok(Contest {
            directory: &self.path,
            mark: LEASE,
            rivals: &[LEASE],
            rule: Rule::AmongFirst(self.permits),
            data: &[],
        })
    }

    /// Waits for a permit. Cancelling gives up the place in line.
    pub async fn acquire(&self) -> Result<Guard, Error> {
        self.contest()?.win(&self.client).await
    }

    /// A permit, if one is free. Cancelling leaves nothing behind.
    pub async fn try_acquire(&self) -> Result<Option<Guard>, Error> {
        self.contest()?.enter(&self.client, false).await
    }
}
