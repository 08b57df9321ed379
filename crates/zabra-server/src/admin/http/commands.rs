//! `/commands/*`: those commands of ZooKeeper's AdminServer that only read.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Map, Value, json};
use zabra_consensus::Role;
use zabra_types::{Code, Read};

use crate::Server;
use crate::admin::listings::{self, WatchTotals};
use crate::admin::status::{Facts, full_version};
use crate::replica::connection::Connection;

type Command = fn(&Server) -> Value;

/// Each command's names, the first being the proper one, and whether it needs a quorum.
const COMMANDS: [(&[&str], bool, Command); 18] = [
    (&["configuration", "conf", "config"], true, configuration),
    (
        &["connections", "cons"],
        true,
        |server| json!({ "connections": connections(server), "secure_connections": [] }),
    ),
    (&["dirs"], true, |server| {
        let (data, log) = server.directory_sizes();
        json!({ "datadir_size": data, "logdir_size": log })
    }),
    (&["dump"], true, dump),
    (&["environment", "env", "envi"], false, |server| Value::from_iter(server.environment())),
    (&["hash"], true, |server| {
        let tree = server.replica.tree();
        json!({ "digests": [{ "zxid": tree.zxid(), "digest": tree.digest() as i64 }] })
    }),
    (&["is_read_only", "isro"], true, |server| json!({ "read_only": server.is_read_only() })),
    (&["leader", "lead"], true, leader),
    (&["monitor", "mntr"], true, |server| typed(server.monitor())),
    (
        &["observers"],
        true,
        |server| json!({ "synced_observers": typed(server.monitor()).get("synced_observers").unwrap_or(&json!(0)) }),
    ),
    (&["ruok"], false, |_| json!({})),
    (&["server_stats", "srvr"], true, server_stats),
    (&["stats", "stat"], true, |server| {
        let mut stats = server_stats(server);
        stats["connections"] = connections(server);
        stats
    }),
    (&["voting_view"], true, voting_view),
    (&["watch_summary", "wchs"], true, |server| {
        let WatchTotals { connections, paths, watches } = server.watch_totals();
        json!({ "num_connections": connections, "num_paths": paths, "num_total_watches": watches })
    }),
    (&["watches", "wchc"], true, |server| {
        let visible = |(id, paths): (i64, _)| (id.to_string(), public_paths(server, paths));
        json!({ "session_id_to_watched_paths": Value::from_iter(server.watches_by_session().into_iter().map(visible)) })
    }),
    (&["watches_by_path", "wchp"], true, |server| {
        let visible = server.watches_by_path().into_iter().filter(|(path, _)| is_public(server, path));
        json!({ "path_to_session_ids": Value::from_iter(visible.map(|(path, ids)| (path.to_string(), Value::from_iter(ids)))) })
    }),
    (&["zabstate"], false, |server| {
        let (peerstate, zabstate) = match server.mode() {
            _ if !server.is_serving() => ("looking", "election"),
            "follower" => ("following", "broadcast"),
            "observer" => ("observing", "broadcast"),
            _ => ("leading", "broadcast"),
        };
        let zxid = server.replica.tree().zxid();
        json!({
            "voting": server.mode() != "observer", "last_zxid": zxid, "zab_epoch": zxid >> 32,
            "zab_counter": zxid as u32, "peerstate": peerstate, "zabstate": zabstate,
        })
    }),
];

pub(super) fn routes() -> Router<Arc<Server>> {
    let index = || async {
        let connections =
            COMMANDS.iter().map(|(names, ..)| format!("<a href=\"/commands/{0}\">{0}</a><br>\n", names[0]));
        Html(connections.collect::<String>())
    };
    Router::new()
        .route("/commands", get(index))
        .route("/commands/", get(index))
        .route("/commands/{name}", get(run))
}

/// As in ZooKeeper, trouble is told in the body and the status is always 200.
async fn run(State(server): State<Arc<Server>>, Path(name): Path<String>) -> Response {
    let Some((names, needs_quorum, command)) =
        COMMANDS.iter().find(|(names, ..)| names.contains(&name.as_str()))
    else {
        return Json(json!({ "command": name, "error": format!("Unknown command: {name}") })).into_response();
    };
    if *needs_quorum && !server.is_answering() {
        return Json(
            json!({ "command": names[0], "error": "This ZooKeeper instance is not currently serving requests" }),
        ).into_response();
    }
    let respond = |server: &Server| {
        let mut answer = command(server);
        (answer["command"], answer["error"]) = (names[0].into(), Value::Null);
        Json(answer).into_response()
    };
    if names.iter().any(|name| listings::is_long(name)) {
        return server
            .make_listing(respond)
            .await
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
            .into_response();
    }
    respond(&server)
}

/// Facts as JSON, with numbers as numbers.
fn typed(facts: Facts) -> Value {
    facts
        .into_iter()
        .map(|(name, value)| (name, value.parse().map_or_else(|_| value.into(), Value::Number)))
        .collect()
}

/// Whether a client without credentials could learn of `path`.
fn is_public(server: &Server, path: &str) -> bool {
    let Some(anonymous) = server.anonymous_caller() else { return false };
    let tree = server.replica.tree();
    let mut lineage = std::iter::successors(Some(path), |path| {
        Some(zabra_types::path::split(path).filter(|_| *path != "/")?.0)
    });
    !tree.is_blank()
        && lineage.all(|path| {
            tree.read(&anonymous, &Read::Exists { path: path.to_owned(), watch: false }) != Err(Code::NoAuth)
        })
}

fn public_paths(server: &Server, paths: impl IntoIterator<Item = Arc<str>>) -> Value {
    paths.into_iter().filter(|path| is_public(server, path)).map(|path| path.to_string()).collect()
}

fn configuration(server: &Server) -> Value {
    let snake_case = |name: &str| -> String {
        name.chars()
            .flat_map(|c| c.is_uppercase().then_some('_').into_iter().chain(c.to_lowercase()))
            .collect()
    };
    let facts = typed(server.configuration());
    facts.as_object().into_iter().flatten().map(|(name, value)| (snake_case(name), value.clone())).collect()
}

fn connections(server: &Server) -> Value {
    let describe = |connection: &Arc<Connection>| {
        let traffic = connection.traffic.read();
        json!({
            "remote_socket_address": connection.address.to_string(), "outstanding_requests": connection.pipeline.lock().outstanding(),
            "packets_received": traffic.received, "packets_sent": traffic.sent, "session_id": connection.session,
            "established": connection.established_ms, "session_timeout": connection.lease.timeout.as_millis() as u64,
            "min_latency": traffic.min_latency_ms, "avg_latency": traffic.mean_latency_ms, "max_latency": traffic.max_latency_ms,
        })
    };
    server.replica.connections().values().map(describe).collect()
}

fn dump(server: &Server) -> Value {
    let owners = server
        .ephemerals_by_session()
        .into_iter()
        .map(|(id, paths)| (id.to_string(), public_paths(server, paths)));
    json!({ "session_id_to_ephemeral_paths": Map::from_iter(owners) })
}

fn leader(server: &Server) -> Value {
    let view = server.consensus.view().borrow().clone();
    let leader = view.members().into_iter().find(|member| Some(member.id) == view.leader_id());
    let host = leader.as_ref().and_then(|leader| Some(leader.address.rsplit_once(':')?.0));
    json!({ "is_leader": view.role == Role::Leader, "leader_id": view.leader_id(), "leader_ip": host })
}

fn server_stats(server: &Server) -> Value {
    let facts = typed(server.monitor());
    let copied = [
        "packets_sent",
        "packets_received",
        "server_state",
        "outstanding_requests",
        "avg_latency",
        "min_latency",
        "max_latency",
        "uptime",
    ];
    let mut stats: Value = copied.into_iter().map(|name| (name, facts[name].clone())).collect();
    stats["last_processed_zxid"] = facts["last_zxid"].clone();
    stats["num_alive_client_connections"] = facts["num_alive_connections"].clone();
    json!({ "version": full_version(), "read_only": server.is_read_only(), "server_stats": stats, "node_count": facts["znode_count"] })
}

fn voting_view(server: &Server) -> Value {
    let voters = server.consensus.view().borrow().members().into_iter().filter(|member| !member.is_observer);
    let voters = voters.map(|member| {
        (
            member.id.to_string(),
            json!({ "server_addresses": [member.address], "learner_type": "participant" }),
        )
    });
    json!({ "current_config": Map::from_iter(voters) })
}
