//! The REST API over real tokens. What needs none is tested in `hsm-api`.

use anyhow::{Context, Result};
use hsm_testkit::Http;
use serde_json::{Value, json};

use crate::{scratch, start};

#[test]
fn answers_have_the_shapes_of_the_go_operator() -> Result<()> {
    let directory = scratch()?;
    let dev = start(&directory, &[])?;
    let api = &dev.api;

    let health = Http::new(&dev.manifest.url).get("/api/v1/health")?;
    assert_eq!(health.headers["content-type"], "application/json; charset=utf-8");
    assert_eq!(health.body["success"], true);
    let health = health.data(200)?;
    assert_eq!((&health["status"], &health["active_nodes"]), (&json!("healthy"), &json!(3)));
    assert_eq!(
        (&health["hsm_connected"], &health["replication_enabled"]),
        (&json!(true), &json!(true))
    );
    let devices = json!({ "device-1": true, "device-2": true, "device-3": true });
    assert_eq!(
        api.get("/hsm/status")?.data(200)?,
        json!({ "devices": devices, "totalDevices": 3 })
    );
    assert_eq!(api.get("/hsm/info")?.data(200)?["deviceInfos"]["device-2"]["Model"], "SoftHSM v2");

    assert_eq!(
        api.get("/hsm/secrets")?.data(200)?,
        json!({ "secrets": [], "count": 0, "stale": false })
    );
    assert_eq!(api.get("/hsm/secrets/database")?.error(), (404, "secret_not_found"));
    assert_eq!(api.secret("DELETE", "database", "")?.status, 200);
    assert_eq!(dev.report()?["set"], Value::Null, "only a write forms the set");

    let body = r#"{"Data":{"k":"v","none":null},"tags":[1],"metadata":{"dataType":"pem","labels":{"a":"b","sync.version":"9"}}}"#;
    let written = api.secret("POST", "team/db.main", body)?.data(201)?;
    assert_eq!((&written["path"], &written["keys"]), (&json!("team/db.main"), &json!(2)));
    assert_eq!(api.secret("PUT", "team/db.main", body)?.data(201)?["changed"], false);
    let read = api.secret("GET", "team/db.main", "")?.data(200)?;
    assert_eq!(read["data"], json!({ "k": "dg==", "none": "" }));
    assert_eq!(
        api.get("/hsm/secrets/team%2Fdb.main/checksum")?.data(200)?["checksum"],
        read["checksum"]
    );
    let metadata = &api.get("/hsm/secrets/team%2Fdb.main/metadata")?.data(200)?["metadata"];
    assert_eq!(
        (&metadata["dataType"], &metadata["labels"]["sync.version"]),
        (&json!("pem"), &json!("1"))
    );
    assert_eq!(
        metadata["labels"]["sync.timestamp"].as_str().map(str::len),
        Some("2000-01-01T00:00:00Z".len())
    );

    api.put("other", json!({ "k": "v" }))?;
    let listed = api.get("/hsm/secrets?prefix=team&page=7")?.data(200)?;
    assert_eq!(
        listed,
        json!({ "secrets": ["team/db.main"], "count": 1, "prefix": "team", "stale": false })
    );
    let deleted = api.secret("DELETE", "other", "")?;
    // A busy machine may leave the third device behind for a moment, and the answer says so.
    let all = deleted.body["data"]["deviceResults"]
        .as_object()
        .context("no results")?
        .values()
        .all(|it| it["success"] == true);
    assert_eq!(
        (deleted.status, &deleted.body["data"]["devices"]),
        (if all { 200 } else { 206 }, &json!(3))
    );
    assert_eq!(api.read("other")?, Value::Null);
    Ok(())
}

#[test]
fn every_copy_keeps_its_bytes_its_metadata_and_its_count() -> Result<()> {
    use base64::Engine;
    let directory = scratch()?;
    let mut dev = start(&directory, &[])?;
    let every_byte = base64::engine::general_purpose::STANDARD.encode(Vec::from_iter(0..=255));
    let body = json!({ "data": { "dropped": "" }, "binaryData": { "conf/app.ini": every_byte }, "metadata": { "description": "kept" } });
    dev.api.put("bundle", json!({ "k": "v" }))?;
    dev.api.secret("DELETE", "bundle", "")?;
    assert_eq!(dev.api.get("/hsm/secrets/bundle/metadata")?.error(), (404, "metadata_not_found"));
    dev.kill_agent(0)?;
    dev.api.secret("PUT", "bundle", body.to_string())?.data(201)?;
    dev.api.send("DELETE", "/hsm/secrets/bundle/dropped", "")?.data(206)?;
    dev.revive_agent(0, &[])?;
    dev.await_caught_up()?;
    assert_eq!(dev.api.get("/hsm/secrets")?.data(200)?["secrets"], json!(["bundle"]));

    // With no device left the operator forgets everything, so each answer is from that one alone.
    for alone in 0..3 {
        (0..3).try_for_each(|at| dev.kill_agent(at))?;
        assert_eq!(dev.api.get("/hsm/secrets/bundle")?.error(), (503, "no_agents"));
        dev.revive_agent(alone, &[])?;
        let found = dev.api.get("/hsm/secrets/bundle?stale=true")?.data(200)?;
        assert_eq!(found["data"], json!({ "conf/app.ini": every_byte }));
        assert_eq!(
            (&found["metadata"]["description"], &found["metadata"]["labels"]["sync.version"]),
            (&json!("kept"), &json!("3"))
        );
    }
    Ok(())
}
