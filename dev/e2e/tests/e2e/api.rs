//! The shapes of the REST API, and its refusals.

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
fn only_health_is_open() -> Result<()> {
    let directory = scratch()?;
    let dev = start(&directory, &[])?;
    dev.api.put("health", json!({ "k": "v" }))?;
    let stranger = Http::new(format!("{}/api/v1", dev.manifest.url));
    for (client, code) in [
        (stranger.clone(), "MISSING_AUTH_HEADER"),
        (stranger.with("Authorization", &dev.manifest.token), "INVALID_AUTH_FORMAT"),
        (
            stranger.with("Authorization", &format!("Bearer {}0", dev.manifest.token)),
            "INVALID_TOKEN",
        ),
    ] {
        for method in ["GET", "PUT", "POST", "PATCH", "DELETE"] {
            for path in [
                "/hsm/secrets",
                "/hsm/secrets/health",
                "/hsm/secrets/health/k",
                "/hsm/status",
                "/hsm/devices/device-1",
                "/hsm/watch",
                "/nothing",
            ] {
                assert_eq!(client.send(method, path, "")?.error(), (401, code), "{method} {path}");
            }
        }
    }
    assert_eq!(dev.api.read("health")?, json!({ "k": "v" }));
    assert_eq!(dev.api.get("/nothing")?.error(), (404, "route_not_found"));
    Ok(())
}

#[test]
fn bad_input_is_named_and_changes_nothing() -> Result<()> {
    let directory = scratch()?;
    let dev = start(&directory, &[])?;
    let revision = dev.api.put("db", json!({ "k": "kept" }))?["revision"].clone();

    let long = "x".repeat(257);
    for (path, cause) in [
        ("a%20b", "' '"),
        ("a%2F%2Fb", "empty segment"),
        ("a%2F..%2Fdb", "'..'"),
        ("a%252Fb", "'%'"),
        ("%FF", "UTF-8"),
        (&long, "253"),
    ] {
        for method in ["GET", "PUT", "DELETE"] {
            let body = if method == "PUT" { r#"{"data":{"k":"v"}}"# } else { "" };
            let answer = dev.api.send(method, &format!("/hsm/secrets/{path}"), body)?;
            assert_eq!(answer.error(), (400, "invalid_path"), "{method} {path}");
            assert!(answer.message().contains(cause), "{answer:?}");
        }
    }

    let sized = |bytes| json!({ "data": { "k": "x".repeat(bytes) } }).to_string().into_bytes();
    let many =
        json!({ "data": (0..1001).map(|key| (key.to_string(), json!(""))).collect::<Value>() });
    let (parse, invalid, large) =
        ((400, "parse_error"), (400, "invalid_secret"), (413, "too_large"));
    for (body, error, cause) in [
        (br#"{"data":{}}"#.to_vec(), invalid, "empty"),
        (br#"{"data":{"_metadata":"hunter2"}}"#.into(), invalid, "reserved"),
        (br#"{"data":{"k":"hunter2","k":"b"}}"#.into(), invalid, "twice"),
        (br#"{"data":{"k":"a"},"DATA":{"k":"hunter2"}}"#.into(), parse, "twice"),
        (br#"{"data":{"":"hunter2"}}"#.into(), invalid, "empty name"),
        (
            br#"{"data":{"k":"v"},"metadata":{"labels":{"sync.deleted":"true"}}}"#.into(),
            invalid,
            "reserved",
        ),
        (br#"{"binaryData":{"k":"hunter2"}}"#.into(), parse, "base64"),
        (br#"{"data":null}"#.into(), parse, "no data"),
        (br#"{"data":"hunter2"}"#.into(), parse, "object"),
        (br#""hunter2""#.into(), parse, "object"),
        (br#"{"data":{"k":["hunter2"]}}"#.into(), parse, r#""k" is not a string"#),
        (br#"{"data":{"k":"hunter2\ud800"}}"#.into(), parse, "escape"),
        (br#"{"data":{"k":"hunter2"}} {}"#.into(), parse, "line 1"),
        (b"{\"data\":\n{\"k\":hunter2}}".into(), parse, "line 2"),
        (b"{\"data\":{\"k\":\"hunter2\xe9\"}}".into(), parse, "UTF-8"),
        (b"".into(), parse, "object"),
        (["{\"data\":", &"[".repeat(500_000)].concat().into(), parse, "JSON"),
        (many.to_string().into(), large, "1000"),
        (sized((1 << 20) + 1), large, "1 MiB"),
        (sized(2 << 20), large, "2 MiB"),
    ] {
        let answer = dev.api.secret("PUT", "db", body)?;
        assert_eq!(answer.error(), error, "{cause}");
        assert!(
            answer.message().contains(cause) && !answer.body.to_string().contains("hunter2"),
            "{answer:?}"
        );
    }
    assert_eq!(dev.api.secret("GET", "db", "")?.data(200)?["revision"], revision);
    assert_eq!(dev.api.get("/hsm/secrets")?.data(200)?["secrets"], json!(["db"]));
    assert!(!dev.logs()?.contains("hunter2"));
    assert_eq!(dev.api.secret("PUT", "largest", sized(1 << 20))?.status, 201);
    Ok(())
}

#[test]
fn a_body_saved_on_windows_reads_like_a_clean_one() -> Result<()> {
    let directory = scratch()?;
    let dev = start(&directory, &[])?;
    let saved = "\u{feff}{\r\n\"data\": {\"clé\": \"naïve\"}\r\n}\r\n";
    for (path, body) in [
        ("utf-8", saved.into()),
        ("utf-16", saved.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()),
    ] {
        dev.api.secret("PUT", path, body)?.data(201)?;
        assert_eq!(dev.api.read(path)?, json!({ "clé": "naïve" }));
    }
    Ok(())
}

#[test]
fn conditions_patches_history_and_renames() -> Result<()> {
    let directory = scratch()?;
    let dev = start(&directory, &[])?;
    let (api, body) = (&dev.api, r#"{"data":{"user":"app","password":"first"}}"#);
    let mut events = api.events("/hsm/watch?prefix=team/")?;
    assert_eq!(events.next(), Some(json!({ "type": "resync" })));

    let create = || api.with("If-None-Match", "*").secret("PUT", "team/db", body);
    let first = create()?.headers["etag"].to_str()?.to_owned();
    assert_eq!(create()?.error(), (412, "precondition_failed"));
    assert_eq!(api.secret("GET", "team/db", "")?.headers["etag"], first);
    assert_eq!(api.send("PATCH", "/hsm/set", r#"{"history":2}"#)?.data(200)?["set"]["history"], 2);

    let patch = r#"{"data":{"password":"second","host":"h","user":null}}"#;
    api.with("If-Match", &first).secret("PATCH", "team/db", patch)?.data(200)?;
    for method in ["PUT", "PATCH", "DELETE"] {
        assert_eq!(
            api.with("If-Match", &first).secret(method, "team/db", body)?.error(),
            (412, "precondition_failed")
        );
        assert_eq!(
            api.with("If-Match", "W/\"x\"").secret(method, "team/db", body)?.error(),
            (400, "invalid_condition")
        );
    }
    assert_eq!(api.send("DELETE", "/hsm/secrets/team%2Fdb/host", "")?.body["data"]["key"], "host");
    assert_eq!(
        api.send("DELETE", "/hsm/secrets/team%2Fdb/host", "")?.error(),
        (404, "key_not_found")
    );
    assert_eq!(api.read("team/db")?, json!({ "password": "second" }));

    let history = api.get("/hsm/secrets/team%2Fdb/history")?.data(200)?["history"].take();
    assert_eq!(
        (&history[2]["version"], &history[2]["keys"]),
        (&json!(1), &json!(["password", "user"]))
    );
    let rollback = json!({ "revision": history[2]["revision"] }).to_string();
    api.send("POST", "/hsm/secrets/team%2Fdb/rollback", rollback)?.data(200)?;

    api.put("team", json!({ "db": "a key", "other": "" }))?;
    assert_eq!(api.send("DELETE", "/hsm/secrets/team/db", "")?.error(), (409, "ambiguous_path"));
    let rename =
        |to| api.send("POST", "/hsm/secrets/team%2Fdb/rename", json!({ "to": to }).to_string());
    assert_eq!(rename("team")?.error(), (409, "already_exists"));
    rename("team/main")?.data(200)?;
    assert_eq!(
        (api.read("team/db")?, api.read("team/main")?),
        (Value::Null, json!({ "user": "app", "password": "first" }))
    );

    let last = json!({ "type": "deleted", "path": "team/db" });
    let seen: Vec<_> = events
        .take_while(|event| *event != last)
        .filter(|event| event["type"] != "resync")
        .collect();
    assert_eq!(seen.last(), Some(&json!({ "type": "written", "path": "team/main" })));
    assert!(seen.iter().all(|event| event["path"] != "team"));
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
