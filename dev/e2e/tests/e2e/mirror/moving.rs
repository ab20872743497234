//! The tokens are the whole state.

use std::{fs, path::Path};

use anyhow::{Result, ensure};
use hsm_testkit::{Dev, eventually};
use serde_json::{Value, json};

use super::{copy_tree, files_under};
use crate::{pem_chain, scratch, start};

#[test]
fn two_of_three_tokens_and_the_pin_give_back_every_secret() -> Result<()> {
    let old = scratch()?;
    let mut dev = start(&old, &[])?;
    let secrets: Vec<_> = (0..30)
        .map(|n| {
            (
                format!("team/app-{n}"),
                json!({ "k": if n == 0 { pem_chain() } else { n.to_string() } }),
            )
        })
        .collect();
    dev.api.put("deleted", json!({ "k": "v" }))?;
    // Each token misses a third of the writes, and the last to be away never catches up.
    for (away, third) in secrets.chunks(10).enumerate() {
        dev.kill_agent(away)?;
        for (path, data) in third {
            dev.api.put(path, data.clone())?;
        }
        if away < 2 {
            dev.revive_agent(away, &[])?;
        }
    }
    dev.api.secret("DELETE", "deleted", "")?.data(206)?;
    let pin = dev.manifest.pin.clone();
    (0..3).try_for_each(|at| dev.kill_agent(at))?;

    for pair in [[1, 2], [3, 1], [2, 3]] {
        let new = scratch()?;
        for (to, from) in (1..).zip(pair) {
            copy_tree(
                &old.path().join(format!("device-{from}/tokens")),
                &new.path().join(format!("device-{to}/tokens")),
            )?;
        }
        fs::write(new.path().join("pin"), &pin)?;
        let moved = start(&new, &[])?;
        assert_eq!(moved.api.get("/hsm/secrets")?.data(200)?["count"], secrets.len());
        for (path, data) in &secrets {
            assert_eq!(moved.api.read(path)?, *data, "{path} from {pair:?}");
        }
    }
    Ok(())
}

#[test]
fn ten_restarts_write_no_object() -> Result<()> {
    let directory = scratch()?;
    let dev = start(&directory, &[])?;
    for path in ["kept", "deleted"] {
        dev.api.put(path, json!({ "k": pem_chain() }))?;
    }
    dev.api.secret("DELETE", "deleted", "")?;
    dev.await_caught_up()?;
    dev.stop()?;

    // A login rewrites `token.object`, which is SoftHSM's own note of the PIN's state.
    let objects = || {
        let mut files = files_under(directory.path())?;
        files.retain(|file, _| {
            file.extension().is_some_and(|it| it == "object") && !file.ends_with("token.object")
        });
        anyhow::Ok(files)
    };
    let before = objects()?;
    assert_eq!(before.len(), 3 * 5, "a key pair, a header and two pages each");
    for restart in 0..10 {
        let mut dev = start(&directory, &[])?;
        assert_eq!(dev.api.get("/hsm/secrets")?.data(200)?["secrets"], json!(["kept"]));
        assert!(dev.api.read("kept")?.is_object());
        if restart % 2 == 0 { dev.stop()? } else { (0..3).try_for_each(|at| dev.kill_agent(at))? }
    }
    assert!(objects()? == before);
    Ok(())
}

/// A later release may add fields.
fn is_within(expected: &Value, answer: &Value) -> bool {
    match (expected, answer) {
        (Value::Object(fields), _) => fields.iter().all(|(name, it)| {
            if name == "data" { *it == answer[name] } else { is_within(it, &answer[name]) }
        }),
        (Value::Array(items), Value::Array(found)) => {
            items.len() == found.len() && items.iter().zip(found).all(|(a, b)| is_within(a, b))
        }
        _ => expected == answer,
    }
}

/// Checks that these routes answer as a fixture's `expected.json` says.
fn check_answers(dev: &Dev, fixture: &Path, query: &str) -> Result<()> {
    let expected: Value = serde_json::from_slice(&fs::read(fixture.join("expected.json"))?)?;
    let answers = expected.as_object().into_iter().flatten();
    assert!(answers.clone().count() > 5);
    for (route, data) in answers {
        let answer = dev.api.get(&format!("{route}{query}"))?.data(200)?;
        assert!(is_within(data, &answer), "{route} gives {answer}, and not {data}");
    }
    Ok(())
}

/// Never write these fixtures anew: what users have stored must open in every later release.
#[test]
fn a_token_of_format_1_opens_whole() -> Result<()> {
    let directory = scratch()?;
    copy_tree(Path::new("tests/fixtures/format-1"), directory.path())?;
    let dev = start(&directory, &[])?;
    check_answers(&dev, directory.path(), "")?;

    dev.api.put("new", json!({ "still": "writable" }))?;
    eventually("both are converted", || {
        let devices = dev.report()?["devices"].take();
        ensure!(devices[0]["renewal"] == "needless" && devices[1]["renewal"] == "needless");
        Ok(())
    })?;
    dev.api.secret("DELETE", "new", "")?.data(200)?;
    dev.stop()?;
    check_answers(&start(&directory, &[])?, directory.path(), "")
}

/// The first has no limit, the second has an annex, and the third is in mid-renewal. Each is opened
/// alone, so that no other can make up for it.
#[test]
fn a_token_of_format_2_opens_whole() -> Result<()> {
    let fixture = Path::new("tests/fixtures/format-2");
    for device in ["device-1", "device-2", "device-3"] {
        let directory = scratch()?;
        copy_tree(&fixture.join(device), &directory.path().join("device-1"))?;
        fs::copy(fixture.join("pin"), directory.path().join("pin"))?;
        check_answers(&start(&directory, &["--devices=1"])?, fixture, "?stale=true")?;
    }
    Ok(())
}
