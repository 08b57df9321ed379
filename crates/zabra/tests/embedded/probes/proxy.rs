//! A relay between a client and a server that breaks connections at chosen moments.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// How many more replies get through before one is lost, if one is to be.
type Countdown = Arc<Mutex<Option<usize>>>;

/// It lasts as long as the test's runtime.
pub struct Proxy {
    address: SocketAddr,
    is_cut: watch::Sender<bool>,
    countdown: Countdown,
}

impl Proxy {
    pub async fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let proxy = Self { address, is_cut: watch::Sender::new(false), countdown: Countdown::default() };
        let (is_cut, countdown) = (proxy.is_cut.subscribe(), proxy.countdown.clone());
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(relay(socket, server, is_cut.clone(), countdown.clone()));
            }
        });
        proxy
    }

    pub fn connect_string(&self) -> String {
        self.address.to_string()
    }

    /// While cut, it hangs up on everyone.
    pub fn set_cut(&self, is_cut: bool) {
        self.is_cut.send_replace(is_cut);
    }

    /// Lets `replies` through, and hangs up in place of the next: that request has taken effect, and the
    /// client cannot know.
    pub fn lose_reply_after(&self, replies: usize) {
        *self.countdown.lock().unwrap() = Some(replies);
    }

    /// Calls off the loss of a reply, and says whether it was still to come.
    pub fn disarm(&self) -> bool {
        self.countdown.lock().unwrap().take().is_some()
    }
}

async fn relay(
    mut client: TcpStream,
    server: SocketAddr,
    mut is_cut: watch::Receiver<bool>,
    countdown: Countdown,
) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((mut from_client, to_client), (from_server, mut to_server)) = (client.split(), server.split());
    tokio::select! {
        biased;
        _ = is_cut.wait_for(|&is_cut| is_cut) => Ok(()),
        ended = tokio::io::copy(&mut from_client, &mut to_server) => ended.map(drop),
        ended = pass_replies(from_server, to_client, countdown) => ended,
    }
}

async fn pass_replies(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, countdown: Countdown) -> io::Result<()> {
    loop {
        let length = from.read_u32().await?;
        let mut body = vec![0; length as usize];
        from.read_exact(&mut body).await?;
        // Handshakes start with 0, and pings, events and authentication with a negative number.
        let is_reply = i32::from_be_bytes([body[0], body[1], body[2], body[3]]) > 0;
        if is_reply {
            let mut countdown = countdown.lock().unwrap();
            match countdown.take() {
                Some(0) => return Ok(()),
                left => *countdown = left.map(|left| left - 1),
            }
        }
        to.write_all(&[&length.to_be_bytes()[..], &body].concat()).await?;
    }
}
