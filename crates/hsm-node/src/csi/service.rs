//! The kubelet's calls. A request holds a token, so none is ever logged.

use std::{
    collections::HashMap,
    path::{Component, Path},
    sync::atomic::{AtomicBool, Ordering},
};

use hsm_core::access::VOLUME_AUDIENCE;
use serde::Deserialize;
use tonic::{Request, Response, Status};
use zeroize::Zeroizing;

use super::{
    CsiConfig,
    layout::Layout,
    volumes::{Order, Volumes},
};
use crate::proto::{
    csi::{
        Call, Capabilities, Capability, NodeInfo, Nothing, PluginInfo, Publish, Unpublish,
        identity_server::Identity, node_server::Node,
    },
    registration::{self, Info, Outcome, registration_server::Registration},
};

const DRIVER: &str = "hsm.j5t.io";
const TOKENS: &str = "csi.storage.k8s.io/serviceAccount.tokens";

/// The kubelet then passes `fsGroup` on, and leaves the files' ownership to us.
const VOLUME_MOUNT_GROUP: i32 = 6;

type Answer<T> = Result<Response<T>, Status>;

pub(super) struct Service {
    pub(super) config: CsiConfig,
    pub(super) volumes: Volumes,
    pub(super) registered: AtomicBool,
}

impl Service {
    pub(super) fn is_registered(&self) -> bool {
        self.registered.load(Ordering::Relaxed)
    }

    fn target<'a>(&self, text: &'a str) -> Result<&'a Path, Status> {
        let (path, pods) = (Path::new(text), self.config.kubelet_dir.join("pods"));
        if path.starts_with(&pods) && path.components().all(|it| it != Component::ParentDir) {
            return Ok(path);
        }
        let message =
            format!("{path:?} is not below {pods:?}; set the HSMCluster's hostPaths.kubelet");
        Err(Status::invalid_argument(message))
    }
}

fn order(request: &mut Publish) -> Result<Order, String> {
    #[derive(Deserialize)]
    struct Issued<'a> {
        token: &'a str,
    }
    let tokens = request.volume_context.remove(TOKENS).or_else(|| request.secrets.remove(TOKENS));
    let tokens = Zeroizing::new(tokens.unwrap_or_default());
    let tokens: HashMap<&str, Issued> = serde_json::from_str(&tokens).unwrap_or_default();
    let issued = tokens
        .get(VOLUME_AUDIENCE)
        .ok_or("the kubelet has sent no token for the pod; see the CSIDriver's tokenRequests")?;
    if !request.readonly {
        return Err("the volume can only be read; give it `readOnly: true`".into());
    }
    let mount = request.volume_capability.as_ref().and_then(|it| it.mount.as_ref());
    let group = mount.map(|it| &it.volume_mount_group).filter(|it| !it.is_empty());
    let group = group.map(|it| it.parse()).transpose().map_err(|_| "fsGroup is not a group id")?;
    let layout = Layout::parse(&request.volume_context)?;
    Ok(Order { layout, group, token: Zeroizing::new(issued.token.into()) })
}

#[tonic::async_trait]
impl Node for Service {
    async fn node_get_info(&self, _: Request<Nothing>) -> Answer<NodeInfo> {
        Ok(NodeInfo { node_id: self.config.node.clone() }.into())
    }

    async fn node_get_capabilities(&self, _: Request<Nothing>) -> Answer<Capabilities> {
        let capabilities = vec![Capability { rpc: Some(Call { r#type: VOLUME_MOUNT_GROUP }) }];
        Ok(Capabilities { capabilities }.into())
    }

    async fn node_publish_volume(&self, request: Request<Publish>) -> Answer<Nothing> {
        let mut request = request.into_inner();
        let order = order(&mut request);
        let target = self.target(&request.target_path)?;
        // This code tells the kubelet that nothing is mounted, so that the pod can still be deleted.
        self.volumes.publish(target, order).await.map_err(Status::failed_precondition)?;
        Ok(Nothing {}.into())
    }

    async fn node_unpublish_volume(&self, request: Request<Unpublish>) -> Answer<Nothing> {
        let target = self.target(&request.get_ref().target_path)?;
        let failed = |error| Status::internal(format!("{target:?} can't be unmounted: {error}"));
        self.volumes.unpublish(target).map_err(failed)?;
        Ok(Nothing {}.into())
    }
}

#[tonic::async_trait]
impl Identity for Service {
    async fn get_plugin_info(&self, _: Request<Nothing>) -> Answer<PluginInfo> {
        let vendor_version = env!("CARGO_PKG_VERSION").into();
        Ok(PluginInfo { name: DRIVER.into(), vendor_version }.into())
    }

    async fn get_plugin_capabilities(&self, _: Request<Nothing>) -> Answer<Nothing> {
        Ok(Nothing {}.into())
    }

    async fn probe(&self, _: Request<Nothing>) -> Answer<Nothing> {
        Ok(Nothing {}.into())
    }
}

#[tonic::async_trait]
impl Registration for Service {
    async fn get_info(&self, _: Request<registration::Nothing>) -> Answer<Info> {
        let supported_versions = vec!["1.0.0".into()];
        Ok(Info { r#type: "CSIPlugin".into(), name: DRIVER.into(), supported_versions }.into())
    }

    async fn notify_registration_status(
        &self,
        request: Request<Outcome>,
    ) -> Answer<registration::Nothing> {
        let Outcome { plugin_registered, error } = request.into_inner();
        self.registered.store(plugin_registered, Ordering::Relaxed);
        match plugin_registered {
            true => tracing::info!("the kubelet has registered the plugin"),
            false => tracing::warn!(error, "the kubelet refuses the plugin, and will try again"),
        }
        Ok(registration::Nothing {}.into())
    }
}
