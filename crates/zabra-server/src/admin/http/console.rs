//! The console: three static files, and the JSON that they fetch.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use zabra_consensus::Latencies;
use zabra_types::{Code, Read, Response};

use crate::{MemberStatus, Server, VERSION};

/// The most children, and the most data, in one answer.
const PAGE_NAMES: usize = 200;
const PREVIEW_BYTES: usize = 16 << 10;

pub(super) fn routes() -> Router<Arc<Server>> {
    let file = |kind: &'static str, text: &'static str| {
        get(move || async move { ([(header::CONTENT_TYPE, kind)], text) })
    };
    Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("console/index.html")))
        .route("/console.css", file("text/css; charset=utf-8", include_str!("console/console.css")))
        .route("/console.js", file("text/javascript; charset=utf-8", include_str!("console/console.js")))
        .route("/console/members", get(members))
        .route("/console/load", get(load))
        .route("/console/znode", get(znode))
}

async fn members(State(server): State<Arc<Server>>) -> Json<Value> {
    let member = |MemberStatus { id, address, role, health, .. }| match health {
        Ok(health) => json!({
            "id": id, "address": address, "role": role.to_string(), "ready": health.is_ready,
            "zxid": format!("{:#x}", health.zxid), "lag": health.lag, "sessions": health.sessions,
            "agrees": health.digest_agrees,
        }),
        Err(trouble) => json!({ "id": id, "address": address, "role": role.to_string(), "trouble": trouble }),
    };
    let members: Vec<Value> = server.members().await.into_iter().map(member).collect();
    Json(json!({ "id": server.config.id, "version": VERSION, "members": members }))
}

async fn load(State(server): State<Arc<Server>>) -> Json<Value> {
    let totals = |latencies: Latencies| json!({ "count": latencies.count(), "seconds": latencies.total.as_secs_f64() });
    let tree = server.replica.tree().totals();
    Json(json!({
        "uptime": server.started_at.elapsed().as_secs_f64(),
        "reads": totals(server.replica.statistics.read_latency.read()),
        "writes": totals(server.replica.statistics.write_latency.read()),
        "znodes": tree.znodes,
        "sessions": tree.sessions,
    }))
}

async fn znode(
    State(server): State<Arc<Server>>,
    Query(query): Query<HashMap<String, String>>,
) -> Result<Json<Value>, (StatusCode, String)> {
    let tree = server.replica.tree();
    if !server.is_serving() || tree.is_blank() {
        return Err((StatusCode::SERVICE_UNAVAILABLE, "this member is not serving".to_owned()));
    }
    let refused = |code: Code| {
        (if code == Code::NoNode { StatusCode::NOT_FOUND } else { StatusCode::FORBIDDEN }, code.to_string())
    };
    let (path, after) =
        (query.get("path").map_or("/", String::as_str), query.get("after").map_or("", String::as_str));
    let anonymous = server.anonymous_caller().ok_or_else(|| refused(Code::AuthRequired))?;
    let read = tree.read(&anonymous, &Read::Data { path: path.to_owned(), watch: false }).map_err(refused)?;
    let Response::Data { data, stat } = read else { return Err(refused(Code::SystemError)) };
    let mut children: Vec<&str> = tree.names_after(path, after).take(PAGE_NAMES + 1).collect();
    let has_more = children.len() > PAGE_NAMES;
    children.truncate(PAGE_NAMES);
    let data = data.unwrap_or_default();
    // JavaScript's numbers cannot hold a zxid.
    let hex = |number: i64| format!("{number:#x}");
    Ok(Json(json!({
        "data": String::from_utf8_lossy(&data[..data.len().min(PREVIEW_BYTES)]),
        "truncated": data.len() > PREVIEW_BYTES,
        "bytes": data.len(), "version": stat.version, "czxid": hex(stat.czxid), "mzxid": hex(stat.mzxid),
        "mtime": stat.mtime, "owner": (stat.ephemeral_owner != 0).then(|| hex(stat.ephemeral_owner)),
        "childCount": stat.num_children, "children": children, "more": has_more,
    })))
}
