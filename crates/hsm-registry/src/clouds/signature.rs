//! AWS Signature Version 4, for a request to `/` with no query.

use jiff::Timestamp;
use ring::{
    digest::{SHA256, digest},
    hmac,
};
use zeroize::Zeroizing;

pub(super) struct Signing<'a> {
    pub(super) key_id: &'a str,
    pub(super) secret_key: &'a str,
    pub(super) region: &'a str,
    pub(super) service: &'a str,
    pub(super) time: Timestamp,
}

fn hash(text: &str) -> String {
    hex::encode(digest(&SHA256, text.as_bytes()))
}

impl Signing<'_> {
    pub(super) fn date(&self) -> String {
        self.time.strftime("%Y%m%dT%H%M%SZ").to_string()
    }

    /// The headers must have their names in lower case, and in order.
    pub(super) fn authorization(
        &self,
        method: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> String {
        let names = headers.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(";");
        let lines = Zeroizing::new(
            headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect::<String>(),
        );
        let canonical =
            Zeroizing::new(format!("{method}\n/\n\n{}\n{names}\n{}", *lines, hash(body)));
        let day = self.time.strftime("%Y%m%d").to_string();
        let scope = [&day, self.region, self.service, "aws4_request"];
        let signed =
            format!("AWS4-HMAC-SHA256\n{}\n{}\n{}", self.date(), scope.join("/"), hash(&canonical));
        let first = Zeroizing::new(format!("AWS4{}", self.secret_key).into_bytes());
        let signature = scope.into_iter().chain([&*signed]).fold(first, |key, part| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes())
                .as_ref()
                .to_vec()
                .into()
        });
        format!(
            "AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={names}, Signature={}",
            self.key_id,
            scope.join("/"),
            hex::encode(&*signature)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `get-vanilla`, of the test suite that AWS publishes.
    #[test]
    fn it_matches_the_published_example() {
        let signing = Signing {
            key_id: "AKIDEXAMPLE",
            secret_key: "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY",
            region: "us-east-1",
            service: "service",
            time: "2015-08-30T12:36:00Z".parse().unwrap(),
        };
        assert_eq!(
            signing.authorization(
                "GET",
                &[("host", "example.amazonaws.com"), ("x-amz-date", &signing.date())],
                ""
            ),
            "AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/20150830/us-east-1/service/aws4_request, SignedHeaders=host;x-amz-date, \
             Signature=5fa00fa31553b73ebf1942676e86291e8372ff2a2260956d9b8aae1d763fbf31"
        );
    }
}
