//! Replacing all of a volume's files at once, as the kubelet does for a Secret.
//!
//! Each name is a link to `..data/NAME`, and `..data` a link to a folder that never changes.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt, chown, symlink},
    path::Path,
};

use zeroize::Zeroizing;

use super::layout::Values;

const DATA: &str = "..data";
const NEXT: &str = "..data_tmp";

pub(super) fn exist(root: &Path) -> bool {
    root.join(DATA).exists()
}

/// Says whether the content has changed. It also finishes a swap that was cut short.
pub(super) fn swap(root: &Path, files: &Values, mode: u32, group: Option<u32>) -> io::Result<bool> {
    let changes = !holds(&root.join(DATA), files).unwrap_or(false);
    let hand_over = |path: &Path, mode| {
        chown(path, None, group)?;
        fs::set_permissions(path, Permissions::from_mode(mode))
    };
    if changes {
        // One earlier folder is kept until now, for a reader that was inside it during its swap.
        let current = fs::read_link(root.join(DATA)).unwrap_or_default();
        remove(root, |name| name.starts_with("..") && name != DATA && Path::new(name) != current)?;
        let name = format!("..{}", hex::encode(hsm_core::random_bytes::<8>()));
        let folder = root.join(&name);
        fs::create_dir(&folder)?;
        for (name, value) in files {
            let path = folder.join(name);
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
            file.write_all(value.expose())?;
            hand_over(&path, if group.is_some() { mode | 0o040 } else { mode })?;
        }
        hand_over(&folder, 0o750)?;
        hand_over(root, 0o750)?;
        symlink(name, root.join(NEXT))?;
        fs::rename(root.join(NEXT), root.join(DATA))?;
    }
    for name in files.keys().filter(|name| !root.join(name).is_symlink()) {
        symlink(Path::new(DATA).join(name), root.join(name))?;
    }
    remove(root, |name| !name.starts_with("..") && !files.contains_key(name))?;
    Ok(changes)
}

/// Removes the values from before the last swap.
pub(super) fn sweep(root: &Path) -> io::Result<()> {
    let current = fs::read_link(root.join(DATA))?;
    remove(root, |name| name.starts_with("..") && name != DATA && Path::new(name) != current)
}

fn holds(folder: &Path, files: &Values) -> io::Result<bool> {
    for (name, value) in files {
        if *Zeroizing::new(fs::read(folder.join(name))?) != value.expose() {
            return Ok(false);
        }
    }
    Ok(fs::read_dir(folder)?.count() == files.len())
}

fn remove(root: &Path, is_unwanted: impl Fn(&str) -> bool) -> io::Result<()> {
    for entry in fs::read_dir(root)? {
        let entry = entry?;
        match is_unwanted(&entry.file_name().to_string_lossy()) {
            true if entry.file_type()?.is_dir() => fs::remove_dir_all(entry.path())?,
            true => fs::remove_file(entry.path())?,
            false => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_swap_leaves_only_the_new_files_and_skips_the_same_ones() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path();
        let put = |name: &str, value: &[u8]| {
            swap(root, &[(name.into(), value.to_vec().into())].into(), 0o400, None).unwrap()
        };
        assert!(put("old", b"1"));
        symlink("..cut-short", root.join(NEXT)).unwrap();
        assert!(put("new", b"2"));
        assert!(!put("new", b"2"));
        sweep(root).unwrap();
        assert_eq!(fs::read(root.join("new")).unwrap(), b"2");
        assert_eq!(fs::metadata(root.join("new")).unwrap().permissions().mode() & 0o777, 0o400);
        assert_eq!(fs::read_dir(root).unwrap().count(), 3);
    }
}
