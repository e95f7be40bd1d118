//! Tells clients of both eras that the list of tools, or a resource, has changed.

use super::jsonrpc::{self, MAX_REPLY, RpcError, notification};
use super::methods::{Context, Response};
use super::server::Server;
use crate::catalog::{Catalog, Refusal};
use crate::util::json;
use crate::util::watched::Watched;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

const SUBSCRIPTION_KEY: &str = "io.modelcontextprotocol/subscriptionId";
/// How often to look for changes. A changed list is announced once two looks agree.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// For all listeners together.
const MAX_URIS: usize = 10_000;
const MAX_URI: usize = 8192;

/// Who is to hear of what, and what they last heard of.
#[derive(Default)]
pub struct Subscriptions {
    pub next_look: Option<Instant>,
    /// The client of `initialize`.
    legacy: Listener,
    /// Each open `subscriptions/listen`, by its id.
    open: Vec<(Value, Listener)>,
    /// The files behind the URIs that anyone listens to.
    files: BTreeMap<String, Watched>,
    announced: Option<u64>,
    last_seen: Option<u64>,
}

#[derive(Default)]
struct Listener {
    hears_of_tools: bool,
    uris: BTreeSet<String>,
}

pub fn listen(server: &mut Server, Context { id, params, .. }: Context) -> Result<Response, RpcError> {
    let wanted = &params["notifications"];
    if !wanted.is_object() {
        return Err(RpcError::params("Invalid params: notifications must be an object"));
    }
    let (catalog, subscriptions) = (&server.engine.dispatcher.catalog, &mut server.subscriptions);
    let uris = wanted["resourceSubscriptions"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let uris = uris.filter(|uri| uri.len() <= MAX_URI && catalog.has_resource(uri)).take(subscriptions.room());
    let hears_of_tools = wanted["toolsListChanged"] == true && catalog.announces_changes();
    let listener = Listener { hears_of_tools, uris: uris.map(Into::into).collect() };
    let tools = hears_of_tools.then_some(("toolsListChanged", true.into()));
    let resources = (!listener.uris.is_empty()).then(|| ("resourceSubscriptions", json!(listener.uris)));
    let granted: Value = tools.into_iter().chain(resources).collect();
    listener.uris.iter().for_each(|uri| subscriptions.watch(uri, catalog));
    subscriptions.start_looking(catalog);
    subscriptions.open.push((id.clone(), listener));
    let params = json!({"_meta": {SUBSCRIPTION_KEY: id}, "notifications": granted});
    server.send([notification("notifications/subscriptions/acknowledged", Some(params))]);
    Ok(Response::Open)
}

pub fn subscribe(server: &mut Server, context: Context) -> Result<Response, RpcError> {
    let (uri, catalog, subscriptions) =
        (context.text("/uri")?, &server.engine.dispatcher.catalog, &mut server.subscriptions);
    if uri.len() > MAX_URI || !catalog.has_resource(&uri) {
        return Err(context.revision.error(Refusal::NotFound(uri)));
    } else if subscriptions.room() == 0 {
        return Err(RpcError::params(format!("Invalid params: at most {MAX_URIS} resources can be subscribed to")));
    }
    subscriptions.watch(&uri, catalog);
    subscriptions.legacy.uris.insert(uri);
    subscriptions.start_looking(catalog);
    Ok(json!({}).into())
}

pub fn unsubscribe(server: &mut Server, context: Context) -> Result<Response, RpcError> {
    server.subscriptions.legacy.uris.remove(&context.text("/uri")?);
    server.subscriptions.forget_unheard_files();
    Ok(json!({}).into())
}

impl Subscriptions {
    pub fn add_legacy_client(&mut self, catalog: &Catalog) {
        self.start_looking(catalog);
        self.legacy.hears_of_tools = catalog.announces_changes();
    }

    /// Returns whether there was one with this id.
    pub fn cancel(&mut self, id: &Value) -> bool {
        let found = self.open.iter().position(|(open, _)| json::equal(open, id)).map(|index| self.open.remove(index));
        found.inspect(|_| self.forget_unheard_files()).is_some()
    }

    /// A client that has seen a passing state must hear of its end too.
    pub fn saw_list(&mut self, fingerprint: Option<u64>) {
        self.announced.take_if(|heard| Some(*heard) != fingerprint);
    }

    /// The notifications that this resource has changed.
    pub fn updates_of(&self, uri: &str) -> Vec<String> {
        let listeners = self.listeners().filter(|(_, listener)| listener.uris.contains(uri));
        listeners.map(|(id, _)| notice("notifications/resources/updated", id, Some(json!({"uri": uri})))).collect()
    }

    /// Looks for changes if it is time to, and returns the notifications.
    pub fn look(&mut self, catalog: &mut Catalog) -> Vec<String> {
        if self.next_look.is_none_or(|due| Instant::now() < due) {
            return Vec::new();
        }
        let look = |(uri, file): (&String, &mut Watched)| {
            // A link may have been pointed elsewhere, even out of the folder.
            file.path = catalog.resource_file(uri).unwrap_or_default();
            file.has_changed().then(|| uri.clone())
        };
        let changed: Vec<_> = self.files.iter_mut().filter_map(look).collect();
        let mut lines: Vec<_> = changed.iter().flat_map(|uri| self.updates_of(uri)).collect();
        let hears_of_tools = self.listeners().any(|(_, listener)| listener.hears_of_tools);
        self.next_look = (hears_of_tools || !self.files.is_empty()).then(|| Instant::now() + LOOK_INTERVAL);
        if hears_of_tools && self.has_list_changed(catalog) {
            let listeners = self.listeners().filter(|(_, listener)| listener.hears_of_tools);
            lines.extend(listeners.map(|(id, _)| notice("notifications/tools/list_changed", id, None)));
        }
        lines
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

    fn has_list_changed(&mut self, catalog: &mut Catalog) -> bool {
        catalog.refresh();
        let seen = catalog.fingerprint();
        let is_steady = std::mem::replace(&mut self.last_seen, seen) == seen;
        is_steady && seen.is_some() && std::mem::replace(&mut self.announced, seen) != seen
    }

    fn listeners(&self) -> impl Iterator<Item = (Option<&Value>, &Listener)> {
        self.open.iter().map(|(id, listener)| (Some(id), listener)).chain([(None, &self.legacy)])
    }

    fn room(&self) -> usize {
        MAX_URIS.saturating_sub(self.listeners().map(|(_, listener)| listener.uris.len()).sum())
    }

    fn watch(&mut self, uri: &str, catalog: &Catalog) {
        if let Some(mut file) = catalog.resource_file(uri).map(Watched::new) {
            file.has_changed();
            self.files.entry(uri.into()).or_insert(file);
        }
    }

    fn forget_unheard_files(&mut self) {
        let mut files = std::mem::take(&mut self.files);
        files.retain(|uri, _| self.listeners().any(|(_, listener)| listener.uris.contains(uri)));
        self.files = files;
    }

    /// Before a new listener to the tools is added.
    fn start_looking(&mut self, catalog: &Catalog) {
        if !self.listeners().any(|(_, listener)| listener.hears_of_tools) {
            self.announced = catalog.fingerprint();
        }
        if catalog.announces_changes() || !self.files.is_empty() {
            self.next_look.get_or_insert(Instant::now() + LOOK_INTERVAL);
        }
    }
}

fn notice(method: &str, subscription: Option<&Value>, mut params: Option<Value>) -> String {
    if let Some(id) = subscription {
        params.get_or_insert_default()["_meta"] = json!({SUBSCRIPTION_KEY: id});
    }
    notification(method, params)
}
