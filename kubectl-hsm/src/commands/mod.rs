//! What each command does.

mod annex;
mod auth;
mod backup;
mod complete;
mod devices;
mod doctor;
mod doctor_backups;
mod edit;
mod exec;
mod import;
mod machine;
mod members;
mod migrate;
mod reading;
mod restore;
mod room;
mod rotate_pin;
mod ui;
mod writing;

use anyhow::Result;

pub(crate) use self::{annex::Annex, backup::Backup, machine::Machine, restore::Restore};
use crate::{
    api::Api,
    cli::{Auth, Cli, Command, Device, Mirror},
    output::say,
};

pub(crate) async fn run(Cli { command, globals }: Cli) -> Result<()> {
    let (api, format) = (async || Api::connect(&globals).await, globals.output);
    match command {
        Command::Create(args) => writing::create(&globals, args, writing::Expect::Anything).await,
        Command::Update(args) => writing::create(&globals, args, writing::Expect::Existing).await,
        Command::Delete { name, key, force } => {
            writing::delete(&api().await?, &name, key, force).await
        }
        Command::RenameKey { name, old, new } => {
            writing::rename_key(&api().await?, &name, &old, &new).await
        }
        Command::Copy { from, to } => writing::copy(&api().await?, &from, &to).await,
        Command::Move { from, to } => writing::rename(&api().await?, &from, &to).await,
        Command::Rollback { name, to, consent } => {
            writing::rollback(&api().await?, &name, to, consent).await
        }
        Command::Edit { name } => edit::run(&api().await?, &name).await,
        Command::Import { file, prefix, overwrite, consent } => {
            import::run(&globals, &file, &prefix, overwrite, consent).await
        }

        Command::Get { name, key: Some(key), raw } => {
            reading::value(&api().await?, &name, &key, raw, format).await
        }
        Command::Get { name, .. } => reading::get(&api().await?, &name, format).await,
        Command::List { prefix, show_devices, all_namespaces } => {
            reading::list(
                &api().await?,
                &prefix,
                reading::Columns { show_devices, all_namespaces },
                format,
            )
            .await
        }
        Command::Export { name } => reading::export(&api().await?, &name, format).await,
        Command::History { name } => reading::history(&api().await?, &name, format).await,
        Command::Exec { names, command } => exec::run(&api().await?, &names, &command).await,

        Command::Ui { port, no_browser } => ui::run(globals, port, no_browser).await,
        Command::Devices { detailed } => devices::list(&api().await?, detailed, format).await,
        Command::Health => devices::health(&api().await?, format).await,
        Command::Mirror(Mirror::Sync { force }) => {
            devices::sync(&api().await?, force, format).await
        }
        Command::Device(Device::Add { name, consent }) => {
            members::add(&api().await?, &name, consent).await
        }
        Command::Device(Device::AcceptLoss(consent)) => {
            members::accept_loss(&api().await?, consent).await
        }
        Command::Device(Device::Remove { name, lost, consent }) => {
            members::remove(&api().await?, &name, lost, consent).await
        }
        Command::Device(Device::Renew { name, consent }) => {
            members::renew(&api().await?, &name, consent).await
        }
        Command::Annex(command) => annex::run(&api().await?, command, format).await,
        Command::RotatePin { old_pin, new_pin, consent } => {
            rotate_pin::run(&api().await?, old_pin, new_pin, consent).await
        }
        Command::Machine(command) => machine::run(&globals, command).await,
        Command::Doctor => doctor::run(&globals).await,
        Command::Migrate { expected, consent } => migrate::run(&globals, &expected, consent).await,
        Command::Backup(args) => backup::run(&globals, args).await,
        Command::Restore(args) => restore::run(&globals, args).await,

        Command::Auth(Auth::Status) => auth::status(&api().await?).await,
        Command::Auth(Auth::Clear) => auth::clear(),
        Command::Auth(Auth::Config { service_account }) => {
            auth::configure(service_account, globals.namespace.clone())
        }
        Command::Completion { shell } => complete::script(shell),
        Command::Complete { words } => complete::candidates(&words).await,
        Command::Version => {
            say!("kubectl-hsm version: {}", env!("CARGO_PKG_VERSION"));
            Ok(())
        }
    }
}
