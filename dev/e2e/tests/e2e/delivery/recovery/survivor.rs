//! A set that goes on without writes that only the lost devices held.

use anyhow::Result;
use serde_json::json;

use crate::scene::Scene;

#[test]
fn secrets_that_the_survivor_never_saw_are_kept_as_last_copies() -> Result<()> {
    let mut scene = Scene::new()?;
    let steady = scene.deliver("steady", &json!({ "k": "v" }))?;
    scene.dev.await_caught_up()?;
    scene.dev.kill_agent(2)?;
    scene.dev.api.put("fleeting", json!({ "k": "v" }))?;
    scene.ask("fleeting", json!({ "target": { "deleteWithSource": true } }), "InSync", "")?;
    scene.ask("generated", json!({ "generate": { "keys": [{ "key": "k" }] } }), "InSync", "")?;
    let secrets = |scene: &Scene| {
        anyhow::Ok([
            scene.cluster.get("secret", "fleeting")?,
            scene.cluster.get("secret", "generated")?,
        ])
    };
    let before = secrets(&scene)?;

    scene.dev.kill_agent(0)?;
    scene.dev.kill_agent(1)?;
    scene.dev.revive_agent(2, &[])?;
    let answer = scene.dev.api.send("DELETE", "/hsm/devices/device-1,device-2?lost=true", "")?;
    assert!(matches!(answer.status, 200 | 202), "{answer:?}");
    for name in ["fleeting", "generated"] {
        scene.await_status(name, "OutOfSync", "may be the last copy")?;
    }
    assert_eq!(secrets(&scene)?, before);

    scene.await_status("steady", "InSync", "")?;
    scene.dev.api.put("steady", json!({ "k": "new" }))?;
    let changed = scene.cluster.await_secret("steady", &json!({ "k": "new" }))?;
    assert_eq!(changed["metadata"]["uid"], steady["metadata"]["uid"]);
    Ok(())
}
