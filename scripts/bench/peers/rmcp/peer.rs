//! The benchmark's peer on the official Rust SDK. `src/site.rs` says what a peer does.

use std::error::Error;
use std::process::Command;
use std::sync::Arc;
use std::{env, fs};

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ListToolsResult, PaginatedRequestParams,
    ReadResourceRequestParams, ReadResourceResponse, ReadResourceResult, ResourceContents, ServerCapabilities,
    ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::Value;
use tokio::{runtime, task};

pub type Outcome = Result<(), Box<dyn Error>>;

pub fn run(serve: impl AsyncFnOnce(Arc<Peer>) -> Outcome) -> Outcome {
    let listed: ListToolsResult = serde_json::from_slice(&fs::read("tools.json")?)?;
    let peer = Peer {
        list: ListToolsResult::with_all_items(listed.tools),
        commands: serde_json::from_slice(&fs::read("commands.json")?)?,
        overlap: env::var_os("PEER_OVERLAP").is_some(),
    };
    let runtime = runtime::Builder::new_current_thread().enable_all().max_blocking_threads(8).build()?;
    runtime.block_on(serve(Arc::new(peer)))
}

pub struct Peer {
    list: ListToolsResult,
    commands: Value,
    overlap: bool,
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
        let text = fs::read_to_string(request.uri.trim_start_matches("file:///")).map_err(internal)?;
        Ok(ReadResourceResult::new(vec![ResourceContents::text(text, request.uri)]).into())
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let entry = &self.commands[&*call.name];
        let mut argv = entry["argv"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let mut command = Command::new(argv.next().ok_or_else(|| ErrorData::invalid_params("no such tool", None))?);
        command.args(argv);
        let arguments = call.arguments.unwrap_or_default();
        if entry["takesJson"] == true {
            command.arg(Value::Object(arguments).to_string());
        } else {
            command.args(arguments.into_values().map(|value| match value {
                Value::String(text) => text,
                other => other.to_string(),
            }));
        }
        let output = if self.overlap {
            task::spawn_blocking(move || command.output()).await.map_err(internal)?
        } else {
            command.output()
        };
        let output = output.map_err(internal)?;

        let text = String::from_utf8_lossy(&output.stdout);
        let mut result = CallToolResult::success(vec![ContentBlock::text(text)]);
        result.is_error = Some(!output.status.success());
        if entry["structured"] == true {
            result.structured_content = Some(serde_json::from_slice(&output.stdout).map_err(internal)?);
        }
        Ok(result.into())
    }
}

fn internal(err: impl Error) -> ErrorData {
    ErrorData::internal_error(err.to_string(), None)
}
