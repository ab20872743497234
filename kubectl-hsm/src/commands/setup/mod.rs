//! What follows `helm install`. It makes only what is missing, so it can be run again.

mod manifests;
mod pin;
mod waiting;

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use hsm_resources::{HSMCluster, HSMDevice, PoolDevice};
use k8s_openapi::api::core::v1::{Namespace, Node, ServiceAccount};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, PostParams},
};
use serde_json::Value;

use crate::{
    cli::{Consent, Globals},
    cluster::{self, ACCOUNT, Login, in_time},
    output::{emit, note, say, table},
    prompt,
};

#[derive(Args)]
pub(crate) struct Setup {
    /// Look for sticks with this USB id; repeat it for more [default: Pico, Nitrokey and SmartCard-HSM]
    #[arg(long, value_name = "VENDOR:PRODUCT", value_parser = usb_id)]
    usb: Vec<String>,
    /// Use no sticks, but a software token on each of these nodes, joined by commas
    #[arg(long, value_name = "NODES", value_delimiter = ',', conflicts_with = "usb", value_parser = dns_name)]
    soft_tokens: Vec<String>,
    /// Holds the devices' PIN; - is standard input [default: ask]
    #[arg(long, value_name = "FILE")]
    pin_file: Option<PathBuf>,
    /// Make a new PIN, for devices that have none yet
    #[arg(long, conflicts_with = "pin_file")]
    new_pin: bool,
    /// The namespace that may sync the secrets below its name [default: the context's]
    #[arg(long, value_name = "NAME", value_parser = dns_name)]
    apps_namespace: Option<String>,
    /// Change nothing, and print the manifests for Git. The PIN's Secret is not among them
    #[arg(long, conflicts_with_all = ["pin_file", "new_pin", "dry_run"])]
    print: bool,
    /// How long to wait for each step
    #[arg(long, value_name = "SECONDS", default_value = "300")]
    timeout: u32,
    #[command(flatten)]
    consent: Consent,
}

fn usb_id(text: &str) -> Result<String, &'static str> {
    let is_id = |id: &str| id.len() == 4 && id.chars().all(|c| c.is_ascii_hexdigit());
    let is_good =
        text.split_once(':').is_some_and(|(vendor, product)| is_id(vendor) && is_id(product));
    is_good.then(|| text.into()).ok_or("write it as lsusb does, such as 2e8a:10fd")
}

fn dns_name(text: &str) -> Result<String, &'static str> {
    hsm_core::is_dns_name(text)
        .then(|| text.into())
        .ok_or("use lower-case letters, digits, '-' and '.'")
}

pub(super) async fn run(globals: &Globals, args: Setup) -> Result<()> {
    ensure!(args.soft_tokens.len() <= 9, "give at most nine nodes; three are enough");
    let given = args.pin_file.as_deref().map(pin::read).transpose()?;
    let client = &cluster::connect(globals).await?;
    let namespace = &cluster::operator_namespace(client, globals).await?;
    let apps = args.apps_namespace.as_deref().unwrap_or(client.default_namespace());
    let device = match &args.soft_tokens[..] {
        [] => manifests::sticks(namespace, &args.usb),
        nodes => manifests::soft_tokens(namespace, nodes),
    };
    let (home, account) = account(client, namespace).await?;
    let mut objects = Vec::from(manifests::admin(&home, &account));
    objects.push(manifests::policy(apps));
    if args.print {
        return [&device].into_iter().chain(&objects).try_for_each(|object| {
            emit(format!("---\n{}", serde_saphyr::to_string(object)?).as_bytes())
        });
    }

    let mut devices = installed_devices(client, namespace).await?;
    if devices.is_empty() {
        check_nodes(client, &args.soft_tokens).await?;
        if !args.soft_tokens.is_empty() && pin::has_a_set(client, namespace).await? {
            note(
                "this installation has a set, and a token is found again only with the name and the node that it had",
            );
        }
        devices.push(serde_json::from_value(device.clone())?);
        objects.insert(0, device);
    } else if !(args.usb.is_empty() && args.soft_tokens.is_empty()) {
        note(&format!(
            "the HSMDevice stays as it is; to add devices, run `kubectl -n {namespace} edit hsmdevice`"
        ));
    }
    let has_sticks = devices.iter().any(|it| it.spec.usb_discovery().is_some());
    let mut places = Vec::<pin::Place>::new();
    for device in &devices {
        let place = pin::Place { client, namespace, secret: device.check()? };
        let is_new = places.iter().all(|it| it.secret.name != place.secret.name);
        if is_new && !place.is_filled(given.as_ref()).await? {
            places.push(place);
        }
    }
    let asks_for_pin = given.is_none() && !args.new_pin && !args.consent.yes && prompt::can_ask();
    ensure!(
        places.is_empty() || given.is_some() || args.new_pin || asks_for_pin || !has_sticks,
        "give the sticks' PIN with --pin-file, or --new-pin if they have none yet"
    );
    let fitting = |pin: Option<pin::Pin>| match &pin {
        Some(pin) if has_sticks => pin::check_for_sticks(pin).map(|()| Some(pin.clone())),
        _ => Ok(pin),
    };
    let given = if places.is_empty() { None } else { fitting(given)? };
    let namespaces = Api::<Namespace>::all(client.clone());
    if matches!(cluster::briefly(namespaces.get_metadata_opt(apps)).await, Ok(None)) {
        note(&format!("there is no namespace {apps} yet"));
    }
    let missing = missing(client, objects).await?;
    if !agreed(&missing, &places, args.consent)? {
        return Ok(());
    }

    let patience = Duration::from_secs(args.timeout.into());
    waiting::until("the operator", patience, async || {
        cluster::operator_pods(client, namespace).await
    })
    .await?;
    for object in &missing {
        create(client, object, false).await?;
        say!("Created {}.", title(object));
    }
    let found =
        waiting::until("the devices", patience, async || waiting::found(client, namespace).await)
            .await?;
    show(&found)?;
    let gets_a_pin = !places.is_empty();
    for place in places {
        let pin = if asks_for_pin { fitting(pin::ask()?)? } else { given.clone() };
        // Each stick that has another PIN loses one of its few tries.
        if has_sticks && !asks_for_pin {
            args.consent.given("Offer the PIN to these?")?;
        }
        let is_new = pin.is_none();
        place.fill(pin).await?;
        if is_new && has_sticks {
            say!(
                "Now initialise each stick with that PIN, which erases it: sc-hsm-tool --initialize"
            );
        }
    }
    if gets_a_pin && found.iter().any(|it| it.present) {
        note(
            "some agents are still logged in, so this PIN is NOT checked until they restart; be sure that it is right",
        );
    }
    let summary = waiting::until("the set", patience, async || {
        waiting::ready(globals, &found, gets_a_pin).await
    })
    .await?;
    say!("Ready: {summary}.");
    say_what_is_next(apps)
}

/// The account that the plugin will log in as. A new one goes into the operator's namespace, as
/// whoever may run pods beside an account can use it.
async fn account(client: &Client, operator: &str) -> Result<(String, String)> {
    let Login { service_account, namespace } = Login::load()?;
    let home = namespace.clone().unwrap_or(client.default_namespace().into());
    let accounts = Api::<ServiceAccount>::namespaced(client.clone(), &home);
    let stays = service_account.is_some()
        || namespace.is_some()
        || cluster::briefly(accounts.get_opt(ACCOUNT)).await.is_ok_and(|it| it.is_some());
    Ok((if stays { home } else { operator.into() }, service_account.unwrap_or(ACCOUNT.into())))
}

/// The operator's `HSMDevice`s. It fails if there are only others, whose tokens may have a PIN.
async fn installed_devices(client: &Client, namespace: &str) -> Result<Vec<HSMDevice>> {
    let clusters = Api::<HSMCluster>::all(client.clone());
    let is_installed = match cluster::briefly(clusters.list_metadata(&ListParams::default())).await
    {
        Err(error) if cluster::is_not_found(&error) => false,
        listed => !listed?.items.is_empty(),
    };
    ensure!(is_installed, "the operator is not installed; run `helm install` first");
    let all = cluster::list::<HSMDevice>(client, None, &ListParams::default()).await?;
    let (ours, others): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|it| it.namespace().as_deref() == Some(namespace));
    if let Some(other) = others.first().filter(|_| ours.is_empty()) {
        bail!(
            "the HSMDevice {}/{} is not in the operator's namespace; move it and its PIN's Secret to {namespace}, or delete it",
            other.namespace().unwrap_or_default(),
            other.name_any()
        );
    }
    Ok(ours)
}

async fn check_nodes(client: &Client, nodes: &[String]) -> Result<()> {
    for node in nodes {
        if in_time(Api::<Node>::all(client.clone()).get_metadata_opt(node)).await?.is_none() {
            bail!("there is no node {node}; `kubectl get nodes` lists them");
        }
    }
    Ok(())
}

fn api_for(client: &Client, object: &Value) -> Result<Api<DynamicObject>> {
    let object: DynamicObject = serde_json::from_value(object.clone())?;
    let kind =
        ApiResource::from_gvk(&GroupVersionKind::try_from(object.types.context("no kind")?)?);
    Ok(match object.metadata.namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), &namespace, &kind),
        None => Api::all_with(client.clone(), &kind),
    })
}

fn title(object: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let namespace = object["metadata"]["namespace"].as_str().map(|it| format!("{it}/"));
    format!(
        "{} {}{}",
        text(&object["kind"]),
        namespace.unwrap_or_default(),
        text(&object["metadata"]["name"])
    )
}

async fn create(client: &Client, object: &Value, dry_run: bool) -> Result<()> {
    let (objects, params) =
        (api_for(client, object)?, PostParams { dry_run, ..Default::default() });
    let created = in_time(objects.create(&params, &serde_json::from_value(object.clone())?)).await;
    created.map(drop).with_context(|| format!("the {} can't be created", title(object)))
}

/// The objects that are not there. It fails now if one of them would be refused.
async fn missing(client: &Client, objects: Vec<Value>) -> Result<Vec<Value>> {
    let mut missing = Vec::new();
    for object in objects {
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let Some(there) = in_time(api_for(client, &object)?.get_opt(name)).await? else {
            create(client, &object, true).await?;
            missing.push(object);
            continue;
        };
        let differs = |field: &str| there.data["spec"][field] != object["spec"][field];
        if object["kind"] == "HSMAccessPolicy" && (differs("paths") || differs("syncNamespaces")) {
            note(&format!(
                "the {} stays as it is; see that {}",
                title(&object),
                manifests::purpose(&object)
            ));
        }
    }
    Ok(missing)
}

fn agreed(objects: &[Value], pins: &[pin::Place], consent: Consent) -> Result<bool> {
    if objects.is_empty() && pins.is_empty() {
        say!("Nothing needs to be created.");
        return Ok(!consent.dry_run);
    }
    say!("This would create:");
    for object in objects {
        say!("  {}: {}", title(object), manifests::purpose(object));
    }
    for pin in pins {
        say!("  Secret {}/{}: the PIN, once the devices are found", pin.namespace, pin.secret.name);
    }
    consent.given("Go on?")
}

fn show(devices: &[PoolDevice]) -> Result<()> {
    let row = |it: &PoolDevice| {
        let product = it.device_info.get("product").map_or("token", String::as_str);
        [&it.name, &it.node_name, &it.port, product].map(String::from).into()
    };
    table(&["DEVICE", "NODE", "PORT", "WHAT"], devices.iter().map(row))?;
    if BTreeSet::from_iter(devices.iter().map(|it| &it.node_name)).len() < 3 {
        note(
            "it takes devices on three nodes to go on writing when any one fails; more can be added later",
        );
    }
    Ok(())
}

fn say_what_is_next(apps: &str) -> Result<()> {
    say!("");
    say!("To store a first secret, and have it delivered:");
    say!("  kubectl hsm create {apps}/database --from-literal password=change-me");
    say!(
        "  echo '{{\"apiVersion\": \"hsm.j5t.io/v1alpha1\", \"kind\": \"HSMSecret\", \"metadata\": {{\"name\": \"database\"}}, \"spec\": {{\"path\": \"{apps}/database\"}}}}' | kubectl -n {apps} apply -f -"
    );
    Ok(())
}
