//! A list of exits with a header row, as vendors export it and spreadsheets save it.

use crate::{Budget, ExitSettings, Host, Via};
use csv::{ReaderBuilder, StringRecord};

use super::list::Lines;
use super::{MAX_EXITS, naming, too_many, via};
use crate::{ConfigError, access, amount, text_file};

pub struct Header {
    line: usize,
    delimiter: u8,
    titles: Vec<String>,
    columns: Vec<Option<Column>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Column {
    Url,
    Host,
    /// The proxy's address, unless another column has that: then it is where the proxy comes out.
    Ip,
    Port,
    User,
    Password,
    Protocol,
    /// The protocol for some vendors, "residential" or the like for others.
    Type,
    Name,
    Identity,
    Bind,
    Bytes,
    Requests,
    Cost,
}

struct Row<'a> {
    header: &'a Header,
    record: &'a StringRecord,
    place: &'a str,
}

impl Header {
    pub fn recognise(line: usize, text: &str) -> Option<Self> {
        let candidates = DELIMITERS.into_iter().map(|delimiter| {
            let titles = cells(text, delimiter);
            Self { line, delimiter, columns: titles.iter().map(|title| column(title)).collect(), titles }
        });
        let has_address = |header: &Self| {
            [Column::Url, Column::Host, Column::Ip, Column::Bind]
                .iter()
                .any(|&column| header.position(column).is_some())
        };
        // Under a lone title, or a comment that happens to say "gateway", a comma may be part of a password.
        let min_known = if text.trim_start().starts_with('#') { 2 } else { 1 };
        let is_header = |header: &Self| header.titles.len() > 1 && header.known_columns() >= min_known;
        candidates.filter(|header| is_header(header) && has_address(header)).max_by_key(Self::known_columns)
    }

    pub fn known_columns(&self) -> usize {
        self.columns.iter().flatten().count()
    }

    pub fn read(&self, file: &str, text: &str, warnings: &mut Vec<String>) -> Result<Lines, ConfigError> {
        self.check(&format!("{file}:{}", self.line), warnings)?;
        let body = text.splitn(self.line + 1, '\n').nth(self.line).unwrap_or_default();
        let mut exits = Lines::new();
        let (mut line, mut counted) = (self.line + 1, 0);
        for record in reader(body, self.delimiter).into_records() {
            let record = record.map_err(|_| ConfigError::new(file, "", "is not valid CSV"))?;
            // The reader's own line number is that of the blank lines in front of a row.
            let start = record.position().map_or(0, |position| position.byte() as usize);
            let start = start + body.bytes().skip(start).take_while(|&byte| byte == b'\n').count();
            line += body.get(counted..start).unwrap_or_default().matches('\n').count();
            counted = start;
            let place = format!("{file}:{line}");
            let row = Row { header: self, record: &record, place: &place };
            if row.is_data() {
                if exits.len() == MAX_EXITS {
                    return Err(too_many(&place));
                }
                exits.push((line, row.exit()?));
            }
        }
        Ok(exits)
    }

    fn check(&self, place: &str, warnings: &mut Vec<String>) -> Result<(), ConfigError> {
        let mut unused = Vec::new();
        for (index, (title, column)) in self.titles.iter().zip(&self.columns).enumerate() {
            match column.and_then(|column| self.position(column)) {
                Some(first) if first != index => {
                    let cause = format!("says the same as column {}; remove or rename one", first + 1);
                    return Err(ConfigError::new(place, title, cause));
                }
                None if !title.is_empty() => unused.push(title.as_str()),
                _ => {}
            }
        }
        if !unused.is_empty() {
            warnings.push(ConfigError::new(place, "columns that are not used", unused.join(", ")).to_string());
        }
        Ok(())
    }

    fn position(&self, column: Column) -> Option<usize> {
        self.columns.iter().position(|&own| own == Some(column))
    }
}

impl Row<'_> {
    /// Not blank, a comment, a sum, or the header again where two exports were joined.
    fn is_data(&self) -> bool {
        let Some(first) = self.record.iter().map(clean_cell).find(|cell| !cell.is_empty()) else { return false };
        // A password or a row number may start with # as well.
        let is_free_text = matches!(self.header.columns.first(), Some(None | Some(Column::Password | Column::User)));
        let is_comment = first.starts_with('#') && !(is_free_text && self.via().is_ok_and(|via| via.is_some()));
        let is_sum = ["total", "totals", "sum"].contains(&first.trim_end_matches(':').to_lowercase().as_str());
        let is_header = self.record.iter().map(clean_cell).eq(self.header.titles.iter().map(String::as_str));
        !(is_comment || is_sum || is_header)
    }

    fn exit(&self) -> Result<ExitSettings, ConfigError> {
        if self.record.iter().skip(self.header.titles.len()).any(|cell| !clean_cell(cell).is_empty()) {
            let cause = "has more cells than the header; put quotes around a value that has the separator in it";
            return Err(ConfigError::new(self.place, "", cause));
        }
        let via = self.via()?;
        let bind = self.get(Column::Bind, access::address)?;
        if via.is_none() && bind.is_none() {
            return Err(ConfigError::new(self.place, "", "has no address; start the line with # to skip it"));
        }
        let requests = self.get(Column::Requests, amount::request_budget)?.flatten();
        let cost = self.cell(Column::Cost).filter(|cell| !is_placeholder(cell)).map(amount::price).transpose();
        Ok(ExitSettings {
            name: self.get(Column::Name, naming::name)?.unwrap_or_else(|| naming::generate(via.as_ref(), bind)),
            identity: self.get(Column::Identity, naming::name)?,
            via,
            bind,
            budget: Budget { requests, bytes: self.get(Column::Bytes, amount::byte_budget)?.flatten() },
            cost_per_gb: cost.map_err(|cause| self.error(Column::Cost, cause))?,
        })
    }

    fn via(&self) -> Result<Option<Via>, ConfigError> {
        let mut addresses = [Column::Url, Column::Host, Column::Ip].into_iter();
        let Some((column, address)) = addresses.find_map(|column| Some((column, self.cell(column)?))) else {
            return Ok(None);
        };
        let port = self.get(Column::Port, port)?;
        let (scheme, bare) = address.split_at(address.find("://").map_or(0, |at| at + 3));
        let full = match (bare.parse::<Host>(), port) {
            (Ok(host), Some(port)) => format!("{scheme}{host}:{port}"),
            (Ok(_), None) if scheme.is_empty() => return Err(self.error(column, "has no port")),
            _ => address.to_owned(),
        };
        let mut via = text_file::intact(&full)
            .and_then(|full| Ok(via::parse(full)?))
            .map_err(|cause| self.error(column, cause))?;
        if port.is_some_and(|port| port != via.port) {
            return Err(self.error(Column::Port, "differs from the port in the address"));
        }
        let kind = self
            .cell(Column::Type)
            .filter(|cell| ["http", "socks"].iter().any(|name| cell.to_lowercase().starts_with(name)));
        let kind = kind.map(protocol).transpose().map_err(|cause| self.error(Column::Type, cause))?;
        if let Some(protocol) = self.get(Column::Protocol, protocol)?.or(kind)
            && scheme.is_empty()
        {
            via.protocol = protocol;
        }
        let [user, password] = [Column::User, Column::Password].map(|column| self.cell(column).unwrap_or_default());
        if !user.is_empty() || !password.is_empty() {
            let refuse = |cause: &str| ConfigError::new(self.place, "", cause);
            text_file::intact(user).and(text_file::intact(password)).map_err(|cause| refuse(&cause))?;
            via.credentials =
                Some(via::credentials(via.protocol, user.to_owned(), password.to_owned()).map_err(refuse)?);
        }
        Ok(Some(via))
    }

    fn get<T, E: ToString>(&self, column: Column, parse: fn(&str) -> Result<T, E>) -> Result<Option<T>, ConfigError> {
        let read = |cell| parse(text_file::intact(cell)?).map_err(|cause| cause.to_string());
        self.cell(column)
            .filter(|cell| !is_placeholder(cell))
            .map(read)
            .transpose()
            .map_err(|cause| self.error(column, cause))
    }

    fn cell(&self, column: Column) -> Option<&str> {
        self.record.get(self.header.position(column)?).map(clean_cell).filter(|cell| !cell.is_empty())
    }

    fn error(&self, column: Column, cause: impl std::fmt::Display) -> ConfigError {
        let title = self.header.position(column).and_then(|index| self.header.titles.get(index));
        ConfigError::new(self.place, title.map_or("", String::as_str), cause)
    }
}

pub fn cells(line: &str, delimiter: u8) -> Vec<String> {
    let record = reader(line, delimiter).into_records().flatten().next().unwrap_or_default();
    record.iter().map(|cell| clean_cell(cell).to_owned()).collect()
}

fn reader(text: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .buffer_capacity(512)
        .from_reader(text.as_bytes())
}

/// Without padding, the quotes that padding hid from the reader, or the `="007"` that keeps zeros in Excel.
fn clean_cell(cell: &str) -> &str {
    let trimmed = cell.trim();
    let mut opened = trimmed.strip_prefix("=\"");
    if opened.is_none() && !cell.starts_with('"') {
        opened = trimmed.strip_prefix('"');
    }
    opened.and_then(|rest| rest.strip_suffix('"')).unwrap_or(trimmed)
}

fn is_placeholder(cell: &str) -> bool {
    ["-", "–", "—", "n/a", "#n/a", "null", "none", "nan"].iter().any(|word| cell.eq_ignore_ascii_case(word))
}

/// A spreadsheet may show 8080 as `8080.0` or `8,080`.
fn port(cell: &str) -> Result<u16, String> {
    let whole = [".0", ".00", ",0", ",00"].iter().find_map(|zeros| cell.strip_suffix(zeros)).unwrap_or(cell);
    amount::whole(1..=u16::MAX)(&amount::ungrouped(whole).unwrap_or_default())
}

/// Vendors write `HTTP/HTTPS` or `HTTP(S)` for a plain HTTP proxy that can tunnel.
fn protocol(cell: &str) -> Result<crate::Protocol, &'static str> {
    via::protocol(cell.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default())
}

fn column(title: &str) -> Option<Column> {
    let word: String = title.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_lowercase();
    let word = word.strip_prefix("proxy").unwrap_or(&word);
    Some(match word {
        "" if title.eq_ignore_ascii_case("proxy") => Column::Url,
        "url" | "uri" | "endpoint" | "hostport" | "ipport" => Column::Url,
        "host" | "hostname" | "server" | "address" | "gateway" => Column::Host,
        "ip" | "ipaddress" => Column::Ip,
        "port" | "httpport" | "porthttp" => Column::Port,
        "user" | "username" | "login" => Column::User,
        "password" | "pass" | "passwd" | "pwd" => Column::Password,
        "protocol" | "scheme" => Column::Protocol,
        "type" => Column::Type,
        "name" => Column::Name,
        "identity" => Column::Identity,
        "bind" => Column::Bind,
        "budget" | "budgetbytes" => Column::Bytes,
        "budgetrequests" => Column::Requests,
        "cost" | "costpergb" | "costgb" | "pricepergb" | "pricegb" => Column::Cost,
        _ => return None,
    })
}

pub const DELIMITERS: [u8; 4] = *b",;\t|";
