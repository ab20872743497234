//! What the operator hears.

use std::{fs, time::Duration};

use hsm_trust::Role;
use tokio::net::{TcpListener, TcpStream};

use super::tree::{PICO, Tree, next, patiently};
use crate::Error;

#[cfg(target_os = "linux")]
#[tokio::test]
async fn plugging_is_heard_without_a_rescan() {
    let tree = Tree::new();
    let mut reports = tree.watch_as(Role::Operator, tree.run().await.0);
    assert_eq!(next(&mut reports).await, Ok(vec![]));
    tree.plug("1-1", 2, PICO, Some("ONE"));
    let first = next(&mut reports).await.unwrap().remove(0);
    assert_eq!([&first.port, &first.serial, &first.vendor_id], ["1-1", "ONE", "20a0"]);
    tree.unplug("1-1", 2);
    assert_eq!(next(&mut reports).await, Ok(vec![]));
    tree.plug("1-1", 3, PICO, Some("ONE"));
    let again = next(&mut reports).await.unwrap().remove(0);
    assert_eq!((&*again.device_path, again.resource), ("/dev/bus/usb/001/003", first.resource));
}

#[tokio::test]
async fn the_rescan_reports_a_failure_and_its_end() {
    let mut tree = Tree::new();
    tree.config.rescan = Duration::from_millis(20);
    let mut reports = tree.watch_as(Role::Operator, tree.run().await.0);
    assert_eq!(next(&mut reports).await, Ok(vec![]));
    fs::remove_dir(&tree.config.sys_root).unwrap();
    assert!(matches!(next(&mut reports).await, Err(Error::Scan(_))));
    fs::create_dir(&tree.config.sys_root).unwrap();
    assert_eq!(next(&mut reports).await, Ok(vec![]));
}

#[tokio::test]
async fn only_the_operator_is_told() {
    let tree = Tree::new();
    let (address, _) = tree.run().await;
    for role in [Role::Agent, Role::Node] {
        assert!(matches!(
            next(&mut tree.watch_as(role, address)).await,
            Err(Error::Unreachable(_))
        ));
    }
}

#[tokio::test]
async fn a_node_that_stops_is_an_error_until_it_is_back() {
    let tree = Tree::new();
    let (address, running) = tree.run().await;
    let mut reports = tree.watch_as(Role::Operator, address);
    assert_eq!(next(&mut reports).await, Ok(vec![]));
    running.abort();
    assert!(running.await.is_err_and(|it| it.is_cancelled()));
    assert!(matches!(next(&mut reports).await, Err(Error::Unreachable(_))));
    tree.run_at(address).await;
    patiently(async { while next(&mut reports).await.is_err() {} }).await;
}

#[tokio::test]
async fn a_node_that_falls_silent_is_an_error() {
    let tree = Tree::new();
    let (address, _) = tree.run().await;
    let cable = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut reports = tree.watch_as(Role::Operator, cable.local_addr().unwrap());
    let carry =
        async { (cable.accept().await.unwrap().0, TcpStream::connect(address).await.unwrap()) };
    let _still_open = {
        let mut first = std::pin::pin!(next(&mut reports));
        let (mut near, mut far) = tokio::select! {
            ends = carry => ends,
            early = &mut first => panic!("{early:?}"),
        };
        tokio::select! {
            first = first => assert_eq!(first, Ok(vec![])),
            ended = tokio::io::copy_bidirectional(&mut near, &mut far) => panic!("{ended:?}"),
        }
        (near, far)
    };
    assert!(matches!(next(&mut reports).await, Err(Error::Unreachable(_))));
}
