//! What a plan writes, and when.

use std::time::Duration;

use hsm_trust::check_bundle;

use crate::secrets::{DAY, HOUR, Secrets, identity, is_idle, put, text};

const SECOND: Duration = Duration::from_secs(1);

fn count(bundle: &str) -> usize {
    check_bundle(bundle.as_bytes()).unwrap();
    bundle.matches("BEGIN").count()
}

#[test]
fn leaves_are_renewed_when_due_and_not_before() {
    let mut secrets = Secrets::installed();
    let (first, plan) = (secrets.clone(), secrets.plan());
    let end = identity(&secrets.leaves[0]).validity().unwrap().end;
    assert!(is_idle(&plan) && !plan.rotating && secrets.reaches(&secrets));
    assert_eq!(plan.next_look, end - 30 * DAY);

    secrets.now = plan.next_look - SECOND;
    assert!(is_idle(&secrets.plan()));
    secrets.now = plan.next_look;
    let plan = secrets.apply();
    assert!(plan.authority.is_none() && plan.leaves.iter().all(Option::is_some));
    assert!(secrets.reaches(&first) && !format!("{plan:?}").contains("tls.key"));
}

#[test]
fn a_damaged_leaf_is_repaired_alone() {
    let damages: [fn(&mut Secrets); 6] = [
        |secrets| secrets.leaves[2] = None,
        |secrets| put(&mut secrets.leaves[2], "tls.crt", "junk"),
        |secrets| put(&mut secrets.leaves[2], "tls.key", text(&secrets.authority, "tls.key")),
        |secrets| secrets.leaves[2] = secrets.leaves[1].clone(),
        |secrets| secrets.leaves[2] = Secrets::installed().leaves[2].clone(),
        |secrets| secrets.names.push("API.hsm.svc".into()),
    ];
    for damage in damages {
        let mut secrets = Secrets::installed();
        damage(&mut secrets);
        let (damaged, authority) = (secrets.leaves[2].clone(), secrets.authority.clone());
        assert!(matches!(secrets.apply().leaves[..], [None, None, Some(_)]));
        assert!(
            damaged.is_none() || text(&damaged, "tls.key") != text(&secrets.leaves[2], "tls.key")
        );
        assert!(is_idle(&secrets.plan()) && secrets.authority == authority);
    }

    let mut secrets = Secrets::installed();
    put(&mut secrets.leaves[0], "note", "somebody else's");
    let sound = secrets.leaves.clone();
    put(&mut secrets.leaves[0], "ca.crt", "junk");
    secrets.apply();
    assert!(secrets.leaves == sound);
}

#[test]
fn each_step_waits_an_overlap_from_when_everyone_has_it() {
    let mut secrets = Secrets::installed();
    let (old, old_bundle) = (secrets.certificates(), secrets.published.clone());
    secrets.policy.rotation = "again".into();
    assert_eq!(count(&secrets.apply().bundle), 2);

    // The webhook can't be patched for a day.
    for _ in 0..3 {
        secrets.published = old_bundle.clone();
        secrets.now += 8 * HOUR;
        secrets.apply();
    }
    secrets.apply();
    secrets.now += HOUR - SECOND;
    assert!(is_idle(&secrets.plan()) && secrets.certificates() == old);

    secrets.now = secrets.plan().next_look;
    assert_eq!(count(&secrets.apply().bundle), 2);
    assert!(secrets.certificates().iter().all(|leaf| !old.contains(leaf)));
    let new = secrets.certificates();
    secrets.now += DAY;
    secrets.apply();
    secrets.now += HOUR - SECOND;
    assert!(is_idle(&secrets.plan()) && secrets.plan().rotating);

    secrets.now = secrets.plan().next_look;
    assert_eq!(secrets.apply().bundle, text(&secrets.authority, "tls.crt"));
    assert!(is_idle(&secrets.plan()) && !secrets.plan().rotating && secrets.certificates() == new);
    let keys: Vec<_> = secrets.authority.unwrap().into_keys().collect();
    assert_eq!(keys, ["rotation", "tls.crt", "tls.key"]);
}

#[test]
fn a_lost_authority_is_replaced_through_the_overlap() {
    let losses: [fn(&mut Secrets); 3] = [
        |secrets| secrets.authority = None,
        |secrets| put(&mut secrets.authority, "tls.key", "junk"),
        |secrets| secrets.authority = secrets.leaves[1].clone(),
    ];
    for lose in losses {
        let mut secrets = Secrets::installed();
        let before = secrets.clone();
        lose(&mut secrets);
        assert!(secrets.apply().rotating && secrets.certificates() == before.certificates());
        secrets.finish_rotation();
        assert!(!secrets.reaches(&before));
    }
}

#[test]
fn an_expired_authority_is_replaced_at_once() {
    let mut secrets = Secrets::installed();
    secrets.now = secrets.plan().authority_expiry;
    let plan = secrets.apply();
    assert!(!plan.rotating && count(&plan.bundle) == 1 && plan.authority_expiry > secrets.now);
    assert!(secrets.reaches(&secrets) && is_idle(&secrets.plan()));
}

#[test]
fn trust_is_not_narrowed_without_proof_that_the_authority_is_current() {
    let stale = Secrets::installed();
    let mut secrets = stale.clone();
    secrets.policy.rotation = "again".into();
    secrets.apply();
    let plan = Secrets { leaves: secrets.leaves, ..stale.clone() }.plan();
    assert!(plan.authority == stale.authority);
}

#[test]
fn no_policy_makes_it_loop_or_a_leaf_outlive_its_authority() {
    let lengths = [0, 60, 86_400, u64::MAX].map(Duration::from_secs);
    for choice in 0..lengths.len().pow(4) {
        let [leaf, renew, authority, overlap] = [1, 4, 16, 64].map(|by| lengths[choice / by % 4]);
        let mut secrets = Secrets::none();
        let policy = &mut secrets.policy;
        (policy.leaf_validity, policy.renew_before) = (leaf, renew);
        (policy.authority_validity, policy.overlap) = (authority, overlap);
        let plan = secrets.apply();
        secrets.now += SECOND;
        assert!(plan.next_look > secrets.now && is_idle(&secrets.plan()), "{:?}", secrets.policy);
        assert!(identity(&secrets.leaves[0]).validity().unwrap().end <= plan.authority_expiry);
    }
}

#[test]
fn lives_of_a_minute_work() {
    let mut secrets = Secrets::none();
    let policy = &mut secrets.policy;
    (policy.leaf_validity, policy.authority_validity) = (60 * SECOND, 120 * SECOND);
    policy.overlap = 10 * SECOND;
    let (end, mut looks) = (secrets.now + 600 * SECOND, 0);
    while secrets.now < end {
        secrets.now = secrets.apply().next_look;
        assert!(secrets.reaches(&secrets));
        looks += 1;
    }
    assert!(looks < 100, "{looks}");
}
