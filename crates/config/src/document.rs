//! Turns TOML into values that know their line, and refuses keys that do not exist.
//!
//! The `config` crate's own TOML source forgets lines once the syntax is checked, so it gets these values instead.

use std::ops::Range;

use config::{Map, Value, ValueKind};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::keys::{Scope, Shape};
use crate::{ConfigError, suggest, text_file};

pub struct Document<'a> {
    /// The file, variable or flag.
    name: &'a str,
    text: &'a str,
    /// `None` where lines mean nothing.
    line_starts: Option<Vec<usize>>,
}

impl<'a> Document<'a> {
    /// Values by their full dotted key.
    pub fn file(name: &'a str, text: &'a str) -> Result<Map<String, Value>, ConfigError> {
        let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        let document = Self { name, text, line_starts: Some(line_starts) };
        let table = DeTable::parse(text).map_err(|error| document.syntax_error(&error))?;
        document.table(Scope::Top, table.get_ref())
    }

    /// A TOML array in a variable or a flag.
    pub fn array(name: &'a str, key: &str, shape: Shape, text: &'a str) -> Result<Value, ConfigError> {
        let document = Self { name, text, line_starts: None };
        let value = DeValue::parse(text).map_err(|error| {
            ConfigError::new(name, key, format!("expected a TOML array, with text in quotes: {}", error.message()))
        })?;
        document.value(key, shape, &value)
    }

    fn table(&self, scope: Scope, table: &DeTable<'_>) -> Result<Map<String, Value>, ConfigError> {
        let mut values = Map::new();
        self.flatten(scope, "", table, &mut values)?;
        Ok(values)
    }

    fn flatten(
        &self,
        scope: Scope,
        prefix: &str,
        table: &DeTable<'_>,
        values: &mut Map<String, Value>,
    ) -> Result<(), ConfigError> {
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(name, _)| name.span().start);
        for (name, value) in entries {
            let key = format!("{prefix}{}", name.get_ref());
            let refuse = |cause: &str| Err(ConfigError::new(&self.place(name.span()), &key, cause));
            if let Some(shape) = scope.shape(&key) {
                if values.insert(key.clone(), self.value(&key, shape, value)?).is_some() {
                    return refuse("is set twice");
                }
                continue;
            }
            let below = format!("{key}.");
            let example = || scope.keys().find(|known| known.starts_with(&below));
            match (value.get_ref(), example()) {
                (DeValue::Table(inner), Some(_)) => self.flatten(scope, &below, inner, values)?,
                (DeValue::Array(_), Some(_)) if key == "defaults" => {
                    return refuse("write [defaults], in single brackets");
                }
                (_, Some(example)) => return refuse(&format!("is a table of keys, such as `{example}`")),
                (DeValue::Table(inner), None) if !inner.is_empty() && !is_misspelt_list(scope, &key) => {
                    // The full name of its first key gives the better advice.
                    return self.flatten(scope, &below, inner, values);
                }
                (_, None) => return refuse(&suggest::for_key(scope, &key)),
            }
        }
        Ok(())
    }

    fn value(&self, key: &str, shape: Shape, value: &Spanned<DeValue<'_>>) -> Result<Value, ConfigError> {
        let place = self.place(value.span());
        let refuse = |cause: &str| ConfigError::new(&place, key, cause);
        let kind = match (shape, value.get_ref()) {
            (Shape::Tables(scope), DeValue::Array(items)) => {
                let entry = |item: &Spanned<DeValue<'_>>| match item.get_ref() {
                    DeValue::Table(table) => Ok(Value::new(Some(&self.place(item.span())), self.table(scope, table)?)),
                    _ => Err(refuse(&how_to_list(scope))),
                };
                ValueKind::Array(items.iter().map(entry).collect::<Result<_, _>>()?)
            }
            (Shape::Tables(scope), _) => return Err(refuse(&how_to_list(scope))),
            (Shape::List, DeValue::Array(items)) => {
                ValueKind::Array(items.iter().map(|item| self.value(key, Shape::One, item)).collect::<Result<_, _>>()?)
            }
            (_, DeValue::Array(_)) => return Err(refuse("takes one value, not a list")),
            (_, DeValue::Table(_)) => return Err(refuse("takes a value, not a table")),
            (_, DeValue::String(text)) => text_file::intact(text).map_err(|cause| refuse(&cause))?.into(),
            // As it was typed, so that a token made of digits keeps its spelling.
            _ => self.text.get(value.span()).unwrap_or_default().into(),
        };
        Ok(Value::new(Some(&place), kind))
    }

    fn place(&self, span: Range<usize>) -> String {
        match &self.line_starts {
            Some(starts) => format!("{}:{}", self.name, starts.partition_point(|&start| start <= span.start)),
            None => self.name.to_owned(),
        }
    }

    /// The parser's own rendering quotes the line, which may hold a password.
    fn syntax_error(&self, error: &toml::de::Error) -> ConfigError {
        let span = error.span().unwrap_or_default();
        let before = self.text.get(..span.start).unwrap_or_default();
        let line = self.text.lines().nth(before.matches('\n').count()).unwrap_or_default();
        let key = line.split_once('=').map(|(key, _)| key.trim()).filter(|key| is_known(key)).unwrap_or_default();
        let cause = match advice(line, error.message()) {
            Some(advice) => format!("not valid TOML; {advice}"),
            None => format!("not valid TOML: {}", error.message()),
        };
        ConfigError::new(&self.place(span), key, cause)
    }
}

fn is_known(key: &str) -> bool {
    [Scope::Top, Scope::Origin, Scope::Exit]
        .into_iter()
        .flat_map(Scope::keys)
        .any(|known| known.strip_suffix(key).is_some_and(|front| front.is_empty() || front.ends_with('.')))
}

fn is_misspelt_list(scope: Scope, key: &str) -> bool {
    suggest::nearest(key, scope.keys()).is_some_and(|near| matches!(scope.shape(&near), Some(Shape::Tables(_))))
}

fn how_to_list(scope: Scope) -> String {
    let (header, key) = match scope {
        Scope::Exit => ("exits", "url"),
        Scope::Path => ("origins.paths", "match"),
        Scope::Origin | Scope::Top => ("origins", "match"),
    };
    format!("is a list of tables; start each entry with [[{header}]], in double brackets, and give it `{key} = \"…\"`")
}

fn advice(line: &str, message: &str) -> Option<&'static str> {
    let value = line.split_once('=').map(|(_, value)| value.trim());
    Some(if message.contains("duplicate") {
        "this key or table is given twice"
    } else if line.contains(['“', '”', '‘', '’', '„']) {
        "replace the curly quotes with straight ones (\")"
    } else if line.chars().any(|c| !c.is_ascii() && (c.is_whitespace() || c == '\u{200b}')) {
        "this line has a non-breaking or invisible space; type it again"
    } else if line.contains('\\') {
        "put text that has backslashes in single quotes ('C:\\certs')"
    } else if line.trim_start().starts_with([';', '/']) {
        "a comment starts with #"
    } else if value.is_some_and(|value| value.starts_with(|c: char| !"\"'[{#".contains(c))) {
        "put text in quotes, as in rate = \"2/s\" (numbers, true and false go without)"
    } else if value.is_none() && line.contains(": ") {
        "write `key = value`, not `key: value`"
    } else {
        return None;
    })
}
