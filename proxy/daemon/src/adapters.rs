//! The protocol adapters of a gateway that serves calls, and the runtime on which they do so.

use std::sync::Arc;

use postern_gate::CommandError;
use postern_ssh::Destination;
use tokio::runtime::Handle;

use crate::services::Services;

pub(crate) struct Adapters {
    pub http: Arc<postern_http::Adapter>,
    pub ssh: Arc<postern_ssh::Adapter>,
    pub runtime: Handle,
}

impl Adapters {
    pub fn new(services: &Services, runtime: Handle) -> Result<Self, CommandError> {
        let ssh =
            Arc::new(postern_ssh::Adapter::new(services.gate.clone(), services.home(), runtime.clone())?);
        let ssh_for_http = ssh.clone();
        let hand_over_ssh: postern_http::SshHandover = Box::new(move |peer, host, port, stream| {
            let ssh = ssh_for_http.clone();
            Box::pin(async move { ssh.serve_stream(peer, Destination::dialled(&host, port), stream).await })
        });
        let http = postern_http::Adapter::new(
            services.gate.clone(),
            services.ca.clone(),
            services.vault.clone(),
            hand_over_ssh,
        );
        Ok(Self { http: http.into(), ssh, runtime })
    }
}
