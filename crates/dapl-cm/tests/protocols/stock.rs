//! Messages as the stock providers write them, built byte by byte and not with our encoder.

pub const REQ: u16 = 1;
pub const REP: u16 = 2;
pub const CONSUMER_REJECT: u16 = 3;
pub const PROVIDER_REJECT: u16 = 4;
pub const RTU: u16 = 5;
pub const DREQ: u16 = 6;
pub const DREP: u16 = 7;

/// A message of version 9 from the RC queue pair 0x55 at LID 2.
pub fn message(op: u16, private_data: &[u8]) -> Vec<u8> {
    let mut bytes = vec![0; 148];
    bytes[..4].copy_from_slice(&[0, 9, 0, op as u8]);
    bytes[17] = private_data.len() as u8;
    (bytes[28], bytes[32]) = (8, 3);
    (bytes[39], bytes[43], bytes[63]) = (2, 0x55, 2);
    [&bytes, private_data].concat()
}

pub fn op(bytes: &[u8]) -> u16 {
    u16::from_be_bytes([bytes[2], bytes[3]])
}
