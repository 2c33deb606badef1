//! Calling a server with tokens other than the admin's.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::Value;

use crate::harness::{Finished, Running, Server};

pub struct Holder<'a> {
    server: &'a Server,
    pub token: String,
}

impl Server {
    /// `words` follow `allotter token create`.
    pub fn holder(&self, words: &str) -> Holder<'_> {
        let printed = self.allotter(&format!("token create {words}")).success();
        self.holder_of(printed.strip_suffix('\n').unwrap())
    }

    pub fn holder_of(&self, token: &str) -> Holder<'_> {
        Holder { server: self, token: token.into() }
    }
}

impl Holder<'_> {
    /// The answer's status and text.
    pub fn ask(&self, call: &str, body: &Value) -> (u16, String) {
        let bearer = format!("Bearer {}", self.token);
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let response = self.server.send(call, &[("Authorization", &bearer)], body.as_bytes());
        let (status, mut bytes) = (response.status().as_u16(), Vec::new());
        response.into_body().read_to_end(&mut bytes).unwrap();
        (status, String::from_utf8_lossy(&bytes).into())
    }

    pub fn status(&self, call: &str) -> u16 {
        self.ask(call, &Value::Null).0
    }

    #[track_caller]
    pub fn expect(&self, status: u16, call: &str, body: Value) -> Value {
        let (found, text) = self.ask(call, &body);
        assert_eq!(found, status, "{call}: {text}");
        serde_json::from_str(&text).unwrap()
    }

    pub fn allotter(&self, words: &str) -> Finished {
        Running::start(self.server.command(words).env("ALLOTTER_TOKEN", &self.token)).finish()
    }

    /// Sends a call's head alone, and checks the first status that comes back.
    #[track_caller]
    pub fn begin(&self, call: &str, headers: &str, status: u16) -> BufReader<TcpStream> {
        let mut socket = TcpStream::connect(self.server.url.trim_start_matches("http://")).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let token = &self.token;
        let head = format!("{call} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\n");
        socket.write_all(format!("{head}{headers}\r\n\r\n").as_bytes()).unwrap();
        let (mut reader, mut line) = (BufReader::new(socket), String::new());
        reader.read_line(&mut line).unwrap();
        assert!(line.starts_with(&format!("HTTP/1.1 {status}")), "{call}: {line}");
        reader
    }
}
