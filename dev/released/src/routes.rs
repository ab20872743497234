//! The facts of the REST API, from the OpenAPI document that a running operator serves.

use std::path::Path;

use anyhow::Result;
use hsm_testkit::{Dev, scratch};
use serde_json::{Value, json};

use crate::{Facts, fields, items, schema::Walk, text};

pub(crate) fn of(operator: &Path) -> Result<Facts> {
    let directory = scratch("hsm-released-")?;
    let mut command = Dev::command(operator, directory.path());
    let dev = Dev::start(command.arg("--devices=1"), directory.path())?;
    let (document, mut facts) = (dev.api.get("/openapi.json")?.body, Facts::default());
    dev.api.put("db", json!({ "k": "v" }))?;
    dev.await_caught_up()?;
    for (path, methods) in fields(&document["paths"]) {
        for (method, operation) in fields(methods) {
            let route = format!("{} {path}", method.to_uppercase());
            // It names the right that the route takes.
            facts.offer(&route, text(&operation["description"]));
            if method == "get" && path != "/openapi.json" {
                let url = path.replace("{path}", "db");
                let answer = match path.as_str() {
                    "/hsm/watch" => dev.api.events(&url)?.next().unwrap_or_default(),
                    _ => dev.api.get(&url)?.body,
                };
                describe_sample(&mut facts, &format!("{route} sample"), &answer);
            }
            if let Some(id) = operation["operationId"].as_str() {
                facts.offer(&route, format!("named {id}"));
            }
            for parameter in items(&operation["parameters"]) {
                let name = format!("{} {}", text(&parameter["in"]), text(&parameter["name"]));
                facts.offer(&route, format!("{name}, {}", text(&parameter["schema"]["type"])));
                if parameter["required"] == true {
                    facts.demand(&route, name);
                }
            }
            for (_, body) in fields(&operation["requestBody"]["content"]) {
                Walk::of_input(&document).describe(
                    &mut facts,
                    &format!("{route} body"),
                    &body["schema"],
                );
            }
            for (status, answer) in fields(&operation["responses"]) {
                for (media_type, body) in fields(&answer["content"]) {
                    facts.offer(&route, format!("answers {status} in {media_type}"));
                    let subject = if status == "default" {
                        "failure".into()
                    } else {
                        format!("{route} answer")
                    };
                    Walk::of_output(&document).describe(&mut facts, &subject, &body["schema"]);
                }
            }
        }
    }
    Ok(facts)
}

/// A real answer has the fields that a document may leave out.
fn describe_sample(facts: &mut Facts, subject: &str, value: &Value) {
    match value {
        Value::Null => facts.offer(subject, "null"),
        Value::Bool(_) => facts.offer(subject, "boolean"),
        Value::Number(_) => facts.offer(subject, "number"),
        Value::String(_) => facts.offer(subject, "string"),
        Value::Array(items) => {
            facts.offer(subject, "array");
            items.iter().for_each(|item| describe_sample(facts, &format!("{subject}[]"), item));
        }
        Value::Object(fields) => {
            facts.offer(subject, "object");
            for (name, field) in fields {
                describe_sample(facts, &format!("{subject}.{name}"), field);
            }
        }
    }
}
