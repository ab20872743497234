//! Carrying bytes to a TPM and back.

use std::{
    fs::File,
    io::{self, Read, Write},
    net::TcpStream,
    os::unix::fs::FileTypeExt,
    time::Duration,
};

use zeroize::Zeroizing;

use crate::marshal::LONGEST;

const HEADER: usize = 10;
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) enum Link {
    /// It stays open, since the kernel unloads the keys when it is closed.
    Device(File),
    /// Each command has its own connection, since swtpm serves only one at a time.
    Swtpm(String),
}

impl Link {
    pub(super) fn open(tpm: &str) -> io::Result<Self> {
        if let Some(address) = tpm.strip_prefix("swtpm:") {
            return Ok(Self::Swtpm(address.into()));
        }
        let device = File::options().read(true).write(true).open(tpm)?;
        // A slip in the path must not overwrite a file or a disk.
        if !device.metadata()?.file_type().is_char_device() {
            return Err(io::Error::other("it is not a character device"));
        }
        Ok(Self::Device(device))
    }

    pub(super) fn exchange(&mut self, command: &[u8]) -> io::Result<Zeroizing<Vec<u8>>> {
        match self {
            Self::Device(device) => exchange(device, command),
            Self::Swtpm(address) => {
                let mut stream = TcpStream::connect(&**address)?;
                stream.set_read_timeout(Some(PATIENCE))?;
                exchange(&mut stream, command)
            }
        }
    }
}

fn exchange(tpm: &mut (impl Read + Write), command: &[u8]) -> io::Result<Zeroizing<Vec<u8>>> {
    tpm.write_all(command)?;
    // Older kernels drop what the first read leaves, so the header is not read on its own.
    let (mut response, mut filled) = (Zeroizing::new(vec![0; LONGEST]), 0);
    loop {
        match tpm.read(&mut response[filled..]) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(count) => filled += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        if filled < HEADER {
            continue;
        }
        let size =
            u32::from_be_bytes([response[2], response[3], response[4], response[5]]) as usize;
        if !(filled..=LONGEST).contains(&size) {
            return Err(io::Error::other("its answer is not a TPM's"));
        }
        if size == filled {
            response.truncate(size);
            return Ok(response);
        }
    }
}
