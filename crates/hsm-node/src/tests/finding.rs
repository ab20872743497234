//! What one scan finds.

use std::fs;

use super::tree::{PICO, Tree};
use crate::{DevicePattern, Error, Offer, Stick, UsbId, config::is_resource, scan::scan};

fn sticks(tree: &Tree) -> Vec<Stick> {
    scan(&tree.config, &[]).unwrap()
}

fn ports(tree: &Tree) -> Vec<String> {
    sticks(tree).into_iter().map(|stick| stick.port).collect()
}

#[test]
fn twins_and_sticks_with_no_serial_are_told_apart() {
    let mut tree = Tree::new();
    tree.plug("1-1", 2, PICO, Some("TWIN"));
    tree.plug("1-2", 3, PICO, Some("TWIN"));
    tree.plug("1-3", 4, PICO, None);
    tree.plug("1-4", 5, PICO, None);
    tree.plug("1-5", 6, ("046d", "c52b"), Some("TWIN"));
    let found = sticks(&tree);
    let serials: Vec<_> = found.iter().map(|stick| &*stick.serial).collect();
    assert_eq!(serials, ["TWIN", "TWIN", "", ""]);
    let resources: std::collections::BTreeSet<_> = found.iter().map(|it| &it.resource).collect();
    assert_eq!(resources.len(), 4);

    tree.config.usb = vec!["20a0:4230:TWIN".parse().unwrap()];
    assert_eq!(ports(&tree), ["1-1", "1-2"]);
    tree.config.usb = vec!["20a0:4230:twin".parse().unwrap()];
    assert_eq!(sticks(&tree), []);
}

#[test]
fn any_name_gives_a_valid_resource_of_its_own() {
    let names = ["", "-", "é.x", &"a".repeat(253), &"a".repeat(252)];
    let resources = names.map(|name| Stick::default().resource_under(name));
    assert!(resources.iter().all(|it| is_resource(it)), "{resources:?}");
    assert_ne!(resources[3], resources[4]);
}

#[test]
fn a_devices_text_is_bounded_and_printable() {
    let tree = Tree::new();
    tree.plug("1-1", 2, PICO, Some("A\x1b[2J\nB\u{202e}"));
    tree.write("sys/devices/usb1/1-1/product", [0xff; 9000]);
    let stick = sticks(&tree).remove(0);
    assert_eq!((&*stick.serial, stick.product.chars().count()), ("A[2JB", 126));
}

#[test]
fn a_new_stick_does_not_push_a_known_one_over_the_cap() {
    let mut tree = Tree::new();
    tree.config.max_devices = Some(1);
    tree.plug("1-2", 2, PICO, None);
    let known = sticks(&tree);
    tree.plug("1-1", 3, PICO, None);
    assert_eq!(scan(&tree.config, &known), Ok(known));
    assert_eq!(ports(&tree), ["1-1"]);
}

#[test]
fn libccids_list_pairs_vendors_with_products() {
    let mut tree = Tree::new();
    tree.plug("1-1", 2, PICO, None);
    tree.plug("1-2", 3, ("072f", "90cc"), None);
    tree.plug("1-3", 4, ("072f", "4230"), None);
    tree.config.ccid_list = Some(tree.path("Info.plist"));
    let vendors = "<key>ifdVendorID</key>\n<array><string>0x072F</string>
        <!-- <string>0x0001</string> --><string>0x20A0</string></array>";
    let products =
        "<key>ifdProductID</key><array><string>0x90CC</string><string>0x4230</string></array>";
    tree.write("Info.plist", [vendors, products].concat());
    assert_eq!(ports(&tree), ["1-1", "1-2"]);
    tree.write("Info.plist", vendors);
    assert!(matches!(scan(&tree.config, &[]), Err(Error::Scan(it)) if it.contains("Info.plist")));
}

#[test]
fn a_path_leads_to_its_stick_through_links_and_children() {
    let mut tree = Tree::new();
    tree.config.usb.clear();
    tree.plug("1-1", 2, PICO, Some("ONE"));
    let expected = ["/dev/bus/usb/001/002 ONE"];
    tree.write("sys/devices/usb1/1-1/1-1:1.0/tty/ttyACM0/dev", "166:0\n");
    tree.link("sys/class/tty/ttyACM0", "../../devices/usb1/1-1/1-1:1.0/tty/ttyACM0");
    tree.write("dev/ttyACM0", "");
    tree.link("dev/serial/by-id/pico", "../../ttyACM0");
    tree.link("dev/absolute", "/dev/bus/usb/001/002");
    tree.link("dev/circle", "circle");
    tree.link("dev/dangling", "nothing");
    tree.link("dev/outside", "../../../../../../../../dev/null");
    tree.write("dev/plain", "");
    for pattern in ["bus/usb/*/*", "ttyACM?", "serial/by-id/*", "absolute", "*"] {
        tree.config.paths = vec![format!("/dev/{pattern}").parse().unwrap()];
        let found = sticks(&tree).into_iter().map(|it| format!("{} {}", it.device_path, it.serial));
        assert_eq!(Vec::from_iter(found), expected, "{pattern}");
    }
}

#[test]
fn another_character_device_is_named_by_its_path() {
    let mut tree = Tree::new();
    (tree.config.dev_root, tree.config.paths) =
        ("/dev".into(), vec!["/dev/nul[l]".parse().unwrap()]);
    let stick = sticks(&tree).remove(0);
    assert_eq!([stick.port, stick.device_path, stick.serial], ["/dev/null", "/dev/null", ""]);
}

#[test]
fn no_usb_bus_is_an_empty_list_but_a_failed_scan_is_not() {
    let tree = Tree::new();
    assert_eq!(sticks(&tree), []);
    tree.plug("1-1", 2, PICO, None);
    fs::create_dir(tree.path("sys/devices/usb1/1-1/serial")).unwrap();
    assert!(matches!(scan(&tree.config, &[]), Err(Error::Scan(it)) if it.contains("serial")));
    fs::remove_dir_all(&tree.config.sys_root).unwrap();
    assert!(matches!(scan(&tree.config, &[]), Err(Error::Scan(_))));
}

#[test]
fn malformed_rules_are_refused() {
    for id in ["", "20a0", "xyz:4230", "120a0:4230", "+20a:4230"] {
        assert!(id.parse::<UsbId>().is_err(), "{id}");
    }
    for path in ["/etc/*", "/dev/../etc/*", "/dev//etc", "/dev/**/x", "/dev/[", "/dev/"] {
        assert!(path.parse::<DevicePattern>().is_err(), "{path}");
    }
    for offer in ["cpu=/dev/tpm0", "a.b/c", "a.b/-=/dev/tpm0", "a.b/c=/dev/../x"] {
        assert!(offer.parse::<Offer>().is_err(), "{offer}");
    }
}
