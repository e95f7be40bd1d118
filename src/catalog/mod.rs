//! The server's description and its tools, however they were declared, kept up to date.

pub mod call;
pub mod declare;
pub mod lint;
pub mod providers;
pub mod tool;

use crate::catalog::providers::Providers;
use crate::catalog::tool::Tool;
use crate::exec::job::{JobId, Outcome};
use crate::exec::runner::Runner;
use crate::mcp::protocol::{Fault, Profile};
use crate::shell::setup::Setup;
use crate::util::json;
use crate::util::watched::JsonFile;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::rc::Rc;

pub struct Catalog<'a> {
    pub setup: &'a Setup,
    /// Wrong settings and declarations. A server with any does not start.
    pub mistakes: Vec<String>,
    /// Goes up at every change.
    pub edition: u64,
    config_file: Option<JsonFile>,
    inline_config: Value,
    tools_file: Option<JsonFile>,
    /// The tools that functions run: from the file, or declared inline.
    own: Vec<Rc<Tool>>,
    providers: Option<Providers>,
    by_name: HashMap<String, Vec<Rc<Tool>>>,
    listing: String,
    fingerprint: u64,
    is_usable: bool,
}

impl<'a> Catalog<'a> {
    pub fn new(setup: &'a Setup) -> Self {
        let declared = declare::read(setup);
        let mut mistakes = [&setup.mistakes[..], &declared.mistakes].concat();
        if declared.has_tools && setup.tools_file.is_some() {
            mistakes.push(
                "MCP_TOOLS_LIST_FILE is set, but the script declares its tools inline, which that \
                variable cannot gate; drop one of the two"
                    .into(),
            );
        }
        // A server that declares its tools itself takes nothing from the folder it starts in.
        let uses_defaults = !declared.has_tools && setup.tools_dir.is_none();
        let file = |named: &Option<_>, default: &str| {
            named.clone().or(uses_defaults.then(|| default.into())).map(JsonFile::new)
        };
        let script = setup.script_name();
        let named = json!({"serverInfo": {"name": script.strip_suffix(".sh").unwrap_or(script), "version": "1.0.0"}});
        let mut catalog = Catalog {
            setup,
            mistakes,
            edition: 0,
            config_file: file(&setup.config_file, "config.json").filter(|_| declared.server.is_none()),
            inline_config: declared.server.unwrap_or(named),
            tools_file: file(&setup.tools_file, "tools.json").filter(|_| !declared.has_tools),
            own: declared.tools.into_iter().map(Rc::new).collect(),
            providers: setup.tools_dir.as_deref().map(Providers::new),
            by_name: HashMap::new(),
            listing: String::new(),
            fingerprint: 0,
            is_usable: true,
        };
        catalog.rebuild();
        catalog
    }

    /// Looks at the files, and has new or changed providers list their tools.
    pub fn refresh(&mut self, runner: &mut Runner) {
        self.refresh_config();
        let mut changed = self.providers.as_mut().is_some_and(|providers| providers.refresh(runner));
        if let Some(file) = &mut self.tools_file
            && file.refresh()
        {
            let entries: Vec<_> = match file.content().map(|content| &content["tools"]) {
                Some(Value::Array(entries)) => entries.clone(),
                Some(Value::Object(entries)) => entries.values().cloned().collect(),
                other => other.and_then(json::given).cloned().into_iter().collect(),
            };
            self.own = Tool::all(entries, &file.name()).map(Rc::new).collect();
            changed = true;
        }
        if changed {
            self.rebuild();
        }
    }

    pub fn refresh_config(&mut self) {
        self.edition += u64::from(self.config_file.as_mut().is_some_and(JsonFile::refresh));
    }

    /// Takes what a provider printed when asked about itself.
    pub fn discovered(&mut self, job: JobId, outcome: Outcome, runner: &mut Runner) {
        if let Some(providers) = &mut self.providers {
            providers.heard(job, outcome, runner);
            self.rebuild();
        }
    }

    pub fn is_discovering(&self) -> bool {
        self.providers.as_ref().is_some_and(Providers::is_busy)
    }

    pub fn tools(&self) -> impl Iterator<Item = &Rc<Tool>> {
        self.own.iter().chain(self.providers.iter().flat_map(Providers::tools))
    }

    /// Every declaration of this name, functions first.
    pub fn named(&self, name: &str) -> &[Rc<Tool>] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    /// The value of `tools` in a list result.
    pub fn listing(&self) -> Result<&str, Fault> {
        if let Some(file) = self.tools_file.as_ref().filter(|file| file.use_content().is_none()) {
            return Err(Fault::internal(format!("Cannot read tools list: {}", file.name())));
        }
        let Some(providers) = &self.providers else { return Ok(&self.listing) };
        let failures: Vec<_> = providers.failures().map(|(file, reason)| format!("{file}: {reason}")).collect();
        if !failures.is_empty() {
            return Err(Fault::internal(format!("Tool listing failed: {}", failures.join(" "))));
        }
        let clashing = self.by_name.iter().filter(|(_, tools)| tools[1..].iter().any(|tool| tool.provider.is_some()));
        let mut clashes: Vec<_> = clashing.map(|(name, _)| self.clashes(name)).collect();
        clashes.sort();
        match clashes.is_empty() {
            true => Ok(&self.listing),
            false => Err(Fault::internal(format!("Duplicate tool names: {}", clashes.join(" ")))),
        }
    }

    /// Each later declaration of a name, beside the first.
    pub fn clashes(&self, name: &str) -> String {
        let tools = self.named(name);
        let clash = |later: &Rc<Tool>| format!("{name}:{},{}", later.source, tools[0].source);
        tools.iter().skip(1).map(clash).collect::<Vec<_>>().join(" ")
    }

    /// Stands for the list as a client would get it now. None while it is not whole.
    pub fn fingerprint(&self) -> Option<u64> {
        (!self.is_discovering() && self.trouble().is_none()).then_some(self.fingerprint)
    }

    pub fn list_name(&self) -> String {
        self.tools_file.as_ref().map_or_else(|| self.setup.script.clone(), JsonFile::name)
    }

    /// Why no call can be checked against the list, if none can.
    pub fn list_flaw(&self) -> Option<&'static str> {
        match &self.tools_file {
            Some(file) if file.use_content().is_none() => Some("is missing or does not hold one JSON object"),
            _ if !self.is_usable => Some("does not hold a usable tools list"),
            _ => None,
        }
    }

    /// Each file or provider that cannot be read, with the cause.
    pub fn breakages(&self) -> impl Iterator<Item = String> {
        self.config_file.iter().filter_map(JsonFile::breakage).chain(self.list_breakages())
    }

    /// What is passed over, and might have been meant as tools.
    pub fn oversights(&self) -> impl Iterator<Item = String> {
        let keyless =
            self.tools_file.iter().filter(|file| file.content().is_some_and(|all| all.get("tools").is_none()));
        let files = self.providers.iter().flat_map(|providers| &providers.passed_over);
        let files =
            files.map(|path| format!("{} is not a provider; if it is meant to be, chmod +x it", path.display()));
        keyless.map(|file| format!("{} declares nothing; list the tools under \"tools\"", file.name())).chain(files)
    }

    /// Why the list may lack a tool.
    pub fn trouble(&self) -> Option<String> {
        self.list_breakages().next()
    }

    pub fn profile(&self) -> Result<Profile, Fault> {
        if let Some(file) = self.config_file.as_ref().filter(|file| file.use_content().is_none()) {
            return Err(Fault::internal(format!("Cannot read server configuration: {}", file.name())));
        }
        let mut capabilities = json::given(&self.config()["capabilities"]).cloned().unwrap_or(json!({"tools": {}}));
        if self.providers.is_some() && capabilities.is_object() {
            if !capabilities["tools"].is_object() {
                capabilities["tools"] = json!({});
            }
            capabilities["tools"]["listChanged"] = true.into();
        }
        let theirs = self.providers.iter().flat_map(Providers::instructions);
        let texts: Vec<_> = self.config()["instructions"].as_str().into_iter().chain(theirs).collect();
        let instructions = (!texts.is_empty()).then(|| texts.join("\n\n"));
        Ok(Profile { server_info: self.server_info(), capabilities, instructions })
    }

    pub fn server_info(&self) -> Value {
        json::given(&self.config()["serverInfo"])
            .cloned()
            .unwrap_or_else(|| json!({"name": "mcp-server", "version": "1.0.0"}))
    }

    pub fn pin(&self) -> &Value {
        &self.config()["protocolVersion"]
    }

    pub fn offers(&self, capability: &str) -> bool {
        self.providers.is_some() || json::given(&self.config()["capabilities"][capability]).is_some()
    }

    pub fn announces_changes(&self) -> bool {
        self.providers.is_some() || self.config()["capabilities"]["tools"]["listChanged"] == true
    }

    fn config(&self) -> &Value {
        self.config_file.as_ref().map_or(&self.inline_config, |file| file.content().unwrap_or(&Value::Null))
    }

    fn list_breakages(&self) -> impl Iterator<Item = String> {
        let providers = self.providers.iter().flat_map(Providers::failures);
        let providers = providers.map(|(file, reason)| format!("{file}: cannot list its tools: {reason}"));
        self.tools_file.iter().filter_map(JsonFile::breakage).chain(providers)
    }

    fn rebuild(&mut self) {
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        for tool in self.tools().filter(|tool| !tool.name.is_empty()) {
            by_name.entry(tool.name.clone()).or_default().push(tool.clone());
        }
        let in_file = self.tools_file.as_ref().and_then(|file| json::given(&file.content()?["tools"]));
        self.listing = match in_file.filter(|_| self.providers.is_none()) {
            Some(tools) => json::text(tools),
            None => format!("[{}]", self.tools().map(|tool| json::text(&tool.entry)).collect::<Vec<_>>().join(",")),
        };
        self.is_usable = self.own.iter().all(|tool| tool.entry.is_object() || tool.entry.is_null());
        self.fingerprint = json::hash(&self.listing);
        self.by_name = by_name;
        self.edition += 1;
    }
}
