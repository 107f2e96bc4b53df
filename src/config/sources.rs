//! Layers flags over the environment over the file over a `nats` context over defaults.
//!
//! Every value stays text until its setting parses it, so the password `007700` is no number.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::catalog::{self, CONFIG_KEY, Setting};
use super::file::{Entry, File};
use super::redact::shown_path;
use super::source::{Pairs, Source};
use super::text_file::read_text;
use super::{context, file, leftovers, slips};

/// A setting's text, and where it was found.
#[derive(Clone, Debug)]
pub struct Found {
    pub text: String,
    pub source: Source,
    /// The setting as its author spelled it.
    pub spelling: String,
}

impl Found {
    fn warnings(&self, setting: Setting) -> impl Iterator<Item = String> + use<> {
        [leftovers::warning, slips::warning]
            .map(|warning| warning(setting, &self.spelling, &self.text))
            .into_iter()
            .flatten()
    }
}

/// The settings as text, before any is parsed.
#[derive(Default)]
pub struct Sources {
    found: BTreeMap<Setting, Found>,
    /// A setting may name any variable.
    pub(super) environment: Arc<Pairs>,
    /// The file's `[[consumers]]`, each laid over these.
    pub(super) entries: Vec<Sources>,
    /// Where it is, if this is one of those.
    pub(super) place: Option<Source>,
    pub warnings: Vec<String>,
    pub problems: Vec<String>,
}

struct Layer {
    source: Source,
    values: Pairs,
}

impl Layer {
    fn trim(&mut self) {
        for &setting in Setting::ALL {
            if let Some(text) = self.values.get_mut(setting.key()) {
                *text = leftovers::trimmed(setting, text).to_owned();
            }
            if let Some(path) = setting.file_key().and_then(|key| self.values.get_mut(&key)) {
                *path = leftovers::trim(path).to_owned();
            }
        }
    }
}

impl Sources {
    /// `flags` is keyed like the file. The process's environment is passed in, so tests set no variables.
    pub fn gather(flags: Pairs, environment: &Pairs) -> Self {
        let mut sources = Self { environment: Arc::new(environment.clone()), ..Self::default() };
        let defaults = Setting::ALL.iter().map(|setting| (setting.key().to_owned(), setting.row().default.to_owned()));
        let mut layers = vec![Layer { source: Source::Default, values: defaults.collect() }];
        let paths = [flags.get(CONFIG_KEY), environment.get(&catalog::variable(CONFIG_KEY))];
        let mut entries = Vec::new();
        if let Some(path) = paths.into_iter().flatten().map(|path| leftovers::trim(path)).find(|path| !path.is_empty())
        {
            let File { pairs, consumers } = sources.read_file(path);
            layers.push(Layer { source: Source::File(path.into()), values: pairs });
            entries.extend(consumers.into_iter().map(|entry| (path, entry)));
        }
        layers.push(Layer { source: Source::Environment, values: sources.read_environment(environment) });
        layers.push(Layer { source: Source::Flag, values: flags.clone() });
        layers.iter_mut().for_each(Layer::trim);
        if let Some(context) = sources.read_context(&layers[1..], environment) {
            layers.insert(1, context);
        }

        for layer in &mut layers {
            layer.values.retain(|_, value| !value.is_empty());
            sources.read_secret_files(layer);
        }
        let find = |key: &str| {
            let (text, source) = layers.iter().rev().find_map(|layer| Some((layer.values.get(key)?, &layer.source)))?;
            Some(Found { text: text.clone(), spelling: source.spelling(key), source: source.clone() })
        };
        sources.found = Setting::ALL.iter().filter_map(|setting| Some((*setting, find(setting.key())?))).collect();
        sources.warnings.extend(sources.found.iter().flat_map(|(setting, found)| found.warnings(*setting)));
        for (number, (path, entry)) in (1..).zip(entries) {
            sources.add_entry(path, number, entry);
        }
        sources
    }

    /// The same settings, for one consumer of `REDRIVE_CONSUMERS`.
    pub(super) fn for_listed(&self, list: &Found, stream: String, consumer: String) -> Self {
        let mut one = self.inherited();
        one.found.insert(Setting::Stream, Found { text: stream, ..list.clone() });
        one.found.insert(Setting::Consumer, Found { text: consumer, ..list.clone() });
        one
    }

    fn inherited(&self) -> Self {
        let mut found = self.found.clone();
        found.retain(|setting, _| !matches!(setting, Setting::Consumer | Setting::Consumers));
        Self { found, environment: self.environment.clone(), ..Self::default() }
    }

    fn add_entry(&mut self, path: &str, number: usize, entry: Entry) {
        let at = |line| Source::Entry { path: path.into(), number, line };
        let source_of = |setting: Setting| {
            let value = entry.values.iter().find(|value| setting.keys().any(|key| key == value.key))?;
            Some((setting, at(value.line)))
        };
        for value in entry.values.iter().filter(|value| !keys().any(|known| known == value.key)) {
            self.warnings.push(unknown_key(&value.key, at(value.line)));
        }
        let values = entry.values.iter().map(|value| (value.key.clone(), value.text.clone())).collect();
        let (mut layer, mut one) = (Layer { source: at(entry.line), values }, self.inherited());
        layer.trim();
        layer.values.retain(|_, value| !value.is_empty());
        self.read_secret_files(&mut layer);
        for (given, replaced) in [(Setting::App, Setting::Exec), (Setting::Exec, Setting::App)] {
            if layer.values.contains_key(given.key()) {
                one.found.remove(&replaced);
            }
        }
        for (setting, source) in Setting::ALL.iter().copied().filter_map(source_of) {
            let spelling = source.spelling(setting.key());
            if !setting.is_per_consumer() {
                self.problems
                    .push(format!("{spelling} is for the whole process; move it above the first [[consumers]]"));
                continue;
            }
            let text = layer.values.remove(setting.key()).unwrap_or(setting.row().default.into());
            let found = Found { text, source, spelling };
            self.warnings.extend(found.warnings(setting));
            one.found.insert(setting, found);
        }
        one.found.retain(|_, found| !found.text.is_empty());
        self.entries.push(Self { place: Some(layer.source), ..one });
    }

    pub fn get(&self, setting: Setting) -> Option<&Found> {
        self.found.get(&setting)
    }

    /// The context that the layers `above` name, or else the selected one.
    fn read_context(&mut self, above: &[Layer], environment: &Pairs) -> Option<Layer> {
        let given = |key: &str| {
            above.iter().rev().find_map(|layer| layer.values.get(key).filter(|text| !text.is_empty()).cloned())
        };
        // A selected context's credentials must not follow a URL to some other server.
        let has_url = Setting::NatsUrl.keys().any(|key| given(&key).is_some());
        let name = given(Setting::NatsContext.key()).or_else(|| context::selected(environment).filter(|_| !has_url))?;
        let values = context::read(&name, environment)
            .map_err(|problem| {
                self.problems.push(format!("the nats context (NATS_CONTEXT): {}", cause(&name, problem)))
            })
            .ok()?;
        Some(Layer { source: Source::Context(name), values })
    }

    fn read_file(&mut self, path: &str) -> File {
        let file = file::read(Path::new(path)).unwrap_or_else(|problem| {
            self.problems.push(format!("the settings file {}: {}", shown_path(path), cause(path, problem)));
            File::default()
        });
        let unknown = file.pairs.keys().filter(|key| !keys().any(|known| known == **key));
        self.warnings.extend(unknown.map(|key| unknown_key(key, path)));
        file
    }

    fn read_environment(&mut self, environment: &Pairs) -> Pairs {
        let mut known: Pairs = keys().map(|key| (catalog::variable(&key), key)).collect();
        known.insert(catalog::variable(CONFIG_KEY), CONFIG_KEY.into());
        let mut values = Pairs::new();
        for (as_given, value) in environment {
            // An env file's byte-order mark becomes part of its first name.
            let name = leftovers::trim(as_given);
            if name != as_given && environment.contains_key(name) {
                continue;
            }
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
    fn read_secret_files(&mut self, Layer { source, values }: &mut Layer) {
        for (setting, file_key) in Setting::ALL.iter().filter_map(|setting| Some((*setting, setting.file_key()?))) {
            let Some(path) = values.remove(&file_key) else { continue };
            let (key, name) = (setting.key(), source.spelling(&file_key));
            if values.contains_key(key) {
                self.problems.push(format!("{name} and {} are both set; keep one", source.spelling(key)));
                continue;
            }
            match read_text(Path::new(&path)).as_deref().map(|text| text.trim_end_matches(['\r', '\n'])) {
                Ok("") => self.problems.push(format!("{name}: {path} is empty; put the secret in it")),
                Ok(secret) => drop(values.insert(key.to_owned(), secret.to_owned())),
                Err(problem) => {
                    self.problems.push(format!("{name}: {}: {}", shown_path(&path), cause(&path, problem.clone())));
                }
            }
        }
    }
}

/// Why a file could not be read: the leftover in its `path`, if that is why it is missing.
fn cause(path: &str, problem: String) -> String {
    leftovers::find(path).filter(|_| !Path::new(path).exists()).map_or(problem, str::to_owned)
}

fn keys() -> impl Iterator<Item = String> {
    Setting::ALL.iter().copied().flat_map(Setting::keys)
}

fn unknown_key(key: &str, place: impl std::fmt::Display) -> String {
    format!("{key} in {place} is not a setting; did you mean {}?", nearest(&key.to_lowercase(), keys()))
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
