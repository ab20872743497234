//! A relay in front of the API, to cut a restore short or to get between two of its requests.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use anyhow::Result;
use hsm_testkit::Dev;

use super::super::{Ran, Shell};

/// Runs a line against a relay that shows `admit` each request before it goes on. Once that says
/// no, the operator seems to be gone.
pub(super) fn run_relayed(
    dev: &Dev,
    shell: &Shell,
    line: &str,
    mut admit: impl FnMut(&mut [u8]) -> bool + Send,
) -> Result<Ran> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (address, is_over) = (listener.local_addr()?, AtomicBool::new(false));
    let operator = dev.manifest.url.trim_start_matches("http://");
    thread::scope(|scope| {
        scope.spawn(|| {
            for client in listener.incoming().take_while(|_| !is_over.load(Ordering::SeqCst)) {
                if !relay(client?, TcpStream::connect(operator)?, &mut admit)? {
                    break;
                }
            }
            drop(listener);
            io::Result::Ok(())
        });
        let ran = shell.run(&format!("export HSM_API_URL=http://{address}; {line}"), "");
        is_over.store(true, Ordering::SeqCst);
        // This wakes the relay, unless it has ended.
        drop(TcpStream::connect(address));
        ran
    })
}

/// The plugin waits for each answer, so each request begins a read.
fn relay(
    mut client: TcpStream,
    mut operator: TcpStream,
    admit: &mut impl FnMut(&mut [u8]) -> bool,
) -> io::Result<bool> {
    let (mut answers, mut back) = (operator.try_clone()?, client.try_clone()?);
    thread::spawn(move || io::copy(&mut answers, &mut back));
    let mut buffer = vec![0; 1 << 16];
    let mut is_admitted = true;
    while is_admitted && let length @ 1.. = client.read(&mut buffer)? {
        is_admitted = admit(&mut buffer[..length]);
        if is_admitted {
            operator.write_all(&buffer[..length])?;
        }
    }
    drop((client.shutdown(Shutdown::Both), operator.shutdown(Shutdown::Both)));
    Ok(is_admitted)
}
