//! The mistakes that can be seen in dat.conf's text. libdat2 answers nearly all of them with the
//! same "not registered".

use dat_conf::{
    Api, BYTE_ORDER_MARK, ConfFile, Entry, Line, Provider, TYPOGRAPHIC_QUOTES, is_invisible,
};
use rdma_node::Node;

use super::{missing_hardware, repair::repair};
use crate::{installation, output, registry};

pub struct Mistake {
    pub line: usize,
    /// No program can use the line as it was meant.
    pub is_fatal: bool,
    pub text: String,
    /// What to write instead.
    pub fixed: Vec<Entry>,
}

/// In the order of the lines.
pub fn mistakes(file: &ConfFile) -> Vec<Mistake> {
    if !file.is_text() {
        return vec![not_text(file)];
    }
    let mut found = Vec::new();
    let mut lines = file.lines.iter();
    while let Some(line) = lines.next() {
        let mut text = String::from_utf8_lossy(&line.bytes).into_owned();
        let mut is_continued = false;
        while line.entry.is_some()
            && text.trim_end_matches(['\r', '\n']).ends_with('\\')
            && let Some(next) =
                lines.as_slice().first().filter(|_| line.comment + 1 >= line.bytes.len())
        {
            text += &String::from_utf8_lossy(&next.bytes);
            is_continued = lines.next().is_some();
        }
        let mut faults = syntax(line, is_continued);
        let mut fixed = match &line.entry {
            Some(Ok(entry)) if faults.is_empty() => vec![entry.clone()],
            _ if faults.is_empty() => Vec::new(),
            _ => repair(&text),
        };
        if let [entry] = &mut fixed[..] {
            faults.extend(meaning(entry));
        }
        if let Some(hidden) = entry_in_comment(line) {
            faults.push("an entry is lost in this line's comment, for want of a newline".into());
            fixed.push(hidden);
        }
        if !faults.is_empty() {
            let text = output::printable(faults.join("; also, ").as_bytes());
            found.push(Mistake { line: line.number, is_fatal: true, text, fixed });
        }
    }
    found.extend(thread_safe_only(file));
    if let Some(last) = file.lines.last().filter(|line| !line.bytes.ends_with(b"\n")) {
        let text = "no final newline, so a line appended with >> would run into this one".into();
        found.push(Mistake { line: last.number, is_fatal: false, text, fixed: Vec::new() });
    }
    found.sort_by_key(|mistake| mistake.line);
    found
}

/// The first mistake that spoils an entry for which this node has the hardware.
pub fn mistake_in_the_way(file: &ConfFile, node: &Node) -> Option<Mistake> {
    mistakes(file).into_iter().find(|it| {
        it.is_fatal && it.fixed.iter().any(|entry| missing_hardware(entry, node).is_none())
    })
}

fn not_text(file: &ConfFile) -> Mistake {
    let bytes = file.bytes();
    let (encoding, decode): (_, fn([u8; 2]) -> u16) = match bytes[..] {
        [0xfe, 0xff, ..] | [0, ..] => ("UTF-16BE", u16::from_be_bytes),
        _ => ("UTF-16LE", u16::from_le_bytes),
    };
    let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(decode).collect();
    let fixed = repair(&String::from_utf16_lossy(&units));
    let text =
        format!("the file seems to be {encoding}, which libdat2 cannot read; save it as UTF-8");
    Mistake { line: 1, is_fatal: true, text, fixed }
}

/// Why libdat2 drops or misreads the line. The causes that nobody can see come first.
fn syntax(line: &Line, is_continued: bool) -> Vec<String> {
    let whole = String::from_utf8_lossy(&line.bytes);
    let code = String::from_utf8_lossy(&line.bytes[..line.comment]);
    // A mark before a comment hides the `#` from libdat2, but what follows is still prose.
    let visible = code.trim_start_matches([BYTE_ORDER_MARK, ' ', '\t']);
    let visible = if visible.starts_with('#') { "" } else { visible };
    let mut faults = Vec::new();
    let mut note = |applies: bool, text: &str| faults.extend(applies.then(|| text.to_owned()));

    note(
        line.aborts_libdat2,
        "an unclosed quote at the end of the line crashes libdat2, and with it every DAT program",
    );
    note(
        code.contains(BYTE_ORDER_MARK),
        "a byte-order mark, which libdat2 takes for part of the first word",
    );
    note(
        whole.trim_end_matches(['\r', '\n']).contains('\r'),
        "lines end in a bare CR, so libdat2 reads them as one",
    );
    note(
        code.ends_with('\r'),
        "a CRLF line end, whose CR libdat2 takes for one more field (dos2unix mends this)",
    );
    note(visible.contains(TYPOGRAPHIC_QUOTES), "typographic quotes, where libdat2 knows only \"");
    note(
        line.fields.iter().any(|f| f.text.starts_with('\'')) && !visible.is_empty(),
        "single quotes, where libdat2 knows only \"",
    );
    note(is_continued, "a backslash does not continue a line");
    if let Some(c) = visible.chars().find(|&c| is_invisible(c)) {
        faults.push(format!(
            "the invisible character U+{:04X}, which is no blank to libdat2",
            c as u32
        ));
    }
    if faults.is_empty()
        && let Some(Err(reason)) = &line.entry
    {
        faults.push(match repair(&whole).len() {
            2.. => "two entries ran together, for want of a newline, and libdat2 drops both".into(),
            0 if !line.has_open_quote => {
                format!("libdat2 drops this line: {reason}; a comment starts with #")
            }
            _ => format!("libdat2 drops this line: {reason}"),
        });
    }
    faults
}

/// Corrects what keeps a well-formed entry from opening, and says what that was.
fn meaning(entry: &mut Entry) -> Vec<String> {
    let mut faults = Vec::new();
    // Only its vendor knows which version another library implements.
    if !entry.api.is_served() && entry.provider() != Provider::Other {
        let meant = if entry.api.major == 1 { Api::DAT_1_2 } else { Api::CURRENT };
        faults.push(format!("a {} entry serves no DAT {} program", entry.api, meant.number()));
        entry.api = meant;
    }
    if let Some(api) = entry.api_of_stock_library().filter(|&api| api != entry.api) {
        let (library, version) = (&entry.library, api.number());
        faults.push(format!("{library} is a DAT {version} library, on a {} line", entry.api));
        *entry = entry.clone().moved_to(&installation::provider());
    }
    if !entry.is_default {
        faults.push("libdat2 ignores a nondefault entry".into());
        entry.is_default = true;
    }
    if entry.is_stock() && !entry.parameters.contains(' ') {
        faults
            .push("the stock provider needs a port after the device, with a space between".into());
        let usual = if entry.provider() == Provider::Cma { "0" } else { "1" };
        let port = entry.parameters.split_whitespace().nth(1).unwrap_or(usual);
        entry.parameters = format!("{} {port}", entry.place());
    }
    if entry.is_stock() && entry.parameters.contains('=') {
        faults.push("the stock provider knows no KEY=VALUE parameters; daplrs does".into());
        *entry = entry.clone().moved_to(&installation::provider());
    }
    faults
}

/// An entry that was appended to a line with a comment and no newline. Its name is a guess, since
/// it is joined to the comment's last word.
fn entry_in_comment(line: &Line) -> Option<Entry> {
    line.entry.as_ref()?.as_ref().ok()?;
    let comment = Line::parse(0, line.bytes.get(line.comment + 1..)?);
    let fields: Vec<_> = comment.fields.iter().map(|field| field.text.as_str()).collect();
    Entry::parse(fields.last_chunk::<8>()?).ok()
}

fn thread_safe_only(file: &ConfFile) -> impl Iterator<Item = Mistake> {
    let openable = || file.entries().filter(|(_, entry)| entry.is_openable(registry::api()));
    let has_twin = move |name: &str| openable().any(|(_, e)| e.name == name && !e.thread_safe);
    openable().filter(move |(_, entry)| !has_twin(&entry.name)).map(|(line, entry)| Mistake {
        line,
        is_fatal: false,
        text: "only a program that asks for threadsafe finds this entry, and most ask for \
            nonthreadsafe; have a line for each"
            .into(),
        fixed: vec![Entry { thread_safe: false, ..entry.clone() }, entry.clone()],
    })
}
