//! Each cloud's protocol, its refusals, and what a binding can't choose. Every URL is the mock's.

use anyhow::Result;
use hsm_testkit::ensure_hidden;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    apply, await_state, bind,
    cloud::{ACCOUNT, ACR, CLIENT, Fault, MANAGED, PROVIDER, REGION, ROLE, TENANT},
    embedded::{Embedded, START, minute},
    login_of,
};

pub(super) const GAR: &str = "europe-docker.pkg.test";
const ECR: &str = "111122223333.dkr.ecr.test";
const NOT_GRANTED: &str = "ask an administrator";

pub(super) fn allow_google(site: &Embedded) -> Result<()> {
    let google =
        json!({ "provider": PROVIDER, "stsUrl": site.cloud.url, "iamUrl": site.cloud.url });
    apply(
        site,
        "HSMRegistry",
        "google",
        &json!({ "server": GAR, "google": google, "grants": [{ "namespaces": ["default"], "identities": [ACCOUNT] }] }),
    )
}

fn allow_aws(site: &Embedded) -> Result<()> {
    let aws = json!({ "region": REGION, "stsUrl": format!("{}/sts", site.cloud.url), "ecrUrl": site.cloud.url });
    apply(
        site,
        "HSMRegistry",
        "aws",
        &json!({ "server": ECR, "aws": aws, "grants": [{ "namespaces": ["default"], "identities": [ROLE] }] }),
    )
}

fn allow_azure(
    site: &Embedded,
    environment: &str,
    audience_suffix: &str,
    metadata_url: Option<&str>,
) -> Result<()> {
    let config = json!({ "entraAuthorityHost": format!("{}/entra/-{audience_suffix}", site.cloud.url), "resourceManagerAudience": "https://management.azure.test" });
    let azure = json!({ "environment": environment, "cloudConfig": config, "registryUrl": site.cloud.url, "managedIdentityUrl": metadata_url });
    let grant = json!({ "namespaces": ["default"], "identities": [CLIENT], "managedIdentities": [CLIENT, MANAGED], "repositories": ["shop/*"] });
    apply(
        site,
        "HSMRegistry",
        "azure",
        &json!({ "server": ACR, "azure": azure, "grants": [grant] }),
    )
}

fn acr(auth: Value) -> Value {
    json!({ "acr": { "server": ACR, "scope": "repository:shop/web:pull" }, "auth": auth })
}

fn workload() -> Value {
    acr(json!({ "workloadIdentity": { "clientID": CLIENT, "tenantID": TENANT } }))
}

fn ecr() -> Value {
    json!({ "ecr": { "server": ECR, "roleArn": ROLE } })
}

fn impersonating(account: &str) -> Value {
    json!({ "artifactRegistry": { "server": GAR, "impersonate": account } })
}

#[test]
fn each_cloud_is_asked_as_it_documents() -> Result<()> {
    let site = Embedded::start()?;
    let fetch = |name: &str, spec, server, minutes, calls: usize| {
        let status = bind(&site, name, spec, "Valid", "")?;
        assert_eq!(
            [&status["lastTokenRefreshTime"], &status["tokenExpirationTime"]],
            [&START.to_string(), &minute(minutes).to_string()]
        );
        assert_eq!(site.cloud.asked().len(), calls);
        let login = login_of(&site, &format!("hsm-pull-{name}"), server)?;
        site.kubectl(&["delete", "hsmpull", name])?;
        anyhow::Ok(login)
    };
    allow_google(&site)?;
    assert_eq!(
        fetch("direct", json!({ "artifactRegistry": { "server": GAR } }), GAR, 60, 1)?,
        format!("oauth2accesstoken:federated-{START}")
    );
    assert_eq!(
        fetch("acting", impersonating(ACCOUNT), GAR, 59, 2)?,
        "oauth2accesstoken:impersonated"
    );
    allow_aws(&site)?;
    assert_eq!(fetch(&"e".repeat(100), ecr(), ECR, 720, 2)?, "AWS:from:ecr");

    for (environment, suffix) in [
        ("USGovernmentCloud", "USGov"),
        ("ChinaCloud", "China"),
        ("AirgappedCloud", ""),
        ("PublicCloud", ""),
    ] {
        let mut spec = workload();
        spec["acr"]["environment"] = environment.into();
        allow_azure(&site, environment, suffix, None)?;
        assert!(
            fetch(&environment.to_lowercase(), spec, ACR, 75, 3)?
                .starts_with("00000000-0000-0000-0000-000000000000:narrow.")
        );
    }
    let annotated = acr(json!({ "workloadIdentity": { "serviceAccountRef": "app" } }));
    bind(
        &site,
        "annotated",
        annotated.clone(),
        "Failed",
        "lacks the annotation azure.workload.identity/client-id",
    )?;
    let ids = [
        format!("azure.workload.identity/client-id={CLIENT}"),
        format!("azure.workload.identity/tenant-id={TENANT}"),
    ];
    site.kubectl(&["annotate", "serviceaccount", "app", &ids[0], &ids[1]])?;
    fetch("annotated", annotated, ACR, 75, 3)?;

    let by_client = acr(json!({ "managedIdentity": { "clientID": CLIENT } }));
    bind(&site, "by-client", by_client.clone(), "Failed", "managed identities are off")?;
    allow_azure(&site, "PublicCloud", "", Some(&site.cloud.url))?;
    fetch("by-client", by_client, ACR, 75, 3)?;
    fetch("by-resource", acr(json!({ "managedIdentity": { "resourceID": MANAGED } })), ACR, 75, 3)?;
    Ok(())
}

#[test]
fn a_binding_chooses_no_host_and_borrows_no_identity() -> Result<()> {
    let site = Embedded::start()?;
    allow_google(&site)?;
    allow_aws(&site)?;
    allow_azure(&site, "PublicCloud", "", Some(&site.cloud.url))?;
    let changed = |mut spec: Value, pointer: &str, value: &str| {
        *spec.pointer_mut(pointer).unwrap() = value.into();
        spec
    };
    let mut own_authority = workload();
    own_authority["acr"]["cloudConfig"] =
        json!({ "entraAuthorityHost": site.cloud.url, "resourceManagerAudience": "mine" });
    for (name, spec, cause) in [
        ("other/ecr", ecr(), NOT_GRANTED),
        ("other/acr", workload(), NOT_GRANTED),
        ("other/gar", impersonating(ACCOUNT), NOT_GRANTED),
        (
            "role",
            changed(ecr(), "/ecr/roleArn", "arn:aws:iam::111122223333:role/admin"),
            NOT_GRANTED,
        ),
        ("account", impersonating("admin@shop.iam.gserviceaccount.com"), NOT_GRANTED),
        ("client", changed(workload(), "/auth/workloadIdentity/clientID", TENANT), NOT_GRANTED),
        ("managed", acr(json!({ "managedIdentity": { "clientID": TENANT } })), NOT_GRANTED),
        (
            "host",
            changed(workload(), "/acr/server", &site.cloud.url["http://".len()..]),
            NOT_GRANTED,
        ),
        ("repository", changed(workload(), "/acr/scope", "repository:bank/web:pull"), NOT_GRANTED),
        (
            "push",
            changed(workload(), "/acr/scope", "repository:shop/web:pull,push"),
            "repository:NAME:pull",
        ),
        (
            "tenant",
            changed(workload(), "/auth/workloadIdentity/tenantID", "../../elsewhere"),
            "may hold only",
        ),
        ("authority", own_authority, "must be those of the HSMRegistry"),
    ] {
        bind(&site, name, spec, "Failed", cause)?;
    }
    assert_eq!(site.cloud.asked(), [""; 0]);
    assert_eq!(site.kubectl(&["get", "secrets", "-A", "-o", "name"])?, "");
    Ok(())
}

#[test]
fn refusals_and_throttling_are_named_and_never_quoted() -> Result<()> {
    let site = Embedded::start()?;
    allow_google(&site)?;
    allow_aws(&site)?;
    allow_azure(&site, "PublicCloud", "", Some(&site.cloud.url))?;
    let entra = |number: u32| {
        json!({ "error": "invalid_client", "error_description": "hunter2", "error_codes": [number] }).to_string()
    };
    let sts = |code| {
        format!(
            "<ErrorResponse><Error><Type>Sender</Type><Code>{code}</Code><Message>hunter2</Message></Error></ErrorResponse>"
        )
    };
    let registry = |code| json!({ "errors": [{ "code": code, "message": "hunter2" }] }).to_string();
    let iam = |code, status| {
        json!({ "error": { "code": code, "message": "hunter2", "status": status } }).to_string()
    };
    let managed = acr(json!({ "managedIdentity": { "clientID": CLIENT } }));
    let cases = [
        (
            workload(),
            "/v2.0/token",
            401,
            entra(700_213),
            "Entra answers 401 AADSTS700213; check the identity, whom it trusts, and its rights",
        ),
        (workload(), "/v2.0/token", 400, entra(70_021), "Entra answers 400 AADSTS70021"),
        (
            workload(),
            "/exchange",
            429,
            registry("TOOMANYREQUESTS"),
            "the registry answers 429 TOOMANYREQUESTS",
        ),
        (
            workload(),
            "/exchange",
            307,
            String::new(),
            "the registry answers with a redirect, which is never followed; correct its URL",
        ),
        (
            workload(),
            "/oauth2/token",
            200,
            json!({ "access_token": "hunter2" }).to_string(),
            "the answer of the registry has no usable expiry",
        ),
        (
            managed,
            "/identity/oauth2/token",
            410,
            String::new(),
            "Azure's metadata service answers 410",
        ),
        (
            ecr(),
            "/sts/",
            400,
            sts("InvalidIdentityToken"),
            "AWS STS answers 400 InvalidIdentityToken; check the identity, whom it trusts, and its rights",
        ),
        (ecr(), "/sts/", 400, sts("Throttling"), "AWS STS answers 400 Throttling"),
        (
            ecr(),
            "ECR",
            400,
            json!({ "__type": "ThrottlingException", "message": "hunter2" }).to_string(),
            "ECR answers 400 ThrottlingException",
        ),
        (
            impersonating(ACCOUNT),
            "/v1/token",
            400,
            json!({ "error": "invalid_grant", "error_description": "hunter2" }).to_string(),
            "Google's STS answers 400 invalid_grant; check the identity, whom it trusts, and its rights",
        ),
        (
            impersonating(ACCOUNT),
            ":generateAccessToken",
            429,
            iam(429, "RESOURCE_EXHAUSTED"),
            "Google's IAM answers 429 RESOURCE_EXHAUSTED",
        ),
        (
            impersonating(ACCOUNT),
            ":generateAccessToken",
            502,
            "<html>hunter2".into(),
            "Google's IAM answers 502",
        ),
    ];
    for (number, (spec, route, status, body, cause)) in cases.into_iter().enumerate() {
        let header = match status {
            307 => Some(("location", format!("{}/stolen", site.cloud.url))),
            429 => Some(("retry-after", "120".into())),
            _ => None,
        };
        site.cloud.set_fault(Some(Fault { route, status, header, body }));
        let found = bind(&site, &format!("case-{number}"), spec, "Failed", "")?;
        let pause = found["nextAttemptTime"]
            .as_str()
            .unwrap()
            .parse::<Timestamp>()?
            .duration_since(START)
            .as_secs();
        assert_eq!((&found["error"], &found["failures"]), (&cause.into(), &1.into()));
        assert!(if status == 429 { pause == 121 } else { (5..=8).contains(&pause) }, "{found}");
    }
    assert!(!site.cloud.asked().contains(&"/stolen".into()));
    ensure_hidden(&site.kubectl(&["get", "hsmpull,events", "-o", "json"])?, &["hunter2"])?;

    // After a minute all are asked again, but for the two that were told to wait.
    site.cloud.set_fault(None);
    site.set_clock(minute(1));
    for number in (0..12).filter(|it| ![2, 10].contains(it)) {
        await_state(&site, &format!("case-{number}"), "Valid", "")?;
    }
    await_state(&site, "case-2", "Failed", "429")?;
    site.set_clock(minute(3));
    assert_eq!(
        await_state(&site, "case-2", "Valid", "")?["lastTokenRefreshTime"],
        minute(3).to_string()
    );
    Ok(())
}
