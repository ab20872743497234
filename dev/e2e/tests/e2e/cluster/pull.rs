//! A real kubelet pulls a private image, with the chart's token service and RBAC.

use anyhow::{Result, ensure};
use hsm_testkit::eventually;
use serde_json::json;

use super::{
    AGENTS, OPERATORS, PIN, RELEASE, ours,
    site::{APPS, on_site},
    step, text,
};
use crate::{
    pull::{apply, await_state, config_of, distribution::Distribution},
    scratch,
};

#[test]
fn only_a_pod_with_the_bound_account_gets_its_image() -> Result<()> {
    on_site(scratch()?.path(), |site| {
        site.node()?;
        let mut registry = Distribution::new()?;
        let server = registry.server.clone();
        step("the chart is the token service of a registry", || {
            let (mut values, mut device) = (site.values()?, site.three_tokens()?);
            device["name"] = "soft".into();
            values["hsmdevice"] = json!({ "enabled": true, "devices": [device] });
            values["pull"] =
                json!({ "enabled": true, "tokenService": true, "allowPlainHttp": true });
            site.apply_pin(PIN)?;
            site.chart("install", &values)?;
            site.await_pods(OPERATORS, 2)?;
            site.await_pods(AGENTS, 3)?;
            site.await_present("soft", 3)?;
            site.plugin(&["create", "first", "--from-literal", "k=v"], "")?;
            let grants =
                json!([{ "namespaces": [APPS], "repositories": ["shop/*"], "push": true }]);
            apply(
                site,
                "HSMRegistry",
                "home",
                &json!({ "server": server, "selfHosted": {}, "grants": grants }),
            )?;
            for (account, push) in [("builder", true), ("web", false)] {
                site.kubectl(&["create", "serviceaccount", "-n", APPS, account])?;
                let spec = json!({ "serviceAccountName": account, "selfHosted": { "server": server, "repositories": ["shop/web"], "push": push } });
                apply(site, "HSMPullBinding", &format!("{APPS}/{account}"), &spec)?;
                await_state(site, &format!("{APPS}/{account}"), "Valid", "")?;
            }
            let service = site.get("service", &ours(&format!("{RELEASE}-registry-tokens")))?;
            let certificate =
                site.plugin(&["get", "hsm-secrets/registry-signer", "--key", "certificate"], "")?;
            registry.start(
                &format!("http://{}:5001/token", text(&service["spec"]["clusterIP"])),
                &certificate,
            )?;
            registry.push(&config_of(site, &format!("{APPS}/hsm-pull-builder"))?, "shop/web")
        })?;
        let run = |account: &str| {
            let container = json!({ "name": "web", "image": format!("{server}/shop/web:1"), "imagePullPolicy": "Always" });
            let spec = json!({ "serviceAccountName": account, "containers": [container] });
            site.apply(&json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": account, "namespace": APPS }, "spec": spec }))
        };
        step("a pod without the binding is refused the image", || {
            run("default")?;
            eventually("its pull has failed", || {
                let state =
                    site.get("pod", &format!("{APPS}/default"))?["status"]["containerStatuses"][0]
                        ["state"]
                        .take();
                ensure!(text(&state["waiting"]["message"]).contains("401"), "{state}");
                Ok(())
            })
        })?;
        step("a pod with it runs", || {
            run("web")?;
            site.kubectl(&[
                "wait",
                "-n",
                APPS,
                "--for=condition=Ready",
                "--timeout=2m",
                "pod/web",
            ])?;
            assert_eq!(
                site.kubectl(&["exec", "-n", APPS, "web", "--", "cat", "/repository"])?,
                "shop/web"
            );
            Ok(())
        })
    })
}
