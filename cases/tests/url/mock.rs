//! A server that says what a test tells it to, and a proxy that changes what a real one says.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::Arc,
    thread,
};

pub enum Reply {
    Bytes(Vec<u8>),
    ThenClose(Vec<u8>),
    Forever(Vec<u8>),
}

pub fn message(tag: u8, body: impl AsRef<[u8]>) -> Vec<u8> {
    [&[tag][..], &(body.as_ref().len() as u32 + 4).to_be_bytes(), body.as_ref()].concat()
}

pub fn ready() -> Vec<u8> {
    message(b'Z', "I")
}

pub fn diagnostic(tag: u8, severity: &str, code: &str, text: &str) -> Vec<u8> {
    message(tag, format!("S{severity}\0V{severity}\0C{code}\0M{text}\0\0"))
}

pub fn error(code: &str) -> Vec<u8> {
    [diagnostic(b'E', "ERROR", code, "no"), ready()].concat()
}

pub fn done() -> Vec<u8> {
    [message(b'C', "OK\0"), ready()].concat()
}

/// One column of text.
pub fn rows(values: &[&str]) -> Vec<u8> {
    let description = message(b'T', b"\0\x01a\0\0\0\0\0\0\0\0\0\0\x19\xff\xff\xff\xff\xff\xff\0\0");
    let row =
        |value: &&str| message(b'D', [&[0, 1][..], &(value.len() as u32).to_be_bytes(), value.as_bytes()].concat());
    [description, values.iter().flat_map(row).collect(), done()].concat()
}

pub fn welcome(version: &str) -> Vec<u8> {
    let version = message(b'S', format!("server_version\0{version}\0"));
    [message(b'R', [0; 4]), version, message(b'K', [0, 0, 0, 7, 0, 0, 0, 0]), ready()].concat()
}

fn read_body(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut body = vec![0; u32::from_be_bytes(length) as usize - 4];
    stream.read_exact(&mut body).map(|()| body)
}

fn read_message(stream: &mut TcpStream) -> io::Result<(u8, Vec<u8>)> {
    let mut tag = [0];
    stream.read_exact(&mut tag)?;
    Ok((tag[0], read_body(stream)?))
}

fn send(stream: &mut TcpStream, reply: Reply) -> io::Result<()> {
    match reply {
        Reply::Bytes(bytes) => stream.write_all(&bytes),
        Reply::ThenClose(bytes) => stream.write_all(&bytes).and(Err(io::ErrorKind::ConnectionAborted.into())),
        Reply::Forever(bytes) => loop {
            stream.write_all(&bytes)?;
        },
    }
}

fn listen(serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> u16 {
    let (listener, serve) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(serve));
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = serve.clone();
            thread::spawn(move || stream.set_nodelay(true).and_then(|()| serve(stream)));
        }
    });
    port
}

/// What `script` is asked in place of SQL when a client logs in.
pub const LOGIN: &str = "login";
/// And for a Close message.
pub const CLOSE: &str = "close";

/// Starts a server and returns its URL. Where `script` has no reply, it answers as an empty PostgreSQL would.
pub fn server(script: impl Fn(&str) -> Option<Reply> + Send + Sync + 'static) -> String {
    let port = listen(move |mut stream| {
        let mut startup = read_body(&mut stream)?;
        if startup.len() == 4 {
            stream.write_all(b"N")?;
            startup = read_body(&mut stream)?;
        }
        // Anything but protocol 3.0 is a cancel request.
        if !startup.starts_with(&[0, 3, 0, 0]) {
            return Ok(());
        }
        let startup = String::from_utf8_lossy(&startup);
        let path = startup.split(['=', '\0']).skip_while(|word| !word.ends_with("search_path")).nth(1);
        send(&mut stream, script(LOGIN).unwrap_or(Reply::Bytes(welcome("18.0"))))?;
        loop {
            let (tag, body) = read_message(&mut stream)?;
            let sql = String::from_utf8_lossy(body.strip_suffix(b"\0").unwrap_or_default());
            let usual = match (tag, &*sql) {
                (b'X', _) => return Ok(()),
                (b'C', _) => message(b'3', ""),
                (b'S', _) => ready(),
                (_, "SELECT 1 / 0") => error("22012"),
                (_, "SELECT pg_backend_pid()") => rows(&["7"]),
                (_, "SHOW search_path") => rows(&[path.unwrap_or("public")]),
                _ if sql.starts_with("SELECT") => rows(&[]),
                _ => done(),
            };
            let scripted = match tag {
                b'Q' => script(&sql),
                b'C' => script(CLOSE),
                _ => None,
            };
            send(&mut stream, scripted.unwrap_or(Reply::Bytes(usual)))?;
        }
    });
    format!("postgres://app:hunter2@127.0.0.1:{port}/mock")
}

/// Starts a proxy for clients without TLS, and returns its host and port. `asked` sees each simple query before the
/// server does, and `change` may replace each of the server's messages.
pub fn proxy(
    server: u16,
    asked: impl Fn(&str) + Send + Sync + 'static,
    change: impl Fn(u8, &[u8]) -> Option<Reply> + Send + Sync + 'static,
) -> String {
    let port = listen(move |mut client| {
        let mut server = TcpStream::connect(("127.0.0.1", server))?;
        server.set_nodelay(true)?;
        server.write_all(&message(0, read_body(&mut client)?)[1..])?;
        let (mut from_client, mut to_server) = (client.try_clone()?, server.try_clone()?);
        thread::scope(|scope| {
            scope.spawn(|| {
                while let Ok((tag, body)) = read_message(&mut from_client) {
                    if tag == b'Q' {
                        asked(&String::from_utf8_lossy(&body[..body.len() - 1]));
                    }
                    _ = to_server.write_all(&message(tag, body));
                }
                to_server.shutdown(Shutdown::Write)
            });
            while let Ok((tag, body)) = read_message(&mut server)
                && send(&mut client, change(tag, &body).unwrap_or(Reply::Bytes(message(tag, &body)))).is_ok()
            {
            }
            client.shutdown(Shutdown::Both)
        })
    });
    format!("127.0.0.1:{port}")
}
