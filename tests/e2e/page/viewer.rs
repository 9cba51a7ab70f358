//! A running `hiprofiler view`, and plain HTTP to it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::Value;

use crate::support::{CommandExt, PATIENCE, Running};

pub struct Viewer {
    pub process: Running,
    pub url: String,
    /// `127.0.0.1:PORT`
    pub address: String,
    pub token: String,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: String,
    /// The body as it was sent.
    pub bytes: Vec<u8>,
}

impl Viewer {
    /// Starts a `hiprofiler view` command, and waits for its URL.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let mut process = command.start();
        process.wait_for_text("Ctrl-C stops");
        let url = process.stdout().lines().next().unwrap().to_owned();
        let (address, rest) = url.strip_prefix("http://").unwrap().split_once("/?token=").unwrap();
        let (address, token) = (address.to_owned(), rest.split('#').next().unwrap().to_owned());
        Self { process, url, address, token }
    }

    /// Sends a request such as `GET /`, with only these headers.
    pub fn send(&self, request: &str, headers: &[String], body: impl AsRef<[u8]>) -> Answer {
        let body = body.as_ref();
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        // HTTP/1.0, so that the answer comes in one piece and ends with the connection.
        let head = format!("{request} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
        stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
        let mut whole = Vec::new();
        stream.read_to_end(&mut whole).unwrap();
        let bytes = whole.split_off(whole.windows(4).position(|four| four == b"\r\n\r\n").unwrap() + 4);
        let (head, body) = (String::from_utf8(whole).unwrap(), String::from_utf8_lossy(&bytes).into_owned());
        Answer { status: head.split(' ').nth(1).unwrap().parse().unwrap(), head, body, bytes }
    }

    /// Calls `/api/PATH` as the page would.
    pub fn call(&self, method: &str, path: &str, body: Option<&Value>) -> Answer {
        let headers = [
            format!("Host: {}", self.address),
            format!("Authorization: Bearer {}", self.token),
            "Content-Type: application/json".into(),
        ];
        self.send(&format!("{method} /api/{path}"), &headers, body.map_or(String::new(), Value::to_string))
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call("GET", path, None).json()
    }
}

impl Answer {
    /// Asserts that the request succeeded.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }
}
