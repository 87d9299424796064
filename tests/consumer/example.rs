//! examples/poll-stream.c, built as a user would build it.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Write},
    path::PathBuf,
    process::{Child, ChildStderr, Command, Stdio},
    thread,
};

use support::*;

tests![the_poll_loop_streams_both_ways_and_sleeps_when_idle,];

struct Stream {
    process: Child,
    messages: BufReader<ChildStderr>,
    output: PathBuf,
    input: Vec<u8>,
}

impl Stream {
    fn start(seed: u8, arguments: &[&str]) -> Self {
        let output = runner::scratch(&format!("output{seed}"));
        let mut program = Command::new(repository().join("target/examples/poll-stream"));
        program.arg(ENTRY).args(arguments).stdout(File::create(&output).unwrap());
        let mut process = program.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let messages = BufReader::new(process.stderr.take().unwrap());
        // More buffers than credits, and a last one that is not full.
        Self { process, messages, output, input: pattern(seed, 9 * MIB + 1000 * seed as usize) }
    }

    /// The rest of the next message, which must start so.
    fn says(&mut self, start: &str) -> String {
        let mut line = String::new();
        self.messages.read_line(&mut line).unwrap();
        line.trim().strip_prefix(start).unwrap_or_else(|| panic!("{line:?}")).to_owned()
    }
}

/// Gives both their input at once. One that has ended says why.
fn feed(streams: &mut [Stream; 2], part: fn(&[u8]) -> &[u8]) {
    thread::scope(|scope| {
        for (role, stream) in ["server", "client"].into_iter().zip(streams) {
            scope.spawn(move || {
                if stream.process.stdin.as_ref().unwrap().write_all(part(&stream.input)).is_err() {
                    panic!("the {role} ended: {:?}", io::read_to_string(&mut stream.messages));
                }
            });
        }
    });
}

fn the_poll_loop_streams_both_ways_and_sleeps_when_idle() {
    let mut make = Command::new("make");
    make.arg("-C").arg(repository().join("examples"));
    output_of(make.arg(format!("LIBRARY={}", library().display())));
    let mut server = Stream::start(1, &[]);
    let port = server.says("listening on port ");
    let client = Stream::start(2, &[&fabric().address().to_string(), &port]);
    let mut streams = [server, client];

    feed(&mut streams, |input| &input[..2 * MIB]);
    for stream in &streams {
        eventually(|| fs::metadata(&stream.output).unwrap().len() == 2 * MIB as u64);
    }
    in_parallel(2, |index| assert_idle(streams[index].process.id()));
    feed(&mut streams, |input| &input[2 * MIB..]);

    streams.iter_mut().for_each(|stream| drop(stream.process.stdin.take()));
    for stream in &mut streams {
        let run: u32 = stream.says("most empty wake-ups in a row: ").parse().unwrap();
        assert!(run <= 1, "it woke {run} times in a row with nothing to do");
        assert!(stream.process.wait().unwrap().success());
    }
    for (from, to) in [(0, 1), (1, 0)] {
        assert!(fs::read(&streams[to].output).unwrap() == streams[from].input);
    }
}
