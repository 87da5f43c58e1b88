//! Format 2 of an origin's document: sections that have their own versions and are read one by one.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::commitments::Commitments;
use crate::document::{Document, Pacing, Unreadable};
use crate::lenient::is_default;
use crate::{Time, format1};

/// The JSON of format 2. Each section is `[version, body]`.
#[derive(Serialize, Deserialize)]
struct Sections<C, L, P, H, S, W> {
    commitments: C,
    #[serde(skip_serializing_if = "Option::is_none")]
    learned: Option<L>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pages: Option<P>,
    #[serde(skip_serializing_if = "Option::is_none")]
    history: Option<H>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_staircase: Option<S>,
    #[serde(skip_serializing_if = "Option::is_none")]
    working: Option<W>,
    #[serde(default, skip_serializing_if = "is_default")]
    url: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    regrouped_at: Time,
    #[serde(default, skip_serializing_if = "is_default")]
    pause_serial: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pause_is_pending: bool,
}

type Raw<'a> = &'a RawValue;

/// Each section's name, and the version of it that this release writes.
const COMMITMENTS: (&str, u32) = ("commitments", 1);
const LEARNED: (&str, u32) = ("learned", 1);
const PAGES: (&str, u32) = ("pages", 1);
const HISTORY: (&str, u32) = ("history", 1);
const LAST_STAIRCASE: (&str, u32) = ("last_staircase", 1);
const WORKING: (&str, u32) = ("working", 1);

impl Document {
    pub fn to_json(&self) -> serde_json::Result<String> {
        let Pacing { commitments, learned, working, last_staircase } = &self.pacing;
        serde_json::to_string(&Sections {
            commitments: (COMMITMENTS.1, commitments),
            learned: learned.as_ref().map(|body| (LEARNED.1, body)),
            pages: self.pages.as_ref().map(|body| (PAGES.1, body)),
            history: Some((HISTORY.1, &self.history)),
            last_staircase: last_staircase.as_ref().map(|body| (LAST_STAIRCASE.1, body)),
            working: working.as_ref().map(|body| (WORKING.1, body)),
            url: self.url.clone(),
            regrouped_at: self.regrouped_at,
            pause_serial: self.pause_serial,
            pause_is_pending: self.pause_is_pending,
        })
    }

    /// Reads a document of any format, and lists what it had to leave out.
    pub fn from_json(json: &str) -> serde_json::Result<(Self, Vec<Unreadable>)> {
        #[derive(Deserialize)]
        struct Format {
            /// Only format 1 has this key.
            pace: Option<serde::de::IgnoredAny>,
        }
        let mut lost = Vec::new();
        let document = match serde_json::from_str::<Format>(json)?.pace {
            Some(_) => format1::read_document(json, &mut lost)?,
            None => Self::read_sections(json, &mut lost)?,
        };
        Ok((document, lost))
    }

    fn read_sections(json: &str, lost: &mut Vec<Unreadable>) -> serde_json::Result<Self> {
        let sections: Sections<Raw, Raw, Raw, Raw, Raw, Raw> = serde_json::from_str(json)?;
        let any_version = Unreadable::catch::<(u32, Commitments)>(COMMITMENTS.0, sections.commitments.get(), lost);
        let pacing = Pacing {
            commitments: any_version.map(|(_, body)| body).unwrap_or_default(),
            learned: read_section(LEARNED, sections.learned, lost),
            working: read_section(WORKING, sections.working, lost),
            last_staircase: read_section(LAST_STAIRCASE, sections.last_staircase, lost),
        };
        Ok(Self {
            pacing,
            pages: read_section(PAGES, sections.pages, lost),
            history: read_section(HISTORY, sections.history, lost).unwrap_or_default(),
            url: sections.url,
            regrouped_at: sections.regrouped_at,
            pause_serial: sections.pause_serial,
            pause_is_pending: sections.pause_is_pending,
        })
    }
}

fn read_section<T: DeserializeOwned>(
    (section, version): (&'static str, u32),
    raw: Option<Raw>,
    lost: &mut Vec<Unreadable>,
) -> Option<T> {
    let (written, body): (u32, Raw) = Unreadable::catch(section, raw?.get(), lost)?;
    if written != version {
        lost.push(Unreadable { section, cause: format!("it has version {written}, and this release reads {version}") });
        return None;
    }
    Unreadable::catch(section, body.get(), lost)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::commitments::{Bucket, Exit, Hold};
    use crate::history::{History, Sighting};
    use crate::learned::Learned;
    use crate::pages::Pages;
    use crate::working::Working;

    fn sample() -> Document {
        let hold = Hold { until: Time(600), asked: true, ..Hold::default() };
        let exit = Exit { id: 7, bucket: Bucket { hold: Some(hold), ..Bucket::default() }, ..Exit::default() };
        let sighting = Sighting { signal: "timeout".into(), count: 1, last_at: Time(5), evidence: None };
        Document {
            pacing: Pacing {
                commitments: Commitments { paused: true, exits: vec![exit], ..Commitments::default() },
                learned: Some(Learned { hint: Some(2.0), ..Learned::default() }),
                working: Some(Working { seed: 3, ..Working::default() }),
                last_staircase: None,
            },
            pages: Some(Pages::default()),
            history: History { sightings: vec![sighting], ..History::default() },
            ..Document::default()
        }
    }

    fn edited(edit: impl FnOnce(&mut Value)) -> (Document, Vec<&'static str>) {
        let mut json: Value = serde_json::from_str(&sample().to_json().unwrap()).unwrap();
        edit(&mut json);
        let (document, lost) = Document::from_json(&json.to_string()).unwrap();
        (document, lost.into_iter().map(|part| part.section).collect())
    }

    #[test]
    fn a_section_that_is_damaged_or_newer_is_named_and_costs_no_other() {
        for replacement in [json!("nonsense"), json!([1, 7]), json!([2, {}])] {
            let (document, lost) = edited(|json| json["working"] = replacement.clone());
            let expected = Document { pacing: Pacing { working: None, ..sample().pacing }, ..sample() };
            assert_eq!((document, lost), (expected, vec!["working"]));
        }
    }

    #[test]
    fn commitments_of_a_later_version_still_bind() {
        let (document, lost) = edited(|json| {
            json["commitments"][0] = 9.into();
            json["commitments"][1]["new_idea"] = true.into();
        });
        assert_eq!((document, lost), (sample(), vec![]));
    }

    #[test]
    fn a_hold_with_a_field_missing_is_reported() {
        let (_, lost) = edited(|json| json["commitments"][1]["exits"][0]["bucket"]["hold"] = json!({ "end": 600 }));
        assert_eq!(lost, ["commitments"]);
    }

    #[test]
    fn an_unreadable_item_of_history_costs_only_itself() {
        let (document, lost) =
            edited(|json| json["history"][1]["sightings"].as_array_mut().unwrap().push(json!({ "signal": 7 })));
        assert_eq!((document, lost), (sample(), vec![]));
    }
}
