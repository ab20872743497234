//! Restoring when not all goes well.

use std::{fs, sync::Arc};

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use hsm_api::{Api, Owner, Replicas};
use hsm_core::{
    MemoryClient,
    access::{Caller, Gate, GateError, PathPattern, Verb},
    limits::RECORD_BYTES,
};
use hsm_store::Store;
use hsm_testkit::{Dev, Http, tools};
use hsm_trust::{Authority, Role};
use serde_json::{Value, json};
use tokio::{net::TcpListener, runtime::Runtime, sync::watch};

use super::{Shell, relay::run_relayed};
use crate::{
    mirror::{copy_tree, files_under},
    pem_chain, scratch, start,
};

const RESTORE: &str = "hsm restore all.age -i key --yes";

fn entry(path: &str, value: impl AsRef<[u8]>) -> Value {
    json!({
        "path": path, "version": 1, "writtenAt": "2020-01-01T00:00:00Z",
        "data": { "k": STANDARD.encode(value) }, "labels": {},
        "description": "", "format": "", "dataType": "", "createdAt": "", "source": "",
    })
}

/// Writes `all.age` with the standard `age`, for the identity `key`.
fn seal(shell: &Shell, mut document: Value) -> Result<()> {
    tools::AGE.locate()?;
    document["format"] = "hsm-secrets-backup/1".into();
    shell.write("all.json", document.to_string())?;
    shell.ok("test -e key || age-keygen -o key; age -r $(age-keygen -y key) all.json > all.age")?;
    Ok(())
}

fn is_marked(dev: &Dev) -> Result<bool> {
    Ok(dev.report()?["set"]["restoring"].is_string())
}

#[test]
fn a_restore_that_is_cut_short_keeps_its_mark_and_resumes() -> Result<()> {
    let directory = scratch()?;
    // The installation has pinned a set whose devices are all gone.
    fs::write(directory.path().join("set-id"), hsm_core::SetId::random().to_string())?;
    let dev = start(&directory, &["--devices", "1"])?;
    let shell = Shell::new(&dev)?;
    let secrets = Vec::from_iter((10..30).map(|n| entry(&format!("app/{n}"), "v")));
    seal(&shell, json!({ "secrets": secrets }))?;
    let told = shell.refuses("hsm restore all.age -i key", "Form a new set")?;
    assert!(told.contains("will serve that set") && dev.report()?["set"].is_null(), "{told}");

    let mut puts = 0;
    let ran = run_relayed(&dev, &shell, RESTORE, |request| {
        puts += usize::from(request.starts_with(b"PUT "));
        puts <= 6
    })?;
    assert_eq!(ran.code, Some(1));
    for part in ["Writing: 5 of 20", "stopped after 6 of 20", "restore --finish"] {
        assert!(ran.stderr.contains(part) && !ran.stderr.contains("! app"), "{}", ran.stderr);
    }
    assert!(is_marked(&dev)?);
    for flags in ["", "--partial"] {
        let backup = format!("hsm backup half.age -r $(age-keygen -y key) {flags}");
        shell.refuses(&backup, "a restore is under way")?;
    }

    let ran = shell.run(&format!("{RESTORE} --path app/29 --prefix app/1"), "")?;
    assert!(String::from_utf8(ran.stdout)?.contains("5 to write, 0 newer, 6 the same"));
    assert!(ran.code == Some(0) && ran.stderr.contains("other paths"), "{}", ran.stderr);
    let ran = run_relayed(&dev, &shell, RESTORE, |request| !request.starts_with(b"DELETE "))?;
    assert!(String::from_utf8(ran.stdout)?.contains("Restored 9 secrets"));
    shell.ok(&format!("{RESTORE} --dry-run"))?;
    assert!(ran.code == Some(1) && is_marked(&dev)?);
    assert!(shell.ok(RESTORE)?.contains("no longer marked") && !is_marked(&dev)?);
    shell.ok("hsm backup verify all.age -i key")?;

    let ran = run_relayed(&dev, &shell, RESTORE, |request| request.starts_with(b"GET "))?;
    assert_eq!(ran.code, Some(0), "an idle restore has asked for a change: {}", ran.stderr);
    Ok(())
}

#[test]
fn a_path_that_fails_is_named_and_the_rest_goes_on() -> Result<()> {
    let directory = scratch()?;
    let dev = start(&directory, &["--devices", "1"])?;
    let shell = Shell::new(&dev)?;
    dev.api.put("first", json!({ "k": "v" }))?;
    let secrets = ["a", "b", "c", "d"].map(|path| entry(path, "saved"));
    seal(&shell, json!({ "secrets": secrets, "missing": ["lost"] }))?;

    let mut posts = 0;
    let ran = run_relayed(&dev, &shell, RESTORE, |request| {
        let write = |path, import: bool, label: &str| {
            let labels = json!({ "sync.version": "1", "sync.timestamp": "2021-01-01T00:00:00Z", label: "2021" });
            let body = json!({ "data": { "k": "rival" }, "import": import, "metadata": { "labels": labels } });
            dev.api.secret("PUT", path, body.to_string()).and_then(|it| it.data(201)).is_ok()
        };
        posts += usize::from(request.starts_with(b"POST "));
        match request {
            // A generator comes between the preview and the mark, and another restore after it.
            _ if request.starts_with(b"POST ") && posts == 2 => {
                write("a", false, "hsm.j5t.io/generated-at")
            }
            _ if request.starts_with(b"PUT /api/v1/hsm/secrets/b") => write("b", true, "other"),
            _ => true,
        }
    })?;
    let told = String::from_utf8(ran.stdout)? + &ran.stderr;
    for part in [
        "= a stays, as a generator has written it since the backup (--overwrite --path a",
        "! b is not restored: API error (precondition_failed)",
        "! lost is not restored: the backup lacks it",
        "Restored 2 secrets",
    ] {
        assert!(told.contains(part), "{told}");
    }
    assert!(ran.code == Some(1) && is_marked(&dev)?);
    let value = |path| anyhow::Ok(dev.api.read(path)?["k"].take());
    assert_eq!([value("a")?, value("b")?, value("d")?], ["rival", "rival", "saved"]);

    let told = shell.refuses("hsm restore --finish", "not confirmed")?;
    assert!(told.contains("generators") && is_marked(&dev)?);
    shell.ok("hsm restore --finish --yes")?;
    assert!(!is_marked(&dev)?);
    shell.refuses(&format!("{RESTORE} --path a"), "run this with --overwrite --path a")?;

    // To the plugin, this is an operator of the first release.
    let ran = run_relayed(&dev, &shell, &format!("{RESTORE} --overwrite --path a"), |request| {
        if request.starts_with(b"POST /api/v1/hsm/restore") {
            request[17] = b'x';
        }
        true
    })?;
    assert!(ran.code == Some(0) && ran.stderr.contains("is not marked"), "{}", ran.stderr);
    assert_eq!(value("a")?, "saved");
    Ok(())
}

#[test]
fn the_room_is_checked_first_and_a_corrupt_path_is_written_again() -> Result<()> {
    let directory = scratch()?;
    let mut dev = start(&directory, &["--devices", "1"])?;
    let shell = Shell::new(&dev)?;
    let (chain, large) = (pem_chain(), String::from_iter((0..8).map(|_| pem_chain())));
    let secrets = [entry("chain", &chain), entry("large", large), entry("small", "v")];
    seal(&shell, json!({ "secrets": secrets }))?;
    let as_a_stick = |dev: &mut Dev| {
        dev.kill_agent(0)?;
        dev.revive_agent(0, &["--max-objects=20", "--object-bytes=2048"])
    };
    as_a_stick(&mut dev)?;
    shell.ok(&format!("{RESTORE} --path chain --path small"))?;

    let objects = files_under(&directory.path().join("device-1/tokens"))?;
    let (file, mut bytes) = objects.into_iter().max_by_key(|it| it.1.len()).context("no object")?;
    bytes[1000] ^= 1;
    fs::write(file, bytes)?;
    as_a_stick(&mut dev)?;
    assert_eq!(dev.api.get("/hsm/secrets/chain")?.error(), (503, "unreadable"));
    let backup = "hsm backup rest.age -r $(age-keygen -y key)";
    shell.refuses(backup, "With --partial")?;
    shell.refuses(&format!("{backup} --partial"), "not whole")?;
    assert_eq!(shell.ok("hsm backup get rest.age -i key")?, "small\n");

    for flags in ["--dry-run", ""] {
        shell.refuses(&format!("{RESTORE} {flags}"), "don't fit")?;
    }
    assert!(!is_marked(&dev)?);
    let many = (0..20).map(|at| json!({ "label": format!("new-{at}"), "data": { "k": chain } }));
    shell.write("many.json", json!({ "secrets": Value::from_iter(many) }).to_string())?;
    for flags in ["--dry-run", ""] {
        shell.refuses(&format!("hsm import many.json {flags}"), "don't fit")?;
    }
    assert_eq!(dev.api.read("new-0")?, Value::Null);
    let told = shell.ok(&format!("{RESTORE} --path chain"))?;
    assert!(told.contains("~ chain, which is unreadable"), "{told}");
    assert_eq!(dev.api.read("chain")?["k"], chain);
    Ok(())
}

#[test]
fn an_unreadable_path_is_not_written_over_a_member_that_is_away() -> Result<()> {
    let directory = scratch()?;
    let mut dev = start(&directory, &[])?;
    let (shell, newer) = (Shell::new(&dev)?, json!({ "k": pem_chain() }));
    seal(&shell, json!({ "secrets": [entry("db", "saved")] }))?;
    shell.ok(RESTORE)?;
    dev.await_caught_up()?;
    dev.kill_agent(2)?;
    dev.api.put("db", newer.clone())?;
    dev.kill_agent(1)?;
    dev.kill_agent(0)?;
    let objects = files_under(&directory.path().join("device-1/tokens"))?;
    let (file, bytes) = objects.into_iter().max_by_key(|it| it.1.len()).context("no object")?;
    fs::write(file, &bytes[..8])?;
    dev.revive_agent(0, &[])?;
    dev.revive_agent(2, &[])?;

    shell.refuses(RESTORE, "a member that is away may hold a newer copy")?;
    dev.revive_agent(1, &[])?;
    assert_eq!(hsm_testkit::eventually("it is readable", || dev.api.read("db"))?, newer);
    Ok(())
}

#[test]
fn an_older_set_with_a_member_away_is_restored_without_the_mark() -> Result<()> {
    let directory = scratch()?;
    copy_tree("tests/fixtures/format-1".as_ref(), directory.path())?;
    fs::remove_dir_all(directory.path().join("device-2"))?;
    let dev = start(&directory, &[])?;
    let shell = Shell::new(&dev)?;
    seal(&shell, json!({ "secrets": [entry("new", "v")] }))?;
    // One device of two takes no write, so this can only be rehearsed.
    let ran = shell.run(&format!("{RESTORE} --dry-run"), "")?;
    assert_eq!(ran.code, Some(0), "{}", ran.stderr);
    assert!(
        ran.stderr.contains("is not marked") && ran.stderr.contains("older_member"),
        "{}",
        ran.stderr
    );
    Ok(())
}

/// Lets anybody write every secret, but not administer.
struct Writers;

#[async_trait::async_trait]
impl Gate for Writers {
    async fn admit(&self, name: &str) -> Result<Option<Arc<Caller>>, GateError> {
        let mut caller = Caller::new(name);
        caller.grant(Verb::Write, PathPattern::all());
        Ok(Some(caller.into()))
    }
}

/// Serves one store as an owner and a replica that forwards to it, and gives the replica's URL.
async fn two_replicas(token: &str, directory: &std::path::Path) -> Result<String> {
    let store = Store::builder().device("a", Arc::new(MemoryClient::new())).start().await;
    let authority = Authority::generate()?;
    let (server, client) = (authority.issue(Role::Agent)?, authority.issue(Role::Operator)?);
    let (certificate, key) = (directory.join("tls.crt"), directory.join("tls.key"));
    fs::write(&certificate, server.certificate())?;
    fs::write(&key, server.expose_key())?;
    let serve = async |api: Api, tls| {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        let routes = api.bearer_token(token).gate(Arc::new(Writers), &[7; 32]).into_router();
        tokio::spawn(hsm_api::serve(listener, routes, tls, Default::default()));
        anyhow::Ok(address)
    };
    let tls = hsm_trust::open_server_config(&certificate, &key)?;
    let (announcer, owner) =
        watch::channel(Owner::At(serve(Api::new(store.clone()), Some(tls)).await?));
    tokio::spawn(async move { announcer.closed().await });
    let replicas = Replicas::new(owner, Role::Agent.server_name(), client.client_config()?);
    Ok(format!("http://{}", serve(Api::new(store).replicas(replicas), None).await?))
}

#[test]
fn the_largest_records_are_restored_through_a_replica() -> Result<()> {
    let (runtime, home, token) = (Runtime::new()?, scratch()?, "a token for this test alone");
    let url = runtime.block_on(two_replicas(token, home.path()))?;
    let api = Http::new(format!("{url}/api/v1")).with("Authorization", &format!("Bearer {token}"));
    let shell = Shell { home, env: vec![("HSM_API_URL", url), ("HSM_API_TOKEN", token.into())] };

    let (mut zeros, mut escapes) = (entry("zeros", ""), entry("escapes", ""));
    zeros["data"] = Value::from_iter((0..400).map(|n| (n.to_string(), STANDARD.encode([0; 1024]))));
    escapes["description"] = "\u{1}".repeat(400_000).into();
    seal(&shell, json!({ "secrets": [escapes, zeros] }))?;
    shell.ok(RESTORE)?;
    assert_eq!(shell.ok("hsm list")?.lines().last(), Some("Total: 2 secrets"));
    assert_eq!(shell.run("hsm get zeros --key 399 --raw", "")?.stdout, [0; 1024]);

    // A record also takes the key's name, 12 bytes for the key, and room for two paths.
    let description = r"\u0001".repeat(RECORD_BYTES - 1 - 12 - 2 * 253);
    let labels = json!({ "sync.version": "1", "sync.timestamp": "2020-01-01T00:00:00Z" });
    let largest = format!(
        r#"{{"import":true,"binaryData":{{"k":""}},"metadata":{{"description":"{description}","labels":{labels}}}}}"#
    );
    api.send("PUT", "/hsm/secrets/largest?import=true", largest)?.data(201)?;

    let padded = |body: Value| format!("{body}{}", " ".repeat(2 << 20));
    let issued = api.bare().send("POST", "/auth/token", r#"{"k8s_token":"writer"}"#)?;
    let issued = issued.body["token"].as_str().context("no token")?;
    let writer = api.bare().with("Authorization", &format!("Bearer {issued}"));
    for (caller, method, query, import) in [
        (&api, "PUT", "?import=true", false),
        (&api, "PUT", "", true),
        (&api, "PATCH", "?import=true", true),
        (&writer, "PUT", "?import=true", true),
    ] {
        let body = padded(json!({ "data": { "k": "v" }, "import": import }));
        let answer = caller.send(method, &format!("/hsm/secrets/zeros{query}"), body)?;
        assert_eq!(answer.error(), (413, "too_large"), "{method} {query} {import}");
    }
    Ok(())
}
