//! Puts a call's question to the client, and takes only its true answer.
//!
//! Before 2026-07-28 we send requests. From then on the call's request is answered `input_required`,
//! and its worker waits behind a secret state, good for one retry of that same request.

use super::client::Client;
use super::jsonrpc::{self, MAX_REPLY, Request, RpcError};
use super::pending::Pending;
use super::revision::{Body, Revision};
use super::server::Server;
use super::slot::Slot;
use super::task_methods::RELATED_KEY;
use super::tasks::{FIRST_WAIT, Form};
use crate::catalog::answer_defect;
use crate::exec::question::{Question, Reply};
use crate::sys::{self, clock};
use crate::util::{json, text};
use serde_json::{Map, Value, json};

/// By convention, how a client says that the user refused a sampling request.
const USER_REFUSED: i64 = -1;

pub struct OpenQuestion {
    /// Those that have no result yet.
    requests: Map<String, Value>,
    results: Map<String, Value>,
    /// With a request's key after it, that request's id.
    id_prefix: String,
    /// What the retry must show, once we have answered `input_required`.
    state: Option<String>,
    /// Whether it has gone out as requests of ours.
    is_sent: bool,
}

impl Server<'_> {
    pub(super) fn ask(&mut self, index: usize, Question { mut requests, is_general }: Question) {
        let is_task = self.is_known_task(&self.pending[index]);
        let call = &mut self.pending[index];
        let missing: Vec<_> =
            requests.values().map(needed_capability).filter(|name| !call.client.supports(name)).collect();
        if is_general && !missing.is_empty() {
            call.missing_capabilities = missing.clone();
        }
        let obstacle = match missing.first() {
            Some(name) => {
                Some(format!("the client cannot be asked: it does not support {}", name.trim_end_matches(".form")))
            }
            None if call.slot.is_none() && !is_task => Some("the client is no longer waiting for this call".into()),
            None => requests.values_mut().find_map(|request| adapt(request, call.client.revision)),
        };
        if let Some(cause) = obstacle {
            return self.engine.dispatcher.answer(call.invocation, Reply::Failed(cause));
        }
        self.put(
            index,
            OpenQuestion { requests, results: Map::new(), id_prefix: sys::secret(), state: None, is_sent: false },
        );
    }

    /// Takes a response. One to no open request, such as a late or repeated one, is dropped.
    pub(super) fn hear_response(&mut self, id: &Value, outcome: Result<Value, Value>) {
        let Some((prefix, key)) = id.as_str().and_then(|id| id.split_once(':')) else { return };
        let Some(index) = self.asking(|question| question.id_prefix == prefix) else { return };
        let Some(question) = self.pending[index].question.as_mut().filter(|question| question.is_sent) else { return };
        let Some(request) = question.requests.shift_remove(key) else { return };
        let reply = match outcome {
            Ok(result) => match defect(&request, &result) {
                Some(defect) => Reply::Failed(format!("the client's answer is malformed: {defect}")),
                None => {
                    question.results.insert(key.into(), result);
                    if !question.requests.is_empty() {
                        return;
                    }
                    Reply::Results(std::mem::take(&mut question.results))
                }
            },
            Err(error) if error["code"] == USER_REFUSED => Reply::Refused,
            Err(error) => {
                Reply::Failed(format!("the client could not ask: {}", text::clip(&json::plain(&error["message"]), 500)))
            }
        };
        self.settle(index, reply);
    }

    /// Takes the answers of `tasks/update`. Those to no open request are dropped, and one that is malformed fails all.
    pub(super) fn hear_task_responses(&mut self, index: usize, given: &Map<String, Value>) -> Result<(), String> {
        let Some(question) = &mut self.pending[index].question else { return Ok(()) };
        question.take_results(question.check(|key| given.get(&question.id(key)))?);
        if question.requests.is_empty() {
            let results = std::mem::take(&mut question.results);
            self.settle(index, Reply::Results(results));
        }
        Ok(())
    }

    /// A task's question waits for a request that can carry it.
    pub(super) fn put_held_question(&mut self, index: usize) {
        if let Some(question) = self.pending[index].question.take_if(|question| !question.is_sent) {
            self.put(index, question);
        }
    }

    /// Takes a retry that has a `requestState`. If that is refused, the call goes on waiting.
    pub(super) fn resume(&mut self, request: Request, client: Client, slot: Slot) {
        let (index, responses) = match self.find_retried(&request) {
            Ok(found) => found,
            Err(why) => {
                return self.reply(slot, client.revision, Err(RpcError::params(format!("Invalid params: {why}"))));
            }
        };
        let call = &mut self.pending[index];
        let Some(mut question) = call.question.take() else { return };
        (call.slot, call.client, call.progress_token) = (Some(slot), client, Pending::progress_token(&request.params));
        question.take_results(responses);
        match question.requests.is_empty() {
            true => self.settle(index, Reply::Results(question.results)),
            false => self.put(index, question),
        }
    }

    /// Forgets the call's question, and tells the client of any request of ours that is still open.
    pub(super) fn withdraw(&mut self, index: usize) {
        let call = &mut self.pending[index];
        let Some(question) = call.question.take().filter(|question| question.is_sent) else { return };
        let params = |key| Slot::tag(self.carrier(index), json!({"requestId": question.id(key)}));
        let cancellation = |key| jsonrpc::notification("notifications/cancelled", Some(params(key)));
        self.send(question.requests.keys().map(cancellation).collect::<Vec<_>>());
    }

    /// For when no answer can come any more.
    pub(super) fn abandon_questions(&mut self) {
        for index in 0..self.pending.len() {
            if self.pending[index].question.is_some() {
                self.withdraw(index);
                let cause = "it was cancelled, since the input ended before its question was answered";
                self.engine.dispatcher.abort(self.pending[index].invocation, cause);
            }
        }
    }

    fn settle(&mut self, index: usize, reply: Reply) {
        self.withdraw(index);
        self.engine.dispatcher.answer(self.pending[index].invocation, reply);
        // The time that the person took does not count against a request that waits on a task.
        if let Some(task) = self.task_of(&self.pending[index]) {
            self.tasks[task].due = self.tasks[task].due.max(clock::now() + FIRST_WAIT);
        }
    }

    fn put(&mut self, index: usize, mut question: OpenQuestion) {
        let task = self.task_of(&self.pending[index]).map(|task| &self.tasks[task]);
        let related = task
            .filter(|task| task.form == Form::Experimental || !task.waiters.is_empty())
            .map(|task| json!({"taskId": task.id}));
        let call = &mut self.pending[index];
        if let Some(slot) = call.slot.take_if(|_| call.client.revision == Revision::MODERN) {
            question.state = Some(sys::secret());
            let result = json!({"resultType": "input_required", "inputRequests": question.requests, "requestState": question.state});
            self.reply(slot, Revision::MODERN, Ok(Body::typed(result)));
        } else if call.slot.is_some() || related.is_some() {
            for (key, request) in &question.requests {
                let mut params = Slot::tag(self.carrier(index), request["params"].clone());
                related.iter().for_each(|related| json::merge(&mut params, json!({"_meta": {RELATED_KEY: related}})));
                self.send([json::text(
                    &json!({"jsonrpc": "2.0", "id": question.id(key), "method": request["method"], "params": params}),
                )]);
            }
            question.is_sent = true;
        }
        self.pending[index].question = Some(question);
    }

    /// The open request that waits on this call, if there is one.
    fn carrier(&self, index: usize) -> Option<&Slot> {
        let call = &self.pending[index];
        call.slot.as_ref().or_else(|| self.tasks[self.task_of(call)?].waiters.last())
    }

    fn asking(&self, is_meant: impl Fn(&OpenQuestion) -> bool) -> Option<usize> {
        self.pending.iter().position(|call| call.question.as_ref().is_some_and(&is_meant))
    }

    /// The call that a retry is for, and the answers in it that were asked for.
    fn find_retried(&self, request: &Request) -> Result<(usize, Map<String, Value>), String> {
        let index = request.params["requestState"]
            .as_str()
            .and_then(|state| self.asking(|question| question.state.as_deref() == Some(state)));
        let index =
            index.filter(|index| self.pending[*index].slot.is_none() && self.pending[*index].digest == digest(request));
        let index = index.ok_or("the requestState is unknown, used or expired, or belongs to another request")?;
        let given = match request.params.get("inputResponses") {
            None => return Ok((index, Map::new())),
            Some(given) => given.as_object().ok_or("inputResponses must be an object")?,
        };
        let question = self.pending[index].question.as_ref();
        Ok((index, question.map_or(Ok(Map::new()), |question| question.check(|key| given.get(key)))?))
    }
}

impl OpenQuestion {
    pub fn requests_by_id(&self) -> Value {
        self.requests.iter().map(|(key, request)| (self.id(key), request.clone())).collect()
    }

    /// The results that `given` has for its requests, unless one is malformed.
    fn check<'a>(&self, given: impl Fn(&String) -> Option<&'a Value>) -> Result<Map<String, Value>, String> {
        let answered = self.requests.iter().filter_map(|(key, request)| Some((key, request, given(key)?)));
        let checked = answered.map(|(key, request, result)| match defect(request, result) {
            Some(defect) => Err(format!("in inputResponses.{key}, {defect}")),
            None => Ok((key.clone(), result.clone())),
        });
        checked.collect()
    }

    fn take_results(&mut self, results: Map<String, Value>) {
        self.requests.retain(|key, _| !results.contains_key(key));
        self.results.extend(results);
    }

    fn id(&self, key: &String) -> String {
        format!("{}:{key}", self.id_prefix)
    }
}

/// Stands for what a request asks for, which its retry must repeat.
pub fn digest(Request { method, params, .. }: &Request) -> u64 {
    let arguments = params["arguments"]
        .as_object()
        .filter(|members| !members.is_empty())
        .map(|_| json::ByValue(&params["arguments"]));
    json::hash((method, params["name"].as_str(), params["uri"].as_str(), arguments))
}

fn needed_capability(request: &Value) -> &'static str {
    match (request["method"].as_str(), &request["params"]) {
        (Some("elicitation/create"), params) if params["mode"] == "url" => "elicitation.url",
        (Some("elicitation/create"), _) => "elicitation.form",
        (Some("sampling/createMessage"), params) if params.get("tools").is_some() => "sampling.tools",
        (Some("sampling/createMessage"), _) => "sampling",
        _ => "roots",
    }
}

/// Gives a request what this revision wants in it. Returns why that cannot be done, if so.
fn adapt(request: &mut Value, revision: Revision) -> Option<String> {
    let params = request.get_mut("params")?.as_object_mut()?;
    if params.get("mode").is_some_and(|mode| mode == "url") && revision != Revision::MODERN {
        params.entry("elicitationId").or_insert_with(|| sys::secret().into());
    }
    let mut fields =
        params.get("requestedSchema").and_then(|form| form["properties"].as_object()).into_iter().flatten();
    if !revision.has_multiple_choice() && fields.any(|(_, field)| field["type"] == "array") {
        return Some(format!("the client cannot be asked: forms of {} have no lists", revision.0));
    }
    (json::text(request).len() > MAX_REPLY / 2).then(|| "the question is too large to send".into())
}

fn defect(request: &Value, result: &Value) -> Option<String> {
    answer_defect(request["method"].as_str().unwrap_or_default(), result)
}
