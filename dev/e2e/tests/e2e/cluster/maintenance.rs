//! Drains and upgrades, with a load that goes through the Service.

use anyhow::{Result, ensure};
use hsm_testkit::{Node, ensure_refused, eventually};
use serde_json::{Value, json};

use super::{
    AGENTS, NAMESPACE, OPERATORS, RELEASE, condition, image, is_ready, load::Load, site::Site,
    step, text,
};

/// What `doctor` prints, whether it finds problems or not.
pub(super) fn doctor(site: &Site) -> Result<String> {
    let output = site.command(crate::program("kubectl-hsm")).arg("doctor").output()?;
    Ok(String::from_utf8([output.stdout, output.stderr].concat())?)
}

fn drain(site: &Site, node: &str, seconds: u32) -> Result<String> {
    site.kubectl(&["drain", node, "--ignore-daemonsets", &format!("--timeout={seconds}s")])
}

fn await_installed_saying(site: &Site, words: &str) -> Result<()> {
    let says = |it: &Value| text(&condition(it, "Installed")["message"]).contains(words);
    site.await_object("hsmcluster", RELEASE, &format!("says {words:?}"), says).map(drop)
}

/// Upgrades to this image for the agents, and waits until the operator's new pods have taken over.
fn upgrade(site: &Site, values: &mut Value, image: &str) -> Result<()> {
    let (repository, tag) = image.rsplit_once(':').unwrap_or_default();
    values["agentImage"] = json!({ "repository": repository, "tag": tag });
    site.chart("upgrade", values)?;
    eventually("the operator is replaced", || {
        let pods = site.await_pods(OPERATORS, 2)?;
        ensure!(
            pods.iter().all(|pod| pod["spec"]["containers"][0]["env"].to_string().contains(image))
        );
        Ok(())
    })
}

fn ready_agents_with(site: &Site, image: &str) -> Result<usize> {
    let pods = site.list("pods", NAMESPACE, AGENTS)?;
    Ok(pods
        .iter()
        .filter(|it| is_ready(it) && it["spec"]["containers"][0]["image"] == image)
        .count())
}

pub(super) fn drain_and_upgrade(
    site: &Site,
    node: &Node,
    load: &Load,
    values: &mut Value,
) -> Result<()> {
    let nodes = Vec::from_iter(node.workers().iter().map(|it| it.name()));
    let changed = format!("{}:changed", image::REPOSITORY);
    let outcome = load.during(&site.through_service()?, || {
        step("a node is drained; doctor names the cause, and a second drain waits", || {
            site.await_object("pdb", "hsm-agents", "allows one", |it| {
                it["status"]["disruptionsAllowed"] == 1
            })?;
            drain(site, &nodes[0], 100)?;
            let said = eventually("doctor names the node", || {
                let said = doctor(site)?;
                ensure!(
                    said.contains("device a is missing")
                        && said.contains("a: its node node2 is cordoned"),
                    "{said}"
                );
                Ok(said)
            })?;
            let mut problems = said.lines().filter(|it| it.starts_with("problem"));
            assert!(
                problems.next().is_some_and(|it| it.contains("kubectl uncordon node2")),
                "{said}"
            );
            assert!(
                problems.next_back().is_some_and(|it| it.contains("remove --lost a`")),
                "{said}"
            );
            let only_agents = format!("--pod-selector={AGENTS}");
            let second = site.kubectl(&["drain", &nodes[1], &only_agents, "--timeout=3s"]);
            ensure_refused(second, "disruption budget")?;
            site.kubectl(&["uncordon", &nodes[1]]).map(drop)
        })?;
        step("an upgrade waits for the member, and says so", || {
            upgrade(site, values, &changed)?;
            await_installed_saying(site, "can spare no device while a is missing")?;
            assert_eq!(ready_agents_with(site, &site.image)?, 2);
            site.kubectl(&["uncordon", &nodes[0]])?;
            eventually("it goes on", || {
                ensure!(ready_agents_with(site, &changed)? == 3);
                Ok(())
            })?;
            site.await_installed()
        })?;
        step("the others are drained in turn, with no pause", || {
            for node in &nodes[1..] {
                drain(site, node, 100)?;
                site.kubectl(&["uncordon", node])?;
            }
            site.await_pods(AGENTS, 3)?;
            site.await_reason("Quorum", "Healthy").map(drop)
        })?;
        step("a broken image stops at the first agent", || {
            upgrade(site, values, Node::BUSYBOX)?;
            await_installed_saying(site, "can spare no device")?;
            assert_eq!(ready_agents_with(site, &changed)?, 2);
            upgrade(site, values, &changed)?;
            site.await_pods(AGENTS, 3)?;
            site.await_installed()
        })
    })?;
    assert!(outcome.failures.is_empty(), "{:#?}", outcome.failures);
    Ok(())
}
