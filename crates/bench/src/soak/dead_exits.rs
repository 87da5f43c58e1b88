//! Exits that are dead all through the soak, in every way, and listed beside those that work.

use anyhow::Result;

use crate::rig::{Behaviour, Proxy};

pub struct DeadExits {
    proxies: Vec<Proxy>,
    of_each_kind: u32,
}

const KINDS: [Behaviour; 6] = [
    Behaviour::DropsSyns,
    Behaviour::Refuses,
    Behaviour::StaysSilent,
    Behaviour::HangsUp,
    Behaviour::Answers503,
    Behaviour::RejectsPassword,
];

impl DeadExits {
    pub fn start(count: u32) -> Result<Self> {
        let proxies = KINDS.into_iter().map(Proxy::start).collect::<Result<_>>()?;
        Ok(Self { proxies, of_each_kind: count.div_ceil(KINDS.len() as u32) })
    }

    /// Their entries of `[[exits]]`.
    pub fn listed(&self) -> String {
        let entry = |(proxy, kind): (&Proxy, Behaviour)| proxy.listed(&format!("{kind:?}"), self.of_each_kind);
        self.proxies.iter().zip(KINDS).map(entry).collect()
    }
}
