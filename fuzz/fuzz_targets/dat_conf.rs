//! Reads any bytes as a dat.conf, in both dialects.
#![no_main]

use std::path::PathBuf;

use dat_conf::{ConfFile, Dialect, Entry, MAX_NAME, Parameters};

fn entries(bytes: &[u8], dialect: Dialect) -> Vec<Entry> {
    let file = ConfFile::parse(PathBuf::new(), bytes, dialect);
    file.entries().map(|(_, entry)| entry.clone()).collect()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    assert_eq!(ConfFile::parse(PathBuf::new(), bytes, Dialect::Stock).bytes(), bytes);
    let found = entries(bytes, Dialect::Ours);
    for entry in &found {
        let line = entry.to_string();
        assert!(
            entry.name.len() <= MAX_NAME && !line.contains('\0'),
            "the registry cannot store {line:?}"
        );
        assert_eq!(entries(line.as_bytes(), Dialect::Stock), std::slice::from_ref(entry));
        let _ = (entry.parameters.parse::<Parameters>(), entry.fallback());
    }
    // The way that a text is saved makes no difference.
    if let Ok(text) = str::from_utf8(bytes)
        && !text.starts_with('\u{feff}')
    {
        let saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(entries(saved.as_bytes(), Dialect::Ours), found);
        assert_eq!(entries(&utf16, Dialect::Ours), found);
    }
});
