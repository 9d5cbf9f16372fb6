//! The dashboard, over HTTP and in a real browser.

mod browser;
mod http;
mod tls;

use std::{
    io::Write,
    net::{SocketAddr, TcpStream},
};

use serde_json::Value;

pub struct Reply {
    status: u16,
    head: String,
    body: String,
}

/// `line` is a method and a path.
fn request(site: SocketAddr, line: &str, headers: &[&str], body: &str) -> Reply {
    let mut connection = TcpStream::connect(site).unwrap();
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    let text = format!("{line} HTTP/1.0\r\nContent-Length: {}\r\n{headers}\r\n{body}", body.len());
    connection.write_all(text.as_bytes()).unwrap();
    let whole = std::io::read_to_string(connection).unwrap();
    let (head, body) = whole.split_once("\r\n\r\n").unwrap();
    Reply { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
}

impl Reply {
    #[track_caller]
    fn json(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }

    fn header(&self, name: &str) -> &str {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default()
    }

    /// The header that sends back the cookie that it sets.
    fn cookie(&self) -> String {
        format!("Cookie: {}", self.header("set-cookie").split(';').next().unwrap())
    }
}
