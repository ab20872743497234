//! Looking after the set and its devices.

use hsm_core::{Pin, SecretPath, access::PathPattern};
use hyper::Method;

use super::{Call, Client};
use crate::{
    Error,
    wire::{
        BeginRestore, ChangePin, Compare, Compared, Entries, Migrate, MigrationDevice,
        MigrationPlan, MigrationProgress, PinChanged, Presence, Query, Relocated, Report,
        RestoreBegun, RestoreEnded, Scrubbed, Settings, TokenInfos,
    },
};

impl Client {
    /// The set, and each device's health, lag and room.
    pub async fn report(&self) -> Result<Report, Error> {
        self.call(Call::new(Method::GET, "/hsm/devices")).await
    }

    /// Which devices answer.
    pub async fn presence(&self) -> Result<Presence, Error> {
        self.call(Call::new(Method::GET, "/hsm/status")).await
    }

    /// What the tokens in reach say of themselves.
    pub async fn token_infos(&self) -> Result<TokenInfos, Error> {
        self.call(Call::new(Method::GET, "/hsm/info")).await
    }

    /// Approves a device, which then gets every secret. It goes on while [`Report::is_changing`].
    pub async fn add_device(&self, name: &str) -> Result<Report, Error> {
        self.call(Call::new(Method::POST, "/hsm/devices").segment(name)).await
    }

    /// Takes a member out of the set, by its name or id.
    pub async fn remove_device(&self, name: &str) -> Result<Report, Error> {
        self.call(Call::new(Method::DELETE, "/hsm/devices").segment(name)).await
    }

    /// Gives up members that are gone for good. With no quorum left, their latest writes may be lost.
    pub async fn give_up_devices(&self, names: &[&str]) -> Result<Report, Error> {
        let call = Call::new(Method::DELETE, "/hsm/devices").segment(&names.join(","));
        self.call(call.query(&Query { lost: true, ..Query::default() })).await
    }

    /// Goes on without what damaged devices may have lost.
    pub async fn accept_loss(&self) -> Result<Report, Error> {
        self.call(Call::new(Method::POST, "/hsm/accept-loss")).await
    }

    /// Changes one setting of the set.
    pub async fn configure(&self, settings: &Settings) -> Result<Report, Error> {
        self.call(Call::new(Method::PATCH, "/hsm/set").body(settings)).await
    }

    /// After a change of [`Settings::annex`], moves values there and back for a few seconds.
    pub async fn relocate(&self) -> Result<Relocated, Error> {
        self.call(Call::new(Method::POST, "/hsm/relocate")).await
    }

    /// Has a stick emptied and written anew. Meanwhile its records are only on its node's disk.
    pub async fn renew_device(&self, name: &str) -> Result<Report, Error> {
        self.call(Call::new(Method::POST, "/hsm/devices").segment(name).segment("renew")).await
    }

    /// Checks that records of these sizes fit, marks the set as restoring, and allows these paths
    /// in the annex.
    pub async fn begin_restore(
        &self,
        id: &str,
        sizes: &[(SecretPath, u64)],
        annex: &[PathPattern],
    ) -> Result<RestoreBegun, Error> {
        self.call(Call::new(Method::POST, "/hsm/restore").body(&restore(id, sizes, annex))).await
    }

    /// What [`Client::begin_restore`] would give. It changes nothing.
    pub async fn check_restore(
        &self,
        id: &str,
        sizes: &[(SecretPath, u64)],
        annex: &[PathPattern],
    ) -> Result<RestoreBegun, Error> {
        let body = BeginRestore { dry_run: true, ..restore(id, sizes, annex) };
        self.call(Call::new(Method::POST, "/hsm/restore").body(&body)).await
    }

    /// Takes the mark of any restore off.
    pub async fn end_restore(&self) -> Result<RestoreEnded, Error> {
        self.call(Call::new(Method::DELETE, "/hsm/restore")).await
    }

    /// Has each device read its storage again.
    pub async fn scrub(&self) -> Result<Scrubbed, Error> {
        self.call(Call::new(Method::POST, "/hsm/scrub")).await
    }

    /// Compares the devices now. They are also compared every second.
    pub async fn compare(&self, request: &Compare) -> Result<Compared, Error> {
        self.call(Call::new(Method::POST, "/hsm/mirror/sync").body(request)).await
    }

    /// Changes the PIN of the members, and of the spare devices in reach.
    pub async fn change_pin(&self, old: &Pin, new: &Pin) -> Result<PinChanged, Error> {
        let body = ChangePin { old_pin: old.expose().into(), new_pin: new.expose().into() };
        self.call(Call::new(Method::POST, "/hsm/change-pin").body(&body)).await
    }

    /// What a migration from the Go operator's layout would do.
    pub async fn migration_plan(&self) -> Result<MigrationPlan, Error> {
        self.call(Call::new(Method::GET, "/hsm/migration")).await
    }

    /// Migrates for a few seconds, if the devices are still exactly those of the plan.
    pub async fn migrate(&self, devices: &[MigrationDevice]) -> Result<MigrationProgress, Error> {
        let serials = devices.iter().map(|it| (it.name.clone(), it.serial.clone()));
        let body = Migrate { devices: Some(Entries(serials.collect())) };
        self.call(Call::new(Method::POST, "/hsm/migration").body(&body)).await
    }
}

fn restore(id: &str, sizes: &[(SecretPath, u64)], annex: &[PathPattern]) -> BeginRestore {
    let sizes = sizes.iter().map(|(path, bytes)| (path.to_string(), *bytes));
    let annex = annex.iter().map(PathPattern::to_string).collect();
    BeginRestore { id: id.into(), sizes: Some(Entries(sizes.collect())), annex, dry_run: false }
}
