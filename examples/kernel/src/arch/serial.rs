//! The serial ports. `ttyS1` also has the kernel's log.

use core::fmt;

use spin::Mutex;
use uart_16550::backend::PioBackend;
use uart_16550::spec::registers::IER;
use uart_16550::{Config, Uart16550};

pub const COUNT: usize = 3;
pub const LOG: usize = 1;

static PORTS: [Mutex<Uart16550<PioBackend>>; COUNT] = [port(0x3f8), port(0x2f8), port(0x3e8)];

const fn port(base: u16) -> Mutex<Uart16550<PioBackend>> {
    // SAFETY: a PC has its serial ports at these addresses, and nothing else here uses them.
    match unsafe { Uart16550::new_port(base) } {
        Ok(port) => Mutex::new(port),
        Err(_) => panic!("the address is valid"),
    }
}

pub fn init() {
    for port in &PORTS {
        let config = Config {
            interrupts: IER::DATA_READY,
            ..Config::DEFAULT
        };
        // A port that is missing gives no input, and drops its output.
        _ = port.lock().init(config);
    }
}

pub fn send(port: usize, bytes: &[u8]) {
    PORTS[port].lock().send_bytes_exact(bytes);
}

/// A byte from `ttyS0`, which is the only port with input.
pub fn receive() -> Option<u8> {
    PORTS[0].try_lock()?.try_receive_byte().ok()
}

pub struct Log;

impl fmt::Write for Log {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        send(LOG, text.as_bytes());
        Ok(())
    }
}

#[macro_export]
macro_rules! log {
    ($($part:tt)*) => {
        _ = core::fmt::Write::write_fmt(
            &mut $crate::arch::serial::Log,
            format_args!("kernel: {}\n", format_args!($($part)*)),
        )
    };
}
