//! What a broken line was meant to say.

use dat_conf::{
    Api, BYTE_ORDER_MARK, Entry, Line, MAX_NAME, TYPOGRAPHIC_QUOTES, is_invisible, is_version,
};

use super::nearest;

/// The entries that `text` seems to hold: none if it is past guessing, two if lines ran together.
pub fn repair(text: &str) -> Vec<Entry> {
    let plain = text.chars().filter_map(|c| match c {
        c if TYPOGRAPHIC_QUOTES.contains(&c) || c == '\'' => Some('"'),
        c if c.is_whitespace() && is_invisible(c) => Some(' '),
        c if c == BYTE_ORDER_MARK || is_invisible(c) => None,
        c => Some(c),
    });
    let plain = plain.collect::<String>().replace("\\\r\n", " ").replace("\\\n", " ");
    plain.split(['\r', '\n']).flat_map(split_entries).filter_map(guess).collect()
}

/// An API version in the middle of a line shows that the word before it starts another entry.
fn split_entries(text: &str) -> Vec<&str> {
    let line = Line::parse(0, text.as_bytes());
    let later = line.fields.windows(2).skip(7);
    let mut starts = vec![0];
    starts.extend(later.filter(|pair| api(&pair[1].text).is_some()).map(|pair| pair[0].span.start));
    starts.push(line.comment);
    starts.windows(2).map(|pair| &text[pair[0]..pair[1]]).collect()
}

fn api(word: &str) -> Option<Api> {
    let digits = word.strip_prefix(['u', 'U', 'k', 'v']).unwrap_or(word);
    let is_number = matches!(digits.as_bytes(), [b'0'..=b'9', b'.' | b',', b'0'..=b'9']);
    Api::parse(&format!("u{}", digits.replace(',', "."))).filter(|_| is_number)
}

/// Sorts the words by what they look like, so that one may be missing, misspelt or out of place.
fn guess(text: &str) -> Option<Entry> {
    let line = Line::parse(0, text.as_bytes());
    if let Some(Ok(entry)) = line.entry {
        return Some(entry);
    }
    let is_library = |word: &str| word.contains(".so") || word.contains('/');
    let words: Vec<_> = line.fields.iter().map(|f| f.text.trim_end_matches([',', ';'])).collect();
    let library = words.iter().skip(1).position(|word| is_library(word))? + 1;
    if words[0].len() > MAX_NAME || api(words[0]).is_some() {
        return None;
    }
    let mut entry = Entry::ours(words[0], words[library], "");
    for word in &words[1..library] {
        if let Some(api) = api(word) {
            entry = entry.for_api(api);
        }
        let safety = nearest(word, ["nonthreadsafe", "threadsafe"].into_iter());
        entry.thread_safe |= safety == Some("threadsafe");
    }
    let mut rest = library + 1;
    match words.get(rest) {
        Some(word) if is_version(word) => (entry.version, rest) = ((*word).into(), rest + 1),
        other => {
            rest += usize::from(other.is_some_and(|word| word.starts_with("dapl")));
            if entry.is_stock() {
                entry.version = "dapl.2.0".into();
            }
        }
    }
    let is_quoted = |index: usize| text[line.fields[index].span.start..].starts_with('"');
    match words[rest..] {
        [parameters, platform, ..] if is_quoted(rest) && is_quoted(rest + 1) => {
            (entry.parameters, entry.platform) = (parameters.trim().into(), platform.trim().into());
        }
        // The quotes are beyond trust. Almost every entry's last field is empty.
        ref words => {
            let joined = words.join(" ").replace('"', " ");
            entry.parameters = joined.split_whitespace().collect::<Vec<_>>().join(" ");
        }
    }
    Some(entry).filter(|entry| !entry.parameters.is_empty())
}
