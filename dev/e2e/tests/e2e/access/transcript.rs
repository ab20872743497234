//! The recorded exchanges of the Go operator, replayed by the rules in their file.

use anyhow::{Context, Result, ensure};
use hsm_testkit::{ControlPlane, Http};
use serde_json::{Value, json};

use super::account;
use crate::{scratch, start};

const FREE_TEXTS: [&str; 3] = ["/message", "/data/message", "/error/message"];
const EXACT_MAPS: [&str; 2] = ["/data/data", "/data/metadata"];

fn is_listed(step: &Value, rule: &str, pointer: &str) -> bool {
    step[rule].as_array().into_iter().flatten().filter_map(Value::as_str).any(|pattern| {
        let (pattern, pointer) = (pattern.split('/'), pointer.split('/'));
        pattern.clone().count() == pointer.clone().count()
            && pattern.zip(pointer).all(|(a, b)| a == "*" || a == b)
    })
}

fn compare(step: &Value, pointer: &str, recorded: &Value, got: &Value) -> Result<()> {
    let same = match (recorded, got) {
        _ if FREE_TEXTS.contains(&pointer) => got.as_str().is_some_and(|text| !text.is_empty()),
        _ if is_listed(step, "volatile", pointer) => {
            std::mem::discriminant(recorded) == std::mem::discriminant(got)
        }
        (Value::Object(recorded), Value::Object(got))
            if is_listed(step, "keyed_by_serial", pointer) =>
        {
            recorded
                .values()
                .zip(got.values())
                .try_for_each(|(a, b)| compare(step, &format!("{pointer}/serial"), a, b))?;
            recorded.len() == got.len()
        }
        (Value::Object(fields), Value::Object(others)) => {
            fields.iter().try_for_each(|(name, value)| {
                compare(step, &format!("{pointer}/{name}"), value, &got[name])
            })?;
            !EXACT_MAPS.iter().any(|map| pointer.starts_with(map)) || fields.len() == others.len()
        }
        _ => recorded == got,
    };
    ensure!(same, "{pointer} is {got}, and was {recorded}");
    Ok(())
}

#[test]
fn the_transcript_replays_with_no_difference() -> Result<()> {
    let transcript: Value =
        serde_json::from_str(include_str!("../../fixtures/rest-transcript.json"))?;
    let (cluster, directory) = (ControlPlane::start()?, scratch()?);
    std::fs::write(
        directory.path().join("pin"),
        transcript["setup"]["user_pin"].as_str().context("no PIN")?,
    )?;
    let dev = start(&directory, &["--kubeconfig", &cluster.kubeconfig().to_string_lossy()])?;
    let (credential, anonymous, mut token) =
        (account(&cluster, "script", Some("admin"))?, Http::new(&dev.manifest.url), json!(""));

    let steps = transcript["steps"].as_array().context("no steps")?;
    assert_eq!(steps.len(), 63);
    for step in steps {
        let (request, recorded) = (&step["request"], &step["response"]);
        let text = |field: &str| request[field].as_str().unwrap_or_default();
        let client = match text("auth") {
            "valid" => anonymous
                .with("Authorization", &format!("Bearer {}", token.as_str().context("no token")?)),
            "literal" => anonymous.with("Authorization", text("authorization")),
            _ => anonymous.clone(),
        };
        let body = request.get("body").map_or(text("body_raw").into(), Value::to_string);
        let answer = client.send(
            text("method"),
            text("path"),
            body.replace("$SERVICE_ACCOUNT_TOKEN", &credential),
        )?;
        if let Some(issued) = answer.body.get("token") {
            token = issued.clone();
        }
        assert_eq!(recorded["status"], answer.status, "step {}: {answer:?}", step["n"]);
        for (name, value) in recorded["headers"].as_object().into_iter().flatten() {
            assert_eq!(value, answer.headers[name].to_str()?);
        }
        compare(step, "", &recorded["body"], &answer.body)
            .with_context(|| format!("step {}", step["n"]))?;
    }
    Ok(())
}
