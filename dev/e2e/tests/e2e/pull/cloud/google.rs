//! Google's STS, and its IAM Credentials API.

use anyhow::{Result, ensure};
use jiff::SignedDuration;
use serde_json::{Value, json};

use super::Request;

pub(in crate::pull) const PROVIDER: &str =
    "projects/123/locations/global/workloadIdentityPools/home/providers/lab";
pub(in crate::pull) const ACCOUNT: &str = "pull@shop.iam.gserviceaccount.com";
const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";

/// The token lasts an hour, and names the time of its making.
pub(super) fn exchange(request: &Request) -> Result<String> {
    let form = request
        .form_with_token("subject_token", &format!("https://iam.googleapis.com/{PROVIDER}"))?;
    let wanted = json!({
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "requested_token_type": "urn:ietf:params:oauth:token-type:access_token",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "scope": SCOPE,
        "audience": format!("//iam.googleapis.com/{PROVIDER}"),
    });
    ensure!(form == wanted, "{form}");
    Ok(json!({ "access_token": format!("federated-{}", request.now), "token_type": "Bearer", "expires_in": 3600 }).to_string())
}

pub(super) fn impersonate(request: &Request) -> Result<String> {
    ensure!(
        request.method == "POST"
            && request.uri.path()
                == format!("/v1/projects/-/serviceAccounts/{ACCOUNT}:generateAccessToken")
    );
    ensure!(
        request.header("authorization") == format!("Bearer federated-{}", request.now)
            && request.header("content-type") == "application/json"
    );
    ensure!(
        serde_json::from_str::<Value>(&request.body)?
            == json!({ "scope": [SCOPE], "lifetime": "3600s" })
    );
    Ok(json!({ "accessToken": "impersonated", "expireTime": (request.now + SignedDuration::from_mins(59)).to_string() }).to_string())
}
