//! `subscriptions/listen`, and telling clients of both eras that the list has changed.

use super::jsonrpc::{self, MAX_REPLY, RpcError, notification};
use super::methods::{Context, Response};
use super::server::Server;
use crate::catalog::Catalog;
use crate::util::json;
use serde_json::{Value, json};
use std::time::{Duration, Instant};

const SUBSCRIPTION_KEY: &str = "io.modelcontextprotocol/subscriptionId";
/// How often to look for a changed list. One is announced once two looks agree.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);

/// Who is to hear of a changed list, and what they last heard of.
#[derive(Default)]
pub struct Subscriptions {
    pub next_look: Option<Instant>,
    has_legacy_client: bool,
    /// The id of each open request, and whether it is told of changes.
    open: Vec<(Value, bool)>,
    announced: Option<u64>,
    last_seen: Option<u64>,
}

pub fn listen(server: &mut Server, Context { id, params, .. }: Context) -> Result<Response, RpcError> {
    if !params["notifications"].is_object() {
        return Err(RpcError::params("Invalid params: notifications must be an object"));
    }
    let catalog = &server.engine.dispatcher.catalog;
    let is_told = params["notifications"]["toolsListChanged"] == true && catalog.announces_changes();
    server.subscriptions.start_looking(catalog);
    server.subscriptions.open.push((id.clone(), is_told));
    let granted = if is_told { json!({"toolsListChanged": true}) } else { json!({}) };
    let params = json!({"_meta": {SUBSCRIPTION_KEY: id}, "notifications": granted});
    server.send([notification("notifications/subscriptions/acknowledged", Some(params))]);
    Ok(Response::Open)
}

impl Subscriptions {
    pub fn add_legacy_client(&mut self, catalog: &Catalog) {
        self.has_legacy_client = true;
        self.start_looking(catalog);
    }

    /// Returns whether there was one with this id.
    pub fn cancel(&mut self, id: &Value) -> bool {
        self.open.iter().position(|(open, _)| json::equal(open, id)).map(|index| self.open.remove(index)).is_some()
    }

    /// A client that has seen a passing state must hear of its end too.
    pub fn saw_list(&mut self, fingerprint: Option<u64>) {
        self.announced.take_if(|heard| Some(*heard) != fingerprint);
    }

    /// Looks for a change if it is time to, and returns the notifications.
    pub fn look(&mut self, catalog: &mut Catalog) -> Vec<String> {
        if self.next_look.is_none_or(|due| Instant::now() < due) {
            return Vec::new();
        }
        let told = self.open.iter().filter(|(_, is_told)| *is_told);
        let told = told.map(|(id, _)| Some(json!({"_meta": {SUBSCRIPTION_KEY: id}})));
        let told: Vec<_> = told.chain(self.has_legacy_client.then_some(None)).collect();
        self.next_look = (!told.is_empty()).then(|| Instant::now() + LOOK_INTERVAL);
        catalog.refresh();
        let seen = catalog.fingerprint();
        let is_steady = std::mem::replace(&mut self.last_seen, seen) == seen;
        if !is_steady || seen.is_none() || seen == self.announced {
            return Vec::new();
        }
        self.announced = seen;
        told.into_iter().map(|params| notification("notifications/tools/list_changed", params)).collect()
    }

    /// For each, a result and then a cancellation, which is what clients read as a clean end.
    pub fn end(self) -> impl Iterator<Item = String> {
        self.open.into_iter().flat_map(|(id, _)| {
            let result = json!({"resultType": "complete", "_meta": {SUBSCRIPTION_KEY: id}});
            let params = json!({"_meta": {SUBSCRIPTION_KEY: id}, "requestId": id});
            [
                jsonrpc::reply(&id, Ok(json::text(&result)), MAX_REPLY),
                notification("notifications/cancelled", Some(params)),
            ]
        })
    }

    fn start_looking(&mut self, catalog: &Catalog) {
        if self.next_look.is_none() && catalog.announces_changes() {
            self.announced = catalog.fingerprint();
            self.next_look = Some(Instant::now() + LOOK_INTERVAL);
        }
    }
}
