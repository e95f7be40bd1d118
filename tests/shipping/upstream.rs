//! Stands in for this project's public home: a git repository, and a loopback
//! web server with its releases where GitHub would keep them.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::shell::{Verdict, git, write};
use crate::support::Scratch;

pub struct Upstream {
    site: Scratch,
    address: SocketAddr,
    closed: Arc<AtomicBool>,
}

impl Upstream {
    pub fn empty() -> Self {
        let site = Scratch::new();
        git(&site, &["init", "--quiet", "sdk"]);

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let closed = Arc::new(AtomicBool::new(false));
        let (root, stop) = (site.path.clone(), Arc::clone(&closed));
        thread::spawn(move || {
            let clients = listener.incoming().flatten();
            for client in clients.take_while(|_| !stop.load(Ordering::SeqCst)) {
                // A client that hangs up reports that itself.
                let _ = answer(&client, &root);
            }
        });
        Self { site, address, closed }
    }

    /// Has v1.0.0 and v1.1.0, whose files each hold one line that names them.
    pub fn with_two_releases() -> Self {
        let upstream = Self::empty();
        for tag in ["v1.0.0", "v1.1.0"] {
            upstream.tag_sources(tag, tag);
            upstream.publish_binaries(tag, tag, &["linux-x86_64", "darwin-aarch64"]);
        }
        upstream
    }

    pub fn checkout(&self) -> PathBuf {
        self.site.path.join("sdk")
    }

    pub fn release_folder(&self, tag: &str) -> PathBuf {
        self.site.path.join("assets").join(tag)
    }

    pub fn file_url(&self) -> String {
        format!("file://{}", self.checkout().display())
    }

    pub fn http_url(&self) -> String {
        format!("http://{}/sdk.git", self.address)
    }

    pub fn releases_url(&self) -> String {
        format!("http://{}/assets", self.address)
    }

    pub fn git(&self, arguments: &[&str]) {
        git(&self.site, &[&["-C", "sdk"], arguments].concat());
    }

    /// Commits the checkout and points `tag` at it, even if the tag exists.
    pub fn tag(&self, tag: &str) {
        self.git(&["add", "--all"]);
        self.git(&["commit", "--allow-empty", "-m", tag]);
        self.git(&["tag", "--force", "-m", tag, tag]);
        self.git(&["update-server-info"]);
    }

    pub fn tag_sources(&self, tag: &str, label: &str) {
        for (path, kind) in [("shim/mcpserver_core.sh", "shim"), ("mcpserver_core.rs", "core")] {
            write(&self.checkout().join(path), format!("{kind} {label}\n"));
        }
        self.tag(tag);
    }

    pub fn publish_binaries(&self, tag: &str, label: &str, platforms: &[&str]) {
        let folder = self.release_folder(tag);
        for platform in platforms {
            let binary = folder.join(format!("mcpserver_core-{platform}"));
            write(&binary, format!("{platform} {label}\n"));
        }
        let list = "sha256sum mcpserver_core-* || shasum -a 256 mcpserver_core-*";
        let sums = self.site.run(self.site.command("sh").args(["-c", list]).current_dir(&folder), "");
        write(&folder.join("SHA256SUMS"), sums.succeeds());
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.closed.store(true, Ordering::SeqCst);
        // Wakes the thread from `accept`.
        let _ = TcpStream::connect(self.address);
    }
}

fn answer(mut client: &TcpStream, root: &Path) -> io::Result<()> {
    let head: Vec<String> =
        BufReader::new(client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let path = head.first().and_then(|line| line.split([' ', '?']).nth(1));
    let path = path.unwrap_or_default().trim_start_matches('/');

    let (status, body) = if let Some(asset) = path.strip_prefix("sdk/releases/download/") {
        (format!("302 Found\r\nLocation: /assets/{asset}"), vec![])
    } else if let Ok(body) = fs::read(root.join(path.replace("sdk.git", "sdk/.git"))) {
        ("200 OK".into(), body)
    } else {
        ("404 Not Found".into(), vec![])
    };
    let length = body.len();
    write!(client, "HTTP/1.0 {status}\r\nContent-Length: {length}\r\n\r\n")?;
    client.write_all(&body)
}
