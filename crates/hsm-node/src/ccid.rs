//! The readers that libccid drives.

use std::{fs, path::Path};

use crate::{Error, UsbId, config::hex_id};

/// The ids in libccid's `Info.plist`, which keeps vendors and products in two parallel arrays.
pub(crate) fn readers(file: &Path) -> Result<Vec<UsbId>, Error> {
    let bytes = fs::read(file).map_err(|error| Error::unreadable(file, error))?;
    let text = without_comments(&String::from_utf8_lossy(&bytes));
    let (vendors, products) = array(&text, "ifdVendorID")
        .zip(array(&text, "ifdProductID"))
        .filter(|(vendors, products)| !vendors.is_empty() && vendors.len() == products.len())
        .ok_or_else(|| Error::unreadable(file, "it is not libccid's list of readers"))?;
    Ok(vendors.into_iter().zip(products).map(|ids| UsbId { ids, serial: None }).collect())
}

fn without_comments(text: &str) -> String {
    let mut parts = text.split("<!--");
    let first = parts.next();
    first.into_iter().chain(parts.filter_map(|part| Some(part.split_once("-->")?.1))).collect()
}

fn array(text: &str, key: &str) -> Option<Vec<u16>> {
    let (_, rest) = text.split_once(&format!("<key>{key}</key>"))?;
    let items = rest.split_once("</array>")?.0.split("<string>").skip(1);
    items.map(|item| hex_id(item.split_once("</string>")?.0.trim())).collect()
}
