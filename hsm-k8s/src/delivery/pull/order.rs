//! What a binding asks for, and whether an administrator allows it. It does no I/O.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use hsm_core::{SecretPath, access::PathPattern, is_dns_name};
use hsm_registry::SIGNER_PATH;
use hsm_resources::rules::{Invalid, duration};

use crate::{
    AzureAuth, AzureEnvironment, HSMPullBinding, HSMPullBindingSpec, HSMRegistry, HSMRegistrySpec,
    ManagedIdentity, RegistryGrant, WorkloadIdentity,
};

const CLIENT_ID: &str = "azure.workload.identity/client-id";
const TENANT_ID: &str = "azure.workload.identity/tenant-id";

/// A binding's source, checked as far as it can be alone.
pub(crate) struct Wish<'a> {
    pub(super) server: &'a str,
    pub(super) repositories: Vec<SecretPath>,
    /// The ServiceAccount that logs in.
    pub(super) account: &'a str,
}

/// Who logs in to a cloud.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub(super) enum Identity {
    None,
    Named(String),
    Workload { client: String, tenant: String },
    Managed(ManagedIdentity),
}

fn check_server(server: &str) -> Result<(), Invalid> {
    let (host, port) = server.split_once(':').unwrap_or((server, "443"));
    Invalid::unless(
        is_dns_name(host) && port.parse::<u16>().is_ok(),
        "server must be a host in lower case, with any port, and no scheme or path",
    )
}

fn repository(name: &str) -> Result<SecretPath, Invalid> {
    let is_plain =
        name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "._-/".contains(c));
    name.parse().ok().filter(|_| is_plain).ok_or_else(|| {
        format!("{name:?} is no repository's name; give it in full, with no wildcard or tag").into()
    })
}

/// The path whose changes matter to a binding.
pub(crate) fn path_of(binding: &HSMPullBinding) -> Option<&str> {
    let signer = binding.spec.self_hosted.as_ref().map(|_| SIGNER_PATH);
    binding.spec.stored.as_ref().map(|it| it.path.as_str()).or(signer)
}

pub(crate) fn check_binding(spec: &HSMPullBindingSpec) -> Result<Wish<'_>, Invalid> {
    let servers = [
        spec.acr.as_ref().map(|it| &it.server),
        spec.ecr.as_ref().map(|it| &it.server),
        spec.artifact_registry.as_ref().map(|it| &it.server),
        spec.stored.as_ref().map(|it| &it.server),
        spec.self_hosted.as_ref().map(|it| &it.server),
    ];
    let [server] = Vec::from_iter(servers.into_iter().flatten())[..] else {
        return Err("give exactly one of acr, ecr, artifactRegistry, stored and selfHosted".into());
    };
    check_server(server)?;
    Invalid::unless(
        spec.acr.is_some() == spec.auth.is_some(),
        "acr needs auth, and nothing else takes it",
    )?;
    let mut wish = Wish { server, repositories: Vec::new(), account: &spec.service_account_name };
    for item in spec.acr.iter().flat_map(|it| it.scope.split_whitespace()) {
        let name = item.strip_prefix("repository:").and_then(|rest| rest.strip_suffix(":pull"));
        wish.repositories
            .push(repository(name.ok_or("each part of scope must read repository:NAME:pull")?)?);
    }
    Invalid::unless(
        spec.acr.is_none() || !wish.repositories.is_empty(),
        "scope must name a repository",
    )?;
    for name in spec.self_hosted.iter().flat_map(|it| &it.repositories) {
        wish.repositories.push(repository(name)?);
    }
    if let Some(stored) = &spec.stored {
        stored
            .path
            .parse::<SecretPath>()
            .map_err(|invalid| format!("path is no path: {invalid}"))?;
    }
    match &spec.auth {
        None => {}
        Some(AzureAuth { managed_identity: Some(it), workload_identity: None, .. }) => {
            Invalid::unless(
                it.client_id.is_empty() != it.resource_id.is_empty(),
                "managedIdentity needs exactly one of clientID and resourceID",
            )?;
        }
        Some(AzureAuth { managed_identity: None, workload_identity: Some(it), .. }) => {
            Invalid::unless(
                it.client_id.is_empty() == it.tenant_id.is_empty(),
                "workloadIdentity needs both clientID and tenantID, or neither",
            )?;
            wish.account = Some(it.service_account_ref.as_str())
                .filter(|it| !it.is_empty())
                .unwrap_or(wish.account);
        }
        Some(_) => {
            return Err("auth needs exactly one of managedIdentity and workloadIdentity".into());
        }
    }
    Invalid::unless(
        is_dns_name(&spec.service_account_name) && is_dns_name(wish.account),
        "serviceAccountName and serviceAccountRef must be valid names",
    )?;
    Ok(wish)
}

pub(crate) fn check_registry(spec: &HSMRegistrySpec) -> Result<(), Invalid> {
    check_server(&spec.server)?;
    let kinds = [
        spec.azure.is_some(),
        spec.aws.is_some(),
        spec.google.is_some(),
        spec.self_hosted.is_some(),
    ];
    Invalid::unless(
        kinds.into_iter().filter(|it| *it).count() == 1,
        "give exactly one of azure, aws, google and selfHosted",
    )?;
    let is_lost = spec.azure.as_ref().is_some_and(|it| {
        it.environment == AzureEnvironment::AirgappedCloud && it.cloud_config.is_none()
    });
    Invalid::unless(!is_lost, "AirgappedCloud needs cloudConfig")?;
    lifetime(spec).map(drop)
}

pub(super) fn lifetime(spec: &HSMRegistrySpec) -> Result<Duration, Invalid> {
    let lifetime = duration(
        "lifetime",
        spec.self_hosted.as_ref().and_then(|it| it.lifetime.as_deref()).unwrap_or("1h"),
    )?;
    Invalid::unless(
        (10..=86_400).contains(&lifetime.as_secs()),
        "lifetime must be from 10s to 24h",
    )?;
    Ok(lifetime)
}

/// `annotations` are those of the ServiceAccount that logs in.
pub(super) fn identity(
    spec: &HSMPullBindingSpec,
    account: &str,
    annotations: &BTreeMap<String, String>,
) -> Result<Identity, Invalid> {
    let named = spec
        .ecr
        .as_ref()
        .map(|it| &it.role_arn)
        .or(spec.artifact_registry.as_ref().and_then(|it| it.impersonate.as_ref()));
    let annotated = |name| {
        annotations
            .get(name)
            .cloned()
            .ok_or_else(|| format!("the ServiceAccount {account} lacks the annotation {name}"))
    };
    Ok(match spec.auth.clone().unwrap_or_default() {
        AzureAuth { managed_identity: Some(managed), .. } => Identity::Managed(managed),
        AzureAuth {
            workload_identity: Some(WorkloadIdentity { client_id, tenant_id, .. }),
            ..
        } => match client_id.is_empty() {
            true => {
                Identity::Workload { client: annotated(CLIENT_ID)?, tenant: annotated(TENANT_ID)? }
            }
            false => Identity::Workload { client: client_id, tenant: tenant_id },
        },
        _ => named.cloned().map_or(Identity::None, Identity::Named),
    })
}

fn covers(
    grant: &RegistryGrant,
    spec: &HSMPullBindingSpec,
    wish: &Wish,
    identity: &Identity,
) -> bool {
    let has = |list: &[String], id: &str| {
        !id.is_empty() && list.iter().any(|it| it.eq_ignore_ascii_case(id))
    };
    let may_log_in = match identity {
        Identity::None => true,
        Identity::Named(name) => grant.identities.contains(name),
        Identity::Workload { client, .. } => has(&grant.identities, client),
        Identity::Managed(it) => {
            has(&grant.managed_identities, &it.client_id)
                || has(&grant.managed_identities, &it.resource_id)
        }
    };
    let patterns: Vec<PathPattern> =
        grant.repositories.iter().filter_map(|it| it.parse().ok()).collect();
    may_log_in
        && wish.repositories.iter().all(|name| patterns.iter().any(|it| it.matches(name)))
        && (grant.push || !spec.self_hosted.as_ref().is_some_and(|it| it.push))
}

/// The first HSMRegistry that allows all of it. `is_granted` says whether a grant is for the namespace.
pub(super) fn registry(
    mut registries: Vec<Arc<HSMRegistry>>,
    spec: &HSMPullBindingSpec,
    (wish, identity): (&Wish, &Identity),
    is_granted: impl Fn(&RegistryGrant) -> bool,
) -> Result<HSMRegistrySpec, Invalid> {
    registries.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
    let kind = [
        spec.acr.is_some(),
        spec.ecr.is_some(),
        spec.artifact_registry.is_some(),
        spec.self_hosted.is_some(),
    ];
    let allows = |it: &&HSMRegistrySpec| {
        it.server == wish.server
            && [it.azure.is_some(), it.aws.is_some(), it.google.is_some(), it.self_hosted.is_some()]
                == kind
            && it
                .grants
                .iter()
                .any(|grant| is_granted(grant) && covers(grant, spec, wish, identity))
    };
    let found = registries.iter().map(|it| &it.spec).find(allows).ok_or_else(|| {
        format!("no HSMRegistry for {} grants this namespace that identity and those repositories; ask an administrator", wish.server)
    })?;
    check_registry(found)
        .map_err(|cause| format!("the HSMRegistry for {} is refused: {cause}", wish.server))?;
    if let Some((asked, azure)) = spec.acr.as_ref().zip(found.azure.as_ref()) {
        let is_same = asked.environment.is_none_or(|it| it == azure.environment)
            && (asked.cloud_config.is_none() || asked.cloud_config == azure.cloud_config);
        Invalid::unless(
            is_same,
            "environment and cloudConfig must be those of the HSMRegistry; drop them here",
        )?;
        let is_off =
            matches!(identity, Identity::Managed(_)) && azure.managed_identity_url.is_none();
        Invalid::unless(
            !is_off,
            "managed identities are off until an administrator sets managedIdentityUrl in the HSMRegistry",
        )?;
    }
    // Who else is granted what is no input of this binding.
    let mut settings = found.clone();
    settings.grants.clear();
    Ok(settings)
}
