//! What a gateway holds of the machine.

use std::fmt;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// Resident, in KiB.
    pub memory: u32,
    pub descriptors: u32,
    pub threads: u32,
}

impl Usage {
    fn read(pid: u32) -> Option<Self> {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let field = |name| status.split_once(name)?.1.split_whitespace().next()?.parse().ok();
        // The gateway forbids tracing, which closes this folder. Its size is the count all the same.
        let descriptors = std::fs::metadata(format!("/proc/{pid}/fd")).ok()?.len() as u32;
        Some(Self { memory: field("VmRSS:")?, descriptors, threads: field("Threads:")? })
    }

    pub fn of(pid: u32) -> Self {
        let usage = Self::read(pid).expect("the gateway is running");
        assert!(usage.descriptors > 0, "counting descriptors needs Linux 6.2 or later");
        usage
    }

    pub fn median(samples: &[Self]) -> Self {
        Self::ranked(samples, samples.len() / 2)
    }

    pub fn peak(samples: &[Self]) -> Self {
        Self::ranked(samples, samples.len() - 1)
    }

    fn ranked(samples: &[Self], rank: usize) -> Self {
        let of = |figure: fn(&Self) -> u32| {
            *samples.iter().map(figure).collect::<Vec<_>>().select_nth_unstable(rank).1
        };
        Self {
            memory: of(|it| it.memory),
            descriptors: of(|it| it.descriptors),
            threads: of(|it| it.threads),
        }
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { memory, descriptors, threads } = self;
        write!(f, "{:.1} MiB, {descriptors} descriptors, {threads} threads", f64::from(*memory) / 1024.0)
    }
}

/// Takes samples on a thread of its own.
pub struct Gauge(mpsc::Sender<()>, JoinHandle<Vec<Usage>>);

impl Gauge {
    pub fn start(pid: u32) -> Self {
        let ((stop, stopped), mut samples) = (mpsc::channel(), vec![Usage::of(pid)]);
        let sampling = std::thread::spawn(move || {
            while stopped.recv_timeout(Duration::from_millis(50)) == Err(RecvTimeoutError::Timeout) {
                samples.extend(Usage::read(pid));
            }
            samples
        });
        Self(stop, sampling)
    }

    pub fn peak(self) -> Usage {
        drop(self.0);
        Usage::peak(&self.1.join().unwrap())
    }
}
