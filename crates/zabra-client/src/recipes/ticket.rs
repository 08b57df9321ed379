//! A place in a line of sequential ephemerals, named as Curator names them: `_c_<uuid>-<mark><number>`.

use zabra_types::{Code, path};

use super::owned::Owned;
use super::support::unique_name;
use crate::error::Tolerate;
use crate::{Bytes, Client, CreateMode, Error};

pub(super) const LOCK: &str = "lock-";
pub(super) const READ: &str = "__READ__";
pub(super) const WRITE: &str = "__WRIT__";
pub(super) const LATCH: &str = "latch-";
pub(super) const LEASE: &str = "lease-";

/// The sequence number that follows one of `marks` in `name`. After the counter wraps, it has a minus sign.
pub(super) fn number_of(name: &str, marks: &[&str]) -> Option<i32> {
    marks.iter().find_map(|mark| name.rsplit_once(mark)?.1.parse().ok())
}

/// The names that carry one of `marks`, oldest first. Numbers are compared by their distance from one of
/// them, so the order holds where the counter wraps.
pub(super) fn in_order(names: Vec<String>, marks: &[&str]) -> Vec<String> {
    let mut line: Vec<(i32, String)> =
        names.into_iter().filter_map(|name| Some((number_of(&name, marks)?, name))).collect();
    let origin = line.first().map_or(0, |(number, _)| *number);
    line.sort_by_key(|(number, _)| number.wrapping_sub(origin));
    line.into_iter().map(|(_, name)| name).collect()
}

#[derive(Debug)]
pub(super) struct Ticket {
    pub(super) node: Owned,
}

impl Ticket {
    /// Joins the line in `directory`. Neither a lost connection nor cancelling leaves a znode behind.
    pub(super) async fn take(
        client: &Client,
        directory: &str,
        mark: &str,
        data: &[u8],
    ) -> Result<Self, Error> {
        client.server_path(directory)?;
        let (client, directory) = (client.in_session().await?.detached(), directory.to_owned());
        let (prefix, data) = (format!("_c_{}-{mark}", unique_name()), Bytes::copy_from_slice(data));
        client
            .clone()
            .uncancellable(async move {
                let (path, mode) = (path::join(&directory, &prefix), CreateMode::EphemeralSequential);
                loop {
                    match client.create_with_parents(&path, &data, mode, CreateMode::Container).await {
                        Ok(created) => {
                            return Ok(Self { node: Owned::unique(client, created.path, &created.stat) });
                        }
                        Err(error) => client.recover(error).await?,
                    }
                    if let Some(node) = client.retry(|| find(&client, &directory, &prefix)).await? {
                        return Ok(Self { node });
                    }
                }
            })
            .await
    }

    pub(super) fn name(&self) -> &str {
        path::split(&self.node.path).map_or("", |(_, name)| name)
    }

    /// Splits the line into those ahead, oldest first, and how many are behind. `None` if this is not in it.
    pub(super) fn place_in(&self, names: Vec<String>, marks: &[&str]) -> Option<(Vec<String>, usize)> {
        let mut line = in_order(names, marks);
        let position = line.iter().position(|name| name == self.name())?;
        let behind = line.len() - position - 1;
        line.truncate(position);
        Some((line, behind))
    }
}

/// Looks for the znode of a create whose reply was lost.
async fn find(client: &Client, directory: &str, prefix: &str) -> Result<Option<Owned>, Error> {
    client.sync().await?;
    let names = client.children(directory).await.tolerate(Code::NoNode)?.unwrap_or_default();
    let Some(name) = names.iter().find(|name| name.starts_with(prefix)) else { return Ok(None) };
    let path = path::join(directory, name);
    Ok(client.exists(&path).await?.map(|stat| Owned::unique(client.clone(), path, &stat)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_survives_the_counter_wrapping() {
        for numbers in [[i32::MAX - 1, i32::MAX, i32::MIN, i32::MIN + 1], [-2, -1, 0, 1]] {
            let line: Vec<String> =
                numbers.iter().map(|number| format!("_c_{}-lock-{number:010}", unique_name())).collect();
            for turn in 0..line.len() {
                let mut listed = [line.clone(), vec!["stray".to_owned()]].concat();
                listed.rotate_left(turn);
                assert_eq!(in_order(listed, &[LOCK]), line);
            }
        }
    }
}
