//! Works the official Rust client for the tests. `../../driver.rs` describes the exchange.

use std::collections::HashMap;
use std::env;
use std::error::Error;

use rmcp::model::{
    CallToolRequest, CancelledNotificationParam, ProgressNotificationParam, ProtocolVersion, ServerResult,
    SubscriptionFilter,
};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, NotificationContext, PeerRequestOptions};
use rmcp::transport::TokioChildProcess;
use rmcp::{ClientHandler, RoleClient, ServiceError};
use serde_json::{Value, from_value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let setup: Value = serde_json::from_str(&env::args().nth(1).ok_or("no setup given")?)?;
    let modern = setup["modern"] == true;
    let mut server = Command::new(from_value::<String>(setup["command"].clone())?);
    server
        .args(from_value::<Vec<String>>(setup["args"].clone())?)
        .envs(from_value::<HashMap<String, String>>(setup["env"].clone())?);
    let lifecycle = if modern {
        ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] }
    } else {
        ClientLifecycleMode::Initialize
    };
    let client = Reporter.serve_with_lifecycle(TokioChildProcess::new(server)?, lifecycle).await?;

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
        match order.as_str() {
            "list" => report("tools", json!(client.list_all_tools().await?)),
            "call" => {
                let request = CallToolRequest::new(from_value(params)?).into();
                let call = client.send_cancellable_request(request, PeerRequestOptions::no_options()).await?;
                last_call = Some(call.id.clone());
                tokio::spawn(async { report_outcome(call.await_response().await) });
            }
            "cancel" => client.notify_cancelled(CancelledNotificationParam::new(last_call.take(), None)).await?,
            _ => return Err(format!("unknown order: {order}").into()),
        }
    }
    client.cancel().await?;
    report("closed", Value::Null);
    Ok(())
}

struct Reporter;

impl ClientHandler for Reporter {
    async fn on_progress(&self, step: ProgressNotificationParam, _: NotificationContext<RoleClient>) {
        report("progress", json!({"progress": step.progress, "total": step.total, "message": step.message}));
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        report("changed", Value::Null);
    }
}

fn report_outcome(outcome: Result<ServerResult, ServiceError>) {
    match outcome {
        Ok(ServerResult::CallToolResult(result)) => report("result", json!(result)),
        Err(ServiceError::McpError(error)) => report("refused", json!(error.code)),
        Err(ServiceError::Cancelled { .. }) => report("cancelled", Value::Null),
        other => report("fault", json!(format!("{other:?}"))),
    }
}

fn report(event: &str, detail: Value) {
    println!("{}", json!([event, detail]));
}
