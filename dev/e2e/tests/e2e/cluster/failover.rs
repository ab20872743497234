//! Losing the owner and changing the certificates, under load through the other replica.

use std::{thread, time::Duration};

use anyhow::{Result, ensure};
use hsm_testkit::{Node, Signal, eventually, setting};
use serde_json::{Value, json};

use super::{
    certificates,
    load::{Load, epoch},
    name,
    site::{Site, on_site},
    step, text,
};
use crate::scratch;

#[test]
fn nothing_is_lost_when_the_owner_goes_or_the_certificates_change() -> Result<()> {
    let (state, load, rounds) = (scratch()?, Load::default(), setting("HSM_FAILOVERS"));
    on_site(state.path(), |site| {
        let values = step("helm install brings up three agents", || {
            let values = site.install_three_tokens()?;
            let session = site.session(&site.replicas()?.0)?;
            session.api.put("first", json!({ "k": "v" }))?;
            session.await_members(3).map(|()| values)
        })?;
        let (mut deletes, mut kills) = (Vec::new(), Vec::new());
        for _ in 0..rounds.unwrap_or(1) {
            deletes.push(step("the owner's pod is deleted", || {
                lose_owner(site, &load, |pod| site.here(&["delete", "pod", name(pod)]).map(drop))
            })?);
            site.node_step("the owner is killed for good", |node| {
                lose_owner(site, &load, |pod| kill(site, node, pod)).map(|stall| kills.push(stall))
            })?;
        }
        report("a delete", 2, deletes);
        report("a kill", 20, kills);
        if rounds.is_some() {
            return Ok(());
        }
        site.node_step("an owner that was paused wakes, and changes nothing", |node| {
            pause(site, node, &load)
        })?;
        // Another kubelet takes over a minute to show a pod its changed Secret.
        site.node_step("leaves and the CA rotate, and no request fails", |_| {
            certificates::rotate(site, &load, values)
        })
    })
}

/// A measurement, and no assertion: it depends on the machine.
fn report(event: &str, target: u64, mut stalls: Vec<Duration>) {
    stalls.sort();
    if let Some(worst) = stalls.last() {
        let (count, median) = (stalls.len(), stalls[stalls.len() / 2]);
        print!(
            "\n  writes stalled after {event}: median {median:.2?}, worst {worst:.2?} of {count} (target: under {target} s)"
        );
    }
}

fn await_successor(site: &Site, old: &Value) -> Result<()> {
    eventually("another replica holds the Lease", || {
        ensure!(site.holder()? != name(old));
        Ok(())
    })
}

/// Gives the time for which writes stalled.
fn lose_owner(
    site: &Site,
    load: &Load,
    end: impl FnOnce(&Value) -> Result<()>,
) -> Result<Duration> {
    let (owner, other) = site.replicas()?;
    let session = site.session(&other)?;
    session.await_members(3)?;
    let outcome =
        load.during(&session.api, || end(&owner).and_then(|()| await_successor(site, &owner)))?;
    assert!(outcome.epochs().len() > 1, "no new owner has written");
    Ok(outcome.longest_gap())
}

/// The kubelet would start a killed container again, so the pod goes first. Being stopped, it
/// can't hand over, and its Lease has to expire.
fn kill(site: &Site, node: &Node, pod: &Value) -> Result<()> {
    node.signal(pod, Signal::STOP)?;
    site.here(&["delete", "pod", name(pod), "--force", "--grace-period=0"])?;
    // The kubelet may have been quicker.
    drop(node.signal(pod, Signal::KILL));
    Ok(())
}

fn pause(site: &Site, node: &Node, load: &Load) -> Result<()> {
    let (owner, other) = site.replicas()?;
    let (old, new) = (site.session(&owner)?, site.session(&other)?);
    new.await_members(3)?;
    let containers = site.containers("")?;
    let first = old.api.put("contested", json!({ "by": "first" }))?;
    let guarded = old.api.with("If-Match", &format!("\"{}\"", text(&first["revision"])));
    let (plain, body) = (old.api.clone(), json!({ "data": { "by": "old" } }).to_string());
    let mut new_epoch = String::new();

    let outcome = load.during(&new.api, || {
        node.signal(&owner, Signal::STOP)?;
        let waiting = [(guarded, "contested"), (plain, "late")].map(|(api, path)| {
            // On waking, a server closes the connections that it last saw idle.
            let (api, body) = (api.reconnected(), body.clone());
            thread::spawn(move || api.secret("PUT", path, body).map(|answer| answer.body))
        });
        await_successor(site, &owner)?;
        let contested = eventually("the new owner writes", || {
            new.api.put("contested", json!({ "by": "new" }))
        })?;
        new_epoch = epoch(&contested);
        assert!(
            waiting.iter().all(|it| !it.is_finished()),
            "a write did not wait for the old owner"
        );

        node.signal(&owner, Signal::CONT)?;
        let [guarded, plain] = waiting.map(|it| it.join().expect("no panic"));
        let (guarded, plain) = (guarded?, plain?);
        assert_eq!(guarded["success"], false, "{guarded}");
        // It may pass a write on to the new owner, but must not make it.
        if plain["success"] == true {
            assert_eq!(epoch(&plain["data"]), new_epoch);
        } else if plain["error"]["code"] != "outcome_unknown" {
            assert_eq!(new.api.read("late")?, Value::Null, "{plain}");
        }
        let passed_on =
            eventually("it passes writes on", || old.api.put("after", json!({ "k": "v" })))?;
        assert_eq!(epoch(&passed_on), new_epoch);
        Ok(())
    })?;
    // Had the old owner claimed the devices, the new one would have needed a further epoch.
    assert_eq!(outcome.epochs(), [epoch(&first), new_epoch]);
    for session in [old, new] {
        assert_eq!(session.api.read("contested")?, json!({ "by": "new" }));
    }
    assert_eq!((site.holder()?.as_str(), site.containers("")?), (name(&other), containers));
    Ok(())
}
