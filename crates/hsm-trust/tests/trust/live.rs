//! Settings that were handed out once follow their identity.

use std::{
    fs::{self, File},
    os::unix::fs::symlink,
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use hsm_trust::{Authority, Error, Identity, LiveIdentity, Role};
use tempfile::{NamedTempFile, TempDir};

use crate::link::{Link, saw};

/// A Secret's volume, as the kubelet keeps it.
struct Mount(TempDir);

impl Mount {
    fn new(identity: &Identity) -> Self {
        let mount = Self(TempDir::new().unwrap());
        for name in ["tls.crt", "tls.key", "ca.crt"] {
            symlink(format!("..data/{name}"), mount.path(name)).unwrap();
        }
        mount.swap(identity);
        mount
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn swap(&self, identity: &Identity) {
        let old = fs::read_link(self.path("..data"));
        let new = TempDir::new_in(&self.0).unwrap().keep();
        fs::write(new.join("tls.crt"), identity.certificate()).unwrap();
        fs::write(new.join("tls.key"), identity.expose_key()).unwrap();
        fs::write(new.join("ca.crt"), identity.authority()).unwrap();
        symlink(new, self.path("..data_tmp")).unwrap();
        fs::rename(self.path("..data_tmp"), self.path("..data")).unwrap();
        old.into_iter().for_each(|old| fs::remove_dir_all(old).unwrap());
    }

    fn follow(&self, role: Role) -> Result<LiveIdentity, Error> {
        let [certificate, key, root] = ["tls.crt", "tls.key", "ca.crt"].map(|name| self.path(name));
        LiveIdentity::from_files(role, &certificate, &key, &root)
    }
}

fn until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened");
        thread::sleep(Duration::from_millis(20));
    }
}

fn live(identity: &Identity) -> LiveIdentity {
    let live = LiveIdentity::empty();
    assert!(live.update(identity).unwrap());
    live
}

fn trusting(identity: &Identity, authorities: &str) -> Identity {
    Identity::from_pem(identity.certificate(), identity.expose_key(), authorities)
}

#[test]
fn a_renewed_certificate_is_served_and_open_connections_go_on() {
    let authority = Authority::generate().unwrap();
    let first = authority.issue(Role::Agent).unwrap();
    let mount = Mount::new(&first);
    let live =
        LiveIdentity::from_open_files(&mount.path("tls.crt"), &mount.path("tls.key")).unwrap();
    let server = live.open_server_config();
    // This client would resume a session if it could, and then see the old certificate.
    let client = authority.issue(Role::Operator).unwrap().client_config().unwrap();
    let mut open = Link::open(&client, &server).unwrap();
    assert!(saw(&open.client, &first));

    let mut second = first.clone();
    until(|| {
        second = authority.issue(Role::Agent).unwrap();
        second.validity().unwrap() != first.validity().unwrap()
    });
    mount.swap(&second);
    until(|| live.validity() == second.validity().ok());
    assert!(saw(&Link::open(&client, &server).unwrap().client, &second));
    open.talk().unwrap();

    drop(live);
    mount.swap(&first);
    until(|| saw(&Link::open(&client, &server).unwrap().client, &first));
}

#[test]
fn a_mismatched_pair_between_two_good_ones_is_skipped_and_logged_once() {
    let log = NamedTempFile::new().unwrap();
    let writer = File::options().append(true).open(&log).unwrap();
    tracing_subscriber::fmt().with_ansi(false).with_writer(writer).init();
    let authority = Authority::generate().unwrap();
    let [start, first, second, third] = [(); 4].map(|()| authority.issue(Role::Agent).unwrap());
    let mount = Mount::new(&start);
    let agent = mount.follow(Role::Agent).unwrap();
    let server = agent.server_config();
    let client = live(&authority.issue(Role::Operator).unwrap()).client_config();
    let serves = |identity| saw(&Link::open(&client, &server).unwrap().client, identity);

    mount.swap(&first);
    until(|| serves(&first));
    mount.swap(&Identity::from_pem(second.certificate(), third.expose_key(), first.authority()));
    until(|| agent.failed_reloads() > 0);
    assert!(serves(&first));
    mount.swap(&third);
    until(|| serves(&third));

    let log = fs::read_to_string(&log).unwrap();
    let ours = log.lines().filter(|line| line.contains(mount.0.path().to_str().unwrap()));
    let errors: Vec<_> = ours.filter(|line| line.contains("ERROR")).collect();
    assert!(matches!(errors[..], [one] if one.contains("does not belong")), "{log}");
    assert!(!log.contains(third.expose_key().lines().nth(1).unwrap()));
    assert_eq!(agent.failed_reloads(), 1);
}

#[test]
fn a_bad_start_names_the_file() {
    let agent = Authority::generate().unwrap().issue(Role::Agent).unwrap();
    let blamed = |identity: &Identity, role| match Mount::new(identity).follow(role) {
        Err(Error::File(file, _)) => file.file_name().unwrap().to_owned(),
        other => panic!("{other:?}"),
    };
    let keyless = Identity::from_pem(agent.certificate(), "", agent.authority());
    assert_eq!(blamed(&agent, Role::Node), "tls.crt");
    assert_eq!(blamed(&keyless, Role::Agent), "tls.key");
    assert_eq!(blamed(&trusting(&agent, "junk"), Role::Agent), "ca.crt");
}

#[test]
fn both_sides_follow_a_change_of_authority_and_forget_the_old_one() {
    let [[old_agent, old_operator], [new_agent, new_operator]] = [(); 2].map(|()| {
        let authority = Authority::generate().unwrap();
        [Role::Agent, Role::Operator].map(|role| authority.issue(role).unwrap())
    });
    let both = format!("{}{}", old_agent.authority(), new_agent.authority());
    let (agent, operator) = (live(&old_agent), live(&old_operator));
    let (server, client) = (agent.server_config(), operator.client_config());
    // These trust both authorities, and keep sessions to resume.
    let stale_server = trusting(&old_agent, &both).server_config().unwrap();
    let stale_client = trusting(&old_operator, &both).client_config().unwrap();
    let mut open = Link::open(&client, &server).unwrap();

    for (side, next) in [
        (&agent, trusting(&old_agent, &both)),
        (&operator, trusting(&old_operator, &both)),
        (&agent, trusting(&new_agent, &both)),
        (&operator, trusting(&new_operator, &both)),
    ] {
        assert!(side.update(&next).unwrap());
        Link::open(&client, &server).unwrap();
        Link::open(&stale_client, &server).unwrap();
        Link::open(&client, &stale_server).unwrap();
    }
    assert!(agent.update(&new_agent).unwrap() && operator.update(&new_operator).unwrap());

    let link = Link::open(&client, &server).unwrap();
    assert!(saw(&link.client, &new_agent) && saw(&link.server, &new_operator));
    assert_refused(&stale_client, &server, "InvalidCertificate");
    assert_refused(&client, &stale_server, "InvalidCertificate");
    open.talk().unwrap();
}

#[test]
fn only_a_good_update_counts_and_only_the_operator_gets_in() {
    let authority = Authority::generate().unwrap();
    let [good, node, operator] =
        [Role::Agent, Role::Node, Role::Operator].map(|role| authority.issue(role).unwrap());
    let (agent, client) = (LiveIdentity::empty(), live(&operator).client_config());
    let server = agent.server_config();
    assert_refused(&client, &server, "no server certificate");
    assert!(agent.validity().is_none());

    assert!(agent.update(&good).unwrap() && !agent.update(&good).unwrap());
    let mismatched = Identity::from_pem(good.certificate(), node.expose_key(), good.authority());
    for bad in [mismatched, trusting(&good, "junk"), trusting(&good, &good.authority()[..200])] {
        for _ in 0..2 {
            assert!(matches!(
                agent.update(&bad),
                Err(hsm_trust::Error::KeyMismatch
                    | hsm_trust::Error::Junk
                    | hsm_trust::Error::NotPem(_))
            ));
        }
        assert!(saw(&Link::open(&client, &server).unwrap().client, &good));
    }
    assert_eq!(agent.failed_reloads(), 3);

    assert_refused(&live(&node).client_config(), &server, "InvalidCertificate");
    assert_refused(&client, &live(&node).server_config(), "NotValidForName");
    assert_refused(
        &LiveIdentity::empty().client_config(),
        &agent.open_server_config(),
        "InvalidCertificate",
    );
}

#[track_caller]
fn assert_refused(client: &rustls::ClientConfig, server: &rustls::ServerConfig, cause: &str) {
    let refusal = format!("{:?}", Link::open(client, server).err());
    assert!(refusal.contains(cause), "{refusal}");
}
