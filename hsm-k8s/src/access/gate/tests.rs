//! The gate's decisions, against an API server that says what the test wants.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use hsm_core::access::{Caller, Gate, VOLUME_AUDIENCE};
use serde_json::{Value, json};

use super::{ClusterGate, POD_UID, REMEMBER};
use crate::runtime::fake::{Answer, Call, FakeCluster, failure};

#[derive(Default)]
struct Kubernetes {
    /// The status of each TokenReview.
    review: Value,
    /// What RBAC allows, as `verb resource`.
    allowed: Vec<&'static str>,
    policies: Vec<Value>,
    /// The call that fails, and its answer.
    broken: Option<(&'static str, Answer)>,
    reviews_made: usize,
}

impl Kubernetes {
    fn answer(&mut self, call: Call) -> Answer {
        if let Some((_, answer)) = self.broken.as_ref().filter(|it| it.0 == call.name) {
            return answer.clone();
        }
        let status = match call.name.as_str() {
            "hsmaccesspolicies" => {
                let policy = |spec| json!({ "metadata": {}, "spec": spec });
                let items = Vec::from_iter(self.policies.iter().map(policy));
                return Some((200, json!({ "metadata": {}, "items": items })));
            }
            "tokenreviews" => {
                self.reviews_made += 1;
                self.review.clone()
            }
            _ => {
                let asked = &call.body["spec"]["resourceAttributes"];
                assert_eq!(asked["namespace"], Value::Null, "a RoleBinding could grant it");
                let asked = format!("{} {}", asked["verb"], asked["resource"]).replace('"', "");
                json!({ "allowed": self.allowed.contains(&asked.as_str()) })
            }
        };
        Some((201, json!({ "metadata": {}, "spec": {}, "status": status })))
    }
}

fn gate() -> (ClusterGate, Arc<Mutex<Kubernetes>>) {
    let user = json!({ "username": "ada", "groups": ["team"], "extra": { POD_UID: ["1"] } });
    let review = json!({ "authenticated": true, "audiences": [VOLUME_AUDIENCE], "user": user });
    let kubernetes = Arc::new(Mutex::new(Kubernetes { review, ..Kubernetes::default() }));
    let state = kubernetes.clone();
    let cluster = FakeCluster::new(move |call| state.lock().unwrap().answer(call));
    (ClusterGate::new(cluster.client()), kubernetes)
}

fn rights(caller: Option<Arc<Caller>>) -> Vec<String> {
    caller.unwrap().grants().map(|(verb, paths)| format!("{verb} {paths}")).collect()
}

#[tokio::test(start_paused = true)]
async fn rights_are_those_of_rbac_and_of_the_policies_that_name_the_caller() {
    let (gate, kubernetes) = gate();
    let policy = |kind, name, paths| json!({ "subjects": [{ "kind": kind, "name": name }], "paths": [paths], "verbs": ["read", "write"] });
    kubernetes.lock().unwrap().allowed = vec!["list storedsecrets", "update devicesets"];
    kubernetes.lock().unwrap().policies = vec![
        policy("Group", "team", "team/**"),
        policy("User", "team", "other/**"),
        policy("Group", "ada", "other/**"),
        policy("User", "ada", "malformed*"),
    ];
    let all = ["read team/**", "list **", "write team/**", "administer **"];
    assert_eq!(rights(gate.admit("token").await.unwrap()), all);
    assert_eq!(rights(gate.admit_pod("token").await.unwrap()), ["read team/**"]);
}

#[tokio::test(start_paused = true)]
async fn a_volume_needs_a_pods_token_of_our_audience() {
    for (field, value) in [
        ("/authenticated", json!(false)),
        ("/audiences", Value::Null),
        ("/audiences", json!(["another"])),
        ("/user/extra", json!({})),
    ] {
        let (gate, kubernetes) = gate();
        *kubernetes.lock().unwrap().review.pointer_mut(field).unwrap() = value;
        assert!(gate.admit_pod("token").await.unwrap().is_none(), "{field}");
        assert_eq!(gate.admit("token").await.unwrap().is_none(), field == "/authenticated");
    }
}

#[tokio::test(start_paused = true)]
async fn a_right_that_is_taken_away_lasts_only_as_long_as_its_decision() {
    let (gate, kubernetes) = gate();
    kubernetes.lock().unwrap().allowed = vec!["get storedsecrets"];
    assert_eq!(rights(gate.admit("token").await.unwrap()), ["read **"]);
    kubernetes.lock().unwrap().allowed.clear();
    assert_eq!(rights(gate.admit("another token").await.unwrap()), [""; 0]);

    tokio::time::advance(REMEMBER - Duration::from_millis(1)).await;
    assert_eq!(rights(gate.admit("token").await.unwrap()), ["read **"]);
    assert_eq!(kubernetes.lock().unwrap().reviews_made, 2);
    tokio::time::advance(Duration::from_millis(1)).await;
    assert_eq!(rights(gate.admit("token").await.unwrap()), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn nobody_is_let_in_while_any_question_goes_unanswered() {
    for call in ["tokenreviews", "subjectaccessreviews", "hsmaccesspolicies"] {
        for (answer, cause) in [(Some(failure(403, "Forbidden")), "Forbidden"), (None, "in time")] {
            let (gate, kubernetes) = gate();
            kubernetes.lock().unwrap().broken = Some((call, answer));
            let error = gate.admit("token").await.unwrap_err();
            assert!(error.0.contains(cause), "{call}: {error}");
            kubernetes.lock().unwrap().broken = None;
            assert!(gate.admit("token").await.unwrap().is_some(), "a failure is not remembered");
        }
    }
}
