//! Chains in the shapes that makers give them, from the chip's memory and from files.

use std::process::Command;

use anyhow::{Context, ensure};
use hsm_testkit::tools::OPENSSL;
use hsm_tpm::EndorsementKey;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, DnValue, IsCa,
    Issuer, KeyPair, SubjectPublicKeyInfo, date_time_ymd,
};

use crate::*;

type Ca = CertifiedIssuer<'static, KeyPair>;

/// A TPM with no certificate yet. The file `spki` is its key.
struct Chip {
    tpm: Swtpm,
    key: EndorsementKey,
}

impl Chip {
    fn new() -> Result<Self> {
        let tpm = Swtpm::without_certificate()?;
        tool(&tpm, "tpm2_createek -c ek.ctx -G ecc -u ek.pub")?;
        tool(&tpm, "tpm2_readpublic -c ek.ctx -f der -o spki")?;
        Ok(Self { key: EndorsementKey::parse(&read(&tpm, "ek.pub")?)?, tpm })
    }

    fn certificate(&self, issuer: &Issuer<KeyPair>) -> Result<Vec<u8>> {
        let key = SubjectPublicKeyInfo::from_der(&read(&self.tpm, "spki")?)?;
        Ok(CertificateParams::default().signed_by(&key, issuer)?.der().to_vec())
    }

    fn store(&self, index: u32, reader: &str, bytes: &[u8]) -> Result<()> {
        fs::write(self.tpm.file("nv"), bytes)?;
        let (size, attributes) = (bytes.len(), format!("ppwrite|{reader}|no_da|platformcreate"));
        tool(&self.tpm, &format!("tpm2_nvdefine -C p -s {size} -a {attributes} {index:#x}"))?;
        tool(&self.tpm, &format!("tpm2_nvwrite -C p -i nv {index:#x}")).map(drop)
    }

    fn open(&self) -> Result<Attester, Error> {
        Attester::open(&self.tpm.address(), KeyKind::Ecc)
    }

    fn check(&self, attester: &Attester, bundle: &str) -> Result<String, Error> {
        let certificate = attester.endorsement_certificate().unwrap_or_default();
        self.key.check_certificate_with_chain(certificate, attester.endorsement_chain(), bundle)
    }

    fn openssl(&self, line: &str) -> Result<()> {
        let mut command = Command::new(OPENSSL.locate()?);
        let output = command.args(line.split(' ')).current_dir(self.tpm.file("")).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }
}

fn authority(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

/// CAs that each sign the next. The first is a root.
fn line(all: impl IntoIterator<Item = CertificateParams>) -> Result<Vec<Ca>> {
    let mut made: Vec<Ca> = Vec::new();
    for params in all {
        made.push(match made.last() {
            Some(issuer) => Ca::signed_by(params, KeyPair::generate()?, issuer)?,
            None => Ca::self_signed(params, KeyPair::generate()?)?,
        });
    }
    Ok(made)
}

fn numbered(count: usize) -> Result<Vec<Ca>> {
    line((0..count).map(|at| authority(&format!("CA {at}"))))
}

fn der<'a>(cas: impl IntoIterator<Item = &'a Ca>) -> Vec<u8> {
    cas.into_iter().flat_map(|it| it.der().to_vec()).collect()
}

fn text(cas: &[Ca]) -> String {
    cas.iter().map(Ca::pem).collect()
}

#[test]
fn six_cas_with_three_in_the_chip_are_a_chain() -> Result<()> {
    let (chip, cas) = (Chip::new()?, numbered(6)?);
    chip.store(0x01c0_000a, "authread", &chip.certificate(&cas[5])?)?;
    refused(chip.check(&chip.open()?, &text(&cas[..3])), "add the missing issuers");
    chip.check(&chip.open()?, &text(&cas))?;

    // One certificate spans two indices, and the third follows padding and a gap.
    let two = der([&cas[5], &cas[4]]);
    chip.store(0x01c0_0100, "authread", &two[..600])?;
    chip.store(0x01c0_0101, "ownerread", &[&two[600..], &[0xff; 9]].concat())?;
    chip.store(0x01c0_0105, "authread", &[der(&cas[3..4]), vec![0; 9]].concat())?;
    chip.store(0x01c0_0200, "authread", &der(&cas[2..3]))?;
    let mut attester = chip.open()?;
    assert_eq!(attester.endorsement_chain(), der(cas[3..].iter().rev()));
    chip.check(&attester, &text(&cas[..3]))?;

    refused(chip.check(&attester, &text(&cas[..1])), "does not chain");
    attester.add_certificates(text(&cas[1..4]).as_bytes())?;
    assert_eq!(attester.endorsement_chain().len(), der(&cas[1..]).len());
    chip.check(&attester, &text(&cas[..1]))?;
    Ok(())
}

#[test]
fn memory_that_is_locked_or_holds_no_chain_does_not_stop_the_machine() -> Result<()> {
    let chip = Chip::new()?;
    chip.store(0x01c0_0100, "ppread", &der(&numbered(1)?))?;
    chip.store(0x01c0_0101, "authread", b"\x30\x82\xff\xff a maker's own format")?;
    assert_eq!(chip.open()?.endorsement_chain(), b"");
    Ok(())
}

#[test]
fn what_the_machine_sends_is_never_an_anchor() -> Result<()> {
    let (chip, maker, forged) = (Chip::new()?, numbered(2)?, numbered(2)?);
    let leaf = chip.certificate(&forged[1])?;
    let check = |chain: &[Ca], bundle: &[Ca]| {
        chip.key.check_certificate_with_chain(&leaf, &der(chain), &text(bundle))
    };
    refused(check(&forged, &maker), "does not chain");
    refused(check(&forged[1..], &maker[..1]), "signature");
    check(&forged, &forged[..1])?;
    Ok(())
}

#[test]
fn what_the_machine_sends_is_checked_as_any_link_is() -> Result<()> {
    let chip = Chip::new()?;
    let refuses = |cause, spoil: fn(&mut [CertificateParams; 3])| -> Result<()> {
        let mut all = ["root", "upper", "lower"].map(authority);
        spoil(&mut all);
        let cas = line(all)?;
        let leaf = chip.certificate(&cas[2])?;
        refused(chip.key.check_certificate_with_chain(&leaf, &der(&cas), &cas[0].pem()), cause);
        Ok(())
    };
    refuses("not a CA", |it| it[2].is_ca = IsCa::NoCa)?;
    refuses("expired", |it| it[1].not_after = date_time_ymd(2001, 1, 1))?;
    refuses("so long", |it| it[1].is_ca = IsCa::Ca(BasicConstraints::Constrained(0)))?;
    refuses("so long", |it| it[0].is_ca = IsCa::Ca(BasicConstraints::Constrained(1)))
}

#[test]
fn the_search_is_bounded_in_count_size_and_work() -> Result<()> {
    let (chip, cas) = (Chip::new()?, numbered(17)?);
    let check = |issuer: &Ca, chain: &[u8]| -> Result<_> {
        Ok(chip.key.check_certificate_with_chain(&chip.certificate(issuer)?, chain, &cas[0].pem()))
    };
    check(&cas[16], &der(&cas[1..]))??;
    refused(check(&cas[16], &der(&cas))?, "more than 16");
    refused(check(&cas[0], &[0; (16 << 10) + 1])?, "16 KiB");

    let namesakes = line(vec![authority("same"); 16])?;
    refused(check(&namesakes[15], &der(&namesakes))?, "the same name");
    // Each of these has signed all the others, so there are 16! ways through them.
    let root = &namesakes[0];
    refused(check(root, &der([root; 16]))?, "does not chain");
    Ok(())
}

#[test]
fn an_issuer_is_found_however_its_name_is_spelled() -> Result<()> {
    let (chip, key) = (Chip::new()?, KeyPair::generate()?);
    let named = |parts: [(DnType, DnValue); 2]| {
        let mut params = authority("");
        params.distinguished_name = DistinguishedName::new();
        parts.into_iter().for_each(|(kind, value)| params.distinguished_name.push(kind, value));
        params
    };
    let maker = || (DnType::OrganizationName, DnValue::from("Chips"));
    let common = |value| (DnType::CommonName, value);
    let bundle = named([maker(), common("Root CA".into())]).self_signed(&key)?.pem();
    let check = |parts| -> Result<_> {
        let (params, key) = (named(parts), KeyPair::from_pem(&key.serialize_pem())?);
        Ok(chip.key.check_certificate(&chip.certificate(&Issuer::new(params, key))?, &bundle))
    };
    check([maker(), common(DnValue::PrintableString("Root CA".try_into()?))])??;
    check([maker(), common(DnValue::BmpString("Root CA".try_into()?))])??;
    check([maker(), common("ROOT  ca ".into())])??;
    check([common("Root CA".into()), maker()])??;
    refused(check([maker(), common("Root CA 2".into())])?, "does not chain");
    Ok(())
}

#[test]
fn p521_signs_with_each_hash() -> Result<()> {
    let chip = Chip::new()?;
    let root = |name: &str| -> Result<String> {
        chip.openssl(&format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-521 -nodes -subj /CN=root \
             -keyout {name}.key -out {name}.pem"
        ))?;
        Ok(fs::read_to_string(chip.tpm.file(&format!("{name}.pem")))?)
    };
    let (maker, stranger) = (root("maker")?, root("stranger")?);
    chip.openssl("pkey -pubin -inform der -in spki -out ek.pem")?;
    for hash in ["sha256", "sha384", "sha512"] {
        chip.openssl(&format!(
            "x509 -new -subj /CN=ek -force_pubkey ek.pem -CA maker.pem -CAkey maker.key -{hash} \
             -set_serial 7 -outform der -out leaf"
        ))?;
        let leaf = read(&chip.tpm, "leaf")?;
        assert_eq!(chip.key.check_certificate(&leaf, &maker)?, "07");
        refused(chip.key.check_certificate(&leaf, &stranger), "signature");
    }
    Ok(())
}

#[test]
fn an_rsa_key_may_be_named_for_oaep() -> Result<()> {
    let tpm = Swtpm::start()?;
    let mut leaf = read(&tpm, "ek.der")?;
    let rsa = b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x01";
    let at = leaf.windows(rsa.len()).position(|it| it == rsa).context("no RSA key")?;
    leaf[at + rsa.len() - 1] = 7;
    let mut attester = Attester::open(&tpm.address(), KeyKind::Rsa)?;
    attester.add_certificates(&leaf)?;
    assert_eq!(attester.endorsement_certificate(), Some(&leaf[..]));
    Ok(())
}

#[test]
fn a_file_stands_in_for_the_chips_memory() -> Result<()> {
    let (chip, cas) = (Chip::new()?, numbered(2)?);
    let (leaf, issuer) = (chip.certificate(&cas[1])?, cas[1].pem());
    let leaf_text = pem::encode(&pem::Pem::new("CERTIFICATE", &*leaf));
    let private = KeyPair::generate()?.serialize_pem();
    for file in [
        [&leaf[..], &[0xff; 40], cas[1].der(), b"\n"].concat(),
        [&leaf, issuer.as_bytes()].concat(),
        format!("\u{feff}subject=CA 1\n{issuer}\n{private}{leaf_text}").into(),
    ] {
        let mut attester = chip.open()?;
        attester.add_certificates(&file)?;
        assert_eq!(attester.endorsement_chain(), der(&cas[1..]));
        chip.check(&attester, &cas[0].pem())?;
    }

    chip.store(0x01c0_000a, "authread", b"outdated")?;
    let mut attester = chip.open()?;
    attester.add_certificates(&leaf)?;
    chip.check(&attester, &issuer)?;
    Ok(())
}

#[test]
fn a_file_that_is_of_no_use_says_why() -> Result<()> {
    let (chip, cas) = (Chip::new()?, numbered(17)?);
    let (leaf, issuer) = (chip.certificate(&cas[0])?, cas[0].pem());
    let mut attester = chip.open()?;
    for (file, cause) in [
        (Vec::new(), "no whole X.509"),
        (b"<html>Not found</html>".into(), "no whole X.509"),
        ([&leaf[..], &leaf[..99]].concat(), "cut short"),
        (format!("{issuer}{}", &issuer[..99]).into(), "cut short"),
        (Chip::new()?.certificate(&cas[0])?, "another key"),
        (issuer.into(), "only CAs"),
        ([leaf, der(&cas)].concat(), "more than 16"),
    ] {
        refused(attester.add_certificates(&file), cause);
        assert!(attester.endorsement_certificate().is_none());
        assert_eq!(attester.endorsement_chain(), b"");
    }
    Ok(())
}
