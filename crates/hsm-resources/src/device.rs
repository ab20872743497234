//! The `HSMDevice` resource.

use std::collections::BTreeMap;

use hsm_core::{is_dns_name, is_secret_key};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::rules::{Invalid, PREVIOUS_PIN, is_label_text};

/// Which sticks and tokens to use, and how to open them.
#[derive(Clone, Debug, PartialEq, Eq, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "hsm.j5t.io",
    version = "v1alpha1",
    kind = "HSMDevice",
    plural = "hsmdevices",
    shortname = "hsmdev",
    doc = "A kind of stick to look for, or tokens on named nodes. Its HSMPool shows what was found.",
    namespaced,
    printcolumn = r#"{"name":"Type","type":"string","jsonPath":".spec.deviceType"}"#,
    printcolumn = r#"{"name":"Discovery","type":"string","jsonPath":".spec.discovery.autoDiscovery"}"#,
    printcolumn = r#"{"name":"Max Devices","type":"integer","jsonPath":".spec.maxDevices"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct HSMDeviceSpec {
    /// A word for people, such as PicoHSM. It implies no USB ids.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub device_type: String,
    /// The most sticks to use on one node; 0 for no limit.
    pub max_devices: i32,
    /// The labels of the nodes to look on.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    /// Which sticks to use. With neither this nor tokens, every smart card reader.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub discovery: Option<Discovery>,
    /// Tokens that are not on USB.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub tokens: Vec<Token>,
    /// How to open each token.
    pub pkcs11: Pkcs11,
    /// The user of the agents of sticks and TPMs, who must be able to open the device node. By default root.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 2_147_483_647))]
    pub run_as_user: Option<i64>,
    /// That user's further groups.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(range(min = 0, max = 2_147_483_647)))]
    pub supplemental_groups: Vec<i64>,
    /// Accepted and ignored: all devices always mirror one another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mirroring: Option<Mirroring>,
}

/// A stick is used if any of these matches it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Discovery {
    /// Every reader that libccid knows.
    pub auto_discovery: bool,
    /// By USB id.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub usb: Vec<UsbMatch>,
    /// By device node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device_path: Option<DevicePath>,
}

/// A USB id.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct UsbMatch {
    /// Four hex digits.
    pub vendor_id: String,
    /// Four hex digits.
    pub product_id: String,
    /// Only the stick with this USB serial number.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub serial_number: String,
}

/// Device nodes.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct DevicePath {
    /// A glob below /dev.
    pub path: String,
    /// Accepted and ignored: an agent reads and writes.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub permissions: String,
}

/// A token on a node.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Token {
    /// Names the device, and its directory on the node. Another name is another token.
    #[schemars(pattern("^[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?$"))]
    pub name: String,
    /// The node that it is on. It may be left out for SoftHSM on a claim.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub node_name: String,
    /// SoftHSM or TPM.
    #[serde(default)]
    pub kind: TokenKind,
    /// Keeps its files on this claim, and not on the node.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub persistent_volume_claim: String,
}

/// The kind of a [`Token`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
#[allow(missing_docs, reason = "a comment on a variant would change the schema")]
pub enum TokenKind {
    #[default]
    SoftHSM,
    TPM,
}

/// How a token is opened.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Pkcs11 {
    /// The module, in the agent's image. By default OpenSC, or the one for a token's kind.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub library_path: String,
    /// Picks the token by its label.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub token_label: String,
    /// Picks the token by its slot; 0 means not set.
    pub slot_id: i32,
    /// Where the PIN is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pin_secret: Option<PinSecret>,
    /// Initialises a token that has no user PIN. Its SO PIN is random, and thrown away.
    pub auto_provision: bool,
}

/// A key of a Secret in the operator's namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct PinSecret {
    /// The Secret.
    pub name: String,
    /// The key. KEY.DEVICE takes its place for one device.
    pub key: String,
    /// Accepted and ignored.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
}

/// Settings of the Go operator that never had an effect.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
#[allow(missing_docs, reason = "nothing reads them")]
pub struct Mirroring {
    pub policy: Option<String>,
    pub sync_interval: Option<i32>,
    pub target_nodes: Option<Vec<String>>,
    pub primary_node: Option<String>,
    pub auto_failover: Option<bool>,
}

impl HSMDevice {
    /// Where the PIN is; or what is wrong, with the way out.
    pub fn check(&self) -> Result<&PinSecret, Invalid> {
        let spec = &self.spec;
        let name = self.metadata.name.as_deref().unwrap_or("generated");
        Invalid::unless(
            is_label_text(name),
            "the name goes into labels, so it may have at most 63 characters",
        )?;
        for usb in spec.discovery.iter().flat_map(|it| &it.usb) {
            let is_id = |id: &str| id.len() == 4 && id.chars().all(|c| c.is_ascii_hexdigit());
            Invalid::unless(
                is_id(&usb.vendor_id),
                "vendorId must be four hex digits, as lsusb shows them",
            )?;
            Invalid::unless(
                is_id(&usb.product_id),
                "productId must be four hex digits, as lsusb shows them",
            )?;
        }
        if let Some(DevicePath { path, .. }) =
            spec.discovery.as_ref().and_then(|it| it.device_path.as_ref())
        {
            let is_below = path.starts_with("/dev/") && !path.split('/').any(|part| part == "..");
            Invalid::unless(is_below, "devicePath.path must be below /dev, with no '..'")?;
        }
        Invalid::unless(
            spec.usb_discovery().is_some() || !spec.tokens.is_empty(),
            "discovery matches nothing; set autoDiscovery, usb or devicePath, or list tokens",
        )?;
        for (at, token) in spec.tokens.iter().enumerate() {
            let (claim, earlier) = (&token.persistent_volume_claim, &spec.tokens[..at]);
            let may_roam = token.kind == TokenKind::SoftHSM && !claim.is_empty();
            Invalid::unless(
                is_dns_name(&token.node_name) || token.node_name.is_empty() && may_roam,
                "each of tokens needs the nodeName of its node, unless it is SoftHSM on a claim",
            )?;
            Invalid::unless(
                earlier.iter().all(|it| it.name != token.name),
                "tokens must differ in name",
            )?;
            Invalid::unless(
                claim.is_empty() || earlier.iter().all(|it| it.persistent_volume_claim != *claim),
                "each of tokens needs a persistentVolumeClaim of its own",
            )?;
            let is_tpm_here =
                |it: &Token| it.kind == TokenKind::TPM && it.node_name == token.node_name;
            Invalid::unless(
                !is_tpm_here(token) || !earlier.iter().any(is_tpm_here),
                "a node has one TPM, so tokens may name it once",
            )?;
        }
        Invalid::unless(
            spec.pkcs11.token_label.len() <= 32,
            "pkcs11.tokenLabel may have at most 32 bytes",
        )?;
        let is_usable = |pin: &&PinSecret| {
            is_dns_name(&pin.name) && is_secret_key(&pin.key) && pin.key != PREVIOUS_PIN
        };
        spec.pkcs11.pin_secret.as_ref().filter(is_usable).ok_or_else(|| {
            "pkcs11.pinSecret must give the name and the key of the Secret that holds the PIN"
                .into()
        })
    }
}

impl HSMDeviceSpec {
    /// Which sticks to look for, if any.
    pub fn usb_discovery(&self) -> Option<Discovery> {
        let implied = self
            .tokens
            .is_empty()
            .then(|| Discovery { auto_discovery: true, ..Discovery::default() });
        self.discovery.clone().or(implied).filter(|it| *it != Discovery::default())
    }
}

impl Default for HSMDeviceSpec {
    fn default() -> Self {
        Self {
            device_type: String::new(),
            max_devices: 10,
            node_selector: BTreeMap::new(),
            discovery: None,
            tokens: Vec::new(),
            pkcs11: Pkcs11::default(),
            run_as_user: None,
            supplemental_groups: Vec::new(),
            mirroring: None,
        }
    }
}
