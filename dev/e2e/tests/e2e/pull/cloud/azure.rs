//! Entra, the metadata service, and a registry.

use anyhow::{Result, bail, ensure};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::json;

use super::{Request, fields};

pub(in crate::pull) const ACR: &str = "shop.azurecr.test";
pub(in crate::pull) const CLIENT: &str = "11111111-1111-1111-1111-111111111111";
pub(in crate::pull) const TENANT: &str = "22222222-2222-2222-2222-222222222222";
pub(in crate::pull) const MANAGED: &str = "/subscriptions/s/resourceGroups/g/providers/Microsoft.ManagedIdentity/userAssignedIdentities/node";
const RESOURCE: &str = "https://management.azure.test";

/// At `/entra/SUFFIX`, with the suffix that the cloud's audience has after a dash.
pub(super) fn log_in(request: &Request) -> Result<String> {
    let ["", "entra", cloud, TENANT, "oauth2", "v2.0", "token"] =
        Vec::from_iter(request.uri.path().split('/'))[..]
    else {
        bail!("no such route")
    };
    let form = request.form_with_token(
        "client_assertion",
        &format!("api://AzureADTokenExchange{}", &cloud[1..]),
    )?;
    let wanted = json!({
        "grant_type": "client_credentials",
        "client_id": CLIENT,
        "scope": format!("{RESOURCE}/.default"),
        "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
    });
    ensure!(form == wanted, "{form}");
    Ok(json!({ "token_type": "Bearer", "expires_in": 3599, "access_token": "from-entra" })
        .to_string())
}

pub(super) fn managed_identity(request: &Request) -> Result<String> {
    ensure!(
        request.method == "GET"
            && request.uri.path() == "/metadata/identity/oauth2/token"
            && request.header("metadata") == "true"
    );
    let query = fields(request.uri.query().unwrap_or_default());
    let wanted = [("client_id", CLIENT), ("msi_res_id", MANAGED)]
        .map(|(name, id)| json!({ "api-version": "2018-02-01", "resource": RESOURCE, name: id }));
    ensure!(wanted.contains(&query), "{query}");
    Ok(json!({ "access_token": "from-metadata", "expires_in": "86399", "token_type": "Bearer" })
        .to_string())
}

pub(super) fn registry(request: &Request) -> Result<String> {
    let form = request.form()?;
    if request.uri.path() == "/oauth2/exchange" {
        let wanted = [
            json!({ "grant_type": "access_token", "service": ACR, "access_token": "from-entra", "tenant": TENANT }),
            json!({ "grant_type": "access_token", "service": ACR, "access_token": "from-metadata" }),
        ];
        ensure!(wanted.contains(&form), "{form}");
        return Ok(json!({ "refresh_token": "all-rights" }).to_string());
    }
    let wanted = json!({ "grant_type": "refresh_token", "service": ACR, "scope": "repository:shop/web:pull", "refresh_token": "all-rights" });
    ensure!(request.uri.path() == "/oauth2/token" && form == wanted, "{form}");
    let access = json!([{ "type": "repository", "name": "shop/web", "actions": ["pull"] }]);
    let claims = json!({ "exp": request.now.as_second() + 4500, "access": access });
    Ok(json!({ "access_token": format!("narrow.{}.signature", URL_SAFE_NO_PAD.encode(claims.to_string())) }).to_string())
}
