//! A subnet as the `WHERE` of an entry, such as `192.0.2.0/24`.

use std::net::IpAddr;

use ipnet::IpNet;

/// Stands for this node's address in it, so that one line serves nodes whose interfaces differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subnet(IpNet);

impl Subnet {
    /// `None` for a `WHERE` of another form. No name of an interface, a device or a host has a
    /// slash, so a word that has one is a subnet or a mistake.
    pub fn of(place: &str) -> Result<Option<Self>, String> {
        if !place.contains('/') {
            return Ok(None);
        }
        // ipnet reads 010 as decimal, where inet_aton and `ip` read it as octal.
        let is_plain = |_: &IpNet| place.split('/').next().is_some_and(is_address);
        place.parse().ok().filter(is_plain).map(|net| Some(Self(net))).ok_or_else(|| {
            format!("`{place}` is not a subnet such as 192.0.2.0/24 or 2001:db8::/64")
        })
    }

    pub fn contains(self, address: IpAddr) -> bool {
        self.0.contains(&address)
    }

    /// The lowest address.
    pub fn network(self) -> IpAddr {
        self.0.network()
    }
}

fn is_address(text: &str) -> bool {
    text.parse::<IpAddr>().is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subnet_holds_the_addresses_of_its_prefix_and_family() {
        for (place, inside, outside) in [
            ("192.0.2.0/24", "192.0.2.255", "192.0.3.0"),
            ("192.0.2.77/25", "192.0.2.1", "192.0.2.128"),
            ("192.0.2.7/32", "192.0.2.7", "192.0.2.6"),
            ("0.0.0.0/0", "203.0.113.1", "::1"),
            ("2001:db8:1::/64", "2001:db8:1::9", "2001:db8:2::9"),
        ] {
            let subnet = Subnet::of(place).unwrap().unwrap();
            assert!(subnet.contains(inside.parse().unwrap()), "{place}");
            assert!(!subnet.contains(outside.parse().unwrap()), "{place}");
        }
    }

    #[test]
    fn a_word_with_a_slash_is_a_subnet_or_a_mistake() {
        assert_eq!(Subnet::of("eth0.100"), Ok(None));
        let netmask = "192.0.2.0/255.255.255.0";
        for place in ["192.0.2.0/33", "192.0.2/24", "192.0.2.0/", "010.0.0.0/8", "ib0/24", netmask]
        {
            assert!(Subnet::of(place).unwrap_err().contains(place));
        }
    }
}
