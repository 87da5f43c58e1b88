//! Durations and times of day.

use std::time::Duration;

use jiff::civil::Time;
use jiff::tz::{Offset, TimeZone};
use pace::Hours;

/// humantime's forms, in either case. A bare number is refused, except for 0.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    if let Ok(number) = text.parse::<f64>()
        && number.is_finite()
        && number >= 0.0
    {
        if number == 0.0 {
            return Ok(Duration::ZERO);
        }
        return Err(format!("a bare number is ambiguous; give its unit, as in \"{text}s\" or \"{text}m\""));
    }
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err("\"M\" could be minutes or months; write \"min\" or \"months\"".into());
    }
    humantime::parse_duration(&text.to_lowercase()).map_err(|error| match error {
        humantime::DurationError::NumberOverflow => "is too long, or finer than a nanosecond".into(),
        _ => "expected a duration such as \"500ms\", \"30s\", \"1h 30m\" or \"7d\"".into(),
    })
}

pub fn between(shortest: &'static str, longest: &'static str) -> impl Fn(&str) -> Result<Duration, String> {
    move |text| {
        let duration = parse_duration(text)?;
        let allowed = parse_duration(shortest)?..=parse_duration(longest)?;
        if !allowed.contains(&duration) {
            return Err(format!("must be from {shortest} to {longest}"));
        }
        Ok(duration)
    }
}

/// `01:00-05:00 Europe/Berlin`. Without a zone it is UTC, so that one file means the same on every machine.
pub fn hours(text: &str) -> Result<Hours, &'static str> {
    let expected = "expected two times and a zone, as in \"01:00-05:00 Europe/Berlin\"";
    let text = text.replace(['–', '—'], "-").replace(" to ", "-");
    let (from, rest) = text.split_once('-').ok_or(expected)?;
    let (to, zone) = rest.trim().split_once(' ').unwrap_or((rest, "UTC"));
    let (from, to) = time_of_day(from).zip(time_of_day(to)).ok_or(expected)?;
    if from == to {
        return Err("starts when it ends; leave the key out to allow any hour");
    }
    let unknown = "unknown time zone; use a name such as \"Europe/Berlin\", \"UTC\" or an offset such as \"+02:00\"";
    Ok(Hours { from, to, zone: time_zone(zone.trim()).ok_or(unknown)? })
}

fn time_of_day(text: &str) -> Option<Time> {
    match hour_and_minute(text.trim())? {
        (24, 0) => Some(Time::midnight()),
        (hour, minute) => Time::new(hour, minute, 0, 0).ok(),
    }
}

fn time_zone(text: &str) -> Option<TimeZone> {
    let Some((sign @ ("+" | "-"), offset)) = text.trim_start_matches("UTC").split_at_checked(1) else {
        return TimeZone::get(text).ok();
    };
    let (hours, minutes) = hour_and_minute(offset)?;
    let seconds = i32::from(hours) * 3600 + i32::from(minutes) * 60;
    Offset::from_seconds(if sign == "-" { -seconds } else { seconds }).ok().map(TimeZone::fixed)
}

fn hour_and_minute(text: &str) -> Option<(i8, i8)> {
    let (hour, minute) = text.split_once(':').unwrap_or((text, "0"));
    Some((
        hour.parse().ok().filter(|hour| (0..=24).contains(hour))?,
        minute.parse().ok().filter(|minute| (0..60).contains(minute))?,
    ))
}
