// SPDX-License-Identifier: GPL-2.0

//! What a bundle of format 1 holds and speaks. Every later release has to, so none of it is renewed.

use peerbuf::{
    build::contents::Contents,
    protocol::{Action, Done, Exec, Exit, GpuApi, Input, Moves, Reply, Request, Size, Stream},
};
use serde::Serialize;
use std::time::Duration;

#[test]
fn the_contents_of_format_1_can_be_read() {
    let json = include_str!("../../fixtures/bundle-1.json");
    let contents: Contents = serde_json::from_str(json).unwrap();
    assert_eq!((contents.tests.len(), contents.kernel.suites.len()), (1, 1));
}

fn line(message: &impl Serialize) -> String {
    format!("{}\n", postcard::to_stdvec(message).unwrap().escape_ascii())
}

#[test]
fn the_guest_of_format_1_is_understood() {
    let (size, text) = (
        Size {
            rows: 1,
            columns: 2,
        },
        |text: &str| text.to_owned(),
    );
    let exec = |input| {
        Action::Exec(Exec {
            argv: vec![b"a".into()],
            dir: text("d"),
            input,
            timeout_secs: Some(3),
        })
    };
    let prepare = |api| Action::Prepare {
        api: Some(api),
        moves: Some(Moves {
            period: Duration::new(4, 5),
            seed: 6,
        }),
        variables: vec![(b"n".into(), b"v".into())],
    };
    let actions = [
        Action::Setup {
            modules: vec![text("m")],
            nodes: vec![text("n")],
            share: Some(b"s".into()),
        },
        prepare(GpuApi::Cuda),
        prepare(GpuApi::Rocm),
        exec(Input::Null),
        exec(Input::Pipe),
        exec(Input::Terminal {
            size,
            term: text("t"),
        }),
        Action::CountTraffic,
        Action::Kunit {
            suite: text("s"),
            module: Some(text("m")),
        },
        Action::ScanLeaks,
        Action::Finish,
    ];
    let steps = actions.map(|action| Request::Step { id: 7, action });
    let others = [
        Request::Input(b"i".into()),
        Request::InputEnd,
        Request::Resize(size),
        Request::Signal(2),
    ];
    let exits = [
        Exit::Code(1),
        Exit::Signal(2),
        Exit::TimedOut,
        Exit::Error(text("e")),
    ];
    let ends = exits.map(|exit| {
        Reply::Done(Done {
            exit,
            jiffies: 8,
            lockdep_off: true,
            taint: 9,
        })
    });
    let streams = [Stream::Stdout, Stream::Stderr, Stream::Records];
    let outputs = streams.map(|stream| Reply::Output(stream, b"o".into()));
    let replies = [&[Reply::Hello, Reply::InputTaken][..], &outputs, &ends].concat();

    let requests = steps.iter().chain(&others).map(line);
    let spoken: String = requests.chain(replies.iter().map(line)).collect();
    assert_eq!(spoken, include_str!("../../fixtures/bundle-1.wire"));
}
