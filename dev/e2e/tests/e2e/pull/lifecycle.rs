//! A pull secret from its making to its end.

use anyhow::{Result, ensure};
use hsm_testkit::eventually;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    apply, await_listed, await_state, bind,
    cloud::Fault,
    clouds::{GAR, allow_google},
    embedded::{Embedded, minute},
    login_of,
};

const SERVER: &str = "registry.example.test:5000";

fn stored(path: &str) -> Value {
    json!({ "stored": { "server": SERVER, "path": path } })
}

fn await_login(site: &Embedded, secret: &str, server: &str, wanted: &str) -> Result<()> {
    eventually(&format!("{secret} holds {wanted}"), || {
        let login = login_of(site, secret, server)?;
        ensure!(login == wanted, "it holds {login}");
        Ok(())
    })
}

#[test]
fn a_token_outlasts_a_restart_and_an_outage_of_its_issuer() -> Result<()> {
    let mut site = Embedded::start()?;
    let made_at = |time: Timestamp| format!("oauth2accesstoken:federated-{time}");
    let outage = Fault { route: "/token", status: 503, header: None, body: String::new() };
    allow_google(&site)?;
    site.store("login", "u", "p")?;
    bind(&site, "web", json!({ "artifactRegistry": { "server": GAR } }), "Valid", "")?;
    let first = site.get("secret", "hsm-pull-web")?;
    site.cloud.asked();

    site.set_clock(minute(20));
    site.restart()?;
    // A restart queues every binding, and a halt waits for the work in progress.
    bind(&site, "later", stored("login"), "Valid", "")?;
    site.restart()?;
    assert_eq!((site.cloud.asked().len(), site.get("secret", "hsm-pull-web")?), (0, first.clone()));

    site.cloud.set_fault(Some(outage.clone()));
    let (mut now, mut pauses) = (minute(30), Vec::new());
    while now < minute(45) {
        site.set_clock(now);
        let next: Timestamp = eventually("it has tried again", || {
            let status = await_state(&site, "web", "FailingStillValid", "503")?;
            ensure!(status["failures"] == pauses.len() + 1, "{status}");
            Ok(status["nextAttemptTime"].as_str().unwrap().parse()?)
        })?;
        pauses.push(next.duration_since(now).as_secs());
        now = next;
    }
    assert!(
        pauses.len() <= 9
            && pauses[0] <= 8
            && pauses[..6].is_sorted()
            && pauses.iter().all(|it| *it <= 376),
        "{pauses:?}"
    );
    assert_eq!(
        (site.cloud.asked().len(), site.get("secret", "hsm-pull-web")?),
        (pauses.len(), first)
    );
    assert_eq!(
        site.kubectl(&[
            "get",
            "events",
            "--field-selector=involvedObject.kind=HSMPullBinding",
            "-o=jsonpath={.items[*].reason}"
        ])?,
        "RenewalFailed"
    );

    site.cloud.set_fault(None);
    site.set_clock(now);
    let status = await_state(&site, "web", "Valid", "")?;
    site.set_clock(minute(70));
    assert!(status["tokenExpirationTime"].as_str().unwrap().parse::<Timestamp>()? > minute(100));
    assert_eq!(login_of(&site, "hsm-pull-web", GAR)?, made_at(now));

    site.cloud.set_fault(Some(outage));
    site.set_clock(minute(120));
    assert_eq!(await_state(&site, "web", "Expired", "503")?["conditions"][0]["status"], "False");
    site.cloud.set_fault(None);
    site.set_clock(minute(121));
    await_login(&site, "hsm-pull-web", GAR, &made_at(minute(121)))?;

    // An edited Secret is replaced, though it is not due.
    site.kubectl(&[
        "patch",
        "secret",
        "hsm-pull-web",
        "-p",
        r#"{"stringData":{".dockerconfigjson":"{}"}}"#,
    ])?;
    await_login(&site, "hsm-pull-web", GAR, &made_at(minute(121)))
}

#[test]
fn it_stands_beside_others_and_leaves_nothing() -> Result<()> {
    let mut site = Embedded::start()?;
    let password = r#"a:b"c\d"#;
    site.store("login", "robot", password)?;
    site.store("second", "other", "word")?;
    site.kubectl(&[
        "patch",
        "serviceaccount",
        "app",
        "-p",
        r#"{"imagePullSecrets":[{"name":"zebra"},{"name":"ant"}]}"#,
    ])?;
    bind(&site, "web", stored("login"), "Valid", "")?;
    assert_eq!(login_of(&site, "hsm-pull-web", SERVER)?, format!("robot:{password}"));
    await_listed(&site, "app", &["zebra", "ant", "hsm-pull-web"])?;
    site.store("login", "robot", "changed")?;
    await_login(&site, "hsm-pull-web", SERVER, "robot:changed")?;

    bind(&site, "web", stored("missing"), "FailingStillValid", "no secret is stored")?;
    assert_eq!(login_of(&site, "hsm-pull-web", SERVER)?, "robot:changed");
    bind(&site, "web", stored("second"), "Valid", "")?;
    assert_eq!(login_of(&site, "hsm-pull-web", SERVER)?, "other:word");
    await_listed(&site, "app", &["zebra", "ant", "hsm-pull-web"])?;

    // Without a policy, a path that exists and one that does not look alike.
    for path in ["login", "missing"] {
        bind(&site, "other/web", stored(path), "Failed", "HSMAccessPolicy")?;
    }
    site.kubectl(&["create", "secret", "generic", "hsm-pull-taken", "--from-literal=k=v"])?;
    let theirs = site.get("secret", "hsm-pull-taken")?;
    bind(&site, "taken", stored("login"), "Failed", "is not this binding's")?;

    // A finalizer holds the Secret, to show that its entry has gone before it.
    site.kubectl(&[
        "patch",
        "secret",
        "hsm-pull-web",
        "-p",
        r#"{"metadata":{"finalizers":["example.test/hold"]}}"#,
    ])?;
    site.kubectl(&["delete", "hsmpull", "taken", "web"])?;
    let deleted = eventually("the Secret is being deleted", || {
        let secret = site.get("secret", "hsm-pull-web")?;
        ensure!(secret["metadata"]["deletionTimestamp"].is_string());
        Ok(secret)
    })?;
    let version = |object: &Value| {
        object["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap()
    };
    assert!(version(&site.get("serviceaccount", "app")?) < version(&deleted));
    await_listed(&site, "app", &["zebra", "ant"])?;
    assert_eq!(site.get("secret", "hsm-pull-taken")?, theirs);

    let mut spec = stored("login");
    bind(&site, "moving", spec.clone(), "Valid", "")?;
    spec["serviceAccountName"] = "late".into();
    apply(&site, "HSMPullBinding", "moving", &spec)?;
    await_listed(&site, "app", &["zebra", "ant"])?;
    site.kubectl(&["create", "serviceaccount", "late"])?;
    await_listed(&site, "late", &["hsm-pull-moving"])?;

    // What is deleted while no operator runs is cleared away by the next.
    site.halt()?;
    site.kubectl(&["delete", "hsmpull", "moving"])?;
    site.restart()?;
    await_listed(&site, "late", &[])?;
    site.kubectl(&["wait", "--for=delete", "secret/hsm-pull-moving"])?;

    let names = ["a", "b"].map(|last| "n".repeat(249) + last);
    let mut secrets = Vec::new();
    for name in &names {
        secrets.push(
            bind(&site, name, stored("login"), "Valid", "")?["secretName"]
                .as_str()
                .unwrap()
                .to_owned(),
        );
    }
    site.restart()?;
    assert_eq!(bind(&site, &names[0], stored("second"), "Valid", "")?["secretName"], secrets[0]);
    assert_eq!(
        [login_of(&site, &secrets[0], SERVER)?, login_of(&site, &secrets[1], SERVER)?],
        ["other:word", "robot:changed"]
    );
    await_listed(&site, "app", &["zebra", "ant", &secrets[0], &secrets[1]])
}
