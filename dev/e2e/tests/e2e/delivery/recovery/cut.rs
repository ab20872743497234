//! Killing a restore at a chosen request.

use std::{
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    thread,
};

use anyhow::{Context, Result};
use hsm_testkit::{Process, Signal, eventually};

use super::shop::Shop;

/// Kills it after this many of its writes, or else before it can take its mark off.
pub(super) fn restore_and_kill(shop: &Shop, writes: usize) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    listener.set_nonblocking(true)?;
    let api = shop.scene.dev.manifest.url.trim_start_matches("http://");
    let mut plugin = shop.plugin(Shop::RESTORE);
    plugin.env("HSM_API_URL", format!("http://{}", listener.local_addr()?));
    let mut plugin = Process::spawn(&mut plugin, &shop.scene.directory.path().join("restore.log"))?;
    let (sent, (tell, is_time)) = (Arc::new(AtomicUsize::new(0)), mpsc::channel());
    let held = eventually("the restore has come that far", || {
        plugin.check_running()?;
        while let Ok((client, _)) = listener.accept() {
            let (server, sent, tell) = (TcpStream::connect(api)?, sent.clone(), tell.clone());
            thread::spawn(move || relay(client, server, &sent, writes).map(|it| tell.send(it)));
        }
        is_time.try_recv().context("not yet")
    })?;
    plugin.signal(Signal::KILL)?;
    plugin.wait()?;
    drop(held);
    Ok(())
}

/// Passes requests on until it is time, and then gives the connection, still open.
fn relay(
    mut client: TcpStream,
    mut server: TcpStream,
    sent: &AtomicUsize,
    writes: usize,
) -> io::Result<TcpStream> {
    client.set_nonblocking(false)?;
    let (mut answers, mut back) = (server.try_clone()?, client.try_clone()?);
    thread::spawn(move || io::copy(&mut answers, &mut back));
    let mut buffer = [0; 1 << 16];
    loop {
        let length = client.read(&mut buffer)?;
        let bytes = &buffer[..length];
        if bytes.is_empty() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let is_past = bytes.starts_with(b"PUT ") && sent.fetch_add(1, Ordering::Relaxed) >= writes;
        if is_past || bytes.starts_with(b"DELETE ") {
            return Ok(client);
        }
        server.write_all(bytes)?;
    }
}
