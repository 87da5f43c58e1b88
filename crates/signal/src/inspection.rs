//! One reply, from its head to its verdict.

use std::time::Duration;

use pace::{Outcome, Quota};

use crate::body::{Body, Kind, SMALL_PAGE_BYTES};
use crate::limits::MAX_BUFFERING_TIME;
use crate::memory::Page;
use crate::outline::Outline;
use crate::status::{self, Hints};
use crate::{Checks, Head, Label, Memory, RetryAdvice, Usual, Verdict, json, prose, quota, retry_after, vendor};

pub struct Inspection<'a> {
    checks: &'a Checks,
    outline: Outline,
    body: Option<(Kind, Body<'a>)>,
}

impl<'a> Inspection<'a> {
    pub fn start(head: &Head, checks: &'a Checks, usual: Usual) -> Self {
        let outline = Outline::of(head);
        let body = Kind::of(head, &outline).map(|kind| (kind, Body::new(kind, head, outline, checks, usual)));
        Self { checks, outline, body }
    }

    /// While this is true, hold the reply back and feed it: up to its end, [`crate::MAX_BUFFERED_BYTES`] or
    /// [`Self::patience`].
    pub fn wants_more(&self) -> bool {
        self.body.as_ref().is_some_and(|(_, body)| body.wants_more())
    }

    /// How long this reply is worth holding back: [`MAX_BUFFERING_TIME`] for the user's checks, and less otherwise.
    pub fn patience(&self) -> Duration {
        let is_searching = self.body.as_ref().is_some_and(|(_, body)| body.search.is_some());
        if is_searching { MAX_BUFFERING_TIME } else { MAX_BUFFERING_TIME / 2 }
    }

    /// Takes the next bytes of the body, as they came over the wire.
    pub fn feed(&mut self, wire: &[u8]) {
        if let Some((_, body)) = &mut self.body {
            body.feed(wire);
        }
    }

    /// `complete` says that the body has ended. Nothing is decoded here.
    pub fn finish(self, head: &Head, complete: bool, memory: &mut Memory) -> Verdict {
        let has_quota = self.outline.has_quota && !self.outline.cached;
        let quotas = if has_quota { quota::read(head) } else { Vec::new() };
        let hints = self.hints(head, &quotas);

        let mut verdict = (self.judge_by_vendor(head, complete, &hints))
            .or_else(|| self.checks.judge_head(head))
            .or_else(|| self.judge_content(head, complete, memory))
            .unwrap_or_else(|| status::judge(head.status.as_u16(), &hints));

        // On a 202 or a redirect the wait is about that one job or URL, and on a cached page it is stale.
        let is_for_the_site = match verdict.report.outcome {
            Outcome::Pushback(_) | Outcome::Denial(_) | Outcome::Unrelated(_) => true,
            _ => head.status == 200 && !self.outline.cached,
        };
        let body = self.body.as_ref().map(|(_, body)| body);
        let report = &mut verdict.report;
        report.retry_after = report.retry_after.max(hints.wait.filter(|_| is_for_the_site));
        report.status = Some(head.status.as_u16());
        report.body_bytes = body.map_or(self.outline.length, |body| body.length(complete));
        report.resource = if has_quota { quota::resource(head) } else { 0 };
        report.quotas = quotas;
        if verdict.label != Label::Ok {
            verdict.excerpt = body.and_then(|body| prose::excerpt(&body.text));
        }
        verdict
    }

    fn hints(&self, head: &Head, quotas: &[Quota]) -> Hints {
        let in_fields = self.outline.has_retry_after.then(|| retry_after::read(head, quotas)).flatten();
        let wait = in_fields.or_else(|| self.wait_in_body(head));
        Hints {
            has_retry_after: self.outline.has_retry_after || wait.is_some(),
            wait,
            is_quota_spent: quotas.iter().any(|quota| quota.remaining == Some(0)),
        }
    }

    fn wait_in_body(&self, head: &Head) -> Option<Duration> {
        let (_, body) = self.body.as_ref().filter(|(kind, _)| *kind == Kind::Refusal)?;
        json::retry_after(&body.text, head.site_time())
    }

    fn judge_by_vendor(&self, head: &Head, complete: bool, hints: &Hints) -> Option<Verdict> {
        let text = self.body.as_ref().and_then(|(kind, body)| match kind {
            Kind::Refusal => Some(&*body.text),
            _ if body.search.as_ref().is_some_and(|search| search.vouches()) => None,
            _ => body.whole_text(complete).filter(|text| text.len() as u64 <= SMALL_PAGE_BYTES),
        });
        let mut verdict = vendor::judge(head, self.outline.media, text.unwrap_or_default())?;
        match verdict.report.outcome {
            // A firewall's 403 or a missing key is something else once it comes with a time to return.
            Outcome::Denial(_) | Outcome::Clean
                if head.status == 403 && (hints.wait.is_some() || hints.is_quota_spent) =>
            {
                return None;
            }
            // A user who lists the status knows that on this site it is about the rate.
            Outcome::Denial(_) | Outcome::Clean if self.checks.judge_head(head).is_some() => return None,
            Outcome::Pushback(_) if verdict.retry == RetryAdvice::Yes => {
                let in_body = || json::retry_after(text?, head.site_time());
                verdict.report.retry_after = hints.wait.or_else(in_body).or(verdict.report.retry_after);
            }
            _ => {}
        }
        Some(verdict)
    }

    fn judge_content(&self, head: &Head, complete: bool, memory: &mut Memory) -> Option<Verdict> {
        let (kind, body) = self.body.as_ref()?;
        let text = body.whole_text(complete);
        let search = body.search.as_ref().filter(|_| *kind == Kind::Page || text.is_some());
        if let Some(verdict) = search.and_then(|search| search.judge(body.is_whole(complete), memory)) {
            return Some(verdict);
        }
        // A stub that forwards to a page's new address is a redirect in all but status.
        (*kind == Kind::Page && !text.is_some_and(prose::is_forwarding_stub)).then(|| {
            let page = Page {
                url: head.url,
                weight: body.weight(),
                unfinished: body.length(complete).is_none().then(|| body.sample()),
                text: text.filter(|_| !self.checks.describe_real_pages()),
                may_look_again: head.may_look_again,
            };
            memory.judge(&page, head.now)
        })
    }
}
