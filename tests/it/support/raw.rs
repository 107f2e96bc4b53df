//! A NATS client that checks nothing, for messages that async-nats can neither send nor receive.

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::Server;
use super::wait::within;

const INBOX: &str = "_INBOX.raw";

pub struct RawClient(BufReader<TcpStream>);

impl RawClient {
    pub async fn connect(server: &Server) -> Self {
        let socket = TcpStream::connect(server.url().trim_start_matches("nats://")).await.unwrap();
        socket.set_nodelay(true).unwrap();
        let mut client = Self(BufReader::new(socket));
        let hello = format!("CONNECT {{\"verbose\":false,\"headers\":true}}\r\nSUB {INBOX} 1\r\n");
        client.0.write_all(hello.as_bytes()).await.unwrap();
        client
    }

    /// Publishes these exact bytes, and returns the sequence that a stream gave them.
    pub async fn publish(&mut self, subject: &[u8], block: &[u8], body: &[u8]) -> u64 {
        let (_, receipt) = self.request(subject, block, body).await;
        let receipt: Value = serde_json::from_slice(&receipt).unwrap();
        assert!(receipt["error"].is_null(), "{receipt}");
        receipt["seq"].as_u64().unwrap()
    }

    /// Takes the next message, as a native worker would, and answers `+ACK`, `+TERM` or the like.
    pub async fn work(&mut self, stream: &str, consumer: &str, ack: &str) {
        let pull = format!("$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}");
        let (reply, _) = self.request(pull.as_bytes(), b"", b"1").await;
        self.request(reply.as_bytes(), b"", ack.as_bytes()).await;
    }

    /// The answer's reply subject, if it has one, and its body.
    async fn request(&mut self, subject: &[u8], block: &[u8], body: &[u8]) -> (String, Vec<u8>) {
        let (verb, sizes) = match block.len() {
            0 => ("PUB ", format!(" {INBOX} {}\r\n", body.len())),
            size => ("HPUB ", format!(" {INBOX} {size} {}\r\n", size + body.len())),
        };
        self.0.write_all(&[verb.as_bytes(), subject, sizes.as_bytes(), block, body, b"\r\n"].concat()).await.unwrap();
        within("an answer to the raw client", self.next()).await
    }

    async fn next(&mut self) -> (String, Vec<u8>) {
        loop {
            let mut line = Vec::new();
            self.0.read_until(b'\n', &mut line).await.unwrap();
            let line = String::from_utf8_lossy(&line);
            let (reply, block, total) = match line.split_ascii_whitespace().collect::<Vec<_>>()[..] {
                ["MSG", _, _, ref reply @ .., total] => (reply.concat(), "0", total),
                ["HMSG", _, _, ref reply @ .., block, total] => (reply.concat(), block, total),
                ["INFO", ..] => continue,
                ["PING"] => {
                    self.0.write_all(b"PONG\r\n").await.unwrap();
                    continue;
                }
                _ => panic!("the server said {line:?}"),
            };
            let total = total.parse().unwrap();
            let mut payload = vec![0; total + 2];
            self.0.read_exact(&mut payload).await.unwrap();
            return (reply, payload[block.parse().unwrap()..total].to_vec());
        }
    }
}
