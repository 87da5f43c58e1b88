//! Reads `exits_file`: one proxy a line, or else a table with a header row.

use crate::{ExitSettings, Via};

use super::sheet::{self, Header};
use super::{MAX_EXITS, naming, too_many, via};
use crate::{ConfigError, text_file};

/// Exits with their line numbers.
pub type Lines = Vec<(usize, ExitSettings)>;

pub fn read(file: &str, text: &str, warnings: &mut Vec<String>) -> Result<Lines, ConfigError> {
    if text.trim_start().starts_with('{') || text.split_whitespace().take(2).collect::<String>().starts_with("[{") {
        return Err(ConfigError::new(file, "", "is JSON; export the list as plain text or CSV"));
    }
    let lines = (1..).zip(text.lines());
    let preamble = lines.clone().take(PREAMBLE).take_while(|(_, line)| is_blank(line) || parse(line).is_err());
    let headers = preamble.filter_map(|(number, line)| Header::recognise(number, line));
    if let Some(header) = headers.min_by_key(|header| std::cmp::Reverse(header.known_columns())) {
        return header.read(file, text, warnings);
    }

    let mut exits = Lines::new();
    for (number, line) in lines.filter(|(_, line)| !is_blank(line)) {
        let place = || format!("{file}:{number}");
        match parse(line) {
            Ok(_) if exits.len() == MAX_EXITS => return Err(too_many(&place())),
            Ok(via) => {
                let named = ExitSettings::direct(&naming::generate(Some(&via), None));
                exits.push((number, ExitSettings { via: Some(via), ..named }));
            }
            Err(_) if exits.is_empty() && number <= PREAMBLE && is_title(line) => {
                warnings.push(ConfigError::new(&place(), "", "is not a proxy and is skipped as a title").to_string());
            }
            Err(cause) => return Err(ConfigError::new(&place(), "", cause)),
        }
    }
    Ok(exits)
}

fn parse(line: &str) -> Result<Via, String> {
    let comment = line.match_indices('#').find_map(|(at, _)| line.get(..at).filter(|text| text.ends_with([' ', '\t'])));
    let line = text_file::intact(comment.unwrap_or(line).trim())?;
    if line.starts_with('"') || line.ends_with([',', ';']) {
        return from_cells(line).ok_or_else(|| {
            "has a stray quote or separator; if it is part of the password, write the line as a URL".to_owned()
        });
    }
    via::parse(line).or_else(|cause| from_cells(line).ok_or_else(|| cause.to_owned()))
}

/// A row without a header: an address alone, or host, port, user and password in that order.
fn from_cells(line: &str) -> Option<Via> {
    sheet::DELIMITERS.into_iter().chain([b' ']).find_map(|delimiter| {
        let cells = sheet::cells(line, delimiter);
        let filled: Vec<&str> = cells.iter().map(String::as_str).filter(|cell| !cell.is_empty()).collect();
        let (address, login) = match filled.as_slice() {
            [address] if *address != line => {
                // In host:port:user:password, what looks like an empty cell may be the end of the password.
                let ends_in_password =
                    |via: &Via| via.credentials.as_ref().is_some_and(|login| address.ends_with(&login.password));
                return via::parse(address).ok().filter(|via| line.starts_with('"') || !ends_in_password(via));
            }
            [host, port] => (format!("{host}:{port}"), None),
            [address, user, password] => ((*address).to_owned(), Some((*user, *password))),
            [host, port, user, password] => (format!("{host}:{port}"), Some((*user, *password))),
            _ => return None,
        };
        let mut via =
            via::parse(&address).ok().filter(|via| via.credentials.is_none() && address.contains(['.', '[']))?;
        if let Some((user, password)) = login {
            via.credentials = Some(via::credentials(via.protocol, user.to_owned(), password.to_owned()).ok()?);
        }
        Some(via)
    })
}

fn is_blank(line: &str) -> bool {
    let rest = line.trim_start_matches(|c: char| c.is_whitespace() || ",;\"".contains(c));
    rest.is_empty() || rest.starts_with('#') || rest.starts_with("//")
}

/// Words, or the name of a notation such as `ip:port:user:pass`, but nothing like an address with a typo in it.
fn is_title(line: &str) -> bool {
    let first = line.split_whitespace().next().unwrap_or_default().trim_end_matches(['.', ':']);
    let has_port = first.contains([':', '@']) && first.contains(|c: char| c.is_ascii_digit());
    !has_port && !first.contains('.')
}

/// How far down the header row, or the first proxy, may be.
const PREAMBLE: usize = 30;
