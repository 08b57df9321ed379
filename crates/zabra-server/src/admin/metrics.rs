//! A member's metrics, as plain values and for Prometheus. No name or label comes from a client.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use zabra_consensus::{Latencies, Machine, Role};

use crate::Server;

/// One metric at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metric {
    /// Its name, such as `zabra_znodes`. Prometheus adds `_total` to that of a counter.
    pub name: String,
    /// What it measures.
    pub help: &'static str,
    /// Its value.
    pub value: MetricValue,
}

/// The value of a [`Metric`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MetricValue {
    /// It goes up and down.
    Gauge(u64),
    /// It only goes up, until the node starts again or heals.
    Counter(u64),
    /// A counter for each value of the label `reason`.
    CountersByReason(Vec<(&'static str, u64)>),
    /// How long something has taken.
    Histogram(Latencies),
}

/// A node's metrics, which are read anew at each use. After the node has stopped there are none.
///
/// It is a `Collector` for a registry of the `prometheus-client` crate, and it displays as Prometheus's text. For any other
/// library, [`read`](Self::read) gives plain values.
#[derive(Clone)]
pub struct Metrics(Arc<dyn Fn() -> Option<Arc<Server>> + Send + Sync>);

/// The metrics of whichever server `current` gives.
pub fn metrics_of(current: impl Fn() -> Option<Arc<Server>> + Send + Sync + 'static) -> Metrics {
    Metrics(Arc::new(current))
}

impl Metrics {
    /// Every metric as it is now.
    pub fn read(&self) -> Vec<Metric> {
        let Some(server) = self.0() else { return Vec::new() };
        let replica = &server.replica;
        let progress = server.consensus.progress();
        let view = server.consensus.view().borrow().clone();
        let totals = replica.tree().totals();
        let watches = replica.with_watches(zabra_tree::Watches::count);
        let gauges: [(&str, &str, u64); 14] = [
            ("ready", "1 while in touch with a quorum and serving", server.is_serving().into()),
            ("is_leader", "1 on the leader", (view.role == Role::Leader && server.is_serving()).into()),
            ("term", "The number of the latest election", view.term),
            (
                "ensemble_version",
                "The version whose rules the members follow",
                replica.summary().version.into(),
            ),
            ("members", "Members of the ensemble", view.members().len() as u64),
            (
                "members_in_step",
                "On the leader, the other members that answer and keep up",
                progress.in_step.len() as u64,
            ),
            ("lag_entries", "Log entries known of and not yet applied", progress.unapplied_entries),
            (
                "connections",
                "Open client connections",
                server.replica.statistics.open_connections.total() as u64,
            ),
            ("sessions", "Live sessions in the ensemble", totals.sessions as u64),
            ("watches", "Watches set on this member", watches as u64),
            ("znodes", "Znodes", totals.znodes as u64),
            ("ephemerals", "Ephemeral znodes", totals.ephemerals as u64),
            ("data_bytes", "The size of the tree, as its limit counts it", totals.footprint()),
            ("data_limit_bytes", "The size at which the tree takes no more", replica.data_limit()),
        ];
        let counters = [
            ("elections", "New leaders that this member has learned of", progress.leader_changes),
            ("snapshots_installed", "Times it caught up from a snapshot", progress.snapshots_installed),
            (
                "digest_mismatches",
                "Times its tree differed from another member's",
                progress.digest_mismatches,
            ),
        ];
        let by_reason = MetricValue::CountersByReason(replica.statistics.refusals.read().collect());
        let histograms = [
            (
                "read_seconds",
                "Answering requests that need no other member",
                replica.statistics.read_latency.read(),
            ),
            ("write_seconds", "From starting a write to its reply", replica.statistics.write_latency.read()),
            ("sync_seconds", "From handing entries to the log to their being synced", progress.syncs),
            ("commit_seconds", "From sending a batch of writes to seeing it applied", progress.commits),
            ("checkpoint_seconds", "Writing a checkpoint", progress.checkpoints),
        ];
        let gauges = gauges.map(|(name, help, value)| (name, help, MetricValue::Gauge(value)));
        let counters = counters.map(|(name, help, value)| (name, help, MetricValue::Counter(value)));
        let refusals = ("refusals", "Clients and requests turned away", by_reason);
        let histograms = histograms.map(|(name, help, value)| (name, help, MetricValue::Histogram(value)));
        let all = gauges.into_iter().chain(counters).chain([refusals]).chain(histograms);
        all.map(|(name, help, value)| Metric { name: format!("zabra_{name}"), help, value }).collect()
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Metrics")
    }
}

/// It leaves out OpenMetrics's closing `# EOF`, so that other metrics can follow.
impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut registry = Registry::default();
        registry.register_collector(Box::new(self.clone()));
        text::encode_registry(f, &registry)
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for Metric { name, help, value } in self.read() {
            match value {
                MetricValue::Gauge(value) => ConstGauge::new(value as i64)
                    .encode(encoder.encode_descriptor(&name, help, None, MetricType::Gauge)?)?,
                MetricValue::Counter(value) => ConstCounter::new(value)
                    .encode(encoder.encode_descriptor(&name, help, None, MetricType::Counter)?)?,
                MetricValue::CountersByReason(counts) => {
                    let mut family = encoder.encode_descriptor(&name, help, None, MetricType::Counter)?;
                    for (reason, count) in counts {
                        ConstCounter::new(count).encode(family.encode_family(&[("reason", reason)])?)?;
                    }
                }
                MetricValue::Histogram(latencies) => encode_histogram(&mut encoder, &name, help, &latencies)?,
            }
        }
        Ok(())
    }
}

fn encode_histogram(
    encoder: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    latencies: &Latencies,
) -> fmt::Result {
    let seconds = |bound: Duration| if bound == Duration::MAX { f64::MAX } else { bound.as_secs_f64() };
    let buckets: Vec<(f64, u64)> =
        latencies.buckets.iter().map(|&(bound, count)| (seconds(bound), count)).collect();
    let mut histogram = encoder.encode_descriptor(name, help, None, MetricType::Histogram)?;
    histogram.encode_histogram::<NoLabelSet>(latencies.total.as_secs_f64(), latencies.count(), &buckets, None)
}
