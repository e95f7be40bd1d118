//! `mcp_resource`: a URI or a template, served by a function, a file or a folder.

use super::call::Terms;
use super::declare::{option_name, option_value};
use super::function::{self, Found, FunctionCall, Product};
use super::parameter::{self, List};
use super::{Catalog, Refusal, Tool, shape};
use crate::shell::Declaration;
use crate::util::template::Template;
use crate::util::{confine, json, media, text};
use serde_json::{Value, json};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// More than any reply holds.
const MAX_FILE: u64 = 10 << 20;

pub struct Resource {
    /// As clients see it.
    pub entry: Value,
    /// Its name, its place and its variables.
    pub(super) function: Rc<Tool>,
    pub(super) template: Template,
    /// A file or, for a template, a folder.
    pub(super) file: Option<PathBuf>,
}

impl Resource {
    pub(super) fn declare(
        declaration: &Declaration,
        current_dir: &Path,
        errors: &mut Vec<String>,
    ) -> Result<Resource, String> {
        let (name, uri, description, options) = match &declaration.words[..] {
            [name, uri, description, options @ ..] if !description.starts_with("--") => {
                (name, uri, description, options)
            }
            _ => return Err("give it a name, a URI and then a description".into()),
        };
        let has_scheme = uri.split_once(':').is_some_and(|(scheme, _)| {
            scheme.starts_with(|c: char| c.is_ascii_alphabetic())
                && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
        });
        if !has_scheme || uri.contains(char::is_whitespace) {
            return Err(format!("'{uri}' is not a URI, such as notes:///today; write a space as %20"));
        }
        let template = Template::parse(uri).map_err(|cause| format!("in its URI, {cause}"))?;
        let key = if template.variables.is_empty() { "uri" } else { "uriTemplate" };
        let (mut entry, mut file) = (json!({key: uri, "name": name, "description": description}), None);
        let mut options = options.iter();
        while let Some(word) = options.next() {
            let option = option_name(word);
            match (option, option_value(word, &mut options)) {
                ("--mime", Some(mime)) => entry["mimeType"] = mime.into(),
                ("--file", Some(path)) => file = Some(current_dir.join(path)),
                ("--entry", Some(text)) => match json::parse(text) {
                    Ok(extra) if extra.is_object() && ["name", key].iter().all(|key| extra.get(key).is_none()) => {
                        json::merge(&mut entry, extra)
                    }
                    _ => return Err("--entry must be a JSON object that changes neither the name nor the URI".into()),
                },
                ("--mime" | "--file" | "--entry", None) => return Err(format!("{option} needs a value")),
                _ => return Err(format!("unknown option {word}; use --mime, --file or --entry")),
            }
        }
        if file.is_some() && template.variables.len() > usize::from(template.spanning.is_some()) {
            return Err("with --file, the URI has no variable for a file, or only {+name} for a folder".into());
        }
        errors.extend(
            shape::RESOURCE.describe_defect(&entry).map(|defect| format!("clients would refuse its entry: {defect}")),
        );
        let specs: Vec<_> =
            template.variables.iter().filter(|_| file.is_none()).map(|name| format!("{name}:operand")).collect();
        let List { parameters, schema, .. } = parameter::read_all(specs.iter().map(String::as_str).collect(), errors);
        let mut function = Tool::new(json!({"name": name, "inputSchema": schema}), &declaration.place, 0);
        // Its own limits are there.
        function.entry["_meta"] = entry["_meta"].clone();
        (function.stands_for, function.is_inline) = (Some("resource"), true);
        (function.parameters, function.errexit) = (parameters, declaration.errexit);
        function.warnings = shape::RESOURCE.near_misses(&entry, "");
        Ok(Resource { entry, function: function.into(), template, file })
    }

    pub fn is_template(&self) -> bool {
        !self.template.variables.is_empty()
    }

    pub fn address(&self) -> &str {
        self.entry[if self.is_template() { "uriTemplate" } else { "uri" }].as_str().unwrap_or_default()
    }

    /// What `resources/list` has of it: itself, or the files of its folder.
    pub fn listed(&self) -> Vec<Value> {
        if !self.is_template() {
            return vec![self.entry.clone()];
        }
        let entry = |name: String| {
            let mut entry =
                json!({"uri": self.template.expand(&name), "name": name, "description": self.entry["description"]});
            if let Some(mime) = self.mime().or(media::type_by_name(name.as_ref())) {
                entry["mimeType"] = mime.into();
            }
            entry
        };
        self.files().into_iter().map(entry).collect()
    }

    /// The files of its folder, in order. Links to folders are not followed, so the walk ends.
    pub(super) fn files(&self) -> Vec<String> {
        let Some(root) = self.file.as_ref().and_then(|folder| folder.canonicalize().ok()) else { return Vec::new() };
        let (mut pending, mut files) = (vec![String::new()], Vec::new());
        while let Some(folder) = pending.pop() {
            for entry in fs::read_dir(root.join(&folder)).into_iter().flatten().flatten() {
                let Some(name) = entry.file_name().into_string().ok().filter(|name| !name.starts_with('.')) else {
                    continue;
                };
                let (path, Ok(kind)) = (folder.clone() + &name, entry.file_type()) else { continue };
                if kind.is_dir() {
                    pending.push(path + "/");
                } else if kind.is_file() || kind.is_symlink() && within(&root, &path).is_some_and(|path| path.is_file())
                {
                    files.push(path);
                }
            }
        }
        files.sort_unstable();
        files
    }

    fn mime(&self) -> Option<&str> {
        self.entry["mimeType"].as_str()
    }

    fn path(&self, values: &[String]) -> Option<PathBuf> {
        let file = self.file.as_ref()?.canonicalize().ok()?;
        if let Some(name) = values.first() { within(&file, name) } else { Some(file) }
    }
}

impl Catalog {
    pub fn read_resource(&self, uri: &str, terms: Terms) -> Result<Found, Refusal> {
        let not_found = || Refusal::NotFound(uri.into());
        let (resource, values) = self.resource_at(uri).ok_or_else(not_found)?;
        if resource.file.is_some() {
            let path = resource.path(&values).ok_or_else(not_found)?;
            let cannot_read = |error| Refusal::Internal(format!("Cannot read {uri}: {}", text::reason(&error)));
            let bytes = read_regular_file(&path).map_err(cannot_read)?.ok_or_else(not_found)?;
            // A link has the type that it is listed with, or else its target's.
            let named = values.first().map(Path::new).or(resource.file.as_deref()).and_then(media::type_by_name);
            let mime = resource.mime().or(named).or(media::type_by_name(&path));
            return Ok(Found::Result(function::contents(uri, bytes, mime)));
        }
        let variables = resource.template.variables.iter().zip(values);
        if let Some((name, _)) = variables.clone().find(|(_, value)| value.split('/').any(|segment| segment == "..")) {
            return Err(Refusal::InvalidParams(format!("Invalid value(s): {name} must not have a .. segment.")));
        }
        if let Some((name, _)) = variables.clone().find(|(_, value)| value.starts_with('/')) {
            return Err(Refusal::InvalidParams(format!("Invalid value(s): {name} must not start with /.")));
        }
        let product = Product::Resource { uri: uri.into(), mime: resource.mime().map(Into::into) };
        Ok(Found::Call(FunctionCall::new(&resource.function, terms, product), variables.collect()))
    }

    /// What `resources/templates/list` has of each template.
    pub fn template_entries(&self) -> Vec<Value> {
        self.resources.iter().filter(|resource| resource.is_template()).map(|resource| resource.entry.clone()).collect()
    }

    pub fn has_resource(&self, uri: &str) -> bool {
        self.resource_at(uri).is_some()
    }

    pub fn resource_runs_bash(&self, uri: &str) -> bool {
        self.resource_at(uri).is_some_and(|(resource, _)| resource.file.is_none())
    }

    /// The file behind this URI, which need not exist.
    pub fn resource_file(&self, uri: &str) -> Option<PathBuf> {
        let (resource, values) = self.resource_at(uri)?;
        if values.is_empty() { resource.file.clone() } else { resource.path(&values) }
    }

    /// A plain URI comes before any template, and templates come in their order.
    fn resource_at(&self, uri: &str) -> Option<(&Resource, Vec<String>)> {
        let among = |are_templates: bool| {
            let mut resources = self.resources.iter().filter(|resource| resource.is_template() == are_templates);
            resources.find_map(|resource| Some((resource, resource.template.matches(uri)?)))
        };
        among(false).or_else(|| among(true))
    }
}

/// None if the path, as asked for or as it resolves, leaves the folder or has a dot-file in it.
fn within(root: &Path, name: &str) -> Option<PathBuf> {
    let is_plain =
        |path: &Path| path.iter().all(|part| !part.as_encoded_bytes().starts_with(b".")) && path.is_relative();
    confine::resolve(root, name)
        .ok()
        .filter(|path| is_plain(name.as_ref()) && path.strip_prefix(root).is_ok_and(is_plain))
}

/// None if there is no regular file there. A FIFO must not block us, nor a new link lead us away.
fn read_regular_file(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let Some(length) = fs::metadata(path).ok().filter(fs::Metadata::is_file).map(|file| file.len()) else {
        return Ok(None);
    };
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(path)?;
    let mut bytes = Vec::with_capacity(length.min(MAX_FILE) as usize + 1);
    if length < MAX_FILE && file.take(MAX_FILE).read_to_end(&mut bytes)? < MAX_FILE as usize {
        return Ok(Some(bytes));
    }
    Err(io::Error::other("it is too large for a reply, which holds under 10 MiB"))
}
