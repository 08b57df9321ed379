use std::sync::Arc;

use futures_util::Stream;
use tokio::sync::watch;

use crate::{ChangeStream, Client, Error, Update, Watch};

/// A value that follows the tree, through lost connections and new sessions, until it is dropped.
///
/// It always catches up, but a reader may skip values that were soon replaced, and while the client is
/// disconnected it keeps the last one. Clones share the work, and each keeps its own place.
#[derive(Clone, Debug)]
pub struct Live<T> {
    state: watch::Receiver<State<T>>,
    _task: Arc<zabra_host::task::Task<()>>,
}

#[derive(Debug)]
struct State<T> {
    value: T,
    /// Why it has stopped following.
    failure: Option<Error>,
}

/// The writing end of a [`Live`].
pub(super) struct Publisher<T>(watch::Sender<State<T>>);

impl<T> Publisher<T> {
    /// Changes the value in place. `change` says whether it did.
    pub(super) fn update(&self, change: impl FnOnce(&mut T) -> bool) {
        self.0.send_if_modified(|state| change(&mut state.value));
    }

    pub(super) fn publish(&self, value: T)
    where
        T: PartialEq,
    {
        self.update(|current| {
            let is_new = *current != value;
            *current = value;
            is_new
        });
    }
}

impl<T: Clone + Send + Sync + 'static> Live<T> {
    /// Starts from `value`, and runs `follow` in the background until it fails.
    pub(super) fn spawn<F>(client: &Client, value: T, follow: impl FnOnce(Publisher<T>) -> F) -> Self
    where
        F: Future<Output = Result<(), Error>> + Send + 'static,
    {
        let (sender, state) = watch::channel(State { value, failure: None });
        let following = follow(Publisher(sender.clone()));
        let task = client.background(async move {
            let failure = following.await.err().unwrap_or(Error::Closed);
            sender.send_modify(|state| state.failure = Some(failure));
        });
        Self { state, _task: Arc::new(task) }
    }

    /// Follows a stream that begins with a copy. `absorb` says whether an update changed the value.
    pub(super) async fn following(
        client: &Client,
        mut stream: ChangeStream,
        absorb: impl Fn(Update, &mut T) -> bool + Send + 'static,
    ) -> Result<Self, Error>
    where
        T: Default,
    {
        let mut first = T::default();
        absorb(stream.next().await?, &mut first);
        Ok(Self::spawn(client, first, |publisher| async move {
            loop {
                let update = stream.next().await?;
                publisher.update(|value| absorb(update, value));
            }
        }))
    }

    /// Follows whatever `read` gives, reading again each time its watch fires.
    pub(super) async fn rereading<F>(
        client: &Client,
        read: impl Fn(Client) -> F + Send + Sync + 'static,
    ) -> Result<Self, Error>
    where
        T: PartialEq,
        F: Future<Output = Result<(T, Watch), Error>> + Send,
    {
        let (first, mut changed) = client.retry(|| read(client.clone())).await?;
        let client = client.clone();
        Ok(Self::spawn(&client.clone(), first, |publisher| async move {
            loop {
                if let Err(error) = changed.await {
                    client.recover(error).await?;
                }
                let value;
                (value, changed) = client.retry(|| read(client.clone())).await?;
                publisher.publish(value);
            }
        }))
    }

    /// The latest value.
    pub fn get(&self) -> T {
        self.state.borrow().value.clone()
    }

    /// Waits for a value that this handle has not yet returned from here. The error is why it has stopped
    /// following, such as a closed client. Cancelling loses no change.
    pub async fn changed(&mut self) -> Result<T, Error> {
        if self.state.borrow().failure.is_none() {
            self.state.changed().await.map_err(|_| Error::Closed)?;
        }
        self.latest()
    }

    /// Waits until the value, the current one included, satisfies `condition`. Cancelling has no effect.
    pub async fn wait_for(&mut self, mut condition: impl FnMut(&T) -> bool) -> Result<T, Error> {
        let mut value = self.latest()?;
        while !condition(&value) {
            value = self.changed().await?;
        }
        Ok(value)
    }

    fn latest(&mut self) -> Result<T, Error> {
        let state = self.state.borrow_and_update();
        state.failure.clone().map_or_else(|| Ok(state.value.clone()), Err)
    }

    /// The current value and then each new one, until it stops following.
    pub fn into_stream(mut self) -> impl Stream<Item = T> + Send {
        self.state.mark_changed();
        futures_util::stream::unfold(self, |mut live| async { Some((live.changed().await.ok()?, live)) })
    }
}
