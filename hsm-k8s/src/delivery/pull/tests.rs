//! Names, pauses and specs.

use std::time::Duration;

use hsm_core::is_dns_name;
use jiff::Timestamp;
use serde_json::json;

use super::{
    order::check_binding,
    plan::{self, Trouble},
    secret,
};
use crate::HSMPullBinding;

#[test]
fn long_names_stay_valid_and_distinct() {
    let [a, b] = ["a", "b"]
        .map(|last| secret::name(&format!("{}.{}{last}", "x".repeat(226), "y".repeat(22))));
    assert!(a != b && is_dns_name(&a) && is_dns_name(&b), "{a}");
    assert_eq!(secret::name("team.app"), "hsm-pull-team.app");
}

#[test]
fn failures_back_off_up_to_a_limit_and_honour_retry_after() {
    let (mut binding, now) = (HSMPullBinding::new("b", Default::default()), Timestamp::UNIX_EPOCH);
    let mut fail = |inputs: &str, retry_after: Option<u64>| {
        let trouble = Trouble::Failed {
            cause: "no".into(),
            inputs: inputs.into(),
            retry_after: retry_after.map(Duration::from_secs),
        };
        binding.status = Some(plan::status(&binding, None, Some(trouble), 0, now));
        assert!(
            plan::is_resting(&binding, inputs, now) && !plan::is_resting(&binding, "other", now)
        );
        binding.status.clone().unwrap().next_attempt_time.unwrap().0.as_second() - 1
    };
    assert_eq!([(); 8].map(|()| fail("a", None)), [5, 10, 20, 40, 80, 160, 300, 300]);
    assert_eq!([fail("b", None), fail("b", Some(900)), fail("b", Some(u64::MAX))], [5, 900, 3600]);
}

#[test]
fn a_binding_that_could_lead_elsewhere_or_further_is_refused() {
    let acr = |server: &str, scope: &str| json!({ "acr": { "server": server, "scope": scope }, "auth": { "workloadIdentity": {} } });
    for (mut spec, cause) in [
        (json!({}), "exactly one"),
        (acr("a.example/@b", "repository:a:pull"), "server"),
        (acr("a.example", "repository:a:pull,push"), "scope"),
        (acr("a.example", "repository:*:pull"), "wildcard"),
        (acr("a.example", "registry:catalog:*"), "scope"),
        (acr("a.example", " "), "scope"),
        (json!({ "selfHosted": { "server": "a:5000", "repositories": ["a/../b"] } }), "repository"),
    ] {
        spec["serviceAccountName"] = "default".into();
        let refusal = check_binding(&serde_json::from_value(spec).unwrap()).err().unwrap();
        assert!(refusal.to_string().contains(cause), "{refusal}");
    }
}
