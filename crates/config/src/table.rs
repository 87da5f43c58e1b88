//! Text values by dotted key, each with the place where it was written.

use std::collections::BTreeMap;
use std::fmt::Display;

use config::{Value, ValueKind};

use crate::ConfigError;

#[derive(Clone, Default)]
pub struct Table {
    /// Where the table starts, which is the place reported for a missing key.
    place: String,
    values: BTreeMap<String, Value>,
}

impl Table {
    pub fn has(&self, key: &str) -> bool {
        self.values.contains_key(key)
    }

    pub fn get<T, E: Display>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, ConfigError> {
        let read = |value| parse(text(value)).map_err(|cause| self.error(key, cause));
        self.values.get(key).map(read).transpose()
    }

    /// Overwrites `field` if the key is there.
    pub fn update<T, E: Display>(
        &self,
        key: &str,
        field: &mut T,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<(), ConfigError> {
        if let Some(value) = self.get(key, parse)? {
            *field = value;
        }
        Ok(())
    }

    /// A single value is a list of one.
    pub fn list<T, E: Display>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<Vec<T>>, ConfigError> {
        let Some(value) = self.values.get(key) else { return Ok(None) };
        let items = items(value);
        let read = |(index, item): (usize, &Value)| {
            let position = if items.len() > 1 { format!("item {}: ", index + 1) } else { String::new() };
            let refuse = |cause| ConfigError::new(item.origin().unwrap_or_default(), key, format!("{position}{cause}"));
            parse(text(item)).map_err(refuse)
        };
        items.iter().enumerate().map(read).collect::<Result<_, _>>().map(Some)
    }

    /// A list whose items never hold a comma, so that `"GET, HEAD"` is two of them.
    pub fn words<T, E: Display>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<Vec<T>>, ConfigError> {
        let split = |item: &str| item.split(',').map(|word| parse(word.trim())).collect::<Result<Vec<_>, _>>();
        Ok(self.list(key, split)?.map(|lists| lists.into_iter().flatten().collect()))
    }

    pub fn entries(&self, key: &str) -> impl Iterator<Item = Self> {
        self.values.get(key).map(items).unwrap_or_default().iter().map(Self::from)
    }

    /// The keys that start with `prefix`, without it.
    pub fn section(&self, prefix: &str) -> Self {
        let inside = |(key, value): (&String, &Value)| Some((key.strip_prefix(prefix)?.to_owned(), value.clone()));
        Self { place: self.place.clone(), values: self.values.iter().filter_map(inside).collect() }
    }

    /// These values, and those of `base` for the other keys.
    pub fn over(&self, base: &Self) -> Self {
        let mut values = base.values.clone();
        values.extend(self.values.clone());
        Self { place: self.place.clone(), values }
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(String::as_str)
    }

    /// Whether both say the same about `key`, wherever they say it.
    pub fn agrees(&self, other: &Self, key: &str) -> bool {
        match (self.values.get(key), other.values.get(key)) {
            (Some(own), Some(others)) => same(own, others),
            (own, others) => own.is_none() && others.is_none(),
        }
    }

    pub fn place(&self, key: &str) -> &str {
        self.values.get(key).and_then(Value::origin).unwrap_or(&self.place)
    }

    pub fn error(&self, key: &str, cause: impl Display) -> ConfigError {
        ConfigError::new(self.place(key), key, cause)
    }

    fn insert_flattened(&mut self, prefix: &str, table: &Value) {
        let ValueKind::Table(values) = &table.kind else { return };
        for (name, value) in values {
            if matches!(value.kind, ValueKind::Table(_)) {
                self.insert_flattened(&format!("{prefix}{name}."), value);
            } else {
                self.values.insert(format!("{prefix}{name}"), value.clone());
            }
        }
    }
}

impl From<&Value> for Table {
    fn from(value: &Value) -> Self {
        let mut table = Self { place: value.origin().unwrap_or_default().to_owned(), values: BTreeMap::new() };
        table.insert_flattened("", value);
        table
    }
}

fn text(value: &Value) -> &str {
    if let ValueKind::String(text) = &value.kind { text } else { "" }
}

fn items(value: &Value) -> &[Value] {
    if let ValueKind::Array(items) = &value.kind { items } else { std::slice::from_ref(value) }
}

fn same(one: &Value, other: &Value) -> bool {
    match (&one.kind, &other.kind) {
        (ValueKind::Table(one), ValueKind::Table(other)) => {
            one.len() == other.len()
                && one.iter().all(|(key, own)| other.get(key).is_some_and(|value| same(own, value)))
        }
        (ValueKind::Array(_), _) | (_, ValueKind::Array(_)) => {
            let (one, other) = (items(one), items(other));
            one.len() == other.len() && one.iter().zip(other).all(|(one, other)| same(one, other))
        }
        _ => text(one) == text(other),
    }
}

pub fn verbatim(text: &str) -> Result<String, String> {
    Ok(text.to_owned())
}

pub fn boolean(text: &str) -> Result<bool, &'static str> {
    match text.trim().to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("expected true or false"),
    }
}

pub fn one_of<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&str) -> Result<T, String> {
    move |text| {
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        chosen.map(|(_, value)| *value).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| format!("\"{name}\"")).collect();
            format!("expected one of {}", names.join(", "))
        })
    }
}

/// `""` clears a value that would be inherited.
pub fn or_empty<T, E>(parse: impl Fn(&str) -> Result<T, E>) -> impl Fn(&str) -> Result<Option<T>, E> {
    move |text| if text.trim().is_empty() { Ok(None) } else { parse(text).map(Some) }
}
