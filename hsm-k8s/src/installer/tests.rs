//! The plans, for what one real node can't show.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::apps::v1::Deployment;
use serde_json::{Value, json};

use super::{
    InstallOptions, budget,
    choice::the_one,
    nodes::NodeReport,
    observed::locate,
    parts::Part,
    pods::Blueprint,
    pools::{self, Taken},
    rollout::{self, Step, Wanted},
};
use crate::{HSMCluster, HSMDevice, HSMPool, PoolDevice};

fn device(name: &str, mut spec: Value) -> HSMDevice {
    spec["pkcs11"]["pinSecret"] = json!({ "name": "pin", "key": "pin" });
    HSMDevice::new(name, serde_json::from_value(spec).unwrap())
}

/// A node with sticks, each given by its serial and port.
fn node(name: &str, sticks: Option<&[(&str, &str)]>) -> NodeReport {
    let stick = |(serial, port): &(&str, &str)| {
        let mut stick = PoolDevice::default();
        stick.serial_number = (*serial).into();
        stick.port = (*port).into();
        stick.device_path = format!("/dev/{port}");
        stick.resource_name = format!("hsm.j5t.io/{port}");
        stick
    };
    let sticks = sticks.map(|it| it.iter().map(stick).collect()).ok_or("down".into());
    NodeReport { pod: format!("pod-{name}"), node: name.into(), sticks: Some(sticks) }
}

struct Scene {
    device: HSMDevice,
    pool: HSMPool,
    now: Timestamp,
}

impl Scene {
    fn new() -> Self {
        Self {
            device: device("pico", json!({})),
            pool: HSMPool::new("pico-pool", Default::default()),
            now: Timestamp::UNIX_EPOCH,
        }
    }

    /// A minute later, each device as `NAME@NODE/PORT`, with `?` if it is unplugged.
    fn after(&mut self, reports: &[NodeReport]) -> String {
        self.now += SignedDuration::from_mins(1);
        let mut taken = Taken::default();
        taken.reserve(&self.device, &self.pool);
        self.pool.status = Some(
            pools::plan(&self.device, &self.pool, reports, &mut taken, |_| None, self.now).status,
        );
        let line = |it: &mut PoolDevice| {
            format!(
                "{}@{}/{}{}",
                it.name,
                it.node_name,
                it.port,
                if it.available { "" } else { "?" }
            )
        };
        self.entries().iter_mut().map(line).collect::<Vec<_>>().join(" ")
    }

    fn entries(&mut self) -> &mut Vec<PoolDevice> {
        &mut self.pool.status.as_mut().unwrap().aggregated_devices
    }

    fn wanted(&mut self, image: &str) -> Wanted {
        let (options, cluster) =
            (InstallOptions::new("ops", image), HSMCluster::new("c", Default::default()));
        let entries = self.entries().clone();
        let blueprint = Blueprint { options: &options, cluster: &cluster, device: &self.device };
        let agent = |it: &PoolDevice| {
            (Part::new(blueprint.agent(it, self.device.check().unwrap())), it.available)
        };
        Wanted { agents: entries.iter().map(agent).collect(), ..Wanted::default() }
    }
}

fn running(wanted: &Wanted) -> Vec<Arc<Deployment>> {
    let run = |(Part(object), _): &(Part, bool)| {
        let mut object = object.clone();
        object["status"] = json!({ "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1 });
        Arc::new(serde_json::from_value(object).unwrap())
    };
    wanted.agents.iter().map(run).collect()
}

fn steps(wanted: &Wanted, live: &[Arc<Deployment>]) -> Vec<String> {
    let step = |step| match step {
        Step::<Deployment>::Write(part, _) => format!("write {}", part.name()),
        Step::Remove(live) => format!("remove {}", live.metadata.name.as_ref().unwrap()),
    };
    rollout::plan(wanted, &[], live).agents.into_iter().map(step).collect()
}

#[test]
fn a_stick_keeps_its_name_wherever_it_goes_and_twins_are_told_apart() {
    let mut scene = Scene::new();
    assert_eq!(
        scene.after(&[node("a", Some(&[("X", "2")])), node("b", Some(&[("", "1-1.4")]))]),
        "1-1-4@b/1-1.4 X@a/2"
    );
    assert_eq!(
        scene.after(&[node("a", Some(&[("X", "1"), ("X", "2")])), node("b", Some(&[]))]),
        "1-1-4@b/1-1.4? X@a/2 X-2@a/1"
    );
    let moved = [node("a", Some(&[("X", "1")])), node("b", Some(&[("X", "7")]))];
    assert_eq!(scene.after(&moved), "1-1-4@b/1-1.4? X@b/7 X-2@a/1");
    let before = scene.pool.status.clone();
    for _ in 0..3 {
        scene.after(&moved);
        assert_eq!(scene.pool.status, before);
    }
    assert_eq!(scene.after(&moved), "X@b/7 X-2@a/1");
}

#[test]
fn a_node_that_is_down_takes_no_device_away_and_its_stick_can_be_moved() {
    let mut scene = Scene::new();
    scene.after(&[node("a", Some(&[("X", "1")])), node("b", Some(&[("Y", "1")]))]);
    let live = running(&scene.wanted("v1"));
    for _ in 0..10 {
        assert_eq!(scene.after(&[node("a", Some(&[("X", "1")])), node("b", None)]), "X@a/1 Y@b/1");
    }
    assert_eq!(scene.pool.status.as_ref().unwrap().phase, "Partial");
    assert_eq!(steps(&scene.wanted("v1"), &live), [""; 0]);

    let (moved, before) =
        ([node("a", Some(&[("X", "1"), ("Y", "2")])), node("b", None)], scene.pool.clone());
    assert_eq!(scene.after(&moved), "X@a/1 Y@a/2");
    assert_eq!(steps(&scene.wanted("v1"), &live), ["remove hsm-agent-pico-y"]);

    // While its agent answers, it is still there, and the other is a twin.
    scene.pool = before;
    scene.entries()[1].present = true;
    assert_eq!(scene.after(&moved), "X@a/1 Y@b/1 Y-2@a/2");
}

#[test]
fn two_hsm_devices_share_neither_a_stick_nor_a_name() {
    let (pool, reports, mut taken) =
        (Scene::new().pool, [node("a", Some(&[("X", "1")]))], Taken::default());
    let mut plan =
        |device| pools::plan(&device, &pool, &reports, &mut taken, |_| None, Timestamp::UNIX_EPOCH);
    assert_eq!(plan(device("old", json!({}))).status.total_devices, 1);
    assert_eq!(plan(device("new", json!({}))).status.total_devices, 0);
    let refusal =
        plan(device("soft", json!({ "tokens": [{ "name": "x", "nodeName": "a" }] }))).refusal;
    assert!(refusal.unwrap().contains("HSMDevice old"));
}

#[test]
fn agents_take_a_new_image_one_at_a_time_and_a_bad_one_goes_no_further() {
    let mut scene = Scene::new();
    scene.after(&[node("a", Some(&[("X", "1"), ("Y", "2"), ("Z", "3")]))]);
    let (mut live, wanted) = (running(&scene.wanted("v1")), scene.wanted("v2"));
    assert_eq!(steps(&wanted, &live), ["write hsm-agent-pico-x"]);
    live[0] = Arc::new(Deployment { status: None, ..(*running(&wanted)[0]).clone() });
    assert_eq!(steps(&wanted, &live), [""; 0]);
    assert_eq!(steps(&scene.wanted("v1"), &live), ["write hsm-agent-pico-x"]);
    live[0] = running(&wanted).remove(0);
    assert_eq!(steps(&wanted, &live), ["write hsm-agent-pico-y"]);
}

#[test]
fn a_serial_number_stays_text_in_names_labels_and_arguments() {
    let mut scene = Scene::new();
    scene.device = device(
        "pico",
        json!({ "discovery": { "usb": [{ "vendorId": "20a0", "productId": "4230", "serialNumber": "$(HOME)" }] } }),
    );
    scene.after(&[node("a", Some(&[("../$(x) é", "1"), (&"9".repeat(200), "2"), ("é", "3")]))]);
    for (Part(agent), _) in scene.wanted("v1").agents {
        let labels = agent["metadata"]["labels"].as_object().unwrap();
        assert!(
            labels.values().all(|it| hsm_resources::rules::is_label_text(it.as_str().unwrap())),
            "{labels:?}"
        );
        assert!(!agent.to_string().contains("../"));
    }
    let (options, cluster) =
        (InstallOptions::new("ops", "v1"), HSMCluster::new("c", Default::default()));
    let discovery =
        Blueprint { options: &options, cluster: &cluster, device: &scene.device }.discovery();
    assert!(discovery.unwrap().to_string().contains("--usb=20a0:4230:$$(HOME)"));
}

#[test]
fn a_newcomer_of_the_same_second_does_not_displace_the_installation() {
    let cluster = |name: &str, second: u8, reason: Option<&str>| {
        let time = format!("2026-01-01T00:00:0{second}Z");
        let condition = reason.map(|it| json!({ "type": "Installed", "status": "False", "reason": it, "message": "", "lastTransitionTime": time }));
        let metadata = json!({ "name": name, "creationTimestamp": time });
        Arc::new(serde_json::from_value(json!({ "metadata": metadata, "spec": {}, "status": { "conditions": Vec::from_iter(condition) } })).unwrap())
    };
    let winner = |clusters| the_one(clusters).unwrap().metadata.name.clone().unwrap();
    assert_eq!(winner(vec![cluster("a", 1, None), cluster("z", 1, Some("Installing"))]), "z");
    assert_eq!(winner(vec![cluster("b", 1, None), cluster("a", 1, None)]), "a");
    assert_eq!(winner(vec![cluster("a", 2, None), cluster("z", 1, Some("NotUnique"))]), "z");
}

#[test]
fn an_agent_that_the_set_needs_keeps_its_image_and_a_spare_goes_first() {
    let mut scene = Scene::new();
    scene.after(&[node("a", Some(&[("X", "1"), ("Y", "2")]))]);
    let (mut live, mut wanted) = (running(&scene.wanted("v1")), scene.wanted("v2"));
    wanted.needed.insert("hsm-agent-pico-x".into(), "Z is missing".into());
    assert_eq!(steps(&wanted, &live), ["write hsm-agent-pico-y"]);
    live[1] = running(&wanted).remove(1);
    for is_ready in [true, false] {
        Arc::make_mut(&mut live[0]).status.take_if(|_| !is_ready);
        assert_eq!(steps(&wanted, &live), [""; 0]);
        assert_eq!(rollout::plan(&wanted, &[], &live).held.unwrap(), "Z is missing");
    }
}

#[test]
fn the_budget_keeps_the_quorum_but_lets_any_one_node_of_a_whole_set_go() {
    // Each known member's node, in capitals if it is missing. A dash is a token on a claim.
    for (nodes, members, guarded, least) in [
        ("a", 1, "0", 0),
        ("A", 1, "", 0),
        ("ab", 2, "01", 1),
        ("Ab", 2, "1", 1),
        ("abc", 3, "012", 2),
        ("Abc", 3, "12", 2),
        ("ab", 3, "01", 2),
        ("aab", 3, "012", 1),
        ("Aab", 3, "2", 1),
        ("aaB", 3, "01", 2),
        ("aaa", 3, "012", 0),
        ("---", 3, "012", 2),
        ("aBcc", 4, "023", 3),
        ("abc", 4, "012", 3),
        ("aabbc", 5, "01234", 3),
        ("AaBbc", 5, "01234", 3),
        ("Abcde", 5, "1234", 3),
    ] {
        let member = |(at, node): (usize, char)| {
            let name = node.to_lowercase().to_string().replace('-', "");
            let member = json!({ "name": at.to_string(), "nodeName": name, "present": !node.is_uppercase() });
            serde_json::from_value(member).unwrap()
        };
        let devices: Vec<PoolDevice> = nodes.char_indices().map(member).collect();
        let plan = budget::plan(members, members / 2 + 1, &Vec::from_iter(&devices));
        assert_eq!((&*plan.0.concat(), plan.1), (guarded, least), "{nodes}");
    }
}

#[test]
fn a_pod_that_the_kubelet_has_rejected_is_not_followed() {
    let pod = |name: &str, phase: &str| {
        let metadata = json!({ "name": name, "labels": { "hsm.j5t.io/agent": "X" } });
        let pod = json!({ "metadata": metadata, "status": { "phase": phase, "podIP": "fd00::1" } });
        Arc::new(serde_json::from_value(pod).unwrap())
    };
    let found = locate("X", &[pod("a", "Running"), pod("z", "Failed")]);
    assert_eq!(found.unwrap().to_string(), "[fd00::1]:9090");
}

#[test]
fn the_pods_on_a_node_take_an_account_and_a_label_and_have_no_empty_dir() {
    let mut scene = Scene::new();
    scene.after(&[node("a", Some(&[("X", "1")]))]);
    let settings = json!({ "serviceAccountName": "nodes", "seLinuxOptions": { "type": "spc_t" } });
    let spec =
        json!({ "agent": settings, "discovery": settings, "hostPaths": { "kubelet": "/k0s" } });
    let cluster = HSMCluster::new("c", serde_json::from_value(spec).unwrap());
    let (options, entry) = (InstallOptions::new("ops", "v1"), scene.entries().remove(0));
    let blueprint = Blueprint { options: &options, cluster: &cluster, device: &scene.device };
    for workload in
        [blueprint.agent(&entry, scene.device.check().unwrap()), blueprint.discovery().unwrap()]
    {
        let pod = &workload["spec"]["template"]["spec"];
        assert_eq!(pod["serviceAccountName"], "nodes");
        assert_eq!(pod["securityContext"]["seLinuxOptions"]["type"], "spc_t");
        assert!(
            !pod.to_string().contains("emptyDir") && !pod.to_string().contains("/k0s"),
            "{pod}"
        );
    }
}
