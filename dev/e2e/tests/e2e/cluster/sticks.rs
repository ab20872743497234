//! Made-up USB sticks, through discovery and the real kubelet's device manager.
//!
//! Their agents open SoftHSM, since nothing is behind the device nodes.

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use hsm_testkit::{Node, ensure_refused, eventually};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    AGENTS, DISCOVERY, NAMESPACE, PIN, SOFTHSM,
    certificates::{self, Issuer, LEAVES},
    disasters,
    install::confinement,
    is_ready, items, name,
    site::{Site, on_nodes},
    step, text,
};
use crate::scratch;

/// A sysfs and a /dev with one USB bus.
pub(super) struct Bus(TempDir);

impl Bus {
    pub(super) fn new() -> Result<Self> {
        let bus = Self(scratch()?);
        for directory in ["sys/bus/usb/devices", "dev/bus/usb/001"] {
            fs::create_dir_all(bus.path(directory))?;
        }
        Ok(bus)
    }

    pub(super) fn host_paths(&self) -> Value {
        json!({ "sys": self.path("sys"), "dev": self.path("dev") })
    }

    /// The spec of an `HSMDevice` for its sticks, in fields that the Go operator has too.
    pub(super) fn device() -> Value {
        json!({
            "name": "pico",
            "deviceType": "PicoHSM",
            "discovery": { "usb": [{ "vendorId": "20A0", "productId": "4230" }] },
            "pkcs11": { "libraryPath": SOFTHSM, "pinSecret": { "name": "hsm-pin", "key": "pin" } },
        })
    }

    pub(super) fn plug(&self, port: &str, number: u8, serial: &str) -> Result<()> {
        let draft = self.path("draft");
        fs::create_dir(&draft)?;
        for (attribute, value) in [
            ("idVendor", "20a0"),
            ("idProduct", "4230"),
            ("serial", serial),
            ("manufacturer", "Made up"),
            ("product", "Pico HSM"),
            ("busnum", "1"),
            ("devnum", &number.to_string()),
        ] {
            fs::write(draft.join(attribute), format!("{value}\n"))?;
        }
        fs::rename(draft, self.path("sys/bus/usb/devices").join(port))?;
        // The numbers of /dev/null: those of USB could be a real device of this machine.
        let node = self.path(&format!("dev/bus/usb/001/{number:03}"));
        ensure!(Command::new("mknod").arg(node).args(["c", "1", "3"]).status()?.success());
        Ok(())
    }

    pub(super) fn unplug(&self, port: &str, number: u8) -> Result<()> {
        fs::remove_file(self.path(&format!("dev/bus/usb/001/{number:03}")))?;
        Ok(fs::rename(
            self.path("sys/bus/usb/devices").join(port),
            self.path(&format!("gone-{number}")),
        )?)
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }
}

#[test]
fn sticks_get_agents_as_they_come_move_and_go_with_certificates_from_elsewhere() -> Result<()> {
    let (state, bus, issuer) = (scratch()?, Bus::new()?, Issuer::new()?);
    on_nodes(
        || Node::start_unusual(&[("hsm-secrets", state.path())]),
        |site| {
            site.node()?;
            step("helm install with another issuer's Secrets, and no stick", || {
                LEAVES.iter().try_for_each(|leaf| issuer.issue(site, leaf, 2100))?;
                let (mut values, mut device) = (site.values()?, Bus::device());
                device["pkcs11"]["autoProvision"] = true.into();
                values["hsmdevice"] = json!({ "enabled": true, "devices": [device] });
                values["cluster"] = json!({ "hostPaths": bus.host_paths(), "certificates": { "source": "External" } });
                values["cluster"]["hostPaths"]["kubelet"] = Node::UNUSUAL_ROOT.into();
                site.chart("install", &values)?;
                site.await_installed()?;
                confinement(site, &site.await_pods(DISCOVERY, 1)?[0])?;
                await_pool(site, "is ready and empty", |it| {
                    it["phase"] == "Ready" && it["totalDevices"] == 0
                })
            })?;
            step("a stick is plugged in, and setup shows it before it gets the PIN", || {
                site.await_reason("Devices", "NoneFound")?;
                bus.plug("1-1", 2, "e661")?;
                site.await_reason("Devices", "NoPin")?;
                ensure_refused(site.plugin(&["setup", "--yes"], ""), "--pin-file")?;
                let said =
                    site.plugin(&["setup", "--yes", "--pin-file=-"], &format!("{PIN}\r\n"))?;
                assert!(
                    said.contains("1-1") && said.contains("Pico HSM") && said.contains("Ready"),
                    "{said}"
                );
                assert_eq!(await_agent(site, "1-1", 2)?, "e661");
                await_event(site, "DeviceFound")
            })?;
            step("two more have one serial number, and each gets its own agent", || {
                bus.plug("1-2", 3, "twin")?;
                bus.plug("1-3", 4, "twin")?;
                let mut names = [await_agent(site, "1-2", 3)?, await_agent(site, "1-3", 4)?];
                names.sort();
                assert_eq!(names, ["twin", "twin-2"]);
                write(site, "three", 3)
            })?;
            step("a stick moves to another port, and is the same member", || {
                bus.unplug("1-1", 2)?;
                bus.plug("1-4.2", 5, "e661")?;
                assert_eq!(await_agent(site, "1-4.2", 5)?, "e661");
                site.await_pods(AGENTS, 3)?;
                await_event(site, "DeviceMoved")?;
                write(site, "moved", 3)
            })?;
            step("a second node that is down takes nothing away", || node_down(site))?;
            step("the issuer's renewals are served, but not a pair that is wrong", || {
                certificates::external_renewals(site, &issuer)
            })?;
            step("a stick is pulled, and loses its agent after the grace period", || {
                bus.unplug("1-4.2", 5)?;
                await_pool(site, "has lost one", |it| {
                    it["availableDevices"] == 2 && it["totalDevices"] == 3
                })?;
                await_event(site, "DeviceLost")?;
                assert_eq!(site.list("deployments", NAMESPACE, AGENTS)?.len(), 3);
                let patch = r#"--patch={"spec":{"gracePeriod":"1s"}}"#;
                site.here(&["patch", "hsmpool", "pico-pool", "--type=merge", patch])?;
                site.await_pods(AGENTS, 2)?;
                site.await_reason("Quorum", "AtRisk")?;
                write(site, "two", 2)
            })?;
            step("it is given up, which the installation notes", || {
                disasters::give_up_the_missing_stick(site)
            })?;
            step("all sticks are gone, and one restore fills a new one for both replicas", || {
                disasters::restore_onto_a_new_stick(site, &bus, [("1-2", 3), ("1-3", 4)])
            })
        },
    )
}

fn await_pool(site: &Site, what: &str, holds: impl Fn(&Value) -> bool) -> Result<()> {
    site.await_object("hsmpool", "pico-pool", what, |pool| holds(&pool["status"])).map(drop)
}

fn await_event(site: &Site, reason: &str) -> Result<()> {
    let selector = format!("--field-selector=involvedObject.kind=HSMDevice,reason={reason}");
    eventually(&format!("there is an event {reason}"), || {
        ensure!(!site.here(&["get", "events", &selector, "-o", "name"])?.is_empty());
        Ok(())
    })
}

/// Waits for the agent of the stick in a port, checks what it is given, and gives the device's name.
pub(super) fn await_agent(site: &Site, port: &str, number: u8) -> Result<String> {
    let (device, pod) = eventually(&format!("the stick in {port} answers"), || {
        let status = site.get("hsmpool", &super::ours("pico-pool"))?["status"].take();
        let mut devices = items(&status["aggregatedDevices"]).iter();
        let device = devices.find(|it| it["port"] == port && it["present"] == true);
        let device = device.with_context(|| format!("the pool has {status}"))?;
        let has_it = |pod: &Value| {
            let limits = &pod["spec"]["containers"][0]["resources"]["limits"];
            is_ready(pod) && limits[text(&device["resourceName"])] == "1"
        };
        let pod = site.list("pods", NAMESPACE, AGENTS)?.into_iter().find(has_it);
        Ok((text(&device["name"]).to_owned(), pod.context("no pod that is ready has it")?))
    })?;
    confinement(site, &pod)?;
    let mode =
        site.here(&["exec", name(&pod), "--", "stat", "--format=%a", "/var/lib/hsm-agent"])?;
    assert_eq!(mode, "700\n", "others on the node reach pcscd");
    let node = format!("/dev/bus/usb/001/{number:03}");
    let look =
        format!("test -c {node} && echo >{node} && pidof pcscd >/dev/null && ls /dev/bus/usb/*/*");
    assert_eq!(site.here(&["exec", name(&pod), "--", "sh", "-c", &look])?.trim(), node);
    Ok(device)
}

/// Writes a secret, and waits until so many members have it.
fn write(site: &Site, path: &str, members: usize) -> Result<()> {
    let session = site.session(&site.replicas()?.0)?;
    session.api.put(path, json!({ "k": "v" }))?;
    session.await_members(members)
}

/// A Node object with no kubelet: its discovery pod is scheduled, and never starts.
fn node_down(site: &Site) -> Result<()> {
    let agents = site.containers(AGENTS)?;
    let room = json!({ "pods": "10", "cpu": "2", "memory": "2Gi" });
    let status = |ready| json!({ "capacity": room, "allocatable": room, "conditions": [{ "type": "Ready", "status": ready }] });
    let metadata = json!({ "name": "node2", "labels": { "kubernetes.io/hostname": "node2", "kubernetes.io/os": "linux" } });
    site.apply(&json!({ "apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": { "unschedulable": true }, "status": status("True") }))?;
    await_pool(site, "misses a report", |it| it["phase"] == "Partial")?;
    let patch = format!("--patch={}", json!({ "status": status("Unknown") }));
    site.kubectl(&["patch", "node", "node2", "--subresource=status", "--type=merge", &patch])?;
    site.await_object("node", "node2", "is unreachable", |it| {
        items(&it["spec"]["taints"]).iter().any(|it| it["key"] == "node.kubernetes.io/unreachable")
    })?;

    write(site, "one-node-down", 3)?;
    await_pool(site, "keeps its devices", |it| {
        it["availableDevices"] == 3 && it["presentMembers"] == 3
    })?;
    assert_eq!(site.containers(AGENTS)?, agents);
    site.kubectl(&["delete", "node", "node2"]).map(drop)
}
