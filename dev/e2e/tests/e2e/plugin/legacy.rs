//! Tokens that the Go operator has written, on SoftHSM.

use std::{path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use hsm_testkit::{ControlPlane, Dev, DeviceEntry, Signal, eventually, tools};
use serde_json::{Value, json};

use super::Shell;
use crate::{
    programs::{serve, serve_command},
    scratch, start,
};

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

#[test]
fn only_the_sticks_that_were_shown_and_confirmed_are_migrated() -> Result<()> {
    let (directory, (objects, _)) = (scratch()?, fixture()?);
    let larger = [objects.clone(), vec![("only-here/k".into(), b"v".into())]].concat();
    let mut dev = with_tokens(directory.path(), &[objects, larger])?;
    let serial = dev.report()?["devices"][0]["token"]["serial"].take();
    let serial = serial.as_str().context("no serial")?;

    // This operator does not list the second stick, as a pool no longer would.
    let both = dev.manifest.devices.clone();
    dev.manifest.devices.pop();
    let (_operator, shell) = Shell::with_operator(&dev, directory.path(), &[])?;
    dev.manifest.devices.clone_from(&both);
    let plan = eventually("it has a plan", || shell.ok("hsm migrate --dry-run"))?;
    let is_row = |line: &str| line.split_whitespace().eq(["device-1", serial, "13"]);
    assert!(plan.lines().any(is_row) && !plan.contains("device-2"), "{plan}");
    assert!(plan.contains(r#"came from a stick with the USB serial number "DEV0002""#), "{plan}");
    shell.refuses("hsm migrate", "Are these all the Go operator's devices?")?;
    shell.refuses("hsm migrate --yes --expect-count 2", "there are 1 devices")?;
    shell.refuses("hsm migrate --yes --expect-devices device-2", "but the devices are")?;

    // While the question stands, the sticks change places.
    let mut plug_in = |tokens: [usize; 2]| {
        (0..2).try_for_each(|at| dev.kill_agent(at))?;
        (0..2).try_for_each(|at| {
            dev.manifest.devices[at].env.clone_from(&both[tokens[at]].env);
            dev.revive_agent(at, &[])
        })
    };
    let ask = "{ until [ -e go ]; do sleep 0.1; done; echo y; } | hsm migrate >plan";
    std::thread::scope(|scope| {
        let asked = scope.spawn(|| shell.refuses(ask, r#""device-1" is another token"#));
        let mut swap = || {
            eventually("the question stands", || shell.ok("grep 'Plug it in' plan"))?;
            plug_in([1, 0])?;
            eventually("the other token answers", || shell.ok("hsm migrate --dry-run | grep ^14"))
        };
        let swapped = swap();
        shell.write("go", "")?;
        swapped.and(asked.join().expect("no panic"))
    })?;
    for (devices, change) in [
        (json!({ "device-2": serial }), r#"("device-1" has come)"#),
        (json!({ "device-3": "" }), r#""device-3" has gone"#),
    ] {
        let refused =
            dev.api.send("POST", "/hsm/migration", json!({ "devices": devices }).to_string())?;
        assert!(
            refused.error() == (409, "migration_blocked") && refused.message().contains(change)
        );
    }
    assert_eq!(dev.report()?["set"], Value::Null, "nothing may be written yet");

    let migrate = "hsm migrate --yes --expect-count 2 --expect-devices device-2,device-1";
    assert!(Shell::new(&dev)?.ok(migrate)?.contains("Migrated 14 secrets"));
    Ok(())
}

#[test]
fn the_plan_names_each_trace_of_another_stick_and_a_stick_that_comes_too_late() -> Result<()> {
    let (cluster, directory, (objects, _)) = (ControlPlane::start()?, scratch()?, fixture()?);
    let mut dev = with_tokens(directory.path(), &[objects.clone(), objects])?;
    let mut shell = Shell::new(&dev)?;
    shell.env.push(("KUBECONFIG", cluster.kubeconfig().display().to_string()));
    let crds = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/chart/crds");
    cluster.kubectl(&["apply", "--server-side", "-f", crds])?;
    let create = |kind: &str, name: &str, spec: Value, status: Value| {
        let object = json!({ "apiVersion": "hsm.j5t.io/v1alpha1", "kind": kind, "metadata": { "name": name }, "spec": spec });
        eventually("the kind is served", || cluster.apply(&object))?;
        if status.is_null() {
            return Ok(String::new());
        }
        let patch = format!("--patch={}", json!({ "status": status }));
        cluster.kubectl(&["patch", kind, name, "--subresource=status", "--type=merge", &patch])
    };
    let synced = json!({ "lastSyncTime": "2026-01-01T00:00:00Z" });
    for (name, status) in [("rotated", &synced), ("only-there", &synced), ("never", &Value::Null)] {
        create("HSMSecret", name, json!({}), status.clone())?;
    }
    let usb = ["e661", "e662"]
        .map(|it| json!({ "vendorId": "2e8a", "productId": "10fd", "serialNumber": it }));
    let pkcs11 = json!({ "pinSecret": { "name": "pin", "key": "pin" } });
    let spec = json!({ "deviceType": "PicoHSM", "discovery": { "usb": usb }, "pkcs11": pkcs11 });
    create("HSMDevice", "pico", spec, Value::Null)?;
    let pods = json!([{ "nodeName": "up", "fresh": true }, { "nodeName": "down", "fresh": false }]);
    let status =
        json!({ "aggregatedDevices": [{ "serialNumber": "e661" }], "reportingPods": pods });
    create("HSMPool", "pico-pool", json!({}), status)?;
    for stick in ["device-1", "e663"] {
        cluster.apply(&json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": { "name": stick },
            "involvedObject": { "kind": "HSMDevice", "namespace": "default", "name": "pico" },
            "reason": "DeviceLost",
            "message": format!("{stick} is no longer on up"),
        }))?;
    }
    let warnings = shell.ok("hsm migrate --dry-run | grep ^Warning")?;
    let expected =
        ["DEV0002", "e663 is no longer", "stick e662", "default/only-there", "node down"];
    assert!(
        warnings.lines().count() == expected.len()
            && expected.iter().all(|it| warnings.contains(it)),
        "{warnings}"
    );

    // A script of the release sends no list of devices.
    dev.manifest.devices.pop();
    let mut command = serve_command(&dev, directory.path());
    let (_operator, api) = serve(command.arg("--no-sync"), &dev, directory.path())?;
    eventually("it is migrated", || {
        ensure!(api.send("POST", "/hsm/migration", "")?.data(200)?["done"] == true);
        Ok(())
    })?;
    eventually("the second stick is named", || {
        let said = shell.ok("hsm migrate --dry-run")?;
        ensure!(said.contains("device-2 holds secrets in the Go operator's layout, but"), "{said}");
        Ok(())
    })
}
