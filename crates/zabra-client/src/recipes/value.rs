use zabra_types::Code;

use super::Live;
use crate::changes::Value;
use crate::error::Tolerate;
use crate::{Client, Error, Scope, Start, Update, Watch};

impl Client {
    /// Follows one znode, which is `None` while it does not exist. Cancelling leaves no watch.
    ///
    /// ```no_run
    /// # async fn example(zk: zabra_client::Client) -> Result<(), zabra_client::Error> {
    /// let mut settings = zk.watch_value("/config").await?;
    /// println!("starting with {:?}", settings.get());
    /// while let Ok(value) = settings.changed().await {
    ///     println!("now {value:?}");
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn watch_value(&self, path: &str) -> Result<Live<Option<Value>>, Error> {
        let path = path.to_owned();
        match self.changes(&path, Scope::Znode, Start::Copy).await {
            Err(Error::Unsupported(_)) => {}
            stream => {
                let absorb = move |update: Update, value: &mut Option<Value>| {
                    let mut mirror = value.iter().map(|value| (path.clone(), value.clone())).collect();
                    update.apply_to(&mut mirror, &path);
                    std::mem::replace(value, mirror.remove(&path)) != *value
                };
                return Live::following(self, stream?, absorb).await;
            }
        }
        Live::rereading(self, move |client| read(client, path.clone())).await
    }
}

async fn read(client: Client, path: String) -> Result<(Option<Value>, Watch), Error> {
    loop {
        if let Some((data, stat, watch)) = client.get_and_watch(&path).await.tolerate(Code::NoNode)? {
            return Ok((Some(Value { data, stat }), watch));
        }
        if let (None, watch) = client.exists_and_watch(&path).await? {
            return Ok((None, watch));
        }
    }
}
