//! Finds the largest inline size that a device grants. No attribute gives it, and it may depend on
//! the QP's other sizes, so the only way is to create QPs.
#![forbid(unsafe_code)]

use std::io;

/// No device grants more.
pub const MAX_INLINE: u32 = 1024;

/// Creates a QP with the largest inline size, up to `wanted`, that the device grants. `create`
/// returns a QP with the size that the driver wrote back: some refuse a size that is too large, and
/// some lower it. No two QPs exist at once, because the device may have only one left.
pub fn create_with_most_inline<Q>(
    wanted: u32,
    create: impl Fn(u32) -> io::Result<(Q, u32)>,
) -> io::Result<(Q, u32)> {
    let create = |size| create(size).map(|(qp, granted)| (qp, granted.min(size)));
    if let Ok(created) = create(wanted) {
        return Ok(created);
    }
    drop(create(0)?);
    let (mut accepted, mut refused) = (0u32, wanted);
    while accepted + 1 < refused {
        let size = accepted.midpoint(refused);
        if create(size).is_ok() {
            accepted = size;
        } else {
            refused = size;
        }
    }
    create(accepted)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_size_is_the_least_of_wish_limit_and_grant(
            wanted in 0..2000u32,
            limit in 0..2000u32,
            grant in 0..2000u32,
        ) {
            let refusal = || io::Error::from_raw_os_error(libc::EINVAL);
            let create = |size| if size <= limit { Ok((size, grant)) } else { Err(refusal()) };
            let asked = wanted.min(limit);
            let created = create_with_most_inline(wanted, create).unwrap();
            prop_assert_eq!(created, (asked, asked.min(grant)));
        }
    }
}
