//! `dtest-rs generate`: the manual page and the completions, from the argument definitions.

use std::io::{self, Write};

use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;

use crate::{
    cli::{Cli, Generated},
    failure::{Context, Result},
    output,
};

pub fn main(what: Generated) -> Result<()> {
    let (mut command, mut text) = (Cli::command(), Vec::new());
    let mut complete = |shell| clap_complete::generate(shell, &mut command, "dtest-rs", &mut text);
    match what {
        Generated::Bash => complete(Shell::Bash),
        Generated::Zsh => complete(Shell::Zsh),
        Generated::Fish => complete(Shell::Fish),
        Generated::Man => page(command, &mut text).context("make the manual page")?,
    }
    output::bytes(&text);
    Ok(())
}

/// One page for all the commands.
fn page(mut command: Command, out: &mut Vec<u8>) -> io::Result<()> {
    command.build();
    let man = Man::new(command.clone().subcommand_value_name("COMMAND"));
    man.render_title(out)?;
    man.render_name_section(out)?;
    writeln!(out, ".SH SYNOPSIS\n.B dtest\\-rs\n[\\fIOPTIONS\\fR]")?;
    let commands = || command.get_subcommands().filter(|command| !command.is_hide_set());
    for command in commands() {
        writeln!(out, ".br\n.B dtest\\-rs {}\n[\\fIARGUMENTS\\fR]", command.get_name())?;
    }
    man.render_description_section(out)?;
    man.render_options_section(out)?;
    for command in commands() {
        let mut options = Vec::new();
        Man::new(command.clone()).render_options_section(&mut options)?;
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        let heading = format!(".SH \"DTEST\\-RS {}\"\n{about}.", command.get_name().to_uppercase());
        let options = String::from_utf8_lossy(&options).replacen(".SH OPTIONS", &heading, 1);
        out.write_all(options.as_bytes())?;
    }
    // The help's closing text: headings at the margin, and their lines indented.
    let epilogue = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    for line in epilogue.lines().filter(|line| !line.is_empty()) {
        match line.strip_prefix("  ") {
            Some(text) => writeln!(out, "{}\n.br", text.replace('-', "\\-"))?,
            None => writeln!(out, ".SH \"{}\"", line.trim_end_matches(':').to_uppercase())?,
        }
    }
    writeln!(out, ".SH \"SEE ALSO\"\n.BR daplrs (7),\n.BR dat.conf (5),\n.BR dtest (1)")
}
