//! STS, and ECR's API with a check of Signature V4 that shares no code with the product's.

use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use ring::{digest, hmac};
use serde_json::json;

use super::Request;

pub(in crate::pull) const REGION: &str = "eu-west-1";
pub(in crate::pull) const ROLE: &str = "arn:aws:iam::111122223333:role/pull";

pub(super) fn assume_role(request: &Request) -> Result<String> {
    let mut form = request.form_with_token("WebIdentityToken", "sts.amazonaws.com")?;
    let session = form["RoleSessionName"].take();
    let is_fit = |it: &str| {
        (2..=64).contains(&it.len())
            && it.chars().all(|c| c.is_ascii_alphanumeric() || "_+=,.@-".contains(c))
    };
    let wanted = json!({ "Action": "AssumeRoleWithWebIdentity", "Version": "2011-06-15", "RoleArn": ROLE, "RoleSessionName": null, "DurationSeconds": "900" });
    ensure!(form == wanted && session.as_str().is_some_and(is_fit), "{form} {session}");
    Ok(r#"<AssumeRoleWithWebIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/">
  <AssumeRoleWithWebIdentityResult><Credentials>
    <SessionToken>session/+=</SessionToken><SecretAccessKey>secret/key</SecretAccessKey>
    <Expiration>2027-01-15T08:15:00Z</Expiration><AccessKeyId>ASIATEST</AccessKeyId>
  </Credentials></AssumeRoleWithWebIdentityResult>
</AssumeRoleWithWebIdentityResponse>"#
        .into())
}

fn check_signature(request: &Request) -> Result<()> {
    let (given, time) =
        (request.header("authorization"), request.now.strftime("%Y%m%dT%H%M%SZ").to_string());
    let signed = given
        .split("SignedHeaders=")
        .nth(1)
        .and_then(|it| it.split(',').next())
        .context("no signed headers")?;
    ensure!(
        request.header("x-amz-date") == time
            && signed.contains("host;x-amz-date")
            && signed.split(';').is_sorted()
    );
    let hash = |text: &str| hex::encode(digest::digest(&digest::SHA256, text.as_bytes()));
    let headers = String::from_iter(
        signed.split(';').map(|name| format!("{name}:{}\n", request.header(name))),
    );
    let scope = format!("{}/{REGION}/ecr/aws4_request", &time[..8]);
    let canonical = format!("POST\n/\n\n{headers}\n{signed}\n{}", hash(&request.body));
    let text = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", hash(&canonical));
    let sign = |key: Vec<u8>, part: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec()
    };
    let signature =
        hex::encode(scope.split('/').chain([&*text]).fold(b"AWS4secret/key".to_vec(), sign));
    ensure!(
        given
            == format!(
                "AWS4-HMAC-SHA256 Credential=ASIATEST/{scope}, SignedHeaders={signed}, Signature={signature}"
            )
    );
    Ok(())
}

pub(super) fn authorize(request: &Request) -> Result<String> {
    ensure!(request.method == "POST" && request.body == "{}");
    ensure!(
        request.header("content-type") == "application/x-amz-json-1.1"
            && request.header("x-amz-security-token") == "session/+="
    );
    ensure!(
        request.header("x-amz-target")
            == "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken"
    );
    check_signature(request)?;
    let (token, end) =
        (STANDARD.encode("AWS:from:ecr"), request.now.as_second() as f64 + 43_200.123);
    Ok(json!({ "authorizationData": [{ "authorizationToken": token, "expiresAt": end, "proxyEndpoint": "https://elsewhere.test" }] }).to_string())
}
