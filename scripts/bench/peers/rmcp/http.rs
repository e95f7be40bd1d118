//! Serves the peer over Streamable HTTP, on a free loopback port.

mod peer;

use std::sync::Arc;

use axum::serve::ListenerExt;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};

fn main() -> peer::Outcome {
    peer::run(async |peer| {
        // With sessions, rmcp answers only in event streams, and through more tasks.
        let config = StreamableHttpServerConfig::default().with_legacy_session_mode(false).with_json_response(true);
        let sessions = Arc::new(NeverSessionManager::default());
        let service = StreamableHttpService::new(move || Ok(peer.clone()), sessions, config);
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let listener = listener.tap_io(|stream| stream.set_nodelay(true).expect("a TCP socket takes TCP_NODELAY"));
        axum::serve(listener, axum::Router::new().route_service("/mcp", service)).await?;
        Ok(())
    })
}
