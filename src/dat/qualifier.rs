//! Connection qualifiers and the ports that stand for them. Each connection manager maps them as the
//! stock provider of its name does.
#![forbid(unsafe_code)]

use dapl_cm::scm::PORT_OFFSET;

use crate::{
    config::Manager,
    error::{Error, Param, Result},
};

/// Refuses a qualifier whose port would be 0, which means "any" to a listener.
pub fn to_port(manager: Manager, qualifier: u64) -> Result<u16> {
    let port = match manager {
        Manager::Cma => u16::try_from(qualifier).unwrap_or((qualifier % 32001 + 33534) as u16),
        Manager::Scm => (qualifier as u16).wrapping_add(PORT_OFFSET),
        Manager::Ucm => qualifier as u16,
    };
    if qualifier == 0 || port == 0 { Err(Error::Invalid(Param::Qualifier)) } else { Ok(port) }
}

/// The least qualifier that has this port.
pub fn of_port(manager: Manager, port: u16) -> u64 {
    match manager {
        Manager::Cma | Manager::Ucm => port.into(),
        Manager::Scm => u64::from(port.wrapping_sub(PORT_OFFSET + 1)) + 1,
    }
}

#[cfg(test)]
mod tests {
    use super::{Manager::*, *};

    #[test]
    fn qualifiers_map_to_the_stock_providers_ports() {
        for (manager, qualifier, port) in [
            (Cma, 45248, 45248),
            (Cma, 65535, 65535),
            (Cma, 0xAFF_AB1E, 43414),
            (Scm, 45248, 46248),
            (Scm, 65535, 999),
            (Ucm, 0xAFF_AB1E, 0xAB1E),
        ] {
            assert_eq!(to_port(manager, qualifier), Ok(port));
        }
        assert!(to_port(Cma, u64::MAX).unwrap() >= 33534);
    }

    #[test]
    fn every_port_but_0_has_a_qualifier() {
        for (manager, refused) in [(Cma, 0), (Scm, 0), (Scm, 64536), (Ucm, 0), (Ucm, 65536)] {
            assert_eq!(to_port(manager, refused), Err(Error::Invalid(Param::Qualifier)));
            assert!(
                (1..=u16::MAX).all(|port| to_port(manager, of_port(manager, port)) == Ok(port))
            );
        }
    }
}
