//! Decides when a server is unused. One with a running task or a waiting question is not, though no request is open.

use crate::json::{self, Object};
use crate::server::Server;
use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

/// How long the server keeps a call waiting for the retry that answers its question.
const QUESTION_LIFETIME: Duration = Duration::from_secs(600);
/// At this many, the ended tasks are forgotten early. The server has at most 256 unfinished.
const MAX_TASKS: usize = 1024;

pub struct Activity {
    timeout: Duration,
    deadline: Cell<Instant>,
    /// The ids of the tasks that may still be running.
    tasks: RefCell<HashSet<String>>,
    too_many_tasks: Notify,
}

impl Activity {
    pub fn new(timeout: Duration) -> Activity {
        let deadline = Cell::new(Instant::now() + timeout);
        Activity { timeout, deadline, tasks: RefCell::default(), too_many_tasks: Notify::new() }
    }

    pub fn touch(&self) {
        self.keep_for(self.timeout);
    }

    pub fn note_result(&self, result: &Object) {
        self.touch();
        let kind = result.string("resultType").unwrap_or_default();
        if kind == "input_required" {
            self.keep_for(QUESTION_LIFETIME);
        }
        // In the extension's form, in that of 2025-11-25, and for a host with no tasks.
        let task = (result.string("taskId").filter(|_| kind == "task"))
            .or_else(|| result.object("task").string("taskId"))
            .or_else(|| result.object("_meta").string("mcpserver/taskId"));
        let mut tasks = self.tasks.borrow_mut();
        if task.is_some_and(|id| tasks.insert(id)) && tasks.len() >= MAX_TASKS {
            self.too_many_tasks.notify_one();
        }
    }

    pub async fn until_idle(server: &Rc<Server>) {
        let activity = &server.activity;
        loop {
            tokio::select! {
                () = sleep_until(activity.deadline.get()) => {}
                () = activity.too_many_tasks.notified() => activity.forget_ended_tasks(server).await,
            }
            if Instant::now() < activity.deadline.get() {
                continue;
            } else if !server.routes.borrow().is_in_use() && activity.tasks.borrow().is_empty() {
                return;
            }
            // A task that has ended earns one more period too, in which its result can be fetched.
            activity.forget_ended_tasks(server).await;
            activity.touch();
        }
    }

    fn keep_for(&self, time: Duration) {
        self.deadline.update(|deadline| deadline.max(Instant::now() + time));
    }

    async fn forget_ended_tasks(&self, server: &Rc<Server>) {
        let ask = |id: &String| (id.clone(), server.ask("tasks/get", &format!(r#""taskId":{},"#, json::quote(id))));
        let asked: Vec<_> = self.tasks.borrow().iter().map(ask).collect();
        for (id, mut stream) in asked {
            let reply = stream.queue.recv().await.map(|reply| reply.json).unwrap_or_default();
            let status = Object::parse(&reply).unwrap_or_default().object("result").string("status");
            if !matches!(status.as_deref(), Some("working" | "input_required")) {
                self.tasks.borrow_mut().remove(&id);
            }
        }
    }
}
