//! The least that an overwrite can cost: three tokens, each with one create and one destroy, at once,
//! and with the syncs that put those on disk.

use std::{
    collections::{BTreeSet, VecDeque},
    env,
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result};
use cryptoki::{
    context::{CInitializeArgs, CInitializeFlags, Pkcs11},
    object::{Attribute, ObjectClass},
    session::UserType,
    types::AuthPin,
};
use hsm_testkit::{scratch, tools};
use tempfile::TempDir;

/// As many as the product's tokens hold in this benchmark, and about as large.
const OBJECTS: usize = 5;
const BYTES: usize = 3000;

/// A process for each, since SoftHSM takes its directory from the environment.
pub(crate) struct BareTokens(Vec<(Child, TempDir)>);

impl BareTokens {
    pub(crate) fn start() -> Result<Self> {
        let start = |_| {
            let directory = scratch("hsm-floor-")?;
            let (config, tokens) =
                (directory.path().join("softhsm2.conf"), directory.path().join("tokens"));
            fs::create_dir(&tokens)?;
            fs::write(
                &config,
                format!("directories.tokendir = {}\nlog.level = ERROR\n", tokens.display()),
            )?;
            let mut command = Command::new(env::current_exe()?);
            command.arg("--bare-token").arg(tools::SOFTHSM.locate()?).env("SOFTHSM2_CONF", config);
            command.current_dir(tokens);
            Ok((command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?, directory))
        };
        let mut tokens = Self((0..3).map(start).collect::<Result<_>>()?);
        tokens.overwrite().map(|()| tokens)
    }

    pub(crate) fn overwrite(&mut self) -> Result<()> {
        for (child, _) in &mut self.0 {
            child.stdin.as_mut().context("no input")?.write_all(b".")?;
        }
        for (child, _) in &mut self.0 {
            child.stdout.as_mut().context("no output")?.read_exact(&mut [0])?;
        }
        Ok(())
    }
}

impl Drop for BareTokens {
    fn drop(&mut self) {
        // Each ends with its input, which waiting closes.
        self.0.iter_mut().for_each(|(child, _)| drop(child.wait()));
    }
}

fn object_files(folder: &Path) -> io::Result<BTreeSet<PathBuf>> {
    let mut files: BTreeSet<_> =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
    files.retain(|file| file.extension().is_some_and(|it| it == "object"));
    Ok(files)
}

/// Makes a token in the current directory, and replaces one object for each byte on standard input.
pub(crate) fn serve(module: &Path) -> Result<()> {
    let (library, pin) = (Pkcs11::new(module)?, AuthPin::from("for-the-floor"));
    library.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK))?;
    let slot = *library.get_slots_with_token()?.first().context("no slot")?;
    library.init_token(slot, &pin, "floor")?;
    let session = library.open_rw_session(slot)?;
    session.login(UserType::So, Some(&pin))?;
    session.init_pin(&pin)?;
    session.logout()?;
    session.login(UserType::User, Some(&pin))?;
    let create = || {
        let random =
            |bytes| std::iter::repeat_with(|| fastrand::u8(b'a'..=b'z')).take(bytes).collect();
        let kind =
            [Attribute::Class(ObjectClass::DATA), Attribute::Token(true), Attribute::Private(true)];
        session.create_object(
            &[&kind[..], &[Attribute::Label(random(39)), Attribute::Value(random(BYTES))]].concat(),
        )
    };
    let mut objects = (0..OBJECTS).map(|_| create()).collect::<Result<VecDeque<_>, _>>()?;
    let folder = fs::read_dir(".")?.next().context("no token")??.path();
    let mut known = object_files(&folder)?;
    while io::stdin().read_exact(&mut [0]).is_ok() {
        objects.push_back(create()?);
        let files = object_files(&folder)?;
        files.difference(&known).try_for_each(|new| File::open(new)?.sync_all())?;
        known = files;
        File::open(&folder)?.sync_all()?;
        session.destroy_object(objects.pop_front().context("no object")?)?;
        File::open(&folder)?.sync_all()?;
        io::stdout().write_all(b".")?;
        io::stdout().flush()?;
    }
    Ok(())
}
