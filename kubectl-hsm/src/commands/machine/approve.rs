//! Approving a machine, after showing what that would change.

use anyhow::{Result, anyhow};
use hsm_resources::{
    HSMMachine, HSMMeasurement,
    approval::{Approval, Refusal, Request},
};
use kube::{Api, Client, ResourceExt};

use super::{Approve, address, get_or_create, identity, joined, patch, stage};
use crate::{
    cli::Consent,
    cluster::in_time,
    output::{note, say},
};

pub(super) async fn run(client: Client, args: Approve) -> Result<()> {
    let machines = Api::<HSMMachine>::all(client.clone());
    let measurements = Api::<HSMMeasurement>::all(client);
    let machine = in_time(machines.get(&args.name)).await?;
    let approval = request(&args).plan(&machine).map_err(advised)?;
    for named in &args.measurement {
        in_time(measurements.get(named)).await?;
    }
    preview(&machine, &approval)?;
    let consent = Consent { yes: args.consent.yes || args.fingerprint.is_some(), ..args.consent };
    if !consent.given("Does `hsm-agent identify` on the machine print the same? Approve it?")? {
        return Ok(());
    }
    if let Some(measurement) = &approval.measurement {
        approval.check_measurement(&get_or_create(&measurements, measurement).await?)?;
    }
    patch(&machines, &args.name, approval.patch()).await?;
    say!("The machine {} is approved.", args.name);
    Ok(())
}

fn request(args: &Approve) -> Request {
    let mut request = Request::default();
    request.fingerprint = args.fingerprint.clone();
    request.measurements = args.measurement.clone();
    request.pcrs = args.pcrs.clone();
    request.accept_shown = args.shown;
    request.paths = args.path.clone();
    request.reenrolment = args.again.then(|| hex::encode(hsm_core::random_bytes::<8>()));
    request.unrevoke = args.unrevoke;
    request
}

fn advised(refusal: Refusal) -> anyhow::Error {
    let advice = match refusal {
        Refusal::Fingerprint(..) => {
            "; check --key-type, and if another machine has taken the name, delete the HSMMachine"
        }
        Refusal::Revoked(_) => "; to take that back, give --unrevoke",
        Refusal::NoMeasurement(_) => ", or name one with --measurement",
        _ => "",
    };
    anyhow!("{refusal}{advice}")
}

fn preview(machine: &HSMMachine, approval: &Approval) -> Result<()> {
    say!("Machine:      {} ({})", machine.name_any(), stage(machine));
    say!("Identity:     {}", identity(machine));
    say!("Address:      {}", address(machine));
    say!("Paths:        {}", joined(&approval.spec.paths));
    say!("Measurements: {}", joined(&approval.spec.measurements));
    let Some(measurement) = &approval.measurement else { return Ok(()) };
    say!(
        "It has booted in a way that is not approved yet. That becomes {}:",
        measurement.name_any()
    );
    for (at, value) in &measurement.spec.pcrs {
        say!("  PCR {at}: {value}");
    }
    if measurement.spec.pcrs.values().all(|value| value.bytes().all(|digit| digit == b'0')) {
        note("these PCRs are all zero, so they say nothing of how it has booted");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn each_reenrolment_has_a_text_of_its_own() {
        #[derive(Parser)]
        struct Line {
            #[command(flatten)]
            args: Approve,
        }
        let parse = |line: &str| request(&Line::parse_from(line.split(' ')).args);
        assert_eq!(parse("approve edge"), Request::default());
        assert_ne!(parse("approve edge --again"), parse("approve edge --again"));
    }
}
