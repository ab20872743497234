//! The manifests in `examples/`, as they are.

use std::{fs, path::Path};

use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::json;

use super::Scene;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/manifests");

#[test]
fn the_common_jobs_work_as_written() -> Result<()> {
    let scene = Scene::with_policies()?;
    scene.dev.api.put("shop/tls", json!({ "cert": "the chain", "key": "the key" }))?;
    for file in ["database-password.yaml", "tls-pair.yaml", "generated-key.yaml"] {
        scene.run(&format!("apply -f {EXAMPLES}/{file}"))?;
    }
    scene
        .cluster
        .await_secret("shop-tls", &json!({ "tls.crt": "the chain", "tls.key": "the key" }))?;

    assert!(scene.await_status("deploy-key", "InSync", "")?["nextRotationTime"].is_string());
    let stored = scene.dev.api.read("ci/deploy-key")?;
    assert!(stored["ssh-privatekey.pub"].as_str().unwrap().starts_with("ssh-ed25519 "));
    assert_eq!(
        scene.cluster.await_secret("deploy-key", &stored)?["type"],
        "kubernetes.io/ssh-auth"
    );

    scene.await_status("shop-database", "InSync", "")?;
    let password = scene.dev.api.read("shop/database")?["password"].take();
    let data = scene.cluster.get("secret", "shop-database")?["data"].take();
    let url = format!("postgres://shop:{}@postgres:5432/shop", password.as_str().unwrap());
    assert_eq!(data["url"], STANDARD.encode(url));
    Ok(())
}

#[test]
fn some_test_applies_each_of_them() -> Result<()> {
    let mut sources = String::new();
    for suite in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/e2e"))? {
        for file in fs::read_dir(suite?.path()).into_iter().flatten() {
            sources += &fs::read_to_string(file?.path()).unwrap_or_default();
        }
    }
    for example in fs::read_dir(EXAMPLES)? {
        let name = example?.path().file_stem().unwrap().to_string_lossy().into_owned();
        assert!(sources.contains(&name), "no test names {name}");
    }
    Ok(())
}
