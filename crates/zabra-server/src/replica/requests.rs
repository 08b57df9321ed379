//! Gives a connection's pipeline its requests, and carries out what the pipeline decides.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::MutexGuard;
use zabra_consensus::Admission;
use zabra_host::task::blocking;
use zabra_host::time::Instant;
use zabra_store::records::{Command, encode_command};
use zabra_tree::{CONFIG_PATH, Caller};
use zabra_types::{Code, Read};

use crate::replica::connection::Connection;
use crate::replica::reconfigs::Job;
use crate::replica::{Replica, long_reads};
use crate::request::call::Call;
use crate::request::cost;
use crate::request::pipeline::{Blocked, Circumstances, Effects, Pipeline, Renewal};

/// A connection that has had its thread for this long starts nothing more until the others have had it.
const TURN: Duration = Duration::from_millis(2);

impl Replica {
    /// Puts `calls` behind the connection's other requests, and starts as many as may be started. Says why it stopped,
    /// and leaves the pipeline locked, so that the caller can take the replies.
    pub(crate) fn advance<'a>(
        &self,
        connection: &'a Arc<Connection>,
        calls: impl ExactSizeIterator<Item = Call>,
        admission: Option<Admission<'_>>,
    ) -> (Blocked, MutexGuard<'a, Pipeline>) {
        if calls.len() > 0 {
            connection.traffic.count_requests(calls.len());
            self.statistics.traffic.count_requests(calls.len());
        }
        let state = self.state.read();
        let mut pipeline = connection.pipeline.lock();
        pipeline.waiting.extend(calls);
        if pipeline.waiting.is_empty() {
            return (pipeline.at_rest(), pipeline);
        }
        let now = Instant::now();
        if pipeline.responder.is_read_only {
            connection.lease.confirm(now);
        }
        let circumstances = Circumstances {
            now,
            lease: &connection.lease,
            has_queue_room: admission.is_some() || !self.proposals.is_crowded(),
            is_turn_over: &|| now.elapsed() >= TURN,
        };
        let context = self.context(&state);
        let Effects { txns, extra_weight, long_read, reconfig, renewal, answered, blocked } =
            pipeline.advance(context, circumstances);

        if !txns.is_empty() {
            let command = Command {
                version: state.applied.tree.version(),
                caller: pipeline.responder.caller.clone(),
                txns,
            };
            self.proposals.push(extra_weight, |batch| encode_command(command, batch));
        }
        if let Some((xid, request)) = long_read {
            self.long_reads.push(long_reads::Job {
                connection: connection.clone(),
                xid,
                names: cost::names(&request, &state.applied.tree, connection.session),
                request,
                since: now,
            });
        }
        if let Some((xid, request)) = reconfig {
            let job = Job {
                connection: connection.clone(),
                caller: pipeline.responder.caller.clone(),
                xid,
                request: *request,
            };
            if let Err(code) = self.reconfigs.take_on(job) {
                pipeline.resume_with(xid, Err(code), context);
                connection.wake.notify_one();
            }
        }
        match renewal {
            Renewal::Undeserved => {}
            Renewal::InTheNextRound => self.renewals.request(connection),
            Renewal::Now => self.renewals.request_now(connection),
        }
        self.count_replies(connection, &self.statistics.read_latency, answered, now);
        (blocked, pipeline)
    }

    /// Runs one worker that answers long reads.
    pub(crate) async fn answer_long_reads(self: Arc<Self>, choice: long_reads::Choice) {
        loop {
            let long_reads::Job { connection, xid, request, since, .. } = self.long_reads.next(choice).await;
            let begun = {
                let state = self.state.read();
                connection.pipeline.lock().responder.begin_long_read(xid, &request, &state.applied)
            };
            let Some(long_read) = begun else { continue };
            match blocking(move || long_read.finish()).await {
                Ok(reply) => connection.pipeline.lock().finish_long_read(reply, &self.statistics.refusals),
                Err(_) => connection.close(),
            }
            self.count_replies(&connection, &self.statistics.read_latency, 1, since);
            connection.wake.notify_one();
        }
    }

    /// Answers a reconfig, with the new list of members if it has succeeded.
    pub(crate) fn finish_reconfig(
        &self,
        Job { connection, caller, xid, .. }: Job,
        outcome: Result<(), Code>,
    ) {
        self.reconfigs.make_room();
        // The protocol has no code for "unknown" but a lost connection.
        if outcome == Err(Code::ConnectionLoss) {
            return connection.close();
        }
        let state = self.state.read();
        let config = Read::Data { path: CONFIG_PATH.to_owned(), watch: false };
        let result =
            outcome.and_then(|()| state.applied.tree.read(&Caller { is_super: true, ..caller }, &config));
        connection.pipeline.lock().resume_with(xid, result, self.context(&state));
        connection.wake.notify_one();
    }
}
