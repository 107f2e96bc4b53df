//! Layers flags over the environment over the file over a `nats` context over defaults.
//!
//! Everything enters figment as a string. Left to guess types, it would turn
//! the password `007700` into a number.

use std::collections::BTreeMap;
use std::path::Path;

use figment::providers::Serialized;
use figment::value::{Dict, Map};
use figment::{Figment, Metadata, Profile, Provider};

use super::catalog::{self, SETTINGS, Setting};
use super::{context, file};

pub type Pairs = BTreeMap<String, String>;

/// A setting's text, and where it was found.
#[derive(Clone, Debug)]
pub struct Found {
    pub text: String,
    /// `default`, `flag`, `environment`, or the file's path.
    pub source: String,
    /// The setting as its author spelled it.
    pub spelling: String,
}

/// The settings as text, before any is parsed.
#[derive(Debug, Default)]
pub struct Sources {
    found: BTreeMap<&'static str, Found>,
    pub warnings: Vec<String>,
    pub problems: Vec<String>,
}

struct Layer {
    name: String,
    values: Pairs,
}

impl Provider for Layer {
    fn metadata(&self) -> Metadata {
        Metadata::named(self.name.clone())
    }

    fn data(&self) -> figment::Result<Map<Profile, Dict>> {
        Serialized::defaults(&self.values).data()
    }
}

impl Sources {
    /// `flags` is keyed like the file. The process's environment is passed in, so tests set no variables.
    pub fn gather(flags: Pairs, environment: &Pairs) -> Self {
        let mut sources = Self::default();
        let defaults = SETTINGS.iter().map(|s| (s.key.to_owned(), s.default.to_owned()));
        let mut layers = vec![("default".to_owned(), defaults.collect())];
        let paths = [flags.get("config"), environment.get("REDRIVE_CONFIG")];
        if let Some(path) = paths.into_iter().flatten().find(|path| !path.is_empty()) {
            layers.push((path.clone(), sources.read_file(path)));
        }
        layers.push(("environment".to_owned(), sources.read_environment(environment)));
        layers.push(("flag".to_owned(), flags));

        let given = |key: &str| {
            layers[1..].iter().rev().find_map(|(_, values)| values.get(key).filter(|text| !text.is_empty()).cloned())
        };
        // A selected context's credentials must not follow a URL to some other server.
        let has_url = given("nats_url").or_else(|| given("nats_url_file")).is_some();
        if let Some(name) = given("nats_context").or_else(|| context::selected(environment).filter(|_| !has_url)) {
            match context::read(&name, environment) {
                Ok(values) => layers.insert(1, (format!("context {name}"), values)),
                Err(problem) => sources.problems.push(format!("the nats context {name} (NATS_CONTEXT): {problem}")),
            }
        }

        let mut figment = Figment::new();
        for (name, mut values) in layers {
            values.retain(|_, value| !value.is_empty());
            sources.read_secret_files(&name, &mut values);
            figment = figment.merge(Layer { name, values });
        }
        for Setting { key, .. } in SETTINGS {
            if let (Ok(text), Some(layer)) = (figment.extract_inner(key), figment.find_metadata(key)) {
                let source = layer.name.to_string();
                sources.found.insert(key, Found { text, spelling: spelling(&source, key), source });
            }
        }
        sources
    }

    pub fn get(&self, key: &str) -> Option<&Found> {
        self.found.get(key)
    }

    fn read_file(&mut self, path: &str) -> Pairs {
        let values = file::read(Path::new(path)).unwrap_or_else(|problem| {
            self.problems.push(format!("the settings file {path}: {problem}"));
            Pairs::new()
        });
        for key in values.keys().filter(|key| !keys().any(|known| known == **key)) {
            let nearest = nearest(&key.to_lowercase(), keys());
            self.warnings.push(format!("{key} in {path} is not a setting; did you mean {nearest}?"));
        }
        values
    }

    fn read_environment(&mut self, environment: &Pairs) -> Pairs {
        let mut known: Pairs = keys().map(|key| (catalog::variable(&key), key)).collect();
        known.insert("REDRIVE_CONFIG".into(), "config".into());
        let mut values = Pairs::new();
        for (name, value) in environment {
            if let Some(key) = known.get(name) {
                values.insert(key.clone(), value.clone());
            } else if name.starts_with("REDRIVE_") && !from_kubernetes(name, value) {
                let nearest = nearest(name, known.keys().cloned());
                self.warnings.push(format!("{name} is not a setting; did you mean {nearest}?"));
            }
        }
        values
    }

    /// Replaces each `_FILE` form in one layer by the file's content, so both forms rank alike.
    fn read_secret_files(&mut self, source: &str, values: &mut Pairs) {
        for Setting { key, .. } in SETTINGS.iter().filter(|setting| setting.has_file_form()) {
            let file_key = format!("{key}_file");
            let Some(path) = values.remove(&file_key) else { continue };
            let name = spelling(source, &file_key);
            if values.contains_key(*key) {
                self.problems.push(format!("{name} and {} are both set; keep one", spelling(source, key)));
                continue;
            }
            match file::read_text(Path::new(&path)).as_deref().map(|text| text.trim_end_matches(['\r', '\n'])) {
                Ok("") => self.problems.push(format!("{name}: {path} is empty; put the secret in it")),
                Ok(secret) => drop(values.insert((*key).to_owned(), secret.to_owned())),
                Err(problem) => self.problems.push(format!("{name}: {path}: {problem}")),
            }
        }
    }
}

fn keys() -> impl Iterator<Item = String> {
    SETTINGS.iter().flat_map(Setting::keys)
}

fn spelling(source: &str, key: &str) -> String {
    match source {
        "default" | "environment" => catalog::variable(key),
        "flag" => format!("--{}", catalog::flag(key)),
        path => format!("{key} in {path}"),
    }
}

fn nearest(name: &str, known: impl Iterator<Item = String>) -> String {
    // A name that is right but for its prefix or its table beats one that is merely alike.
    let distance = |known: &String| (!name.ends_with(known.as_str()), strsim::damerau_levenshtein(name, known));
    known.min_by_key(distance).unwrap_or_default()
}

/// Kubernetes injects these for every Service whose name starts with `redrive`.
fn from_kubernetes(name: &str, value: &str) -> bool {
    name.starts_with("REDRIVE_PORT")
        || name.contains("_SERVICE_")
        || name.contains("_PORT_")
        || (name.ends_with("_PORT") && value.contains("://"))
}
