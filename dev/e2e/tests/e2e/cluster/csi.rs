//! Secrets as files, from the example's manifest.

use anyhow::{Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use hsm_testkit::{Node, Signal, ensure_hidden, ensure_refused, eventually};
use serde_json::{Value, json};

use super::{
    AGENTS, NAMESPACE, OPERATORS, is_ready, name,
    site::{APPS, Site, on_nodes},
    step, text,
};
use crate::scratch;

const EXAMPLE: &str = include_str!("../../../../../examples/manifests/csi-mount.yaml");
const PLUGINS: &str = "app.kubernetes.io/component=csi";

#[test]
fn a_pod_gets_its_secrets_as_files() -> Result<()> {
    let state = scratch()?;
    on_nodes(
        || Node::start_unusual(&[("hsm-secrets", state.path())]),
        |site| {
            let mut values = step("the plugin is off until it is asked for", || {
                let mut values = site.install_three_tokens()?;
                ensure_refused(site.get("csidriver", "hsm.j5t.io"), "NotFound")?;
                values["cluster"]["csi"]["enabled"] = true.into();
                values["cluster"]["hostPaths"]["kubelet"] = Node::UNUSUAL_ROOT.into();
                site.chart("upgrade", &values)?;
                site.await_installed()?;
                Ok(values)
            })?;
            step("user 10001 reads every byte, and the world none", || first_mount(site))?;
            step("a reader never sees a half-written file", || rotate(site))?;
            step("the plugin's waits are not timed as requests", || {
                let sum = r#"hsm_api_request_duration_seconds_count{method="POST"}"#;
                let (mut timed, mut counted) = (0.0, 0.0);
                for pod in site.await_pods(super::OPERATORS, 2)? {
                    assert!(super::text(&pod["status"]["podIP"]).starts_with("fd00:"));
                    let metrics = site.metrics(&pod)?;
                    timed += super::client::sample(&metrics, sum).unwrap_or_default();
                    let posts = metrics
                        .lines()
                        .filter(|it| it.starts_with(r#"hsm_api_requests_total{method="POST""#));
                    counted += posts
                        .filter_map(|it| it.rsplit(' ').next()?.parse::<f64>().ok())
                        .sum::<f64>();
                }
                ensure!(timed < counted, "{timed} of {counted} were timed");
                Ok(())
            })?;
            step("a denial hides whether a path exists", || refusals(site))?;
            step("a pod's token only reads", || tokens(site))?;
            step("files outlast a deleted secret and a revoked right", || withdrawals(site))?;
            site.node_step("files outlast an outage and a new plugin", |node| outage(site, node))?;
            site.node_step("nothing stays mounted", |node| {
                let mounts = || node.run_inside("cat", &["/proc/1/mounts"]);
                let is_mounted = || anyhow::Ok(mounts()?.contains("kubernetes.io~csi"));
                ensure!(is_mounted()?);
                site.kubectl(&["delete", "pod", "shop", "--timeout=2m"])?;
                eventually("the volume is unmounted", || {
                    ensure!(!is_mounted()?);
                    Ok(())
                })
            })?;
            step("the parts are put back, and go when turned off", || {
                site.kubectl(&["delete", "csidriver", "hsm.j5t.io", "--wait=false"])?;
                eventually("the CSIDriver is back", || site.get("csidriver", "hsm.j5t.io"))?;
                values["cluster"]["csi"]["enabled"] = false.into();
                site.chart("upgrade", &values)?;
                site.await_pods(PLUGINS, 0)?;
                ensure_refused(site.get("csidriver", "hsm.j5t.io"), "NotFound")?;
                site.await_installed()
            })
        },
    )
}

fn apply_example(site: &Site) -> Result<()> {
    site.kubectl_with_input(&["apply", "-f", "-"], &EXAMPLE.replace("busybox:1.37", &site.image))
        .map(drop)
}

fn in_pod(site: &Site, script: &str) -> Result<String> {
    site.kubectl(&["exec", "shop", "--", "sh", "-c", script])
}

fn store(site: &Site, password: &str) -> Result<()> {
    let pair = format!("password={password}");
    let create =
        ["create", "shop/database", "--from-literal", &pair, "--from-literal", "username=shop"];
    eventually("the password is stored", || site.plugin(&create, "").map(drop))
}

fn holds(site: &Site, password: &str) -> Result<()> {
    let found = in_pod(site, "cat /secrets/password")?;
    ensure!(found == password, "it holds {found:.20}");
    Ok(())
}

fn await_password(site: &Site, password: &str) -> Result<()> {
    eventually("the file has changed", || holds(site, password))
}

fn await_log(site: &Site, selector: &str, words: &[&str]) -> Result<()> {
    eventually(&format!("{words:?} is logged"), || {
        let log = site.here(&["logs", "--tail=-1", "-l", selector])?;
        ensure_hidden(&log, &["eyJhbGci", "hunter"])?;
        ensure!(log.lines().any(|line| words.iter().all(|it| line.contains(it))), "{log}");
        Ok(())
    })
}

fn first_mount(site: &Site) -> Result<()> {
    let bytes = STANDARD.encode(Vec::from_iter(0..=u8::MAX));
    store(site, "hunter1")?;
    let body = json!({ "binaryData": { "key": bytes } }).to_string();
    site.session(&site.replicas()?.0)?.api.secret("PUT", "shop/signing", body)?.data(201)?;
    apply_example(site)?;
    await_password(site, "hunter1")?;
    ensure!(in_pod(site, "base64 /secrets/signing.der")?.replace('\n', "") == bytes);
    ensure!(in_pod(site, "id -u; ls /secrets")? == "10001\npassword\nsigning.der\n");
    let mount = in_pod(site, "grep ' /secrets ' /proc/mounts")?;
    ensure!(mount.contains(" tmpfs ro,") && mount.contains("size=20480k"), "{mount}");
    ensure!(site.list("secrets", "default", "")?.is_empty());
    await_log(
        site,
        OPERATORS,
        &["hsm_audit", "system:serviceaccount:default:shop", "shop%2Fsigning"],
    )?;
    check_modes(site)
}

fn check_modes(site: &Site) -> Result<()> {
    let modes = in_pod(site, "stat -L -c '%a %g' /secrets /secrets/..data /secrets/password")?;
    ensure!(modes == "750 10001\n750 10001\n440 10001\n", "{modes}");
    Ok(())
}

fn rotate(site: &Site) -> Result<()> {
    const READER: &str = "until [ \"$now\" = hunter2 ]; do now=$(cat /secrets/password) || exit 1; \
        [ \"$now\" = \"$last\" ] || echo ${#now}; last=$now; touch /dev/shm/reading; \
        [ $((n += 1)) -lt 50000 ] || exit 1; done";
    let cluster = (**site).clone();
    let reader =
        std::thread::spawn(move || cluster.kubectl(&["exec", "shop", "--", "sh", "-c", READER]));
    eventually("the reader runs", || in_pod(site, "ls /dev/shm/reading"))?;
    for password in ["a".repeat(60_000), "b".repeat(60_000), "hunter2".into()] {
        store(site, &password)?;
        await_password(site, &password)?;
    }
    let lengths = reader.join().expect("the reader does not panic")?;
    ensure!(lengths == "7\n60000\n60000\n7\n", "{lengths}");
    check_modes(site)
}

fn refusals(site: &Site) -> Result<()> {
    let refusal = |pod: &str, attributes: Value| {
        let csi =
            json!({ "driver": "hsm.j5t.io", "readOnly": true, "volumeAttributes": attributes });
        let container = json!({ "name": "it", "image": site.image, "command": ["true"], "volumeMounts": [{ "name": "it", "mountPath": "/it" }] });
        let spec = json!({ "containers": [container], "volumes": [{ "name": "it", "csi": csi }] });
        site.apply(&json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": pod, "namespace": APPS }, "spec": spec }))?;
        eventually("an event says why", || {
            let mut events = site.list("events", APPS, "")?;
            events.retain(|it| {
                it["involvedObject"]["name"] == pod
                    && text(&it["message"]).contains("FailedPrecondition")
            });
            ensure!(!events.is_empty());
            Ok(text(&events[0]["message"]).to_owned())
        })
    };
    let forged = json!({
        "paths": "shop/database",
        "csi.storage.k8s.io/pod.namespace": "default",
        "csi.storage.k8s.io/serviceAccount.name": "shop",
    });
    let (present, absent) =
        (refusal("a", forged)?, refusal("b", json!({ "paths": "shop/absent" }))?);
    ensure!(present.contains(&format!("{APPS}:default may not read shop/database")), "{present}");
    ensure!(present.replace("shop/database", "shop/absent") == absent, "{absent}");
    let escape = refusal("c", json!({ "paths": "shop/database", "keys": "password=../out" }))?;
    ensure!(escape.contains("can't name a file"), "{escape}");
    site.kubectl(&["-n", APPS, "delete", "pods", "--all", "--timeout=2m"]).map(drop)
}

fn tokens(site: &Site) -> Result<()> {
    let token = |flags: &[&str]| {
        anyhow::Ok(site.kubectl(&[&["create", "token", "shop"], flags].concat())?.trim().to_owned())
    };
    let [audience, kind, pod] =
        ["--audience=hsm.j5t.io", "--bound-object-kind=Pod", "--bound-object-name=shop"];
    let (pods, (_, replica)) = (token(&[audience, kind, pod])?, site.replicas()?);
    let get = |route, token: &str| anyhow::Ok(site.https(&replica, 8090, route, Some(token))?.0);
    let route = "/volumes/v1/secrets/shop%2Fdatabase";
    ensure!(get(route, &pods)? == 200);
    ensure!(get(route, &token(&[audience])?)? == 401 && get(route, &token(&[kind, pod])?)? == 401);
    ensure!(get("/api/v1/auth/whoami", &pods)? == 401);
    let login = json!({ "k8s_token": pods }).to_string();
    ensure!(
        site.session(&replica)?.api.bare().send("POST", "/auth/token", login)?.error().0 == 401
    );
    Ok(())
}

fn withdrawals(site: &Site) -> Result<()> {
    let session = site.session(&site.replicas()?.0)?;
    session.api.delete("shop/database")?;
    restart_plugin(site)?;
    await_log(site, PLUGINS, &["keeps its files", "there is no secret at shop/database"])?;
    holds(site, "hunter2")?;

    site.kubectl(&["delete", "hsmaccesspolicy", "shop-files"])?;
    eventually("the right has gone", || {
        restart_plugin(site)?;
        await_log(site, PLUGINS, &["keeps its files"])?;
        ensure!(site.here(&["logs", "-l", PLUGINS])?.contains("may not read"));
        Ok(())
    })?;
    store(site, "hunter3")?;
    holds(site, "hunter2")?;
    apply_example(site)?;
    await_password(site, "hunter3")
}

fn restart_plugin(site: &Site) -> Result<()> {
    site.here(&["delete", "pod", "-l", PLUGINS])?;
    eventually("a new plugin is ready", || {
        let pods = site.list("pods", NAMESPACE, PLUGINS)?;
        ensure!(!pods.is_empty() && pods.iter().all(is_ready));
        Ok(())
    })
}

fn outage(site: &Site, node: &Node) -> Result<()> {
    let agents = site.await_pods(AGENTS, 3)?;
    agents.iter().try_for_each(|agent| node.signal(agent, Signal::STOP))?;
    site.await_present("soft", 0)?;
    restart_plugin(site)?;
    await_log(site, PLUGINS, &["keeps its files", "can't be read now"])?;
    holds(site, "hunter3")?;
    for agent in &agents {
        // The kubelet may have restarted it meanwhile.
        if let Err(error) = node.signal(agent, Signal::CONT) {
            println!("{} is not woken: {error}", name(agent));
        }
    }
    store(site, "hunter4")?;
    await_password(site, "hunter4")?;
    let events = site.kubectl(&["get", "events", "--field-selector=reason=FailedMount"])?;
    ensure!(!events.contains("FailedPrecondition"), "{events}");
    check_modes(site)
}
