//! Whether a certificate request is a kubelet's, for one name alone.

use k8s_openapi::api::certificates::v1::CertificateSigningRequestSpec;
use x509_parser::{certification_request::X509CertificationRequest, pem::Pem, prelude::FromDer};

pub(super) const SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";

const USAGES: [&str; 3] = ["client auth", "digital signature", "key encipherment"];

/// Why a request is denied, as its condition says.
#[derive(Debug, thiserror::Error)]
pub(super) enum Denial {
    #[error("it was not made with a bootstrap token")]
    NoBootstrapToken,
    #[error("its token has ended; enrol again")]
    TokenEnded,
    #[error("its token has bought a certificate already")]
    TokenSpent,
    #[error("it is not for a kubelet's client certificate")]
    WrongUse,
    #[error("it is not one PEM certificate request")]
    Malformed,
    #[error("the token is for O=system:nodes, CN={0} alone")]
    WrongSubject(String),
}

pub(super) fn check(spec: &CertificateSigningRequestSpec, machine: &str) -> Result<(), Denial> {
    let mut usages = spec.usages.iter().flatten();
    if spec.signer_name != SIGNER || !usages.all(|usage| USAGES.contains(&usage.as_str())) {
        return Err(Denial::WrongUse);
    }
    // With a second block, the signer might read another request than we do.
    let blocks: Vec<_> = Pem::iter_from_buffer(&spec.request.0).collect();
    let parsed = match &blocks[..] {
        [Ok(block)] => X509CertificationRequest::from_der(&block.contents).ok(),
        _ => None,
    };
    let (_, request) = parsed.filter(|(rest, _)| rest.is_empty()).ok_or(Denial::Malformed)?;
    let subject = &request.certification_request_info.subject;
    let name = format!("system:node:{machine}");
    let is_exact = subject.iter_attributes().count() == 2
        && subject.iter_common_name().any(|it| it.as_str() == Ok(&name))
        && subject.iter_organization().any(|it| it.as_str() == Ok("system:nodes"));
    let is_name = |it: &x509_parser::extensions::ParsedExtension| {
        matches!(it, x509_parser::extensions::ParsedExtension::SubjectAlternativeName(_))
    };
    if !is_exact || request.requested_extensions().is_some_and(|mut all| all.any(is_name)) {
        return Err(Denial::WrongSubject(name));
    }
    Ok(())
}
