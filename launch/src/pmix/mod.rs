//! PMIx, through libpmix: Open MPI's mpirun, and `srun --mpi=pmix`.

mod abi;
mod library;

use std::ffi::{CStr, CString, c_int, c_void};
use std::sync::mpsc::{self, Sender};
use std::{ptr, slice};

use unisono_core::{Error, Result};

use crate::patience::{OTHER_RANKS, Patience, TICK};
use crate::session::{Connection, Joined, out_of_step};
use abi::{ByteObject, Data, Info, Proc, Value};
use library::Functions;

struct Client {
    pmix: Functions,
    me: Proc,
    size: u32,
    patience: Patience,
}

pub fn connect(patience: Patience) -> Result<Joined> {
    let me = Proc { nspace: [0; _], rank: 0 };
    let mut client = Client { pmix: library::load()?, me, size: 0, patience };
    // SAFETY: it writes one `Proc`. The library counts these calls, so MPI may make its own.
    let status = unsafe { (client.pmix.init)(&mut client.me, ptr::null_mut(), 0) };
    client.check("reach the launcher (if none started this process, unset PMIX_NAMESPACE)", status)?;
    let Fetched::Number(size) = client.get(abi::RANK_WILDCARD, abi::JOB_SIZE)? else {
        return Err(Error::system("learn the job's size", "PMIx gave no number"));
    };
    client.size = size;
    Ok(Joined { rank: client.me.rank, size, connection: Box::new(client) })
}

enum Fetched {
    Number(u32),
    Bytes(Vec<u8>),
    Other,
}

/// What a fence uses until it ends, which may be after its caller has given up.
struct Fence {
    job: Proc,
    collect: Info,
    done: Sender<c_int>,
}

unsafe extern "C" fn end_fence(status: c_int, fence: *mut c_void) {
    // SAFETY: this is the box that `Client::fence` gave away, and each fence ends once.
    unsafe { Box::from_raw(fence.cast::<Fence>()) }.done.send(status).ok();
}

impl Client {
    fn check(&self, action: &str, status: c_int) -> Result<()> {
        if matches!(status, abi::SUCCESS | abi::OPERATION_SUCCEEDED) {
            return Ok(());
        }
        // SAFETY: it returns a static string for any number.
        let name = unsafe { CStr::from_ptr((self.pmix.error_string)(status)) };
        Err(Error::system(action, format_args!("PMIx answered {}", name.to_string_lossy())))
    }

    fn publish(&self, key: &CStr, bytes: &[u8]) -> Result<()> {
        let bo = ByteObject { bytes: bytes.as_ptr().cast_mut(), size: bytes.len() };
        let mut value = Value { r#type: abi::BYTE_OBJECT, data: Data { bo } };
        // SAFETY: the library copies the key and the bytes, and writes neither.
        self.check("put a record", unsafe { (self.pmix.put)(abi::GLOBAL, key.as_ptr(), &mut value) })?;
        // SAFETY: the library is initialised.
        self.check("commit a record", unsafe { (self.pmix.commit)() })
    }

    /// Brings all ranks' records to every node, so that no get crosses the network.
    fn fence(&self) -> Result<()> {
        let (done, outcome) = mpsc::channel();
        let mut collect =
            Info { key: [0; _], flags: 0, value: Value { r#type: abi::BOOL, data: Data { flag: true } } };
        collect.key[..abi::COLLECT_DATA.count_bytes()].copy_from_slice(abi::COLLECT_DATA.to_bytes());
        let job = Proc { rank: abi::RANK_WILDCARD, ..self.me };
        let fence = Box::into_raw(Box::new(Fence { job, collect, done }));
        // SAFETY: the box lives until the callback, which the library calls only if it returns SUCCESS.
        unsafe {
            let (job, collect) = (&raw const (*fence).job, &raw const (*fence).collect);
            let status = (self.pmix.fence_nb)(job, 1, collect, 1, end_fence, fence.cast());
            if status != abi::SUCCESS {
                end_fence(status, fence.cast());
            }
        }
        let status = self.patience.wait(|| Ok(outcome.recv_timeout(TICK).map_err(|_| OTHER_RANKS.into())))?;
        self.check("meet the other ranks, of which one may have ended", status)
    }

    fn get(&self, rank: u32, key: &CStr) -> Result<Fetched> {
        let mut value = ptr::null_mut();
        // SAFETY: all pointers are valid for the call.
        let status =
            unsafe { (self.pmix.get)(&Proc { rank, ..self.me }, key.as_ptr(), ptr::null(), 0, &mut value) };
        self.check(&format!("get {key:?} of rank {}", rank.cast_signed()), status)?;
        // SAFETY: after success the value and its bytes are ours, and come from malloc. Its type names the
        // member. Only recent versions export a function that frees it.
        unsafe {
            let fetched = match value.as_ref() {
                Some(Value { r#type: abi::UINT32, data }) => Fetched::Number(data.uint32),
                Some(Value { r#type: abi::BYTE_OBJECT, data }) if !data.bo.bytes.is_null() => {
                    let bytes = slice::from_raw_parts(data.bo.bytes, data.bo.size).to_vec();
                    libc::free(data.bo.bytes.cast());
                    Fetched::Bytes(bytes)
                }
                _ => Fetched::Other,
            };
            libc::free(value.cast());
            Ok(fetched)
        }
    }
}

impl Connection for Client {
    fn allgather(&mut self, round: u64, mine: &[u8]) -> Result<Vec<u8>> {
        if mine.is_empty() {
            return self.fence().map(|()| Vec::new());
        }
        let key = CString::new(format!("unisono.{round}")).expect("a number has no zero byte");
        self.publish(&key, mine)?;
        self.fence()?;
        let mut all = Vec::with_capacity(mine.len() * self.size as usize);
        for rank in 0..self.size {
            match self.get(rank, &key)? {
                Fetched::Bytes(theirs) if theirs.len() == mine.len() => all.extend(theirs),
                _ => return Err(out_of_step(rank)),
            }
        }
        Ok(all)
    }

    fn finalize(&mut self) {
        // SAFETY: it balances our one call of init, and the process is exiting.
        unsafe { (self.pmix.finalize)(ptr::null(), 0) };
    }
}
