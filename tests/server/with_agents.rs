//! A server with agents, each of which reaches it through a proxy that can be cut off.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

use crate::harness::{Running, Server, eventually};

pub const OPTIONS: &str = "--config config.toml --no-local-node";

/// Keeps its own address while the server's changes.
pub struct Proxy {
    pub url: String,
    state: Arc<Mutex<ProxyState>>,
}

#[derive(Default)]
struct ProxyState {
    server: Option<String>,
    sockets: Vec<TcpStream>,
}

impl Proxy {
    pub fn to(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let line = Self { url, state: Arc::default() };
        line.mend(server);
        let state = line.state.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let mut state = state.lock().unwrap();
                let Some(Ok(far)) = state.server.as_ref().map(TcpStream::connect) else { continue };
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    to.set_nodelay(true).unwrap();
                    thread::spawn(move || {
                        (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both))
                    });
                }
                state.sockets.extend([near, far]);
            }
        });
        line
    }

    pub fn cut(&self) {
        let ProxyState { sockets, .. } = std::mem::take(&mut *self.state.lock().unwrap());
        sockets.iter().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }

    pub fn mend(&self, server: &Server) {
        self.state.lock().unwrap().server = Some(server.url.replace("http://", ""));
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
    }
}

impl Server {
    /// `options` name at least a data directory.
    pub fn agent_command(&self, url: &str, node: &str, options: &str) -> Command {
        let token = self.allotter(&format!("token create --agent {node}")).success();
        let mut command = self.command(&format!("agent --server {url} --name {node} {options}"));
        command.env("ALLOTTER_TOKEN", token).env("TMPDIR", self.path(""));
        command
    }

    /// With one CPU, and a data directory that is called as it is. It has joined when this returns.
    pub fn agent(&self, url: &str, node: &str) -> Running {
        let options = format!("--data-dir {node} --resource cpu=1");
        let agent = Running::start(&mut self.agent_command(url, node, &options));
        agent.await_text("stderr", "this machine is the node");
        agent
    }

    #[track_caller]
    pub fn await_agent(&self, node: &str, presence: &str) -> Value {
        eventually(&format!("{node} to be {presence}"), || {
            Some(self.get(&format!("/v1/nodes/{node}"))).filter(|node| node["agent"] == presence)
        })
    }

    /// Tasks of one CPU each.
    pub fn submit_script(&self, name: &str, count: u32, script: &str) {
        let tasks = json!([{"count": count, "resources": {"cpu": 1},
            "directory": self.path(""), "command": ["sh", "-c", script]}]);
        self.submit(json!({"name": name, "tasks": tasks}));
    }
}
