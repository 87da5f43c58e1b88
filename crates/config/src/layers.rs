//! Lays variables over the file, and flags over both.

use std::path::PathBuf;

use config::{Environment, Map, Source, Value, ValueKind};

use crate::document::Document;
use crate::keys::{Scope, Shape};
use crate::table::Table;
use crate::text_file::Files;
use crate::{ConfigError, suggest};

#[derive(Clone, Default)]
pub struct Sources {
    pub file: Option<PathBuf>,
    /// The whole environment: `HOME` and `XDG_STATE_HOME` are read from it too.
    pub env: Vec<(String, String)>,
    pub flags: Vec<Flag>,
}

#[derive(Clone)]
pub struct Flag {
    /// As the user typed it, such as `--listen`.
    pub name: &'static str,
    /// Such as `listen` or `defaults.rate`.
    pub key: &'static str,
    pub value: String,
}

#[derive(Clone, Debug)]
struct Layer(Map<String, Value>);

pub struct Layers {
    pub merged: Table,
    pub file: Table,
    /// The variables and flags alone.
    pub overrides: Table,
    pub file_content: FileContent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileContent {
    /// Only white space, or no file is named.
    Blank,
    /// Only comments or empty tables.
    NoKeys,
    Keys,
}

pub fn read(sources: &Sources, files: &Files, warnings: &mut Vec<String>) -> Result<Layers, ConfigError> {
    let mut file = Layer(Map::new());
    let mut file_content = FileContent::Blank;
    if let Some(path) = &sources.file {
        let text = files.read(path).map_err(|cause| ConfigError::new("", "", cause))?;
        file = Layer(Document::file(&path.display().to_string(), &text)?);
        if !file.0.is_empty() {
            file_content = FileContent::Keys;
        } else if !text.trim().is_empty() {
            file_content = FileContent::NoKeys;
        }
    }
    let variables = Layer(variables(&sources.env, warnings)?);
    let flags = sources.flags.iter().map(|flag| Ok((flag.key.to_owned(), setting(flag.name, flag.key, &flag.value)?)));
    let flags = Layer(flags.collect::<Result<_, ConfigError>>()?);
    Ok(Layers {
        merged: merge(&[&file, &variables, &flags])?,
        file: merge(&[&file])?,
        overrides: merge(&[&variables, &flags])?,
        file_content,
    })
}

/// Later layers win.
fn merge(layers: &[&Layer]) -> Result<Table, ConfigError> {
    let mut builder = config::Config::builder();
    for layer in layers {
        builder = builder.add_source(Layer::clone(layer));
    }
    let merged = builder.build().map_err(|error| ConfigError::new("", "", error))?;
    Ok(Table::from(&merged.cache))
}

fn variables(env: &[(String, String)], warnings: &mut Vec<String>) -> Result<Map<String, Value>, ConfigError> {
    let found = Environment::with_prefix("CURTSY")
        .prefix_separator("_")
        .separator("__")
        .ignore_empty(true)
        .source(Some(env.iter().cloned().collect()))
        .collect()
        .map_err(|error| ConfigError::new("", "", error))?;
    let mut found: Vec<_> = found.into_iter().collect();
    found.sort_by(|(one, _), (other, _)| one.cmp(other));

    let mut values = Map::new();
    for (key, value) in found {
        let name = variable_for(&key);
        if Scope::Top.shape(&key).is_some() {
            values.insert(key.clone(), setting(&name, &key, &value.to_string())?);
        } else if let Some(near) = suggest::nearest(&key, Scope::Top.keys()) {
            let cause = format!("unknown variable, ignored; did you mean {}?", variable_for(&near));
            warnings.push(ConfigError::new(&name, "", cause).to_string());
        } else if key.contains('.') {
            // Others are not meant for us: Kubernetes sets CURTSY_PORT and more for a service named curtsy.
            warnings.push(ConfigError::new(&name, "", "unknown variable, ignored").to_string());
        }
    }
    Ok(values)
}

fn variable_for(key: &str) -> String {
    format!("CURTSY_{}", key.replace('.', "__").to_uppercase())
}

/// The value of a variable or a flag.
fn setting(name: &str, key: &str, text: &str) -> Result<Value, ConfigError> {
    let value = |kind: ValueKind| Value::new(Some(&name.to_owned()), kind);
    let trimmed = text.trim();
    match Scope::Top.shape(key) {
        None => Err(ConfigError::new(name, key, suggest::for_key(Scope::Top, key))),
        Some(Shape::One) => Ok(value(text.into())),
        Some(Shape::List) if !(trimmed.starts_with('[') && trimmed.ends_with(']')) => {
            let items = trimmed.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty());
            Ok(value(ValueKind::Array(items.map(|item| value(item.into())).collect())))
        }
        Some(shape) => Document::array(name, key, shape, trimmed),
    }
}

impl Source for Layer {
    fn clone_into_box(&self) -> Box<dyn Source + Send + Sync> {
        Box::new(self.clone())
    }

    fn collect(&self) -> Result<Map<String, Value>, config::ConfigError> {
        Ok(self.0.clone())
    }
}
