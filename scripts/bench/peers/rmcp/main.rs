//! The benchmark's peer on the official Rust SDK. `src/site.rs` says what a peer does.

use std::collections::HashMap;
use std::error::Error;
use std::fs;
use std::process::Command;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ListToolsResult, PaginatedRequestParams,
    ReadResourceRequestParams, ReadResourceResponse, ReadResourceResult, ResourceContents, ServerCapabilities,
    ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::Value;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let listed: ListToolsResult = serde_json::from_slice(&fs::read("tools.json")?)?;
    let peer = Peer {
        list: ListToolsResult::with_all_items(listed.tools),
        scripts: serde_json::from_slice(&fs::read("scripts.json")?)?,
    };
    // Unlike `stdio`, this transport hands no message to another thread.
    let transport = rmcp::transport::io::stdio_pipes();
    peer.serve(transport).await?.waiting().await?;
    Ok(())
}

struct Peer {
    list: ListToolsResult,
    scripts: HashMap<String, String>,
}

impl ServerHandler for Peer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_resources().build())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(self.list.clone())
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<ReadResourceResponse, ErrorData> {
        let text = fs::read_to_string(request.uri.trim_start_matches("file:///"));
        let text = text.map_err(|err| ErrorData::internal_error(err.to_string(), None))?;
        Ok(ReadResourceResult::new(vec![ResourceContents::text(text, request.uri)]).into())
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some(script) = self.scripts.get(&*call.name) else {
            return Err(ErrorData::invalid_params("no such tool", None));
        };
        let arguments = call.arguments.unwrap_or_default();
        let values = arguments.into_values().map(|value| match value {
            Value::String(text) => text,
            other => other.to_string(),
        });
        let mut command = Command::new(if call.name == "direct" { script } else { "bash" });
        if call.name != "direct" {
            command.args(["-c", script, "bash"]);
        }
        let output = command.args(values).output().map_err(|err| ErrorData::internal_error(err.to_string(), None))?;

        let text = String::from_utf8_lossy(&output.stdout);
        let mut result = CallToolResult::success(vec![ContentBlock::text(text)]);
        result.is_error = Some(!output.status.success());
        Ok(result.into())
    }
}
