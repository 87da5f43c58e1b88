//! One reply, from its head to its verdict.

use std::time::Duration;

use pace::{Outcome, Quota, Signal};

use crate::body::{Body, Kind};
use crate::decode::Coding;
use crate::experiment::{self, Observation};
use crate::limits::MAX_BUFFERING_TIME;
use crate::meaning::Meaning;
use crate::outline::Outline;
use crate::reading::{self, Content};
use crate::status::{self, Hints};
use crate::{
    Checks, Head, Label, Memory, RetryAdvice, Sample, Verdict, prose, quota, retry_after, sample, stated_wait, vendor,
};

pub struct Inspection<'a> {
    checks: &'a Checks,
    outline: Outline,
    body: Option<(Kind, Body<'a>)>,
}

/// A reply of which nothing more will be read.
pub struct Examined<'a> {
    checks: &'a Checks,
    outline: Outline,
    body: Option<(Kind, Body<'a>)>,
    /// The body has ended.
    complete: bool,
    /// Set if it was read whole, may be a refusal, and the user's checks do not vouch for it.
    content: Option<Content>,
    /// What it has in common with others.
    reply_kind: Option<experiment::Kind>,
}

impl<'a> Inspection<'a> {
    pub fn start<C: Clone>(head: &Head, checks: &'a Checks, memory: &mut Memory<C>) -> Self {
        let outline = Outline::of(head);
        let body = Kind::of(head, &outline).map(|kind| {
            let is_described = kind == Kind::Page && checks.describe_real_pages();
            let is_compared = !is_described && status::may_be_compared(head) && !head.status.is_redirection();
            let weight = outline.length.map(|length| sample::weigh(length, outline.coding != Coding::Identity));
            let compare_up_to = if is_compared { memory.read_up_to(head, weight, kind == Kind::Page) } else { 0 };
            (kind, Body::new(kind, head, outline, checks, compare_up_to))
        });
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

    /// Does the work that needs no memory, and so no lock. `complete` says that the body has ended.
    pub fn end(self, head: &Head, complete: bool) -> Examined<'a> {
        let Self { checks, outline, body } = self;
        let readable = body.as_ref().filter(|(kind, body)| *kind != Kind::Other && !body.is_vouched_for());
        let content = readable.and_then(|(kind, body)| {
            Content::of(head, body.whole_text(complete)?, *kind != Kind::Json && body.is_brief())
        });
        let text = body.as_ref().and_then(|(_, body)| body.text_to_compare(complete));
        let reply_kind = experiment::Kind::of(head, outline.media, text);
        Examined { checks, outline, body, complete, content, reply_kind }
    }
}

impl Examined<'_> {
    pub fn judge<C: Clone>(mut self, head: &Head, memory: &mut Memory<C>) -> Verdict {
        let mut verdict = if self.outline.is_memento { Verdict::default() } else { self.judge_own(head, memory) };
        let body = self.body.as_ref().map(|(_, body)| body);
        verdict.report.status = Some(head.status.as_u16());
        verdict.report.body_bytes = body.map_or(self.outline.length, |body| body.length(self.complete));
        verdict.report.cached = self.outline.cached || head.status == 304;
        if verdict.label != Label::Ok {
            verdict.excerpt = body.and_then(|body| prose::excerpt(&body.text));
        }
        verdict
    }

    /// For a reply that is the site's own answer, and not an archive's copy of one.
    fn judge_own<C: Clone>(&mut self, head: &Head, memory: &mut Memory<C>) -> Verdict {
        let quotas = if self.outline.has_quota { quota::read(head) } else { Vec::new() };
        let (content, complete) = (self.content.take(), self.complete);
        let hints = self.hints(head, &quotas, content.as_ref(), memory);

        let at_sight = self.judge_at_sight(head, complete, &hints, content.as_ref(), memory);
        let is_known_to_be_real = at_sight.as_ref().is_some_and(|verdict| verdict.report.outcome == Outcome::Clean);
        let mut verdict = at_sight.unwrap_or_else(|| status::judge(head.status.as_u16(), &hints));
        match verdict.report.outcome {
            Outcome::Clean | Outcome::Denial(_) if !is_known_to_be_real => self.compare(head, memory, &mut verdict),
            // More requests would only cost money, or harden the site against this client.
            Outcome::Pushback(Signal::Challenge) | Outcome::Unrelated(_) => memory.drop_controls(),
            _ => {}
        }

        verdict.report.retry_after = self.wait_for_the_site(head, &verdict, &hints, content.as_ref());
        if self.outline.has_quota && !self.outline.cached {
            verdict.report.resource = quota::resource(head);
            verdict.report.quotas = quotas;
        }
        verdict
    }

    fn hints<C: Clone>(
        &self,
        head: &Head,
        quotas: &[Quota],
        content: Option<&Content>,
        memory: &mut Memory<C>,
    ) -> Hints {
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
    fn judge_at_sight<C: Clone>(
        &self,
        head: &Head,
        complete: bool,
        hints: &Hints,
        content: Option<&Content>,
        memory: &mut Memory<C>,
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

    fn judge_by_search<C: Clone>(&self, complete: bool, memory: &mut Memory<C>) -> Option<Verdict> {
        let (kind, body) = self.body.as_ref()?;
        let search = body.search.as_ref().filter(|_| *kind == Kind::Page || body.whole_text(complete).is_some())?;
        search.judge(body.is_whole(complete), memory)
    }

    fn compare<C: Clone>(&mut self, head: &Head, memory: &mut Memory<C>, verdict: &mut Verdict) {
        let (outline, body) = (self.outline, self.body.as_ref().map(|(_, body)| body));
        let is_page = matches!(self.body, Some((Kind::Page, _)));
        let text = body.and_then(|body| body.whole_text(self.complete));
        // A stub that forwards to a page's new address is a redirect in all but status, and each leads elsewhere.
        if !status::may_be_compared(head) || is_page && text.is_some_and(prose::is_forwarding_stub) {
            return;
        }
        let is_compressed = outline.coding != Coding::Identity;
        let sample = Sample { url: head.url, folder: head.folder(), is_compressed, is_page };
        let weight = match body {
            Some(body) if text.is_some() || body.length(self.complete).is_some() => Some(body.weight()),
            _ => outline.length.map(|length| sample.weigh(length)),
        };
        let kind = self.reply_kind.take();
        let is_small = is_page && kind.is_some() && memory.is_small(weight.unwrap_or(0), text.map_or(0, <[u8]>::len));
        let (media, is_cached, is_storable) = (outline.media, outline.cached, !outline.is_no_store);
        memory.compare(&Observation { head, kind, sample, weight, media, is_small, is_cached, is_storable }, verdict);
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
