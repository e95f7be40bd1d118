//! What the server offers, however it was declared, kept up to date.

pub mod call;
mod completion;
mod config;
mod declare;
pub mod form;
mod function;
pub mod lint;
mod parameter;
mod prompt;
mod providers;
mod resource;
pub mod result;
mod settings;
mod shape;
pub mod task_tools;
mod tool;

pub use completion::Subject;
pub use config::REVISIONS;
pub use function::{Found, FunctionCall};
pub use providers::Listing;
pub use resource::Resource;
pub use shape::answer_defect;
pub use tool::Tool;

use crate::exec::Outcome;
use crate::shell::{DeclaredVariables, ROUTER, Script};
use crate::util::json;
use crate::util::json_file::JsonFile;
use config::Config;
use providers::Providers;
use serde_json::{Value, json};
use settings::Settings;
use std::collections::HashMap;
use std::rc::Rc;

/// Why a request gets no result. The text is for the client.
pub enum Refusal {
    InvalidParams(String),
    UnknownTool(String),
    /// No resource has this URI.
    NotFound(String),
    Internal(String),
}

/// What a server says of itself.
pub struct Profile {
    pub server_info: Value,
    pub capabilities: Value,
    pub instructions: Option<String>,
}

pub struct Catalog {
    pub script: Rc<Script>,
    pub settings: Settings,
    pub resources: Vec<Resource>,
    pub prompts: Vec<Rc<Tool>>,
    /// Whether any tool is `--background`.
    pub has_tasks: bool,
    /// Wrong settings and declarations. A server with any does not start.
    pub startup_errors: Vec<String>,
    /// Goes up at every change.
    generation: u64,
    /// Those that share a name with a parameter.
    variables: DeclaredVariables,
    config_file: Option<JsonFile>,
    config: Config,
    /// The capabilities that follow from the declarations.
    capabilities: Value,
    tools_file: Option<JsonFile>,
    /// The tools that functions run: from the file, or declared inline.
    own: Vec<Rc<Tool>>,
    providers: Option<Providers>,
    by_name: HashMap<String, Vec<Rc<Tool>>>,
    /// For the revisions that open with `initialize`, and for the stateless one.
    listings: [String; 2],
    fingerprint: u64,
    is_usable: bool,
}

impl Catalog {
    /// `inspect` asks the shell about variables.
    pub fn new(script: Rc<Script>, inspect: impl FnOnce(&[&str]) -> DeclaredVariables) -> Self {
        let settings = Settings::read(&script.settings);
        let mut declared = declare::read(&script);
        let mut names = declared.variable_names();
        names.extend(script.settings.path(settings::OLD_TIMEOUT).map(|_| settings::OLD_TIMEOUT));
        let variables = inspect(&names);
        declared.check_variables(&variables, &script);
        let mut startup_errors = [&settings.errors[..], &declared.errors].concat();
        startup_errors.extend(task_tools::clashes(&declared.tools));
        startup_errors.extend(settings::check_old_timeout(&variables));
        if declared.has_tools && settings.tools_file.is_some() {
            startup_errors.push(
                "MCP_TOOLS_LIST_FILE is set, but the script declares its tools inline, which that \
                variable cannot gate; drop one of the two"
                    .into(),
            );
        }
        // A server that declares all that it has takes nothing from the folder it starts in.
        let has_other_things = !declared.resources.is_empty() || !declared.prompts.is_empty();
        let has_tool_functions = script.defines(ROUTER) || script.functions().any(|name| name.starts_with("tool_"));
        let uses_defaults =
            !declared.has_tools && settings.tools_dir.is_none() && (has_tool_functions || !has_other_things);
        let mut capabilities = json!({});
        if settings.tools_dir.is_some() {
            capabilities["tools"] = json!({"listChanged": true});
        } else if uses_defaults || declared.has_tools || settings.tools_file.is_some() {
            capabilities["tools"] = json!({});
        }
        json::merge(&mut capabilities, declared.capabilities());
        let file = |named: &Option<_>, default: &str| {
            named
                .clone()
                .or(uses_defaults.then(|| default.into()))
                .map(|path| JsonFile::new(path, script.outer_call_dir.as_deref()))
        };
        let name = script.name();
        let named = json!({"serverInfo": {"name": name.strip_suffix(".sh").unwrap_or(name), "version": "1.0.0"}});
        let mut catalog = Catalog {
            startup_errors,
            generation: 0,
            variables,
            config_file: file(&settings.config_file, "config.json").filter(|_| declared.server.is_none()),
            config: Config::read(&declared.server.unwrap_or(named), &capabilities),
            capabilities,
            has_tasks: declared.tools.iter().any(|tool| tool.is_background),
            resources: declared.resources,
            prompts: declared.prompts.into_iter().map(Rc::new).collect(),
            tools_file: file(&settings.tools_file, "tools.json").filter(|_| !declared.has_tools),
            own: declared.tools.into_iter().map(Rc::new).collect(),
            providers: settings.tools_dir.as_deref().map(Providers::new),
            by_name: HashMap::new(),
            listings: Default::default(),
            fingerprint: 0,
            is_usable: true,
            settings,
            script,
        };
        catalog.rebuild();
        catalog
    }

    /// Looks at the files, and notes which providers are due to list their tools.
    pub fn refresh(&mut self) {
        self.refresh_config();
        let mut changed = self.providers.as_mut().is_some_and(Providers::refresh);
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
        if let Some(file) = &mut self.config_file
            && file.refresh()
        {
            self.config = Config::read(file.content().unwrap_or(&Value::Null), &self.capabilities);
            self.generation += 1;
        }
    }

    /// Has the providers that failed to list their tools try once more.
    pub fn retry_providers(&mut self) {
        self.providers.iter_mut().for_each(Providers::retry);
    }

    pub fn has_listing_due(&self) -> bool {
        self.providers.as_ref().is_some_and(Providers::has_listing_due)
    }

    /// What to ask a provider next. Its outcome is for `listed`.
    pub fn next_listing(&mut self) -> Option<Listing> {
        self.providers.as_mut()?.next_listing()
    }

    pub fn listed(&mut self, listing: &Listing, outcome: Outcome) {
        if let Some(providers) = &mut self.providers {
            providers.listed(listing, outcome);
            self.rebuild();
        }
    }

    /// Whether a new or changed provider has yet to answer.
    pub fn is_discovering(&self) -> bool {
        self.providers.as_ref().is_some_and(Providers::is_discovering)
    }

    /// Whether any provider has yet to answer, if only at a second try.
    pub fn awaits_providers(&self) -> bool {
        self.providers.as_ref().is_some_and(Providers::is_busy)
    }

    /// For the helpers that a call starts, which can no longer read these files either.
    fn orphaned_files(&self) -> Vec<(String, String)> {
        self.tools_file.iter().chain(&self.config_file).filter_map(JsonFile::orphaned_copy).collect()
    }

    pub fn tools(&self) -> impl Iterator<Item = &Rc<Tool>> {
        self.own.iter().chain(self.providers.iter().flat_map(Providers::tools))
    }

    /// Every declaration of this name, functions first.
    pub fn named(&self, name: &str) -> &[Rc<Tool>] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    /// The value of `tools` in a list result.
    pub fn listing(&self, is_modern: bool) -> Result<&str, Refusal> {
        let listing = &self.listings[usize::from(is_modern)];
        if let Some(file) = self.tools_file.as_ref().filter(|file| file.use_content().is_none()) {
            return Err(Refusal::Internal(format!("Cannot read tools list: {}", file.name())));
        }
        let Some(providers) = &self.providers else { return Ok(listing) };
        let failures: Vec<_> = providers.failures().map(|(file, reason)| format!("{file}: {reason}")).collect();
        if !failures.is_empty() {
            return Err(Refusal::Internal(format!("Tool listing failed: {}", failures.join(" "))));
        }
        let clashing = self.by_name.iter().filter(|(_, tools)| tools[1..].iter().any(|tool| tool.provider.is_some()));
        let mut clashes: Vec<_> = clashing.map(|(name, _)| self.clashes(name)).collect();
        clashes.sort();
        match clashes.is_empty() {
            true => Ok(listing),
            false => Err(Refusal::Internal(format!("Duplicate tool names: {}", clashes.join(" ")))),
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
        (!self.is_discovering() && self.list_error().is_none()).then_some(self.fingerprint)
    }

    pub fn list_name(&self) -> String {
        self.tools_file.as_ref().map_or_else(|| self.script.path.clone(), JsonFile::name)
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
    pub fn read_errors(&self) -> impl Iterator<Item = String> {
        self.config_file.iter().filter_map(JsonFile::read_error).chain(self.list_errors())
    }

    /// What is passed over, and might have been meant as tools.
    pub fn ignored(&self) -> impl Iterator<Item = String> {
        let keyless =
            self.tools_file.iter().filter(|file| file.content().is_some_and(|all| all.get("tools").is_none()));
        let files = self.providers.iter().flat_map(|providers| &providers.passed_over);
        let files =
            files.map(|path| format!("{} is not a provider; if it is meant to be, chmod +x it", path.display()));
        keyless.map(|file| format!("{} declares nothing; list the tools under \"tools\"", file.name())).chain(files)
    }

    /// Why the list may lack a tool.
    pub fn list_error(&self) -> Option<String> {
        self.list_errors().next()
    }

    pub fn profile(&self) -> Result<Profile, Refusal> {
        if let Some(file) = self.config_file.as_ref().filter(|file| file.use_content().is_none()) {
            return Err(Refusal::Internal(format!("Cannot read server configuration: {}", file.name())));
        }
        let theirs = self.providers.iter().flat_map(Providers::instructions);
        let texts: Vec<_> = self.config.instructions.as_deref().into_iter().chain(theirs).collect();
        let instructions = (!texts.is_empty()).then(|| texts.join("\n\n"));
        Ok(Profile { server_info: self.server_info(), capabilities: self.config.capabilities.clone(), instructions })
    }

    pub fn server_info(&self) -> Value {
        self.config.server_info.clone()
    }

    pub fn pinned_version(&self) -> Option<&'static str> {
        self.config.pinned_version
    }

    pub fn offers(&self, capability: &str) -> bool {
        // Servers on bash_mcp answer these with empty lists.
        self.config.capabilities.get(capability).is_some()
            || self.providers.is_some() && matches!(capability, "resources" | "prompts")
    }

    pub fn announces_changes(&self) -> bool {
        self.config.capabilities["tools"]["listChanged"] == true
    }

    fn list_errors(&self) -> impl Iterator<Item = String> {
        let providers = self.providers.iter().flat_map(Providers::failures);
        let providers = providers.map(|(file, reason)| format!("{file}: cannot list its tools: {reason}"));
        self.tools_file.iter().filter_map(JsonFile::read_error).chain(providers)
    }

    fn rebuild(&mut self) {
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        for tool in self.tools().filter(|tool| !tool.name.is_empty()) {
            by_name.entry(tool.name.clone()).or_default().push(tool.clone());
        }
        self.listings = [false, true].map(|is_modern| {
            let ours = self.has_tasks.then(task_tools::entries).into_iter().flatten().map(|entry| json::text(&entry));
            format!(
                "[{}]",
                self.tools().filter_map(|tool| tool.listed(is_modern)).chain(ours).collect::<Vec<_>>().join(",")
            )
        });
        self.is_usable = self.own.iter().all(|tool| tool.entry.is_object() || tool.entry.is_null());
        self.fingerprint = json::hash(&self.listings);
        self.by_name = by_name;
        self.generation += 1;
    }
}
