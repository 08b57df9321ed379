//! `/metrics`, in OpenMetrics text. No name or label comes from a client.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use zabra_consensus::{Latencies, Machine, Role};

use crate::Server;

pub(super) async fn serve(State(server): State<Arc<Server>>) -> Result<impl IntoResponse, StatusCode> {
    let (mut registry, mut body) = (Registry::with_prefix("zabra"), String::new());
    registry.register_collector(Box::new(Readings(server)));
    text::encode(&mut body, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], body))
}

struct Readings(Arc<Server>);

impl fmt::Debug for Readings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Readings")
    }
}

impl Collector for Readings {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let server = &self.0;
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
        for (name, help, value) in gauges {
            ConstGauge::new(value as i64).encode(encoder.encode_descriptor(
                name,
                help,
                None,
                MetricType::Gauge,
            )?)?;
        }
        let counters = [
            ("elections", "New leaders that this member has learned of", progress.leader_changes),
            ("snapshots_installed", "Times it caught up from a snapshot", progress.snapshots_installed),
            (
                "digest_mismatches",
                "Times its tree differed from another member's",
                progress.digest_mismatches,
            ),
        ];
        for (name, help, value) in counters {
            ConstCounter::new(value).encode(encoder.encode_descriptor(
                name,
                help,
                None,
                MetricType::Counter,
            )?)?;
        }
        let mut refusals = encoder.encode_descriptor(
            "refusals",
            "Clients and requests turned away",
            None,
            MetricType::Counter,
        )?;
        for (reason, count) in replica.statistics.refusals.read() {
            ConstCounter::new(count).encode(refusals.encode_family(&[("reason", reason)])?)?;
        }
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
        histograms
            .iter()
            .try_for_each(|(name, help, latencies)| encode_histogram(&mut encoder, name, help, latencies))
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
