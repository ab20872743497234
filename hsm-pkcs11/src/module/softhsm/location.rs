//! Finding SoftHSM's tokens on disk, as it does.

use std::{env, fs, path::PathBuf};

const USER_CONFIGURATION: &str = ".config/softhsm2/softhsm2.conf";

/// The one that SoftHSM reads is fixed when it is built: by Debian, Fedora, its makers and Homebrew.
const SYSTEM_CONFIGURATIONS: [&str; 5] = [
    "/etc/softhsm/softhsm2.conf",
    "/etc/softhsm2.conf",
    "/usr/local/etc/softhsm2.conf",
    "/usr/local/etc/softhsm/softhsm2.conf",
    "/opt/homebrew/etc/softhsm/softhsm2.conf",
];

const USUAL_DIRECTORY: &str = "/var/lib/softhsm/tokens";

/// The folder of each token, in the order in which SoftHSM takes them.
pub(super) fn token_folders() -> Vec<PathBuf> {
    let entries = configuration().and_then(|text| fs::read_dir(token_directory(&text)).ok());
    entries.into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn configuration() -> Option<String> {
    let read = |file: PathBuf| Some(String::from_utf8_lossy(&fs::read(file).ok()?).into_owned());
    if let Some(file) = env::var_os("SOFTHSM2_CONF") {
        return read(file.into());
    }
    let own = env::home_dir().map(|home| home.join(USER_CONFIGURATION));
    own.into_iter().chain(SYSTEM_CONFIGURATIONS.map(PathBuf::from)).find_map(read)
}

fn token_directory(configuration: &str) -> &str {
    let directory = configuration.lines().rev().find_map(|line| {
        let mut fields = line.split(['#', '\r']).next()?.split('=').map(str::trim);
        (fields.next()? == "directories.tokendir").then_some(fields.next()?)
    });
    directory.unwrap_or(USUAL_DIRECTORY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_setting_outside_a_comment_counts() {
        let text = "directories.tokendir=/a\r\n directories.tokendir = /b c/ # here\r\n\
                    #directories.tokendir = /d\nlog.level = ERROR";
        assert_eq!(token_directory(text), "/b c/");
        assert_eq!(token_directory("log.level = ERROR"), USUAL_DIRECTORY);
    }
}
