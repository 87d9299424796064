//! Prints what `with_calls!` stands for, since cbindgen expands no macros. For scripts/make-headers.
//!
//!     expand 2.0|1.2 prototypes|table|redirections

struct Call {
    doc: &'static [&'static str],
    /// Without `dat_`.
    name: &'static str,
    parameters: &'static [(&'static str, &'static str)],
}

macro_rules! calls {
    ($($(#[doc = $doc:literal])* $slot:ident: $name:ident($($parameter:ident: $type:ty),*);)*) => {
        &[$(Call {
            doc: &[$($doc),*],
            name: stringify!($name).split_at("dat_".len()).1,
            parameters: &[$((stringify!($parameter), stringify!($type))),*],
        }),*]
    };
}

const CALLS_2_0: &[Call] = dat_abi::with_calls!(calls);
const CALLS_1_2: &[Call] = dat_abi::v1::with_calls!(calls);

impl Call {
    fn list(&self, each: fn(&str, &str) -> String) -> String {
        let items: Vec<_> =
            self.parameters.iter().map(|(name, its_type)| each(name, its_type)).collect();
        items.join(", ")
    }

    fn signature(&self) -> String {
        format!("({}) -> DAT_RETURN", self.list(|name, its_type| format!("{name}: {its_type}")))
    }
}

/// As Rust source.
fn print_prototypes(calls: &[Call]) {
    for call in calls {
        call.doc.iter().for_each(|line| println!("///{line}"));
        println!("#[no_mangle] pub extern \"C\" fn dat_{}{} {{}}", call.name, call.signature());
    }
}

/// As Rust source, with a name for the type of each slot. `last` are the slots after those of `calls`.
fn print_table(calls: &[Call], last: &[&str]) {
    let type_of = |slot: &str| format!("DAT_{}_FUNC", slot.to_uppercase());
    for call in calls {
        println!("pub type {} = Option<extern \"C\" fn{}>;", type_of(call.name), call.signature());
    }
    println!(
        "/// A provider's functions. Every object that it makes begins with a pointer to this table."
    );
    println!(
        "#[repr(C)] pub struct DAT_PROVIDER {{ device_name: *const c_char, extension: DAT_PVOID,"
    );
    let slots = (["ia_open", "ia_query", "ia_close"].into_iter())
        .chain(calls.iter().map(|call| call.name))
        .chain(last.iter().copied());
    slots.for_each(|slot| println!("{slot}_func: {},", type_of(slot)));
    println!("}}");
}

/// As C macros, which call a provider without the registry.
fn print_redirections(calls: &[Call]) {
    for call @ Call { name, parameters, .. } in calls {
        println!("#define DAT_{}({}) \\", name.to_uppercase(), call.list(|name, _| name.into()));
        let arguments = call.list(|name, _| format!("({name})"));
        println!("  DAT_HANDLE_TO_PROVIDER({})->{name}_func({arguments})", parameters[0].0);
    }
}

fn main() {
    let (calls, last) = match std::env::args().nth(1).as_deref() {
        Some("1.2") => (CALLS_1_2, &[][..]),
        _ => (CALLS_2_0, &["ia_ha_related", "handle_extendedop"][..]),
    };
    match std::env::args().nth(2).as_deref() {
        Some("prototypes") => print_prototypes(calls),
        Some("table") => print_table(calls, last),
        Some("redirections") => print_redirections(calls),
        _ => panic!("usage: expand 2.0|1.2 prototypes|table|redirections"),
    }
}
