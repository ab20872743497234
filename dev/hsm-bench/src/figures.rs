//! Medians, ratios and what the kernel says of a process.

use std::{fs, time::Instant};

use anyhow::{Context, Result};

pub(crate) fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get(sorted.len() / 2).copied().unwrap_or(f64::NAN)
}

pub(crate) fn milliseconds_since(began: Instant) -> f64 {
    began.elapsed().as_secs_f64() * 1000.0
}

/// Prints both sides' medians, and the median and the range of each round's ratio.
pub(crate) fn compare(
    what: &str,
    unit: &str,
    ours: &[f64],
    (peer, theirs): (&str, &[f64]),
    target: &str,
) {
    let ratios: Vec<_> = ours.iter().zip(theirs).map(|(ours, theirs)| ours / theirs).collect();
    let (least, most) =
        ratios.iter().fold((f64::INFINITY, 0.0), |(least, most), it| (it.min(least), it.max(most)));
    let (ours, theirs, ratio) = (median(ours), median(theirs), median(&ratios));
    println!(
        "{what}: {ours:.3} {unit}, {peer} {theirs:.3}; ratio {ratio:.2} ({least:.2} to {most:.2}); target: {target}"
    );
}

/// A line of `/proc/PID/status`, such as `VmRSS`, in MiB.
pub(crate) fn memory(pid: u32, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1));
    Ok(line.context("the kernel does not say")?.parse::<f64>()? / 1024.0)
}

/// The time that a process's living threads have run, in seconds.
pub(crate) fn cpu_seconds(pid: u32) -> Result<f64> {
    let mut nanoseconds = 0.0;
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        let figures = fs::read_to_string(thread?.path().join("schedstat"))?;
        nanoseconds += figures.split(' ').next().unwrap_or_default().parse::<f64>()?;
    }
    Ok(nanoseconds / 1e9)
}
