//! Which quota each route draws on, and whether its requests are counted.
//!
//! Quotas are told apart by their *resource*: the hash of the name that the site gives, or else a number of our own.

use schema::commitments;

use crate::tuning::TUNING;
use crate::{RequestForm, RequestInfo, Route};

#[derive(Clone, Debug, Default)]
pub(super) struct QuotaRoutes {
    /// The least recently answered is first.
    entries: Vec<Entry>,
    /// Set if the origin has quotas that this table is not told of, so that none is taken to cover the whole site.
    pub is_partial: bool,
}

/// Requests that a site is taken to count alike.
#[derive(Clone, Copy, Debug)]
pub(super) struct Endpoint {
    template: Route,
    /// A hash of the first segment. It is all that older releases store and send.
    segment: u64,
    pub form: RequestForm,
}

/// The quotas that a request is expected to draw on.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Draw {
    pub resource: Option<u64>,
    /// Another that it has shown. Of nested quotas, many limiters show only one at a time.
    pub nested: Option<u64>,
    /// The route's position in the table, if it has been seen.
    pub entry: Option<usize>,
    pub is_free: bool,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    endpoint: Endpoint,
    /// `None` if it has never shown a quota.
    resource: Option<u64>,
    nested: Option<u64>,
    /// Rises with each reply that was not counted, and falls with each that was.
    uncounted: u8,
}

/// What one reply shows of the cost of its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cost {
    Free,
    Counted,
    Refused,
}

impl QuotaRoutes {
    pub fn draw(&self, request: &RequestInfo) -> Draw {
        let endpoint = Endpoint::of(request);
        if let Some(position) = self.position(&endpoint) {
            let entry = &self.entries[position];
            let is_free = self.is_free(entry);
            return Draw { resource: entry.resource, nested: entry.nested, entry: Some(position), is_free };
        }
        Draw { resource: self.guess(&endpoint), ..Draw::default() }
    }

    /// Notes the quota that a route has shown. If the table is full, routes whose quota `is_spent` are dropped last.
    pub fn learn(&mut self, endpoint: Endpoint, resource: Option<u64>, is_spent: impl Fn(u64) -> bool) {
        let mut entry = match self.position(&endpoint) {
            Some(position) => self.entries.remove(position),
            None => Entry { endpoint, resource, nested: None, uncounted: 0 },
        };
        entry.resource = resource;
        if self.entries.len() >= MAX_ROUTES {
            let unspent = self.entries.iter().position(|entry| !entry.resource.is_some_and(&is_spent));
            self.entries.remove(unspent.unwrap_or(0));
        }
        self.entries.push(entry);
    }

    pub fn set_nested(&mut self, endpoint: &Endpoint, resource: u64) {
        if let Some(position) = self.position(endpoint) {
            self.entries[position].nested = Some(resource);
        }
    }

    pub fn note_cost(&mut self, endpoint: &Endpoint, cost: Cost) {
        let Some(position) = self.position(endpoint) else { return };
        let uncounted = &mut self.entries[position].uncounted;
        *uncounted = match cost {
            Cost::Free => uncounted.saturating_add(1).min(TUNING.quota_free_after + 1),
            Cost::Counted => uncounted.saturating_sub(2),
            Cost::Refused => 0,
        };
    }

    /// Whether some route last showed this quota.
    pub fn uses(&self, resource: u64) -> bool {
        self.entries.iter().any(|entry| entry.resource == Some(resource))
    }

    /// Whether some requests draw on no quota.
    pub fn has_free_route(&self) -> bool {
        self.entries.iter().any(|entry| entry.resource.is_none() || self.is_free(entry))
    }

    /// The template that covers a quota's routes, if it leaves some of the site out.
    pub fn template_of(&self, resource: u64) -> Option<Route> {
        let mut templates = self.drawing_on(Some(resource)).map(|entry| entry.endpoint.template);
        let first = templates.next()?;
        let common = templates.try_fold(first, |common, template| common.common_prefix(&template))?;
        let has_others = self.entries.iter().any(|entry| entry.resource != Some(resource));
        (has_others && (common.depth() > 0 || common.is_write())).then_some(common)
    }

    /// A resource that no route uses, for a quota without a name that `endpoint` is the first to show.
    pub fn new_resource(&self, endpoint: &Endpoint, is_taken: impl Fn(u64) -> bool) -> u64 {
        // Copies of an origin that meet the same route choose the same number, and so can be merged.
        let fold = |hash: u32, byte: u8| hash.wrapping_mul(31).wrapping_add(byte.into());
        let own = endpoint.template.save().bytes().fold(endpoint.form as u32, fold);
        let is_first = self.entries.iter().all(|entry| entry.resource.is_none());
        let first = if is_first { 0 } else { own };
        let mut candidates = (0..=u32::MAX).map(|step| u64::from(first.wrapping_add(step)));
        candidates.find(|&resource| !self.uses(resource) && !is_taken(resource)).unwrap_or(0)
    }

    /// Takes over the routes of `other` that draw on `resource`.
    pub fn adopt(&mut self, other: &Self, resource: u64, is_spent: impl Fn(u64) -> bool) {
        if self.entries.is_empty() {
            self.is_partial = other.is_partial || other.entries.iter().any(|entry| entry.resource != Some(resource));
        }
        for theirs in other.drawing_on(Some(resource)) {
            self.learn(theirs.endpoint, theirs.resource, &is_spent);
        }
    }

    /// Keeps only which quota each route last showed.
    pub fn forget(&mut self) {
        for entry in &mut self.entries {
            entry.nested = None;
            entry.uncounted = 0;
        }
    }

    /// Writes its own fields of `stored`.
    pub fn save(&self, stored: &mut commitments::Quotas) {
        stored.is_partial = self.is_partial;
        // Older releases have one entry for each first segment, and any quota under it must bind there.
        for entry in &self.entries {
            match stored.routes.iter_mut().find(|(segment, _)| *segment == entry.endpoint.segment) {
                Some((_, resource)) => *resource = entry.resource.or(*resource),
                None => stored.routes.push((entry.endpoint.segment, entry.resource)),
            }
        }
        let says_more = |entry: &Entry| {
            entry.endpoint.has_template()
                || entry.endpoint.form != RequestForm::Plain
                || entry.nested.is_some()
                || entry.uncounted > 0
        };
        if self.entries.iter().any(says_more) {
            stored.templates = self.entries.iter().map(Entry::save).collect();
        }
    }

    pub fn restore(stored: &commitments::Quotas) -> Self {
        let by_segment = |&(segment, resource): &(u64, Option<u64>)| {
            Entry::restore(&commitments::QuotaRoute { segment, resource, ..Default::default() })
        };
        let entries = if stored.templates.is_empty() {
            stored.routes.iter().map(by_segment).collect()
        } else {
            stored.templates.iter().map(Entry::restore).collect()
        };
        Self { entries, is_partial: stored.is_partial }
    }

    fn position(&self, endpoint: &Endpoint) -> Option<usize> {
        self.entries.iter().rposition(|entry| entry.endpoint == *endpoint)
    }

    fn drawing_on(&self, resource: Option<u64>) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.resource == resource)
    }

    /// A site whose count never moves is more likely to refill it quickly than to count nothing.
    fn is_free(&self, entry: &Entry) -> bool {
        let is_counted = |other: &Entry| other.resource.is_some() && other.uncounted < TUNING.quota_free_after;
        entry.uncounted >= TUNING.quota_free_after
            && (entry.endpoint.form.is_often_free() || self.entries.iter().any(is_counted))
    }

    /// The quota of a route that has not been seen.
    fn guess(&self, endpoint: &Endpoint) -> Option<u64> {
        let same_path = self.entries.iter().filter(|entry| entry.endpoint.has_path_of(endpoint));
        if let Some(entry) = same_path.max_by_key(|entry| entry.resource.is_some()) {
            return entry.resource;
        }
        if self.entries.is_empty() {
            return Some(0);
        }
        self.site_wide(endpoint).or_else(|| self.narrowest_covering(endpoint))
    }

    /// A site's only quota covers all of it, unless it has a name, or a route without a quota is as near.
    fn site_wide(&self, endpoint: &Endpoint) -> Option<u64> {
        let mut resources = self.entries.iter().filter_map(|entry| entry.resource);
        let only = resources.next().filter(|&first| is_unnamed(first) && resources.all(|other| other == first))?;
        let shared_depth = |entry: &Entry| {
            entry.endpoint.template.common_prefix(&endpoint.template).map_or(0, |common| common.depth())
        };
        let nearness = |resource| self.drawing_on(resource).map(shared_depth).max();
        (!self.is_partial && nearness(Some(only)) > nearness(None)).then_some(only)
    }

    /// A quota covers the template that its routes have in common. Of two as narrow, the one with more routes wins.
    fn narrowest_covering(&self, endpoint: &Endpoint) -> Option<u64> {
        let mut spans: Vec<(Option<u64>, Route, usize)> = Vec::new();
        let is_write = endpoint.template.is_write();
        for entry in self.entries.iter().filter(|entry| entry.endpoint.template.is_write() == is_write) {
            let template = entry.endpoint.template;
            match spans.iter_mut().find(|(resource, ..)| *resource == entry.resource) {
                Some((_, span, routes)) => {
                    *span = span.common_prefix(&template).unwrap_or(template);
                    *routes += 1;
                }
                None => spans.push((entry.resource, template, 1)),
            }
        }
        spans.retain(|(_, span, routes)| span.covers(&endpoint.template) && (span.depth() > 0 || *routes > 1));
        spans.into_iter().max_by_key(|(_, span, routes)| (span.depth(), *routes))?.0
    }
}

impl Endpoint {
    pub fn of(request: &RequestInfo) -> Self {
        Self { template: request.template, segment: request.route, form: request.form }
    }

    fn has_template(&self) -> bool {
        self.template != Route::default()
    }

    fn has_path_of(&self, other: &Self) -> bool {
        if self.has_template() && other.has_template() {
            self.template == other.template
        } else {
            self.segment == other.segment
        }
    }
}

impl PartialEq for Endpoint {
    fn eq(&self, other: &Self) -> bool {
        self.template == other.template && self.form == other.form && self.has_path_of(other)
    }
}

impl Entry {
    fn save(&self) -> commitments::QuotaRoute {
        let Self { endpoint: Endpoint { template, segment, form }, resource, nested, uncounted } = *self;
        commitments::QuotaRoute { segment, template: template.save(), form: form.save(), resource, nested, uncounted }
    }

    fn restore(stored: &commitments::QuotaRoute) -> Self {
        let commitments::QuotaRoute { segment, resource, nested, uncounted, .. } = *stored;
        let (template, form) = (Route::restore(&stored.template), RequestForm::restore(stored.form.as_deref()));
        Self { endpoint: Endpoint { template, segment, form }, resource, nested, uncounted }
    }
}

/// Our own numbers have 32 bits, and the hash of a name has 64.
pub(super) fn is_unnamed(resource: u64) -> bool {
    u32::try_from(resource).is_ok()
}

const MAX_ROUTES: usize = 128;
