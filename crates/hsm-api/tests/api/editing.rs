//! Changing a secret in every way that the API offers.

use anyhow::Result;
use serde_json::{Value, json};

use crate::Server;

#[test]
fn conditions_patches_history_and_renames() -> Result<()> {
    let server = Server::start()?;
    let (api, body) = (&server.api, r#"{"data":{"user":"app","password":"first"}}"#);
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
fn the_annex_takes_a_list_of_patterns_and_nothing_else() -> Result<()> {
    let server = Server::start()?;
    server.api.put("db", json!({ "k": "v" }))?;
    let send = |annex| server.api.send("PATCH", "/hsm/set", json!({ "annex": annex }).to_string());
    let patterns = json!(["a/**", "b"]);
    assert_eq!(send(patterns.clone())?.data(200)?["set"]["annex"], patterns);
    for (bad, cause) in [
        (json!("a"), "must be a list"),
        (json!([1]), "not a string"),
        (json!(["a*"]), "patterns of paths"),
        (json!(["a".repeat(250), "b".repeat(250), "c".repeat(250)]), "512"),
    ] {
        let refusal = send(bad)?;
        assert!(refusal.status == 400 && refusal.message().contains(cause), "{refusal:?}");
    }
    Ok(())
}
