//! Delivery beside the API server's own times; memory; an idle minute; and ten times as much.

use std::{
    fs,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};
use hsm_k8s::{HSMSecret, HSMSecretSpec};
use hsm_testkit::Signal;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, create, follow, is_synced, side_by_side, until},
    figures::{compare, cpu_seconds, median, memory, milliseconds_since},
    product::{Devices, Product, content, name},
    wrk::Target,
};

const COUNT: usize = 1000;

pub(crate) async fn measure(rounds: u8) -> Result<()> {
    let cluster = Cluster::start().await?;
    let mut product = Product::start(Devices::SoftHsm, Some(&cluster.plane), COUNT)?;
    sync_all(&cluster, &mut product, "first", COUNT).await?;
    one_change(&cluster, &product, rounds).await?;
    let (operator, agent) = (product.dev.process.id(), product.dev.manifest.devices[0].pid);
    let program = memory(operator, "RssFile")?;
    let (operator, agent) = (memory(operator, "VmRSS")?, memory(agent, "VmRSS")?);
    println!(
        "memory with 1,000 synced: operator {operator:.1} MiB ({program:.1} of it code), agent {agent:.1} MiB; target: 48 and 32"
    );
    idle(&cluster, &product).await?;

    let (mut ours, mut direct) = (Vec::new(), Vec::new());
    for round in 0..rounds.min(3) {
        direct.push(by_hand(&cluster, &mut product, &format!("direct-{round}")).await?);
        ours.push(sync_all(&cluster, &mut product, &format!("ours-{round}"), COUNT).await?);
    }
    compare("1,000 new resources synced", "ms", &ours, ("directly", &direct), "1.5 at most");
    unrelated_secrets(&cluster, &mut product).await
}

/// The operator is paused while they are made, so that only its own work is timed.
async fn sync_all(
    cluster: &Cluster,
    product: &mut Product,
    namespace: &str,
    count: usize,
) -> Result<f64> {
    let api = cluster.namespace(namespace).await?;
    product.dev.process.signal(Signal::STOP)?;
    create(&api, 0..count, &HSMSecretSpec::default()).await?;
    let (mut changes, began) = (follow(&api).await?, Instant::now());
    product.dev.process.signal(Signal::CONT)?;
    until(&mut changes, count, is_synced).await?;
    Ok(milliseconds_since(began))
}

/// Writes what the operator has written for the first resource, for resources that name another.
async fn by_hand(cluster: &Cluster, product: &mut Product, namespace: &str) -> Result<f64> {
    let (api, client) = (cluster.namespace::<HSMSecret>(namespace).await?, &cluster.client);
    let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
    let status = json!({ "status": Api::<HSMSecret>::namespaced(client.clone(), "first").get("app-0").await?.status });
    let mut model = Api::<Secret>::namespaced(client.clone(), "first").get("app-0").await?;
    model.labels_mut().insert("managed-by".into(), "hand".into());
    let resources = create(
        &api,
        0..COUNT,
        &serde_json::from_value(json!({ "parentRef": { "name": "nobody" } }))?,
    )
    .await?;
    product.dev.process.signal(Signal::STOP)?;
    let (mut changes, began) = (follow(&api).await?, Instant::now());
    let make = async |resource: &HSMSecret| {
        let metadata = kube::api::ObjectMeta {
            name: resource.metadata.name.clone(),
            owner_references: Some(Vec::from_iter(resource.controller_owner_ref(&()))),
            labels: model.metadata.labels.clone(),
            annotations: model.metadata.annotations.clone(),
            ..Default::default()
        };
        secrets.create(&Default::default(), &Secret { metadata, ..model.clone() }).await?;
        api.patch_status(&resource.name_any(), &Default::default(), &Patch::Merge(&status)).await
    };
    tokio::try_join!(
        side_by_side(resources.iter().map(make)),
        until(&mut changes, COUNT, is_synced)
    )?;
    let time = milliseconds_since(began);
    product.dev.process.signal(Signal::CONT)?;
    Ok(time)
}

/// Both sides end when a watch shows the Secret.
async fn one_change(cluster: &Cluster, product: &Product, rounds: u8) -> Result<()> {
    let secrets = Api::<Secret>::namespaced(cluster.client.clone(), "first");
    let (mut changes, mut ours, mut bare) = (follow(&secrets).await?, Vec::new(), Vec::new());
    let holds = |token: &str| {
        let token = token.to_owned();
        move |secret: &Secret| {
            secret
                .data
                .as_ref()
                .and_then(|it| it.get("token"))
                .is_some_and(|it| it.0 == token.as_bytes())
        }
    };
    let patch = async |token: &str, params: &PatchParams| {
        let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "bare" }, "stringData": content(token) });
        let patch = if params.force { Patch::Apply(secret) } else { Patch::Merge(secret) };
        secrets.patch("bare", params, &patch).await
    };
    patch("first", &PatchParams::apply("bench").force()).await?;
    for round in 0..rounds {
        let (mut us, mut them) = (Vec::new(), Vec::new());
        for number in 0..30 {
            let token = format!("{round}-{number}");
            product.dev.api.put(&name(number), content(&token))?;
            let began = Instant::now();
            until(&mut changes, 1, holds(&token)).await?;
            us.push(milliseconds_since(began));
            // The third copy and the status are still being written.
            tokio::time::sleep(Duration::from_millis(30)).await;
            let (token, began) = (format!("bare-{token}"), Instant::now());
            patch(&token, &PatchParams::default()).await?;
            until(&mut changes, 1, holds(&token)).await?;
            them.push(milliseconds_since(began));
        }
        ours.push(median(&us));
        bare.push(median(&them));
    }
    compare(
        "from an acknowledgement to the Secret",
        "ms",
        &ours,
        ("a bare patch", &bare),
        "2 at most",
    );
    Ok(())
}

/// The API server counts each write that it is asked for.
fn writes(cluster: &Cluster) -> Result<f64> {
    let metrics = cluster.plane.kubectl(&["get", "--raw", "/metrics"])?;
    let is_ours = |line: &&str| {
        line.starts_with("apiserver_request_total{")
            && ["hsm.j5t.io", "\"secrets\"", "\"events\""].iter().any(|it| line.contains(it))
            && ["POST", "PUT", "PATCH", "APPLY", "DELETE"]
                .iter()
                .any(|it| line.contains(&format!("verb=\"{it}\"")))
    };
    Ok(metrics
        .lines()
        .filter(is_ours)
        .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
        .sum())
}

fn last_token_write(product: &Product) -> Result<SystemTime> {
    let mut times = Vec::new();
    for device in &product.dev.manifest.devices {
        for token in fs::read_dir(product.directory.path().join(&device.name).join("tokens"))? {
            for file in fs::read_dir(token?.path())? {
                times.push(file?.metadata()?.modified()?);
            }
        }
    }
    times.into_iter().max().context("no token has a file")
}

async fn idle(cluster: &Cluster, product: &Product) -> Result<()> {
    let pids: Vec<_> = product
        .dev
        .manifest
        .devices
        .iter()
        .map(|it| it.pid)
        .chain([product.dev.process.id()])
        .collect();
    let cpu = || pids.iter().map(|pid| cpu_seconds(*pid)).sum::<Result<f64>>();
    let before = (writes(cluster)?, last_token_write(product)?, cpu()?);
    ensure!(before.0 >= COUNT as f64, "the API server's count of writes is not understood");
    tokio::time::sleep(Duration::from_secs(60)).await;
    let (share, asked) = ((cpu()? - before.2) / 60.0 * 100.0, writes(cluster)? - before.0);
    let tokens = if last_token_write(product)? == before.1 { "no" } else { "some" };
    println!(
        "an idle minute: {tokens} token writes, {asked} Kubernetes writes, {share:.2}% of a core for all four; target: none, and 0.5%"
    );
    Ok(())
}

/// Starts the operator anew, and gives the time until it has delivered a change, and its peak memory.
async fn restart(cluster: &Cluster, product: &mut Product) -> Result<(f64, f64)> {
    let mut changes = follow(&Api::<Secret>::namespaced(cluster.client.clone(), "first")).await?;
    let (began, token) = (Instant::now(), fastrand::u64(..).to_string());
    product.restart_operator()?;
    product.dev.api.put(&name(0), content(&token))?;
    until(&mut changes, 1, |it| {
        it.data.iter().flatten().any(|(_, value)| value.0 == token.as_bytes())
    })
    .await?;
    // It has looked at all of them once it has gone quiet.
    let (pid, mut used) = (product.dev.process.id(), 0.0);
    while cpu_seconds(pid)? - used > 0.005 {
        used = cpu_seconds(pid)?;
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok((milliseconds_since(began), memory(pid, "VmHWM")?))
}

async fn unrelated_secrets(cluster: &Cluster, product: &mut Product) -> Result<()> {
    let (_, before) = restart(cluster, product).await?;
    let (secrets, filler) =
        (cluster.namespace::<Secret>("unrelated").await?, Value::from("x".repeat(100 << 10)));
    let make = async |number| {
        let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": name(number) }, "stringData": { "v": filler } });
        secrets
            .patch(&name(number), &PatchParams::apply("bench"), &Patch::Apply(secret))
            .await
            .map(drop)
    };
    side_by_side((0..5000).map(make)).await?;
    let running = memory(product.dev.process.id(), "VmHWM")?;
    let (_, restarted) = restart(cluster, product).await?;
    println!(
        "5,000 unrelated Secrets of 100 KiB add {:.1} MiB to the peak, and {:.1} at a start; target: under 10",
        running - before,
        restarted - before
    );
    Ok(())
}

pub(crate) async fn measure_scale(rounds: u8) -> Result<()> {
    let mut figures = Vec::new();
    for count in [COUNT, 10 * COUNT] {
        let cluster = Cluster::start().await?;
        let mut product = Product::start(Devices::InMemory, Some(&cluster.plane), count)?;
        sync_all(&cluster, &mut product, "first", count).await?;
        let (mut starts, mut peaks, mut reads) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..rounds.min(3) {
            let (time, peak) = restart(&cluster, &mut product).await?;
            starts.push(time);
            peaks.push(peak);
            reads.push(
                Target::ours(&product, &product.dev.manifest.token, count).read(1, 2)?.median,
            );
        }
        figures.push([reads, starts, peaks]);
    }
    let rows = [
        ("a read among 10,000", "ms", "1"),
        ("a start with 10,000", "ms", "12 at most"),
        ("peak memory with 10,000", "MiB", "12 at most"),
    ];
    for (at, (what, unit, target)) in rows.into_iter().enumerate() {
        compare(what, unit, &figures[1][at], ("with 1,000", &figures[0][at]), target);
    }
    Ok(())
}
