//! The cost of the mirror's decisions, with no device or runtime involved.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion};
use hsm_core::{DeviceId, Epoch, Group, Policy, Stamp};
use hsm_mirror::{Verdict, Vote, decide};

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

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    deciding_a_read(&mut criterion);
    criterion.final_summary();
}
