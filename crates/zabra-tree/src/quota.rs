//! Quotas, which ZooKeeper keeps in ordinary znodes.
//!
//! A quota on `/a/b` is two children of `/zookeeper/quota/a/b`: its limits, which clients write, and its
//! usage, which the tree keeps current without touching the `Stat` or firing a watch.

use zabra_types::path;

use crate::usage::Usage;
use crate::{NodeId, Tree};

pub(crate) const QUOTA_PATH: &str = "/zookeeper/quota";
const LIMITS_NAME: &str = "zookeeper_limits";
const USAGE_NAME: &str = "zookeeper_stats";

/// The two znodes of one quota.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Quota {
    limits: NodeId,
    pub(crate) usage: NodeId,
}

/// The number that follows `name=` in a quota's text. A limit of -1 is none.
fn field(text: Option<&[u8]>, name: &str) -> Option<i64> {
    let fields = str::from_utf8(text?).ok()?.split([',', ';']);
    let value = fields.filter_map(|field| field.split_once('=')).find(|(key, _)| *key == name)?.1;
    value.trim_end_matches('=').parse().ok().filter(|&value| value >= 0)
}

impl Tree {
    /// The quota whose znodes are the children of `holder`.
    fn quota_in(&self, holder: NodeId) -> Option<Quota> {
        Some(Quota {
            limits: self.child(holder, LIMITS_NAME.as_bytes())?,
            usage: self.child(holder, USAGE_NAME.as_bytes())?,
        })
    }

    /// The nearest quota at or above `path`. As in ZooKeeper, no other applies.
    pub(crate) fn quota_over(&self, path: &str) -> Option<Quota> {
        if self.child_count(self.quota_root) == 0 {
            return None;
        }
        let holders = path.split('/').skip(1).scan(self.quota_root, |holder, name| {
            *holder = self.child(*holder, name.as_bytes())?;
            Some(*holder)
        });
        holders.filter_map(|holder| self.quota_in(holder)).last()
    }

    pub(crate) fn usage_of(&self, quota: Quota) -> Usage {
        let text = self.nodes[quota.usage].data();
        Usage { count: field(text, "count").unwrap_or(0), bytes: field(text, "bytes").unwrap_or(0) }
    }

    /// Whether `more` would pass a hard limit.
    pub(crate) fn would_exceed(&self, quota: Quota, more: Usage) -> bool {
        let (limits, total) = (self.nodes[quota.limits].data(), self.usage_of(quota).plus(more));
        let passes =
            |name, more: i64, total: i64| more > 0 && field(limits, name).is_some_and(|limit| total > limit);
        passes("countHardLimit", more.count, total.count) || passes("byteHardLimit", more.bytes, total.bytes)
    }

    /// If `path` is the usage znode of a quota, what that quota's subtree uses now.
    pub(crate) fn count_usage_for(&self, path: &str) -> Option<Usage> {
        let subject = path.strip_prefix(QUOTA_PATH)?.strip_suffix(USAGE_NAME)?.strip_suffix('/')?;
        let root = self.find(subject).filter(|_| subject.starts_with('/'));
        Some(root.map_or_else(Usage::default, |root| self.subtree_usage(root)))
    }

    fn quotas(&self) -> impl Iterator<Item = Quota> {
        self.subtree(self.quota_root).filter_map(|holder| self.quota_in(holder))
    }

    /// Counts the usage of every quota afresh.
    pub fn recount_quotas(&mut self) {
        for quota in self.quotas().collect::<Vec<Quota>>() {
            if let Some(usage) = self.count_usage_for(&self.path_of(quota.usage)) {
                self.update(quota.usage, |node| node.set_data(Some(usage.text().as_bytes())));
            }
        }
    }

    /// The paths that are over a soft limit.
    pub fn over_soft_quota(&self) -> Vec<String> {
        let is_over = |&quota: &Quota| {
            let (limits, usage) = (self.nodes[quota.limits].data(), self.usage_of(quota));
            [("count", usage.count), ("bytes", usage.bytes)]
                .iter()
                .any(|&(name, used)| field(limits, name).is_some_and(|limit| used > limit))
        };
        let subject = |quota: Quota| {
            Some(path::split(self.path_of(quota.limits).strip_prefix(QUOTA_PATH)?)?.0.to_owned())
        };
        self.quotas().filter(is_over).filter_map(subject).collect()
    }
}
