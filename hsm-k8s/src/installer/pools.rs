//! Which devices an `HSMDevice` has, and what each is called. It does no I/O.
//!
//! A pool's status is the memory: a stick keeps its name, and so its agent, wherever it is moved.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use hsm_resources::rules::{Invalid, duration};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use super::{needs::together, nodes::NodeReport, pods};
use crate::{
    HSMDevice, HSMPool, HSMPoolStatus, PoolDevice, ReportingPod, TokenKind,
    names::slug,
    runtime::{events::Notice, status::Verdict},
};

const NAME_BYTES: usize = 40;

/// What no two HSMDevices may share.
#[derive(Default)]
pub(super) struct Taken {
    /// The names of devices and of their Deployments, with the HSMDevice that has each.
    names: BTreeMap<String, String>,
    /// By node and device path.
    sticks: BTreeSet<(String, String)>,
}

pub(super) struct PoolPlan {
    pub(super) status: HSMPoolStatus,
    /// Why the HSMDevice can't be followed. What runs for it is then left as it is.
    pub(super) refusal: Option<String>,
    pub(super) notices: Vec<Notice>,
}

fn is_stick(entry: &PoolDevice) -> bool {
    !entry.port.is_empty()
}

/// The Go operator's entries have no name.
fn entries(pool: &HSMPool) -> impl Iterator<Item = &PoolDevice> {
    pool.status.iter().flat_map(|it| &it.aggregated_devices).filter(|it| !it.name.is_empty())
}

impl Taken {
    pub(super) fn reserve(&mut self, device: &HSMDevice, pool: &HSMPool) {
        entries(pool).for_each(|entry| self.take(device, &entry.name));
    }

    fn keys(device: &HSMDevice, name: &str) -> [String; 2] {
        [name.to_lowercase(), pods::agent_name(device, name)]
    }

    fn take(&mut self, device: &HSMDevice, name: &str) {
        for key in Self::keys(device, name) {
            self.names.entry(key).or_insert_with(|| device.name_any());
        }
    }

    fn holder(&self, device: &HSMDevice, name: &str) -> Option<&String> {
        Self::keys(device, name).iter().find_map(|key| self.names.get(key))
    }

    fn name_for(&mut self, device: &HSMDevice, stick: &PoolDevice) -> String {
        let stems = [&stick.serial_number, &stick.port].map(|text| slug(text, NAME_BYTES));
        let stem = stems.into_iter().find(|it| !it.is_empty()).unwrap_or("stick".into());
        let mut name = stem.clone();
        for number in 2.. {
            if self.holder(device, &name).is_none() {
                break;
            }
            name = format!("{stem}-{number}");
        }
        self.take(device, &name);
        name
    }
}

/// HSMDevices must come oldest first: a stick that two match goes to the first.
pub(super) fn plan(
    device: &HSMDevice,
    pool: &HSMPool,
    reports: &[NodeReport],
    taken: &mut Taken,
    lack: impl Fn(&PoolDevice) -> Option<Verdict>,
    now: Timestamp,
) -> PoolPlan {
    let before = pool.status.clone().unwrap_or_default();
    let (mut status, mut notices) = (before.clone(), Vec::new());
    let refusal = match check(device, pool, taken) {
        Ok(grace) => {
            status.aggregated_devices = tokens(device, pool, taken);
            status.aggregated_devices.extend(sticks(
                device,
                pool,
                reports,
                taken,
                (now, grace),
                &mut notices,
            ));
            status.aggregated_devices.sort_by(|a, b| a.name.cmp(&b.name));
            None
        }
        Err(refusal) => {
            status.aggregated_devices = entries(pool).cloned().collect();
            taken
                .sticks
                .extend(entries(pool).map(|it| (it.node_name.clone(), it.device_path.clone())));
            Some(refusal.to_string())
        }
    };
    status.reporting_pods = reports.iter().map(|it| reporting_pod(it, &before, now)).collect();
    let count = |count: usize| count.try_into().unwrap_or(i32::MAX);
    status.total_devices = count(status.aggregated_devices.len());
    status.available_devices =
        count(status.aggregated_devices.iter().filter(|it| it.available).count());
    status.expected_pods = count(reports.len());
    if !notices.is_empty() || status.last_aggregation_time.is_none() {
        status.last_aggregation_time = Some(Time(now));
    }
    let verdict = phase(
        device,
        &status,
        refusal.as_deref(),
        together(status.aggregated_devices.iter().filter_map(lack)),
    );
    status.phase = verdict.reason.into();
    verdict.record(&mut status.conditions, "DeviceAggregation", pool, now);
    PoolPlan { status, refusal, notices }
}

/// The grace period.
fn check(device: &HSMDevice, pool: &HSMPool, taken: &Taken) -> Result<Duration, Invalid> {
    device.check()?;
    for token in &device.spec.tokens {
        let is_a_stick =
            entries(pool).any(|it| is_stick(it) && it.name.eq_ignore_ascii_case(&token.name));
        if let Some(holder) =
            taken.holder(device, &token.name).filter(|it| is_a_stick || **it != device.name_any())
        {
            return Err(format!(
                "a device of the HSMDevice {holder} is named {} already; rename the token",
                token.name
            )
            .into());
        }
    }
    duration("gracePeriod", &pool.spec.grace_period)
}

fn tokens(device: &HSMDevice, pool: &HSMPool, taken: &mut Taken) -> Vec<PoolDevice> {
    let entry = |token: &crate::Token| {
        taken.take(device, &token.name);
        let is_tpm = token.kind == TokenKind::TPM;
        let mut entry = entries(pool).find(|it| it.name == token.name).cloned().unwrap_or_default();
        entry.name = token.name.clone();
        entry.node_name = token.node_name.clone();
        entry.device_path = if is_tpm { pods::TPM_PATH.into() } else { String::new() };
        entry.resource_name = if is_tpm { pods::tpm_resource(device) } else { String::new() };
        entry.available = true;
        entry
    };
    device.spec.tokens.iter().map(entry).collect()
}

fn sticks(
    device: &HSMDevice,
    pool: &HSMPool,
    reports: &[NodeReport],
    taken: &mut Taken,
    (now, grace): (Timestamp, Duration),
    notices: &mut Vec<Notice>,
) -> Vec<PoolDevice> {
    let mut known: Vec<_> = entries(pool).filter(|it| is_stick(it)).cloned().collect();
    let mut seen = Vec::new();
    for report in reports {
        let found = report.sticks.iter().flatten().flatten().filter(|it| is_stick(it));
        seen.extend(found.cloned().map(|mut stick| {
            stick.node_name = report.node.clone();
            stick
        }));
    }
    seen.retain(|it| taken.sticks.insert((it.node_name.clone(), it.device_path.clone())));
    let is_out_of_sight = |stick: &PoolDevice| {
        let mut its = reports.iter().filter(|it| it.node == stick.node_name).peekable();
        match its.peek() {
            Some(_) => its.all(|it| !matches!(it.sticks, Some(Ok(_)))),
            // Its discovery pod may be between two versions. It counts while its agent answers.
            None => stick.present && device.spec.usb_discovery().is_some(),
        }
    };

    // Serial numbers repeat, so those that are where they were are paired first.
    let stayed = |old: &PoolDevice, new: &PoolDevice| {
        (&old.node_name, &old.port) == (&new.node_name, &new.port)
    };
    let left = |old: &PoolDevice, _: &PoolDevice| !is_out_of_sight(old);
    let may_have_left = |old: &PoolDevice, _: &PoolDevice| !old.present;
    let mut next = Vec::new();
    for rule in [&stayed as &dyn Fn(&PoolDevice, &PoolDevice) -> bool, &left, &may_have_left] {
        seen.retain(|new| {
            let at = known
                .iter()
                .position(|old| old.serial_number == new.serial_number && rule(old, new));
            next.extend(at.map(|at| found_again(known.remove(at), new, now, notices)));
            at.is_none()
        });
    }
    for stick in seen {
        let mut blank = PoolDevice::default();
        blank.name = taken.name_for(device, &stick);
        next.push(found_again(blank, &stick, now, notices));
    }
    for mut stick in known {
        if is_out_of_sight(&stick) {
            taken.sticks.insert((stick.node_name.clone(), stick.device_path.clone()));
        } else if stick.available {
            (stick.available, stick.last_seen) = (false, Some(Time(now)));
            notices.push(Notice::warning(
                "DeviceLost",
                format!("{} is no longer on {}", stick.name, stick.node_name),
            ));
        } else if stick
            .last_seen
            .as_ref()
            .is_none_or(|since| now.duration_since(since.0).unsigned_abs() >= grace)
        {
            continue;
        }
        next.push(stick);
    }
    next
}

fn found_again(
    old: PoolDevice,
    new: &PoolDevice,
    now: Timestamp,
    notices: &mut Vec<Notice>,
) -> PoolDevice {
    let mut entry = old.clone();
    entry.node_name = new.node_name.clone();
    entry.port = new.port.clone();
    entry.device_path = new.device_path.clone();
    entry.serial_number = new.serial_number.clone();
    entry.resource_name = new.resource_name.clone();
    entry.device_info = new.device_info.clone();
    entry.available = true;
    if entry != old {
        let has_moved =
            !old.port.is_empty() && (&old.node_name, &old.port) != (&entry.node_name, &entry.port);
        let note = format!("{} is in port {} of {}", entry.name, entry.port, entry.node_name);
        notices.push(Notice::normal(if has_moved { "DeviceMoved" } else { "DeviceFound" }, note));
        entry.last_seen = Some(Time(now));
    }
    entry
}

fn reporting_pod(report: &NodeReport, before: &HSMPoolStatus, now: Timestamp) -> ReportingPod {
    let earlier = before.reporting_pods.iter().find(|it| it.pod_name == report.pod);
    let (discovery_status, found, error) = match (&report.sticks, earlier) {
        (None, Some(earlier)) => return earlier.clone(),
        (None, None) => ("pending", 0, None),
        (Some(Ok(sticks)), _) => ("completed", sticks.len(), None),
        (Some(Err(error)), _) => ("failed", 0, Some(error.clone())),
    };
    let mut pod = earlier.cloned().unwrap_or_default();
    pod.pod_name = report.pod.clone();
    pod.node_name = report.node.clone();
    pod.devices_found = found.try_into().unwrap_or(i32::MAX);
    pod.discovery_status = discovery_status.into();
    pod.fresh = matches!(report.sticks, Some(Ok(_)));
    pod.error = error;
    if earlier != Some(&pod) {
        pod.last_report_time = Some(Time(now));
    }
    pod
}

fn phase(
    device: &HSMDevice,
    status: &HSMPoolStatus,
    refusal: Option<&str>,
    lack: Option<Verdict>,
) -> Verdict {
    let silent: Vec<_> =
        status.reporting_pods.iter().filter(|it| !it.fresh).map(|it| &*it.node_name).collect();
    match refusal {
        Some(refusal) => Verdict::no("Error", refusal),
        None if status.reporting_pods.is_empty() && pods::needs_discovery(device) => Verdict::no(
            "Pending",
            "no discovery pod runs yet; if that lasts, check the nodeSelector and the DaemonSet's events",
        ),
        None if let Some(lack) = lack => Verdict::no("Partial", lack.message),
        None if !silent.is_empty() => Verdict::no(
            "Partial",
            format!("no report comes from {}; the devices there are kept", silent.join(", ")),
        ),
        None => Verdict::yes(
            "Ready",
            format!("{} of {} devices are there", status.available_devices, status.total_devices),
        ),
    }
}
