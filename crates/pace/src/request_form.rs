//! What, beside its route, may decide how a quota counts a request.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum RequestForm {
    /// A GET or a POST, which the route tells apart, or a method that is not listed here.
    #[default]
    Plain,
    /// A GET that may be answered 304.
    Conditional,
    Head,
    Options,
    Put,
    Patch,
    Delete,
}

impl RequestForm {
    /// Whether sites are known to leave such requests out of their quotas.
    pub(crate) fn is_often_free(self) -> bool {
        matches!(self, Self::Conditional | Self::Head | Self::Options)
    }

    pub(crate) fn save(self) -> Option<String> {
        (self != Self::Plain).then(|| <&str>::from(self).to_owned())
    }

    pub(crate) fn restore(stored: Option<&str>) -> Self {
        stored.and_then(|name| name.parse().ok()).unwrap_or_default()
    }
}
