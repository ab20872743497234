//! The facts of a JSON schema: each field's type, default and choices, and what it refuses.

use serde_json::Value;

use crate::{Facts, fields, items, text};

const LIMITS: [&str; 10] = [
    "maxItems",
    "maxLength",
    "maxProperties",
    "maximum",
    "minItems",
    "minLength",
    "minProperties",
    "minimum",
    "oneOf",
    "pattern",
];

pub(crate) struct Walk<'a> {
    /// What each `$ref` points into.
    document: &'a Value,
    /// Only what users send can be demanded of them.
    is_input: bool,
}

impl<'a> Walk<'a> {
    pub(crate) fn of_input(document: &'a Value) -> Self {
        Self { document, is_input: true }
    }

    pub(crate) fn of_output(document: &'a Value) -> Self {
        Self { document, is_input: false }
    }

    pub(crate) fn describe(&self, facts: &mut Facts, subject: &str, schema: &Value) {
        let target =
            text(&schema["$ref"]).strip_prefix('#').and_then(|it| self.document.pointer(it));
        for part in target.into_iter().chain(items(&schema["anyOf"])).chain(items(&schema["allOf"]))
        {
            self.describe(facts, subject, part);
        }
        let types = items(&schema["type"]).chain([&schema["type"]]).filter_map(Value::as_str);
        types.filter(|it| *it != "null").for_each(|kind| facts.offer(subject, kind));
        if self.is_input {
            describe_input(facts, subject, schema);
        }
        for (name, field) in fields(&schema["properties"]) {
            self.describe(facts, &format!("{subject}.{name}"), field);
        }
        for (suffix, inner) in [("[]", "items"), (".*", "additionalProperties")] {
            if schema[inner].is_object() {
                self.describe(facts, &format!("{subject}{suffix}"), &schema[inner]);
            }
        }
    }
}

fn describe_input(facts: &mut Facts, subject: &str, schema: &Value) {
    if !schema["default"].is_null() {
        facts.offer(subject, format!("by default {}", schema["default"]));
    }
    for choice in items(&schema["enum"]) {
        facts.offer(subject, format!("may be {choice}"));
        facts.demand(subject, "one of a list");
    }
    items(&schema["required"]).for_each(|name| facts.demand(subject, format!("requires {name}")));
    for rule in items(&schema["x-kubernetes-validations"]) {
        facts.demand(subject, &rule["rule"]);
    }
    for limit in LIMITS.into_iter().filter(|limit| !schema[limit].is_null()) {
        facts.demand(subject, format!("{limit} {}", schema[limit]));
    }
    if schema["additionalProperties"] == false {
        facts.demand(subject, "no other field");
    }
}
