//! What each kind of token can take. See `docs/devices.md` for where the figures come from.

use std::{fmt, num::NonZeroU64, str::FromStr};

use crate::module::TokenFacts;

/// A kind of token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Profile {
    /// A Pico HSM.
    PicoHsm,
    /// A Nitrokey HSM, or another SmartCard-HSM.
    SmartCardHsm,
    /// A YubiHSM 2.
    YubiHsm,
    /// A TPM, through tpm2-pkcs11.
    Tpm,
    /// SoftHSM.
    SoftHsm,
    /// Anything else: it is treated as a small card.
    Generic,
}

/// Replaces what would be chosen from the token's own information.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProfileOverrides {
    /// The kind of token.
    pub profile: Option<Profile>,
    /// The objects that may be on the token, foreign ones included.
    pub max_objects: Option<NonZeroU64>,
    /// The bytes in one object. Fewer than 128 count as 128.
    pub object_bytes: Option<u32>,
}

/// A name that is not a [`Profile`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a profile; choose one of {}", NAMES.map(|(_, name)| name).join(", "))]
#[non_exhaustive]
pub struct UnknownProfile;

const NAMES: [(Profile, &str); 6] = [
    (Profile::PicoHsm, "pico-hsm"),
    (Profile::SmartCardHsm, "smartcard-hsm"),
    (Profile::YubiHsm, "yubihsm"),
    (Profile::Tpm, "tpm"),
    (Profile::SoftHsm, "softhsm"),
    (Profile::Generic, "generic"),
];

/// How one token is to be treated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Limits {
    pub(crate) profile: Profile,
    pub(crate) max_objects: Option<u64>,
    pub(crate) object_bytes: usize,
    /// The bytes of all objects together, if they run out before their number does.
    pub(crate) memory_bytes: Option<u64>,
    /// The bytes of a flash that leaks.
    pub(crate) leaking_bytes: Option<u64>,
    /// At this many objects, the module may be hiding more.
    pub(crate) visible_objects: Option<u64>,
    /// Whether data objects may be marked private.
    pub(crate) private: bool,
    /// Whether a create or a destroy that is cut short can leave a part of an object.
    pub(crate) tears: bool,
    /// Whether the module may claim a change that failed, and keep up the claim until restarted.
    pub(crate) verify_after_restart: bool,
}

impl Profile {
    pub(crate) fn of(token: &TokenFacts) -> Self {
        let says = |word| {
            [&token.manufacturer, &token.model].iter().any(|it| it.to_lowercase().contains(word))
        };
        match () {
            () if says("pol henarejos")
                || says("pico")
                || token.serial.starts_with("ESPICOHSM") =>
            {
                Self::PicoHsm
            }
            () if says("cardcontact") || says("nitrokey") => Self::SmartCardHsm,
            () if says("yubihsm") => Self::YubiHsm,
            () if says("softhsm") => Self::SoftHsm,
            () if token.library.to_lowercase().contains("tpm2") => Self::Tpm,
            () => Self::Generic,
        }
    }
}

impl Limits {
    pub(crate) fn choose(token: &TokenFacts, overrides: ProfileOverrides) -> Self {
        let profile = overrides.profile.unwrap_or_else(|| Profile::of(token));
        let (max_objects, object_bytes) = match profile {
            Profile::PicoHsm | Profile::SmartCardHsm | Profile::Generic => (Some(120), 1024),
            // They are cut so small that all of them together fit its memory.
            Profile::YubiHsm => (Some(240), 500),
            Profile::Tpm => (None, 16 << 10),
            Profile::SoftHsm => (None, 4 << 20),
        };
        Self {
            profile,
            max_objects: overrides.max_objects.map(NonZeroU64::get).or(max_objects),
            object_bytes: overrides.object_bytes.unwrap_or(object_bytes).max(128) as usize,
            memory_bytes: (profile == Profile::SmartCardHsm && overrides.max_objects.is_none())
                .then_some(76_000),
            leaking_bytes: (profile == Profile::PicoHsm).then_some(1 << 20),
            visible_objects: token.is_opensc().then_some(128),
            private: profile != Profile::YubiHsm,
            tears: !matches!(profile, Profile::Tpm | Profile::SoftHsm),
            verify_after_restart: token.needs_restart_to_verify(),
        }
    }
}

impl FromStr for Profile {
    type Err = UnknownProfile;

    fn from_str(text: &str) -> Result<Self, UnknownProfile> {
        NAMES.iter().find(|(_, name)| *name == text).map(|named| named.0).ok_or(UnknownProfile)
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAMES.iter().find(|(profile, _)| profile == self).map_or("", |named| named.1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token(manufacturer: &str, model: &str, library: &str, minor: u8) -> TokenFacts {
        let (manufacturer, model, library) = (manufacturer.into(), model.into(), library.into());
        TokenFacts {
            manufacturer,
            model,
            library,
            library_version: (0, minor),
            ..TokenFacts::default()
        }
    }

    #[test]
    fn a_token_gets_the_profile_that_its_information_names() {
        for (maker, model, library, profile) in [
            ("Pol Henarejos", "PKCS#15 emulated", "OpenSC Project", Profile::PicoHsm),
            ("www.CardContact.de", "PKCS#15 emulated", "OpenSC Project", Profile::SmartCardHsm),
            ("Yubico (www.yubico.com)", "YubiHSM", "Yubico", Profile::YubiHsm),
            ("IBM", "SW   TPM", "tpm2-software.github.io", Profile::Tpm),
            ("SoftHSM project", "SoftHSM v2", "SoftHSM", Profile::SoftHsm),
            ("IBM", "Soft", "IBM", Profile::Generic),
        ] {
            let limits =
                Limits::choose(&token(maker, model, library, 23), ProfileOverrides::default());
            assert_eq!(limits.profile, profile, "{maker}");
            assert_eq!(profile.to_string().parse(), Ok(profile));
        }
    }

    #[test]
    fn overrides_win_but_the_modules_faults_stay_in_view() {
        let overrides = ProfileOverrides {
            profile: Some(Profile::SoftHsm),
            max_objects: NonZeroU64::new(50),
            object_bytes: Some(1),
        };
        let limits =
            |minor| Limits::choose(&token("Pol Henarejos", "", "OpenSC", minor), overrides);
        assert_eq!((limits(23).max_objects, limits(23).object_bytes), (Some(50), 128));
        assert_eq!(limits(23).visible_objects, Some(128));
        assert!(!limits(23).verify_after_restart && limits(24).verify_after_restart);
    }
}
