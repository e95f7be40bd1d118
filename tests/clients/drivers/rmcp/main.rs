//! Works the official Rust client for the tests. `../../driver.rs` describes the exchange.

use std::collections::HashMap;
use std::env;
use std::error::Error;
use std::sync::Arc;

use rmcp::model::{
    CallToolRequest, CancelledNotificationParam, ClientConfig, ElicitRequestParams, ElicitResult,
    ElicitationCapability, ProgressNotificationParam, ProtocolVersion, ServerResult, SubscriptionFilter,
};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, NotificationContext, PeerRequestOptions, RequestContext};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{StreamableHttpClientTransport, TokioChildProcess};
use rmcp::{ClientHandler, ErrorData, RoleClient, ServiceError};
use serde_json::{Value, from_value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::sync::{Mutex, mpsc};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let setup: Value = serde_json::from_str(&env::args().nth(1).ok_or("no setup given")?)?;
    let modern = setup["modern"] == true;
    let forms = setup["forms"] == true;
    let lifecycle = if modern {
        ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] }
    } else {
        ClientLifecycleMode::Initialize
    };
    let (answers, received) = mpsc::unbounded_channel();
    let reporter = Reporter { forms, answers: Mutex::new(received) };
    let client = Arc::new(if let (Some(url), Some(token)) = (setup["url"].as_str(), setup["token"].as_str()) {
        let config = StreamableHttpClientTransportConfig::with_uri(url).auth_header(token);
        reporter.serve_with_lifecycle(StreamableHttpClientTransport::from_config(config), lifecycle).await?
    } else {
        let mut server = Command::new(from_value::<String>(setup["command"].clone())?);
        server
            .args(from_value::<Vec<String>>(setup["args"].clone())?)
            .envs(from_value::<HashMap<String, String>>(setup["env"].clone())?);
        reporter.serve_with_lifecycle(TokioChildProcess::new(server)?, lifecycle).await?
    });

    if modern {
        let mut changes = client.listen(SubscriptionFilter::builder().tools_list_changed().build()).await?;
        tokio::spawn(async move {
            while let Ok(Some(_)) = changes.next().await {
                report("changed", Value::Null);
            }
        });
    }
    let info = client.peer_info().ok_or("the server did not introduce itself")?;
    report("connected", json!(info.protocol_version));

    let mut last_call = None;
    let mut orders = BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = orders.next_line().await? {
        let (order, params): (String, Value) = serde_json::from_str(&line)?;
        let client = Arc::clone(&client);
        match order.as_str() {
            "list" => report("tools", json!(client.list_all_tools().await?)),
            // This form answers questions, and the next can be cancelled.
            "call" if forms => {
                let params = from_value(params)?;
                spawn_request(async move { Ok(json!(client.call_tool(params).await?)) });
            }
            "call" => {
                let request = CallToolRequest::new(from_value(params)?).into();
                let call = client.send_cancellable_request(request, PeerRequestOptions::no_options()).await?;
                last_call = Some(call.id.clone());
                spawn_request(async {
                    match call.await_response().await? {
                        ServerResult::CallToolResult(result) => Ok(json!(result)),
                        _ => Err(ServiceError::UnexpectedResponse),
                    }
                });
            }
            "cancel" => client.notify_cancelled(CancelledNotificationParam::new(last_call.take(), None)).await?,
            "read" => {
                let params = from_value(params)?;
                spawn_request(async move { Ok(json!(client.read_resource(params).await?)) });
            }
            "prompt" => {
                let params = from_value(params)?;
                spawn_request(async move { Ok(json!(client.get_prompt(params).await?)) });
            }
            "complete" => {
                let params = from_value(params)?;
                spawn_request(async move { Ok(json!(client.complete(params).await?)) });
            }
            "templates" => spawn_request(async move { Ok(json!(client.list_resource_templates(None).await?)) }),
            "prompts" => spawn_request(async move { Ok(json!(client.list_prompts(None).await?)) }),
            "answer" => answers.send(from_value(params)?)?,
            _ => return Err(format!("unknown order: {order}").into()),
        }
    }
    Arc::into_inner(client).ok_or("a request is still running")?.cancel().await?;
    report("closed", Value::Null);
    Ok(())
}

struct Reporter {
    forms: bool,
    answers: Mutex<mpsc::UnboundedReceiver<ElicitResult>>,
}

impl ClientHandler for Reporter {
    fn get_info(&self) -> ClientConfig {
        let mut info = ClientConfig::default();
        info.capabilities.elicitation = self.forms.then(ElicitationCapability::default);
        info
    }

    async fn create_elicitation(
        &self,
        question: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        report("asked", json!(question));
        self.answers.lock().await.recv().await.ok_or_else(|| ErrorData::internal_error("no answer came", None))
    }

    async fn on_progress(&self, step: ProgressNotificationParam, _: NotificationContext<RoleClient>) {
        report("progress", json!({"progress": step.progress, "total": step.total, "message": step.message}));
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        report("changed", Value::Null);
    }
}

/// Reports the outcome when it comes, so that orders are taken meanwhile.
fn spawn_request(request: impl Future<Output = Result<Value, ServiceError>> + Send + 'static) {
    tokio::spawn(async { report_outcome(request.await) });
}

fn report_outcome(outcome: Result<Value, ServiceError>) {
    match outcome {
        Ok(result) => report("result", result),
        Err(ServiceError::McpError(error)) => report("refused", json!(error.code)),
        Err(ServiceError::Cancelled { .. }) => report("cancelled", Value::Null),
        other => report("fault", json!(format!("{other:?}"))),
    }
}

fn report(event: &str, detail: Value) {
    println!("{}", json!([event, detail]));
}
