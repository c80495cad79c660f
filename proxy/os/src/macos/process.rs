//! Processes, through libproc and kqueue.

use std::ffi::{OsStr, c_int};
use std::fs::{File, Metadata};
use std::io;
use std::num::NonZeroUsize;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::LazyLock;

use libproc::proc_pid::pidpath;
use libproc::processes::{ProcFilter, pids_by_type};
use lru::LruCache;
use parking_lot::Mutex;
use postern_types::{Process, ProcessKey, Program};
use rustix::event::kqueue::{Event, EventFilter, EventFlags, ProcessEvents, kevent, kqueue};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};

use super::{checked, signer};
use crate::process::gone;
use crate::{Ancestor, Image, Instance, Status, darwin};

/// The kernel's `proc_uniqidentifierinfo`, which the SDK's headers leave out.
#[repr(C)]
struct Unique {
    _executable: [u8; 16],
    /// Counts processes as they start. It serves as the start time: the one in `proc_bsdinfo` follows
    /// the wall clock backwards, and is withheld for root's `login`, which is above every terminal.
    serial: u64,
    _parent_serial: u64,
    /// Changes at each exec.
    pid_version: u32,
    _reserved: [u32; 5],
}
const _: () = assert!(size_of::<Unique>() == 56);

/// A structure that `proc_pidinfo` fills in.
///
/// # Safety
///
/// Any bytes must be a valid value of it.
pub(super) unsafe trait Info: Sized {
    const FLAVOUR: c_int;

    fn of(pid: u32, argument: u64) -> io::Result<Self> {
        let size = size_of::<Self>() as c_int;
        // SAFETY: zeros are a valid value, and the kernel writes no more than `size` bytes.
        let (written, info) = unsafe {
            let mut info: Self = std::mem::zeroed();
            (
                libc::proc_pidinfo(pid.cast_signed(), Self::FLAVOUR, argument, (&raw mut info).cast(), size),
                info,
            )
        };
        // Only a failure sets `errno`. After a short answer it may still hold an earlier call's "no such process".
        if written == size {
            Ok(info)
        } else if written <= 0 {
            Err(io::Error::last_os_error())
        } else {
            Err(io::Error::other("the kernel's answer about the process was too short"))
        }
    }
}

macro_rules! flavours {
    ($($info:ty = $flavour:expr,)+) => {$(
        // SAFETY: it holds only integers.
        unsafe impl Info for $info {
            const FLAVOUR: c_int = $flavour;
        }
    )+};
}

flavours! {
    Unique = 17,
    libc::proc_bsdinfo = libc::PROC_PIDTBSDINFO,
    libc::proc_bsdshortinfo = libc::PROC_PIDT_SHORTBSDINFO,
    libc::proc_regionwithpathinfo = libc::PROC_PIDREGIONPATHINFO,
    libc::proc_vnodepathinfo = libc::PROC_PIDVNODEPATHINFO,
}

/// Once an upgrade has removed a running program's file, macOS can neither name nor open it.
static IDENTIFIED: LazyLock<Mutex<LruCache<Instance, Process>>> =
    LazyLock::new(|| Mutex::new(LruCache::new(NonZeroUsize::MIN.saturating_add(4095))));

pub(crate) fn instance_and_parent(pid: u32) -> io::Result<(Instance, u32)> {
    const IN_EXIT: u32 = 0x4;
    let (before, info) = (Unique::of(pid, 0)?, libc::proc_bsdshortinfo::of(pid, 0)?);
    let Unique { serial, pid_version, .. } = Unique::of(pid, 0)?;
    if serial != before.serial || info.pbsi_status == libc::SZOMB || info.pbsi_flags & IN_EXIT != 0 {
        return Err(gone());
    }
    let image = Image { exec: pid_version.into() };
    Ok((Instance { key: ProcessKey { pid, start_time: serial }, image }, info.pbsi_ppid))
}

fn argument_area(pid: u32) -> io::Result<Vec<u8>> {
    let (mut name, mut length) = ([libc::CTL_KERN, libc::KERN_PROCARGS2, pid.cast_signed()], 0);
    // SAFETY: without a buffer, the call only stores the length that is needed.
    checked(unsafe { libc::sysctl(name.as_mut_ptr(), 3, null_mut(), &mut length, null_mut(), 0) })?;
    // With room to spare, since a buffer that is too short gets the area's end and not its start.
    length += 4096;
    let mut area = vec![0_u8; length];
    // SAFETY: the buffer has `length` bytes.
    checked(unsafe {
        libc::sysctl(name.as_mut_ptr(), 3, area.as_mut_ptr().cast(), &mut length, null_mut(), 0)
    })?;
    area.truncate(length);
    Ok(area)
}

pub(crate) fn ancestor(pid: u32) -> io::Result<Ancestor> {
    // PID 0 is the kernel, and its own parent.
    let (instance, parent_pid) = if pid == 0 { Err(gone()) } else { instance_and_parent(pid) }?;
    let known = IDENTIFIED.lock().get(&instance).map(|process| process.program.path.clone());
    let executable = known.or_else(|| pidpath(pid.cast_signed()).ok()).map(PathBuf::from);
    let arguments = argument_area(pid).ok().and_then(|area| darwin::arguments(&area)).unwrap_or_default();
    Ok(Ancestor { instance, parent_pid, executable, arguments })
}

/// Whether the process has this very file in its memory: by now, its path may lead to another.
fn has_mapped(pid: u32, file: &Metadata) -> bool {
    let region_at = |address| libc::proc_regionwithpathinfo::of(pid, address).ok();
    let regions = std::iter::successors(region_at(0), |region| {
        region_at(region.prp_prinfo.pri_address.checked_add(region.prp_prinfo.pri_size)?)
    });
    let mut files = regions.take(1 << 16).map(|region| region.prp_vip.vip_vi.vi_stat);
    files.any(|mapped| (mapped.vst_dev, mapped.vst_ino) == (file.dev() as u32, file.ino()))
}

fn examine(process: &Ancestor) -> io::Result<Process> {
    let replaced =
        || io::Error::other("its executable was removed or replaced after it started; start it again");
    let (key, path) = (process.instance.key, process.executable.as_ref().ok_or_else(replaced)?);
    crate::privacy::check_folder_access(path)?;
    // A pipe in the file's place must not be waited on.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let meta = file.metadata()?;
    if !has_mapped(key.pid, &meta) {
        return Err(replaced());
    }
    let (sha256, (signer, signature)) = (crate::digest::sha256(&file)?, signer::of(key.pid));
    // All of that was asked by PID.
    if process.instance.status()? != Status::Unchanged {
        return Err(io::Error::other("it exited or changed its executable while it was being identified"));
    }
    let path = path.to_string_lossy().into_owned();
    let program = Program { path, sha256, signer, signature: Some(signature.into()) };
    Ok(Process { key, parent_pid: process.parent_pid, program, device: meta.dev(), inode: meta.ino() })
}

/// The full identity of a process. Blocks while it is hashed and its signature checked, once for each exec.
pub fn identify(process: &Ancestor) -> io::Result<Process> {
    let known = IDENTIFIED.lock().get(&process.instance).cloned();
    match known.filter(|known| known.program.signer.is_none() || signer::is_still_valid(known.key.pid)) {
        Some(known) => Ok(Process { parent_pid: process.parent_pid, ..known }),
        None => {
            examine(process).inspect(|found| drop(IDENTIFIED.lock().put(process.instance, found.clone())))
        }
    }
}

pub fn working_folder(pid: u32) -> io::Result<PathBuf> {
    let path = libc::proc_vnodepathinfo::of(pid, 0)?.pvi_cdir.vip_path;
    let bytes = path.as_flattened().iter().map(|byte| byte.cast_unsigned()).take_while(|byte| *byte != 0);
    Ok(OsStr::from_bytes(&bytes.collect::<Vec<_>>()).into())
}

/// The name under `/dev` of the process's controlling terminal, if that is a pseudo-terminal.
pub fn terminal_of(pid: u32) -> Option<String> {
    let device = libc::proc_bsdinfo::of(pid, 0).ok()?.e_tdev;
    let name = format!("ttys{:03}", libc::minor(device.cast_signed()));
    let found = std::fs::metadata(format!("/dev/{name}")).ok()?;
    (found.rdev() == u64::from(device)).then_some(name)
}

pub(crate) fn all_pids() -> io::Result<Vec<u32>> {
    pids_by_type(ProcFilter::All)
}

pub(crate) fn key_and_parent(pid: u32) -> io::Result<(ProcessKey, u32)> {
    let (instance, parent_pid) = instance_and_parent(pid)?;
    Ok((instance.key, parent_pid))
}

/// A descriptor that becomes readable when the process exits: a queue that holds that one event.
pub(crate) fn exit_descriptor(pid: Pid) -> io::Result<OwnedFd> {
    let queue = kqueue()?;
    let exit = Event::new(EventFilter::Proc { pid, flags: ProcessEvents::EXIT }, EventFlags::ADD, null_mut());
    let no_events: &mut [Event] = &mut [];
    // SAFETY: the event refers to no descriptor.
    unsafe { kevent(&queue, &[exit], no_events, None) }?;
    Ok(queue)
}

/// Keeps debuggers and core dumps out of this process. The kernel ends it if it is being traced already.
pub fn forbid_tracing() -> io::Result<()> {
    // The hard limit stays, since the command of `postern run` inherits it.
    setrlimit(Resource::Core, Rlimit { current: Some(0), ..getrlimit(Resource::Core) })?;
    // SAFETY: this request reads none of the other arguments.
    checked(unsafe { libc::ptrace(libc::PT_DENY_ATTACH, 0, null_mut(), 0) })
}
