//! Tokens that the Go operator has written, on SoftHSM.

use std::{path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use hsm_testkit::{Dev, DeviceEntry, Signal, eventually, tools};
use serde_json::{Value, json};

use super::Shell;
use crate::{scratch, start};

type Objects = Vec<(String, Vec<u8>)>;

fn fixture() -> Result<(Objects, Value)> {
    let mut token: Value = serde_json::from_str(include_str!("../../fixtures/legacy-token.json"))?;
    let object = |it: &Value| {
        Some((it["label"].as_str()?.into(), STANDARD.decode(it["value_b64"].as_str()?).ok()?))
    };
    let objects =
        token["objects"].as_array().into_iter().flatten().map(object).collect::<Option<_>>();
    Ok((objects.context("a malformed object")?, token["expected"]["secrets"].take()))
}

/// A module takes its configuration from the environment, so this test program is run again.
#[test]
#[ignore = "a step of other tests"]
fn write_objects() -> Result<()> {
    use cryptoki::{context::*, object::*, session::UserType};
    let module = Pkcs11::new(tools::SOFTHSM.locate()?)?;
    module.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK))?;
    let session = module.open_rw_session(module.get_slots_with_initialized_token()?[0])?;
    session.login(UserType::User, Some(&std::env::var("PIN")?.into()))?;
    for (label, value) in
        serde_json::from_slice::<Objects>(&std::fs::read(std::env::var("OBJECTS")?)?)?
    {
        let (label, application) =
            (Attribute::Label(label.into()), Attribute::Application("hsm-secrets-operator".into()));
        let flags =
            [Attribute::Class(ObjectClass::DATA), Attribute::Token(true), Attribute::Private(true)];
        session.create_object(
            &[&flags[..], &[label, application, Attribute::Value(value)]].concat(),
        )?;
    }
    assert!(!session.find_objects(&[])?.is_empty());
    Ok(())
}

fn with_tokens(directory: &Path, tokens: &[Objects]) -> Result<Dev> {
    let blank = start(directory, &["--devices", &tokens.len().to_string()])?;
    let manifest = blank.manifest.clone();
    blank.stop()?;
    for (DeviceEntry { env, .. }, objects) in manifest.devices.iter().zip(tokens) {
        let file = directory.join("objects.json");
        std::fs::write(&file, serde_json::to_vec(objects)?)?;
        let mut step = Command::new(std::env::current_exe()?);
        let output = step
            .args(["--ignored", "write_objects"])
            .envs(env)
            .env("PIN", &manifest.pin)
            .env("OBJECTS", file)
            .output()?;
        ensure!(output.status.success(), "{output:?}");
    }
    start(directory, &[])
}

fn assert_serves(dev: &Dev, expected: &Value) -> Result<()> {
    let expected = expected.as_object().context("no secrets")?;
    assert_eq!(
        dev.api.get("/hsm/secrets")?.data(200)?["secrets"],
        json!(Vec::from_iter(expected.keys()))
    );
    for (name, secret) in expected {
        let found = dev.api.secret("GET", name, "")?.data(200)?;
        assert_eq!(
            (&found["data"], &found["checksum"]),
            (&secret["data_b64"], &secret["checksum"]),
            "{name}"
        );
        assert_eq!(found["metadata"]["labels"]["sync.version"], secret["version"].to_string());
        assert!(
            secret["metadata"].is_null() || found["metadata"] == secret["metadata"],
            "{name}: {found}"
        );
    }
    assert_eq!(dev.api.get("/hsm/secrets/retired-token/metadata")?.status, 404);
    Ok(())
}

#[test]
fn a_token_of_the_go_operator_reads_the_same_before_and_after_migrating() -> Result<()> {
    let (directory, (objects, expected)) = (scratch()?, fixture()?);
    let dev = with_tokens(directory.path(), &[objects])?;
    let shell = Shell::new(&dev)?;
    assert_serves(&dev, &expected)?;
    assert_eq!(dev.api.get("/health")?.data(200)?["status"], "healthy");
    shell.refuses("hsm create app --from-literal k=v", "kubectl hsm migrate")?;
    assert!(shell.refuses("hsm migrate", "--yes")?.contains("no access policy is printed"));
    assert_eq!(
        dev.report()?["devices"][0]["id"],
        Value::Null,
        "nothing may be written before the migration"
    );

    assert!(shell.ok("hsm migrate --yes")?.contains("Migrated 13 secrets"));
    assert_serves(&dev, &expected)?;
    dev.stop()?;
    let dev = start(&directory, &[])?;
    assert_serves(&dev, &expected)?;
    dev.api.put("rotated", json!({ "k": "v" }))?;
    assert_eq!(
        dev.api.get("/hsm/secrets/rotated/metadata")?.data(200)?["metadata"]["labels"]["sync.version"],
        "4"
    );
    Ok(())
}

#[test]
fn three_tokens_that_disagree_read_the_same_through_kills_in_a_migration() -> Result<()> {
    let (directory, (objects, expected)) = (scratch()?, fixture()?);
    let (mut behind, mut partial) = (objects.clone(), objects.clone());
    behind.retain(|(label, _)| !["rotated/api_key", "retired-token/_metadata"].contains(&&**label));
    behind.extend([
        ("rotated/api_key".into(), b"an older key".into()),
        ("retired-token/k".into(), b"deleted".into()),
    ]);
    partial
        .retain(|(label, _)| !label.starts_with("web-tls") && label != "database-credentials/port");
    let mut dev = with_tokens(directory.path(), &[behind, partial, objects])?;
    let preview = Shell::new(&dev)?.ok("hsm migrate --dry-run")?;
    for conflict in [
        "! rotated: device device-1",
        "! retired-token: device device-1",
        "! database-credentials: device device-2",
    ] {
        assert!(preview.contains(conflict) && !preview.contains("older key"), "{preview}");
    }

    for records in [0, 2, 5, 9] {
        assert_serves(&dev, &expected)?;
        let (api, watcher) = (dev.api.clone(), dev.api.clone());
        let migration = std::thread::spawn(move || drop(api.send("POST", "/hsm/migration", "")));
        eventually("it is under way", || {
            ensure!(
                migration.is_finished()
                    || watcher.get("/hsm/devices")?.data(200)?["devices"][0]["records"].as_u64()
                        > Some(records)
            );
            Ok(())
        })?;
        dev.process.signal(Signal::KILL)?;
        (0..3).try_for_each(|at| dev.kill_agent(at))?;
        drop(dev);
        dev = start(&directory, &[])?;
    }
    Shell::new(&dev)?.ok("hsm migrate --yes")?;
    dev.kill_agent(2)?;
    assert_serves(&dev, &expected)
}

#[test]
fn a_secret_that_has_no_path_here_is_not_left_out_of_a_backup_in_silence() -> Result<()> {
    let (directory, (mut objects, _)) = (scratch()?, fixture()?);
    objects.push(("a name/k".into(), b"v".into()));
    let dev = with_tokens(directory.path(), &[objects])?;
    let shell = Shell::new(&dev)?;
    shell.write("phrase", "open sesame")?;
    shell.refuses("hsm backup all.age --passphrase-file phrase", "not whole: 1 of the Go")?;
    assert!(shell.home.path().join("all.age").exists());
    Ok(())
}
