//! Finding a way from a certificate to a CA that the administrator trusts.

use std::collections::VecDeque;

use x509_parser::{
    der_parser::asn1_rs::{Any, Tag},
    prelude::{ParsedExtension, X509Certificate, X509Name},
};

use super::signature;

/// A stranger chooses the links, and signatures are what costs time. Intel's chain needs six.
const SIGNATURES: usize = 64;

const NO_ISSUER: &str = "it does not chain to a CA in the maker's bundle; add the missing issuers \
    to the bundle, or to the machine's certificate file";
const TOO_MUCH_WORK: &str = "too many CAs in its chain and the maker's bundle have the same name; \
    leave out those that it does not need";

/// A name in a form that does not depend on how it was encoded.
type Name<'a> = Vec<(&'a [u8], String)>;

/// Searches breadth first. Each link is so reached by its shortest way, which suits every limit on
/// a path's length best, and need never be visited again.
pub(super) fn check(
    leaf: &X509Certificate,
    links: &[X509Certificate],
    anchors: &[X509Certificate],
) -> Result<(), &'static str> {
    check_extensions(leaf)?;
    let anchors = Vec::from_iter(anchors.iter().map(|it| (name(it.subject()), it)));
    let mut unreached = Vec::from_iter(links.iter().map(|it| (name(it.subject()), it)));
    let mut reached = VecDeque::from([(leaf, 0)]);
    let mut budget = 0..SIGNATURES;
    let mut cause = NO_ISSUER;
    while let Some((subject, below)) = reached.pop_front() {
        // The way that got furthest says best what is wrong.
        cause = NO_ISSUER;
        let wanted = name(subject.issuer());
        let mut is_issued_by = |issuer| {
            budget.next().ok_or(TOO_MUCH_WORK)?;
            Ok(check_link(subject, issuer, below).map_err(|why| cause = why).is_ok())
        };
        for (_, anchor) in anchors.iter().filter(|(name, _)| *name == wanted) {
            if is_issued_by(anchor)? {
                return Ok(());
            }
        }
        for (name, link) in std::mem::take(&mut unreached) {
            if name == wanted && is_issued_by(link)? {
                reached.push_back((link, below + 1));
            } else {
                unreached.push((name, link));
            }
        }
    }
    Err(cause)
}

/// Makers spell one name with other string types, or in another order. To be lenient is safe, since
/// a name only chooses whose signature to check.
fn name<'a>(name: &'a X509Name) -> Name<'a> {
    let parts = name.iter_attributes().map(|it| (it.attr_type().as_bytes(), text(it.attr_value())));
    let mut parts = Vec::from_iter(parts);
    parts.sort();
    parts
}

/// Case and runs of spaces do not count (RFC 5280, section 7.1).
fn text(value: &Any) -> String {
    let text = if value.tag() == Tag::BmpString {
        let units = value.data.as_chunks().0.iter().copied().map(u16::from_be_bytes);
        String::from_utf16_lossy(&Vec::from_iter(units))
    } else {
        String::from_utf8_lossy(value.data).into()
    };
    Vec::from_iter(text.split_whitespace()).join(" ").to_lowercase()
}

fn check_extensions(certificate: &X509Certificate) -> Result<(), &'static str> {
    let is_understood = |extension: &ParsedExtension| {
        matches!(
            extension,
            ParsedExtension::BasicConstraints(_)
                | ParsedExtension::KeyUsage(_)
                | ParsedExtension::ExtendedKeyUsage(_)
                | ParsedExtension::SubjectAlternativeName(_)
                | ParsedExtension::CertificatePolicies(_)
        )
    };
    let mut critical = certificate.extensions().iter().filter(|it| it.critical);
    if critical.any(|it| !is_understood(it.parsed_extension())) {
        return Err("its chain has a critical extension that is not supported");
    }
    Ok(())
}

/// `below` counts the CAs between the issuer and the endorsement certificate.
fn check_link(
    subject: &X509Certificate,
    issuer: &X509Certificate,
    below: u32,
) -> Result<(), &'static str> {
    signature::check(subject, issuer.public_key())?;
    let is_authority = issuer.basic_constraints().ok().flatten().is_some_and(|it| {
        it.value.ca && it.value.path_len_constraint.is_none_or(|most| below <= most)
    });
    let may_sign = issuer.key_usage().is_ok_and(|it| it.is_none_or(|it| it.value.key_cert_sign()));
    if !(is_authority && may_sign) {
        return Err("an issuer in its chain is not a CA, or not for so long a chain");
    }
    if !issuer.validity().is_valid() {
        return Err("an issuer in its chain has expired, or is not valid yet");
    }
    check_extensions(issuer)
}
