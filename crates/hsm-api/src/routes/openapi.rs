//! The table of routes as an OpenAPI 3.1 document.

use axum::{
    http::{Method, StatusCode},
    response::Response,
};
use serde_json::{Map, Value, json};

use super::table::{Need, Route, routes};
use crate::envelope::respond;

pub(super) async fn document() -> Response {
    let mut paths = json!({});
    for route in routes() {
        paths[route.path][route.method.as_str().to_lowercase()] = operation(&route);
    }
    let failure = json!({ "type": "object", "properties": {
        "success": { "const": false },
        "error": object("code:string! message:string! details:object"),
    }});
    let document = json!({
        "openapi": "3.1.0",
        "info": { "title": "hsm-secrets", "version": env!("CARGO_PKG_VERSION") },
        "servers": [{ "url": "/api/v1" }],
        "paths": paths,
        "components": {
            "securitySchemes": { "bearer": { "type": "http", "scheme": "bearer" } },
            "schemas": {
                "Failure": failure,
                "Metadata": object("description:string labels:map format:string dataType:string createdAt:string source:string"),
            },
        },
    });
    respond(StatusCode::OK, &document)
}

fn fields(list: &str) -> impl Iterator<Item = (&str, Value, bool)> {
    list.split_whitespace().filter_map(|field| field.split_once(':')).map(|(name, kind)| {
        let schema = match kind.trim_end_matches('!') {
            "map" => {
                json!({ "type": "object", "additionalProperties": { "type": ["string", "null"] } })
            }
            "strings" => json!({ "type": "array", "items": { "type": "string" } }),
            "array" => json!({ "type": "array", "items": { "type": "object" } }),
            "object" => json!({ "type": ["object", "null"] }),
            "metadata" => json!({ "$ref": "#/components/schemas/Metadata" }),
            plain => json!({ "type": plain }),
        };
        (name, schema, kind.ends_with('!'))
    })
}

fn object(list: &str) -> Value {
    let properties: Map<_, _> =
        fields(list).map(|(name, schema, _)| (name.into(), schema)).collect();
    let required: Vec<_> = fields(list).filter(|field| field.2).map(|field| field.0).collect();
    json!({ "type": "object", "properties": properties, "required": required })
}

fn as_json(schema: Value) -> Value {
    json!({ "application/json": { "schema": schema } })
}

fn parameters(route: &Route) -> Vec<Value> {
    let text = |name: &str, place| json!({ "name": name, "in": place, "required": place == "path", "schema": { "type": "string" } });
    let names =
        route.path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    let mut parameters: Vec<_> = names.map(|name| text(name, "path")).collect();
    parameters.extend(
        fields(route.query)
            .map(|(name, schema, _)| json!({ "name": name, "in": "query", "schema": schema })),
    );
    if matches!(route.need, Need::OnPath(_))
        && route.method != Method::GET
        && !route.path.ends_with("/rename")
    {
        parameters.extend(["If-Match", "If-None-Match"].map(|name| text(name, "header")));
    }
    parameters
}

fn operation(route: &Route) -> Value {
    let content = match route.path {
        "/hsm/watch" => json!({ "text/event-stream": {} }),
        "/auth/token" => as_json(object("token:string! expires_at:string! token_type:string!")),
        _ if route.data.is_empty() => as_json(object("")),
        _ => as_json(json!({ "type": "object", "properties": {
            "success": { "const": true },
            "message": { "type": "string" },
            "data": object(route.data),
        }})),
    };
    let failure = as_json(json!({ "$ref": "#/components/schemas/Failure" }));
    let mut responses = json!({ "default": { "description": "An error", "content": failure } });
    for status in route.statuses {
        let description = StatusCode::from_u16(*status).ok().and_then(|it| it.canonical_reason());
        responses[status.to_string()] = json!({ "description": description, "content": content });
    }
    let need = match route.need {
        Need::Nothing => "no token".into(),
        Need::Identity | Need::AsAPod => "a token".into(),
        Need::AnyRight => "any right".into(),
        Need::Somewhere(verb) => format!("the right to {verb}"),
        Need::OnPath(verb) => {
            format!("the right to {verb} the path, in which each '/' is written as %2F")
        }
    };
    let mut operation = json!({
        "summary": route.summary,
        "description": format!("Needs {need}."),
        "parameters": parameters(route),
        "responses": responses,
        "security": if matches!(route.need, Need::Nothing) { json!([]) } else { json!([{ "bearer": [] }]) },
    });
    if !route.body.is_empty() {
        operation["requestBody"] = json!({ "content": as_json(object(route.body)) });
    }
    operation
}
