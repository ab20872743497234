//! The cost of turning a record into bytes and back, beside that of copying its value.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion};
use hsm_core::{Epoch, Record, Secret, Stamp, random_bytes};

/// Text that compresses about as well as PEM does.
fn text(bytes: usize) -> Vec<u8> {
    let random = std::iter::repeat_with(random_bytes::<32>).flatten();
    random.map(|byte| b'0' + byte % 64).take(bytes).collect()
}

fn main() -> anyhow::Result<()> {
    let mut criterion = Criterion::default().configure_from_args();
    let stamp = Stamp { epoch: Epoch { number: 1, owner: 1 }, counter: 1 };
    let mut benches = criterion.benchmark_group("codec");
    for bytes in [32, 6_000, 1_000_000] {
        let value = text(bytes);
        let record =
            Record::new_secret("app".parse()?, stamp, Secret::new([("k", value.clone())])?, 1, 0);
        let encoded = record.encode();
        assert_eq!(Record::decode(&encoded)?, record);
        let id = |name| BenchmarkId::new(name, bytes);
        benches.bench_function(id("encode"), |it| it.iter(|| black_box(&record).encode()));
        benches.bench_function(id("decode"), |it| it.iter(|| Record::decode(black_box(&encoded))));
        benches.bench_function(id("floor: copy"), |it| it.iter(|| black_box(&value).clone()));
    }
    benches.finish();
    criterion.final_summary();
    Ok(())
}
