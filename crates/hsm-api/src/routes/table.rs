//! Every route, with the right that it needs. The router and the OpenAPI document come from here.

use axum::{
    handler::Handler,
    http::Method,
    routing::{MethodRouter, on},
};
use hsm_core::access::Verb::{self, Administer, Delete, List, Read, Write};

use self::Need::*;
use super::{Shared, migration, openapi, pin, reads, restore, set, status, watch, writes};
use crate::auth;

#[derive(Clone, Copy, Debug)]
pub(super) enum Need {
    Nothing,
    /// A valid token.
    Identity,
    AnyRight,
    /// The verb on some path. The handler leaves out the paths that it does not cover.
    Somewhere(Verb),
    OnPath(Verb),
    /// A pod's own token, which may read the path.
    AsAPod,
}

/// Fields are written as `name:type`, with `!` after one that is required.
pub(super) struct Route {
    pub(super) method: Method,
    pub(super) path: &'static str,
    pub(super) need: Need,
    pub(super) handler: MethodRouter<Shared>,
    pub(super) summary: &'static str,
    pub(super) statuses: &'static [u16],
    pub(super) query: &'static str,
    pub(super) body: &'static str,
    /// The fields of the envelope's `data`. A route with none has no envelope.
    pub(super) data: &'static str,
}

const STALE: &str = "stale:boolean";
const SECRET_BODY: &str = "data:map binaryData:map metadata:metadata";
const WRITTEN: &str = "path:string keys:integer revision:string changed:boolean";
const DELETED: &str =
    "path:string key:string devices:integer deviceResults:object warnings:strings";
const REPORT: &str =
    "set:object readable:boolean writable:boolean missing:strings devices:array advice:strings";

fn route<T: 'static>(
    line: &'static str,
    need: Need,
    handler: impl Handler<T, Shared>,
    summary: &'static str,
    data: &'static str,
) -> Route {
    let (method, path) = line.split_once(' ').expect("a method and a path");
    let method: Method = method.parse().expect("a method");
    let handler = on(method.clone().try_into().expect("a usual method"), handler);
    Route { method, path, need, handler, summary, statuses: &[200], query: "", body: "", data }
}

impl Route {
    fn answers(self, statuses: &'static [u16]) -> Self {
        Self { statuses, ..self }
    }

    fn asks(self, query: &'static str) -> Self {
        Self { query, ..self }
    }

    fn takes(self, body: &'static str) -> Self {
        Self { body, ..self }
    }
}

#[rustfmt::skip]
pub(super) fn routes() -> Vec<Route> {
    let put = |line| {
        route(line, OnPath(Write), writes::put, "Create a secret, or replace all of it", WRITTEN)
            .takes("data:map binaryData:map metadata:metadata import:boolean").asks("import:boolean").answers(&[201])
    };
    vec![
        route("GET /health", Nothing, status::health, "Whether the devices can serve",
            "status:string hsm_connected:boolean replication_enabled:boolean active_nodes:integer timestamp:string"),
        route("GET /openapi.json", Nothing, openapi::document, "This document", ""),
        route("POST /auth/token", Nothing, auth::exchange, "Exchange a Kubernetes token for one of this API", "")
            .takes("k8s_token:string!"),
        route("GET /auth/whoami", Identity, auth::whoami, "The caller and its rights", "name:string rights:array"),
        route("GET /info", Identity, status::about, "The name and version of the API",
            "service:string version:string mode:string description:string"),

        route("GET /hsm/secrets", Somewhere(List), reads::list, "The paths that the caller may list",
            "secrets:strings count:integer prefix:string stale:boolean unfit:integer").asks("prefix:string stale:boolean"),
        route("GET /hsm/watch", Somewhere(List), watch::watch, "Changes of those paths, as server-sent events", "")
            .asks("prefix:string"),
        route("GET /hsm/secrets/{path}", OnPath(Read), reads::secret, "A secret, with its values in base64",
            "path:string data:map metadata:metadata checksum:string deviceCount:integer revision:string stale:boolean")
            .asks(STALE),
        route("GET /hsm/secrets/{path}/metadata", OnPath(Read), reads::aspect, "A secret's metadata",
            "path:string metadata:metadata stale:boolean").asks(STALE),
        route("GET /hsm/secrets/{path}/checksum", OnPath(Read), reads::aspect, "A secret's checksum",
            "path:string checksum:string stale:boolean").asks(STALE),
        route("GET /hsm/secrets/{path}/history", OnPath(Read), reads::aspect, "A secret's revisions, newest first",
            "path:string history:array stale:boolean").asks(STALE),
        put("POST /hsm/secrets/{path}"),
        put("PUT /hsm/secrets/{path}"),
        route("PATCH /hsm/secrets/{path}", OnPath(Write), writes::patch, "Set some keys, and remove those that are null", WRITTEN)
            .takes(SECRET_BODY),
        route("POST /hsm/secrets/{path}/rollback", OnPath(Write), writes::action, "Write an earlier revision again", WRITTEN)
            .takes("revision:string!"),
        route("POST /hsm/secrets/{path}/rename", OnPath(Write), writes::action,
            "Move a secret. It also needs read and delete here, and write there", WRITTEN).takes("to:string!"),
        route("DELETE /hsm/secrets/{path}", OnPath(Delete), writes::delete, "Delete a secret and its history", DELETED)
            .answers(&[200, 206]),
        route("DELETE /hsm/secrets/{path}/{key}", OnPath(Write), writes::delete_key, "Remove one key", DELETED)
            .answers(&[200, 206]),

        route("GET /hsm/status", AnyRight, status::presence, "Which devices answer", "devices:object totalDevices:integer"),
        route("GET /hsm/info", AnyRight, status::token_infos, "What the tokens say of themselves", "deviceInfos:object"),
        route("GET /hsm/devices", AnyRight, status::devices, "The set, and each device's health, lag and room", REPORT),
        route("POST /hsm/devices/{device}", Somewhere(Administer), set::add, "Approve a device, and fill it", REPORT)
            .answers(&[200, 202]),
        route("DELETE /hsm/devices/{device}", Somewhere(Administer), set::remove, "Remove a member, or give up lost ones", REPORT)
            .asks("lost:boolean").answers(&[200, 202]),
        route("PATCH /hsm/set", Somewhere(Administer), set::settings, "Change the policy, or the length of histories", REPORT)
            .takes("policy:string history:integer").answers(&[200, 202]),
        route("POST /hsm/accept-loss", Somewhere(Administer), set::accept_loss, "Go on without what damaged devices may have lost", REPORT)
            .answers(&[200, 202]),
        route("POST /hsm/restore", Somewhere(Administer), restore::begin, "Mark the set as restoring, or form one that is",
            "id:string newSet:boolean").takes("id:string! sizes:object dryRun:boolean"),
        route("DELETE /hsm/restore", Somewhere(Administer), restore::end, "Take that mark off", "restoring:boolean"),
        route("POST /hsm/scrub", Somewhere(Administer), set::scrub, "Have each device read its storage again", "deviceResults:object")
            .answers(&[200, 206]),
        route("POST /hsm/mirror/sync", Somewhere(Administer), set::sync, "Compare the devices now, and repair what differs",
            "triggered:boolean force:boolean reason:string message:string").takes("force:boolean"),
        route("POST /hsm/change-pin", Somewhere(Administer), pin::change, "Change the PIN of the set's devices",
            "success_count:integer total_count:integer message:string errors:strings warnings:strings")
            .takes("old_pin:string! new_pin:string!").answers(&[200, 206]),
        route("GET /hsm/migration", Somewhere(Administer), migration::plan, "What a migration from the Go operator would do",
            "needed:boolean secrets:strings notes:array blockers:strings devices:array warnings:strings"),
        route("POST /hsm/migration", Somewhere(Administer), migration::advance, "Migrate for a few seconds",
            "done:boolean remaining:integer").takes("devices:map"),
    ]
}
