//! A TCP relay on loopback that puts a database at a distance, or cuts it off.

use std::{
    io::{Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::private_address;

pub struct Relay {
    pub address: SocketAddr,
    /// `None` once it has been cut.
    open: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Relay {
    /// Delays each direction by this much. It uses threads, since tokio's timers round up to a millisecond.
    pub fn start(target: SocketAddr, delay: Duration) -> Self {
        let listener = TcpListener::bind((private_address(), target.port())).unwrap();
        let relay = Self { address: listener.local_addr().unwrap(), open: Arc::new(Some(Vec::new()).into()) };
        let open = relay.open.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let mut open = open.lock();
                let Some(open) = open.as_mut() else { return };
                let Ok(far) = TcpStream::connect(target) else { continue };
                for (from, to) in [(&near, &far), (&far, &near)] {
                    to.set_nodelay(true).unwrap();
                    forward(from.try_clone().unwrap(), to.try_clone().unwrap(), delay);
                }
                open.extend([near, far]);
            }
        });
        relay
    }

    pub fn cut(&self) {
        self.open.lock().take().into_iter().flatten().for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
        // Wakes the listener, so that it ends.
        drop(TcpStream::connect(self.address));
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.cut();
    }
}

fn forward(mut from: TcpStream, mut to: TcpStream, delay: Duration) {
    let (sender, under_way) = mpsc::sync_channel::<(Instant, Vec<u8>)>(4096);
    thread::spawn(move || {
        let mut buffer = vec![0; 256 << 10];
        while let Ok(bytes @ 1..) = from.read(&mut buffer)
            && sender.send((Instant::now() + delay, buffer[..bytes].to_vec())).is_ok()
        {}
    });
    thread::spawn(move || {
        for (due, bytes) in under_way {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if to.write_all(&bytes).is_err() {
                break;
            }
        }
        drop(to.shutdown(Shutdown::Both));
    });
}
