//! The cost of the mirror's decisions, with no device or runtime involved.

use std::{collections::BTreeMap, hint::black_box, sync::Arc};

use criterion::{BatchSize, BenchmarkId, Criterion, Throughput};
use hsm_core::{
    DeviceId, Epoch, Group, HsmClient, Inventory, MemoryClient, Policy, Secret, SetId, Stamp,
};
use hsm_mirror::{Action, Call, Change, Mirror, Seed, Verdict, Vote, decide};
use hsm_store::Store;

/// One member of each set is behind.
fn deciding_a_read(criterion: &mut Criterion) {
    let stamp = |counter| Stamp { epoch: Epoch { number: 1, owner: 1 }, counter };
    let mut benches = criterion.benchmark_group("decide a read");
    for count in [3, 5, 7] {
        let members = (0..count).map(|number| DeviceId::from_bytes([number; 16])).collect();
        let group = Group { members, policy: Policy::Majority };
        let held: Vec<_> =
            (0..count).map(|number| stamp(if number == 0 { 1 } else { 2 })).collect();
        let vote = |id: DeviceId| Vote::Holds(held[usize::from(id.as_bytes()[0])]);
        assert_eq!(decide([&group], vote), Verdict::Settled(Some(stamp(2))));

        benches.bench_function(BenchmarkId::new("verdict", count), |bencher| {
            bencher.iter(|| decide([black_box(&group)], vote));
        });
        benches.bench_function(BenchmarkId::new("floor: newest stamp", count), |bencher| {
            bencher.iter(|| black_box(&held).iter().max());
        });
    }
    benches.finish();
}

/// What three devices list, of which the last has missed all secrets but one.
async fn inventories(missed: usize) -> anyhow::Result<[Inventory; 3]> {
    let devices = [(); 3].map(|()| Arc::new(MemoryClient::new()));
    for (present, numbers) in [(3, 0..1), (2, 1..missed + 1)] {
        let add = |builder: hsm_store::StoreBuilder, at: usize| {
            builder.device(at.to_string(), devices[at].clone())
        };
        let store = (0..present).fold(Store::builder(), add).start().await;
        for number in numbers {
            store.put(&format!("app-{number}").parse()?, Secret::new([("k", "v")])?).await?;
        }
    }
    Ok([
        devices[0].inventory(None).await?,
        devices[1].inventory(None).await?,
        devices[2].inventory(None).await?,
    ])
}

/// From nothing known to the first change of a device, by which time every path has been judged.
fn plan(mut inventories: [Inventory; 3]) -> Mirror {
    let mut mirror = Mirror::new(
        Seed::new(1, SetId::random(), vec![0; 32].into()),
        ["a", "b", "c"].map(String::from),
    );
    loop {
        match mirror.poll_action().expect("there is something to repair") {
            Action::Call(at, Call::Poll(_)) => {
                let mut unchanged = Inventory::new(inventories[at].cursor, inventories[at].state);
                unchanged.complete = false;
                mirror.polled(at, Ok(std::mem::replace(&mut inventories[at], unchanged)));
            }
            Action::Call(_, Call::Change(_, Change::Promise)) => return mirror,
            _ => {}
        }
    }
}

fn planning_a_repair(criterion: &mut Criterion) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let mut benches = criterion.benchmark_group("plan a repair");
    for paths in [100, 1_000, 10_000, 100_000] {
        let listed = runtime.block_on(inventories(paths))?;
        assert!(plan(listed.clone()).lag()[2] >= Some(paths));
        benches.sample_size(10).throughput(Throughput::Elements(paths as u64));
        benches.bench_function(BenchmarkId::new("mirror", paths), |bencher| {
            bencher.iter_batched(|| listed.clone(), plan, BatchSize::LargeInput);
        });
        benches.bench_function(BenchmarkId::new("floor: index the lists", paths), |bencher| {
            let index = |list: Inventory| {
                let mut index = BTreeMap::new();
                index.extend(list.entries.into_iter().map(|it| (it.key.clone(), it)));
                index
            };
            bencher.iter_batched(
                || listed.clone(),
                |listed| listed.map(index),
                BatchSize::LargeInput,
            );
        });
    }
    benches.finish();
    Ok(())
}

fn main() -> anyhow::Result<()> {
    let mut criterion = Criterion::default().configure_from_args();
    deciding_a_read(&mut criterion);
    planning_a_repair(&mut criterion)?;
    criterion.final_summary();
    Ok(())
}
