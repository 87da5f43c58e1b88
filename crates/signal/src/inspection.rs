//! One reply, from its head to its verdict.

use std::time::Duration;

use pace::{Outcome, Quota};

use crate::body::{Body, Kind};
use crate::limits::MAX_BUFFERING_TIME;
use crate::meaning::Meaning;
use crate::memory::Page;
use crate::outline::Outline;
use crate::reading::{self, Content};
use crate::status::{self, Hints};
use crate::{Checks, Head, Label, Memory, RetryAdvice, Usual, Verdict, prose, quota, retry_after, stated_wait, vendor};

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
        let mut verdict = if self.outline.is_memento { Verdict::default() } else { self.judge(head, complete, memory) };
        let body = self.body.as_ref().map(|(_, body)| body);
        verdict.report.status = Some(head.status.as_u16());
        verdict.report.body_bytes = body.map_or(self.outline.length, |body| body.length(complete));
        if verdict.label != Label::Ok {
            verdict.excerpt = body.and_then(|body| prose::excerpt(&body.text));
        }
        verdict
    }

    /// For a reply that is the site's own answer, and not an archive's copy of one.
    fn judge(&self, head: &Head, complete: bool, memory: &mut Memory) -> Verdict {
        let quotas = if self.outline.has_quota { quota::read(head) } else { Vec::new() };
        let content = self.content(head, complete);
        let hints = self.hints(head, &quotas, content.as_ref(), memory);

        let mut verdict = (self.judge_at_sight(head, complete, &hints, content.as_ref(), memory))
            .or_else(|| self.judge_by_size(head, complete, memory))
            .unwrap_or_else(|| status::judge(head.status.as_u16(), &hints));

        verdict.report.retry_after = self.wait_for_the_site(head, &verdict, &hints, content.as_ref());
        if self.outline.has_quota && !self.outline.cached {
            verdict.report.resource = quota::resource(head);
            verdict.report.quotas = quotas;
        }
        verdict
    }

    /// The body, if it was read whole, may be a refusal, and the user's checks do not vouch for it.
    fn content(&self, head: &Head, complete: bool) -> Option<Content> {
        let (kind, body) = self.body.as_ref().filter(|(_, body)| !body.is_vouched_for())?;
        Content::of(head, body.whole_text(complete)?, *kind != Kind::Json && body.is_brief())
    }

    fn hints(&self, head: &Head, quotas: &[Quota], content: Option<&Content>, memory: &mut Memory) -> Hints {
        let is_quota_spent = !self.outline.cached && quotas.iter().any(|quota| quota.remaining == Some(0));
        let always_refuses = matches!(head.status.as_u16(), 429 | 503);
        let mut wait = if self.outline.has_retry_after { retry_after::read(head, quotas) } else { None };
        if let Some(span) = wait.filter(|_| !always_refuses) {
            // After the last good reply of a window the quota itself holds, and its reset is the more exact.
            let is_countdown = if quotas.iter().any(|quota| retry_after::repeats_reset(span, quota)) {
                !is_quota_spent || head.status.is_success()
            } else {
                let is_bare = quotas.iter().all(|quota| quota.reset.is_none()) && !is_quota_spent;
                is_bare && head.status == 200 && !self.outline.cached && memory.is_countdown(span, head.now)
            };
            if is_countdown {
                wait = None;
            }
        }
        if wait.is_none() {
            wait = content.and_then(|content| match head.status.as_u16() {
                200 => stated_wait::in_success(content, head),
                500 => None,
                503 => stated_wait::in_refusal(content, head),
                _ => stated_wait::as_retry_after(content, head),
            });
        }
        Hints {
            has_retry_after: wait.is_some() || (always_refuses && self.outline.has_retry_after),
            wait,
            is_quota_spent,
        }
    }

    /// Settles what this reply alone can show: by a vendor's mark, the user's rules or its wording. `None` if nothing
    /// was found, which leaves its status and what the origin's other replies are like.
    fn judge_at_sight(
        &self,
        head: &Head,
        complete: bool,
        hints: &Hints,
        content: Option<&Content>,
        memory: &mut Memory,
    ) -> Option<Verdict> {
        (self.judge_by_vendor(head, complete, hints))
            .or_else(|| self.checks.judge_head(head))
            .or_else(|| self.judge_by_search(complete, memory))
            .or_else(|| judge_by_wording(head, hints, content))
    }

    fn judge_by_vendor(&self, head: &Head, complete: bool, hints: &Hints) -> Option<Verdict> {
        let text = self.body.as_ref().and_then(|(kind, body)| match kind {
            Kind::Refusal => Some(&*body.text),
            Kind::Page if !body.is_vouched_for() => body.top_of_small_page(complete),
            _ => None,
        });
        let verdict = vendor::judge(head, self.outline.media, text.unwrap_or_default())?;
        match verdict.report.outcome {
            // A firewall's 403 or a missing key is something else once it comes with a time to return.
            Outcome::Denial(_) | Outcome::Clean
                if head.status == 403 && (hints.wait.is_some() || hints.is_quota_spent) =>
            {
                None
            }
            // A user who lists the status knows that on this site it is about the rate.
            Outcome::Denial(_) | Outcome::Clean if self.checks.judge_head(head).is_some() => None,
            _ => Some(verdict),
        }
    }

    fn judge_by_search(&self, complete: bool, memory: &mut Memory) -> Option<Verdict> {
        let (kind, body) = self.body.as_ref()?;
        let search = body.search.as_ref().filter(|_| *kind == Kind::Page || body.whole_text(complete).is_some())?;
        search.judge(body.is_whole(complete), memory)
    }

    fn judge_by_size(&self, head: &Head, complete: bool, memory: &mut Memory) -> Option<Verdict> {
        let (kind, body) = self.body.as_ref()?;
        let text = body.whole_text(complete);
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

    /// A wait that the reply states, in a field or else in its body, beats one that the verdict assumed.
    fn wait_for_the_site(
        &self,
        head: &Head,
        verdict: &Verdict,
        hints: &Hints,
        content: Option<&Content>,
    ) -> Option<Duration> {
        let assumed = verdict.report.retry_after;
        match verdict.report.outcome {
            // The spent quota holds until its own reset.
            Outcome::Pushback(_) if hints.is_quota_spent => {
                hints.wait.or_else(|| stated_wait::in_refusal(content?, head))
            }
            Outcome::Pushback(_) if verdict.retry == RetryAdvice::Yes => (hints.wait)
                .or_else(|| stated_wait::in_refusal(content?, head))
                .or_else(|| quota::reset_as_wait(head))
                .or(assumed),
            Outcome::Pushback(_) | Outcome::Denial(_) | Outcome::Unrelated(_) => hints.wait.max(assumed),
            _ if head.status == 200 && !self.outline.cached => hints.wait.max(assumed),
            // On a 202 or a redirect the wait is about that one job or URL, and on a cached page it is stale.
            _ => assumed,
        }
    }
}

fn judge_by_wording(head: &Head, hints: &Hints, content: Option<&Content>) -> Option<Verdict> {
    // An error that comes with a time to return is a rate limit by its status, whatever else it says.
    let is_error = head.status.is_client_error() || head.status == 503;
    if is_error && (hints.wait.is_some() || (hints.is_quota_spent && head.status == 403)) {
        return None;
    }
    let verdict = reading::judge(head, content)?;
    // So is a block that says when it ends.
    if verdict.label == Label::Denied && content.and_then(|content| stated_wait::in_refusal(content, head)).is_some() {
        return Some(Meaning::Slower.verdict(head.status.as_u16(), verdict.evidence?));
    }
    Some(verdict)
}
