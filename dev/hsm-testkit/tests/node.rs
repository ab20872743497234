//! The node itself, with nothing of the product on it.
#![cfg(target_os = "linux")]

use std::fs;

use anyhow::{Result, ensure};
use hsm_testkit::{Http, Node, Signal, eventually, scratch};
use serde_json::json;

/// What a kubelet and kube-proxy would change, if they could.
fn host_settings() -> Vec<Option<String>> {
    let paths = ["vm/overcommit_memory", "kernel/panic", "kernel/hostname", "net/ipv4/ip_forward"];
    paths.iter().map(|path| fs::read_to_string(format!("/proc/sys/{path}")).ok()).collect()
}

#[test]
fn a_chart_runs_on_a_node_that_leaves_nothing_behind() -> Result<()> {
    let (before, chart, kept) = (host_settings(), scratch("hsm-test-")?, scratch("hsm-test-")?);
    let serve = "echo hello >/kept/index.html; exec httpd -f -p 8000 -h /kept";
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "name": "web", "labels": { "app": "web" } },
        "spec": {
            "containers": [{
                "name": "web",
                "image": "{{ .Values.image }}",
                "command": ["sh", "-c", serve],
                "securityContext": { "runAsUser": 0, "privileged": true },
                "readinessProbe": { "tcpSocket": { "port": 8000 }, "periodSeconds": 1 },
                "volumeMounts": [{ "name": "kept", "mountPath": "/kept", "mountPropagation": "Bidirectional" }],
            }],
            "volumes": [{ "name": "kept", "hostPath": { "path": "/var/lib/kept" } }],
        },
    });
    fs::create_dir(chart.path().join("templates"))?;
    fs::write(chart.path().join("templates/pod.yaml"), pod.to_string())?;
    fs::write(chart.path().join("Chart.yaml"), "{ apiVersion: v2, name: web, version: 1.0.0 }")?;

    let node = Node::start(&[("kept", kept.path())])?;
    let routes = node.run("ip", &["route"], "")?;
    assert!(
        routes.lines().all(|route| route.starts_with("10.") && route.contains("cni0")),
        "{routes}"
    );
    let values = json!({ "image": Node::BUSYBOX }).to_string();
    let chart = chart.path().to_string_lossy();
    node.helm(&["install", "web", &chart, "--values=-", "--wait", "--timeout=2m"], &values)
        .inspect_err(|_| println!("{}{}", node.dump("default"), node.log("kubelet")))?;

    let forward = node.forward("web", 8000)?;
    let http = Http::new(format!("http://127.0.0.1:{}", forward.port));
    assert_eq!(std::thread::spawn(move || http.get("/")).join().unwrap()?.body, "hello\n");
    node.kubectl(&["expose", "pod", "web", "--port=80", "--target-port=8000"])?;
    let service = node.get("service", "web")?["spec"]["clusterIP"].take();
    let url = format!("http://{}", service.as_str().unwrap());
    eventually("the Service answers", || {
        node.kubectl(&["exec", "web", "--", "timeout", "2", "wget", "-O-", &url])
    })?;

    node.kubectl(&[
        "exec",
        "web",
        "--",
        "sh",
        "-c",
        "mkdir /kept/m && mount -t tmpfs t /kept/m && touch /kept/m/f",
    ])?;
    assert_eq!(node.run_inside("ls", &["/var/lib/kept/m"])?, "f\n");
    assert!(!kept.path().join("m/f").exists(), "a mount has reached the host");

    node.signal(&node.get("pod", "web")?, Signal::KILL)?;
    eventually("the container is started again", || {
        ensure!(node.get("pod", "web")?["status"]["containerStatuses"][0]["restartCount"] == 1);
        Ok(())
    })?;
    assert!(node.dump("default").contains("--- web, before"));

    let directory = node.kubeconfig().parent().unwrap().to_owned();
    let cgroups = fs::read_to_string(directory.join("cgroups"))?;
    drop((forward, node));
    // A cgroup can be removed only once all its processes have ended.
    assert!(cgroups.lines().count() > 0 && !cgroups.lines().any(|it| fs::exists(it).unwrap()));
    assert!(!directory.exists());
    assert_eq!(host_settings(), before);
    assert_eq!(fs::read_to_string(kept.path().join("index.html"))?, "hello\n");
    Ok(())
}
